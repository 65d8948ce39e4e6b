CREATE TABLE meta (
    name TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE records (
    subject TEXT NOT NULL,
    generation BIGINT NOT NULL,
    digest TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (subject, generation)
);

CREATE TABLE heads (
    subject TEXT NOT NULL PRIMARY KEY,
    generation BIGINT NOT NULL,
    digest TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE projections (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    parent TEXT NOT NULL,
    state TEXT NOT NULL,
    position BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX projections_by_parent ON projections (kind, parent, position, name);
CREATE INDEX projections_by_state ON projections (kind, state, position, name);
CREATE INDEX projections_by_position ON projections (kind, position, name);

CREATE TABLE blobs (
    name TEXT NOT NULL,
    part BIGINT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (name, part)
);

CREATE TABLE leases (
    space TEXT NOT NULL,
    slot TEXT NOT NULL,
    holder TEXT NOT NULL,
    generation BIGINT NOT NULL,
    tenure BIGINT NOT NULL,
    acquired_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    process TEXT NOT NULL,
    PRIMARY KEY (space, slot)
) WITHOUT ROWID
