-- The keys that an ordered upsert deleted, kept as long as the history of that commit.
CREATE TABLE IF NOT EXISTS tombstones (
    table_id INTEGER NOT NULL,
    key BLOB NOT NULL, -- as in an index run
    version INTEGER NOT NULL,
    tombstone TEXT NOT NULL,
    PRIMARY KEY (table_id, key, version)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS tombstones_by_version ON tombstones (table_id, version);
