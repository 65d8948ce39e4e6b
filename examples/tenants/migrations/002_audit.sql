CREATE TABLE audit (
    at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    what TEXT NOT NULL
);

CREATE TRIGGER key_added AFTER INSERT ON keys BEGIN
    INSERT INTO audit (what) VALUES ('added key ' || new.id);
END;
