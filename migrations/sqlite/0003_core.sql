-- The changes of ../postgres/0003_core.sql, which explains them.

ALTER TABLE hub_requests RENAME COLUMN wishes TO params;
ALTER TABLE hub_subscriptions RENAME COLUMN typed TO has_accepts;

ALTER TABLE hub_requests ADD COLUMN token_mark INTEGER;
ALTER TABLE hub_subscriptions ADD COLUMN token_mark INTEGER;

ALTER TABLE hub_subscriptions ADD COLUMN obstacle TEXT;

ALTER TABLE hub_nodes ADD COLUMN is_failing BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE hub_old_sweeps (
    topic_hash INTEGER PRIMARY KEY,
    progress   TEXT NOT NULL
);
INSERT INTO hub_old_sweeps SELECT topic_hash, backfill FROM hub_topics WHERE backfill IS NOT NULL;
ALTER TABLE hub_topics DROP COLUMN backfill;

CREATE TABLE hub_senders (
    publisher TEXT NOT NULL,
    version   TEXT NOT NULL,
    senders   TEXT NOT NULL,
    PRIMARY KEY (publisher, version)
);

DELETE FROM hub_feed_states WHERE state = '{}';

CREATE TABLE hub_ledger (
    collection INTEGER NOT NULL,
    last_key   INTEGER NOT NULL,
    first_key  INTEGER NOT NULL,
    summary    TEXT NOT NULL,
    entries    BLOB NOT NULL,
    PRIMARY KEY (collection, last_key)
);

ALTER TABLE hub_entities ADD COLUMN is_from_history BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE hub_following_notes (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    publisher TEXT NOT NULL,
    note      TEXT NOT NULL
);
