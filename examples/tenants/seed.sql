INSERT INTO tenants (id) VALUES (:tenant);
INSERT INTO keys (tenant, secret) VALUES (:tenant, randomblob(32));
