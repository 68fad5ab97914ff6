-- A `removed` column holds the largest integer while its row is live.

-- The one row that every commit changes first.
CREATE TABLE head (
    revision INTEGER NOT NULL,
    version INTEGER NOT NULL,
    defined INTEGER NOT NULL, -- the last version that changed a database or a definition
    time INTEGER NOT NULL     -- of the last commit; times are microseconds since 1970
);
INSERT INTO head VALUES (0, 0, 0, 0);

-- The one row that tells a warehouse and its replicas from all others.
CREATE TABLE identity (
    warehouse BLOB NOT NULL,
    copied INTEGER -- in a replica, the version that was last copied into it
);
INSERT INTO identity VALUES (randomblob(16), NULL);

-- Databases, definitions and partitions are added and removed at versions.
CREATE TABLE databases (
    folded_name TEXT NOT NULL,
    definition TEXT NOT NULL,
    added INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    PRIMARY KEY (folded_name, removed)
) WITHOUT ROWID;
INSERT INTO databases
VALUES ('default', '{"name":"default","comment":null,"properties":{}}', 0, 9223372036854775807);

CREATE TABLE definitions (
    table_id INTEGER NOT NULL,
    folded_database TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    database TEXT NOT NULL,
    name TEXT NOT NULL,
    definition TEXT NOT NULL,
    added INTEGER NOT NULL,
    removed INTEGER NOT NULL
);
CREATE UNIQUE INDEX definitions_by_name ON definitions (folded_database, folded_name, removed);
CREATE INDEX definitions_by_table ON definitions (table_id, removed);

CREATE TABLE partitions (
    table_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    added INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    PRIMARY KEY (table_id, name, removed)
) WITHOUT ROWID;

-- A row lives from before its table's first file until after its last.
CREATE TABLE tables (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    directory TEXT UNIQUE,                    -- NULL unless the table is transactional
    creator INTEGER,                          -- the transaction, until it commits
    dropped INTEGER,                          -- a revision; 0 if it was never committed
    cleaner INTEGER,                          -- the session that is removing its garbage
    last_write_id INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0,       -- of its last commit
    horizon INTEGER NOT NULL DEFAULT 0,       -- its oldest readable version
    files_changed INTEGER NOT NULL DEFAULT 0, -- these three are revisions
    inline_added INTEGER NOT NULL DEFAULT 0,
    inline_removed INTEGER NOT NULL DEFAULT 0
);

-- Files and inline events are added and removed at revisions. One that was removed with a
-- `history_until` still holds rows of the versions before that one.
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id INTEGER NOT NULL,
    partition TEXT, -- NULL for an index run
    kind INTEGER NOT NULL,
    number INTEGER NOT NULL, -- the bucket, or the index
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    path TEXT NOT NULL,
    row_count INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    tail_crc INTEGER NOT NULL,
    added INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    history_until INTEGER
);
CREATE INDEX files_by_partition ON files (table_id, partition, removed);
CREATE INDEX files_retired ON files (table_id, history_until) WHERE removed < 9223372036854775807;

CREATE TABLE inline (
    table_id INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    added INTEGER NOT NULL,
    partition TEXT NOT NULL,
    write_id INTEGER NOT NULL,
    history_until INTEGER,
    inserted INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    events BLOB NOT NULL
);
CREATE INDEX inline_by_table ON inline (table_id, removed, added);

-- What each commit did to a table, kept as long as its history.
CREATE TABLE changes (
    table_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    time INTEGER NOT NULL,
    operation TEXT NOT NULL,
    inserted INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    details BLOB, -- NULL once no older version can be read
    PRIMARY KEY (table_id, version)
) WITHOUT ROWID;

-- What later commits are validated against, kept until no snapshot is older.
CREATE TABLE footprints (
    table_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    footprint BLOB NOT NULL,
    PRIMARY KEY (table_id, version)
) WITHOUT ROWID;

CREATE TABLE app_versions (app_id TEXT PRIMARY KEY, app_version INTEGER NOT NULL) WITHOUT ROWID;

-- Open transactions only. One that has no row here can never commit.
CREATE TABLE transactions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    started INTEGER NOT NULL,
    aborted INTEGER NOT NULL DEFAULT 0 -- from outside, while its process may still be writing
);

CREATE TABLE written_tables (
    transaction_id INTEGER NOT NULL,
    table_id INTEGER NOT NULL,
    since INTEGER NOT NULL,
    PRIMARY KEY (transaction_id, table_id)
) WITHOUT ROWID;

-- Write ids that may have files but are not committed. With no transaction, they never will be.
CREATE TABLE writes (
    table_id INTEGER NOT NULL,
    write_id INTEGER NOT NULL,
    transaction_id INTEGER,
    PRIMARY KEY (table_id, write_id)
) WITHOUT ROWID;

CREATE TABLE turns (
    ticket INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    table_ids TEXT NOT NULL,
    expires INTEGER NOT NULL
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    session INTEGER NOT NULL,
    partition TEXT,
    started INTEGER NOT NULL,
    ended INTEGER,
    error TEXT,
    claim TEXT -- its inputs and outputs, until it succeeds or its output is removed
);
CREATE INDEX jobs_with_claims ON jobs (table_id) WHERE claim IS NOT NULL;
