-- The changes of ../postgres/0003_core.sql, which explains them.

ALTER TABLE hub_requests RENAME COLUMN wishes TO params;
ALTER TABLE hub_subscriptions RENAME COLUMN typed TO has_accepts;

ALTER TABLE hub_requests ADD COLUMN token_mark INTEGER;
ALTER TABLE hub_subscriptions ADD COLUMN token_mark INTEGER;

ALTER TABLE hub_subscriptions ADD COLUMN obstacle TEXT;

ALTER TABLE hub_nodes ADD COLUMN is_failing BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE hub_attempts ADD COLUMN is_compressed BOOLEAN NOT NULL DEFAULT FALSE;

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

CREATE TABLE hub_ledger_ids (
    collection INTEGER NOT NULL,
    id_digest  INTEGER NOT NULL,
    entity_key INTEGER NOT NULL,
    PRIMARY KEY (collection, id_digest, entity_key)
) WITHOUT ROWID;

ALTER TABLE hub_entities ADD COLUMN is_from_history BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE hub_following_notes (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    publisher TEXT NOT NULL,
    note      TEXT NOT NULL
);

CREATE TABLE hub_log_marks (
    position  INTEGER PRIMARY KEY,
    marked_at INTEGER NOT NULL,
    skipped   INTEGER NOT NULL
);
INSERT INTO hub_log_marks
SELECT after_position, min(opened_at), 0 FROM hub_segments GROUP BY after_position;

ALTER TABLE hub_subscriptions ADD COLUMN resync_asked_at INTEGER NOT NULL DEFAULT 0;
-- Where its last replay ends. One that an earlier format left waiting has no end but the head.
ALTER TABLE hub_subscriptions ADD COLUMN replay_through INTEGER NOT NULL DEFAULT 0;
UPDATE hub_subscriptions SET replay_through = (SELECT head FROM hub_log)
WHERE replays_started < replays_asked;
-- Where it was when its last replay was asked for.
ALTER TABLE hub_subscriptions ADD COLUMN rejoins_after INTEGER NOT NULL DEFAULT 0;
-- What it had been through, and retention had taken, when a replay was asked for.
ALTER TABLE hub_subscriptions ADD COLUMN beyond_replay_through INTEGER NOT NULL DEFAULT 0;
-- When a renewal or an action last gave it a fresh start.
ALTER TABLE hub_subscriptions ADD COLUMN revived_at INTEGER NOT NULL DEFAULT 0;
CREATE INDEX hub_subscriptions_pulls ON hub_subscriptions (expires_at) WHERE kind = 'pull';

CREATE TABLE hub_overtaken_topics (
    topic_hash       INTEGER PRIMARY KEY,
    topic            TEXT NOT NULL,
    after_position   INTEGER NOT NULL,
    through_position INTEGER NOT NULL,
    joined_position  INTEGER NOT NULL
);

CREATE TABLE hub_overtaken (
    topic_hash       INTEGER NOT NULL,
    entity           TEXT NOT NULL,
    last_position    INTEGER NOT NULL,
    changed_position INTEGER NOT NULL,
    created_position INTEGER NOT NULL,
    unknown_position INTEGER NOT NULL,
    deletion         BLOB,
    PRIMARY KEY (topic_hash, entity)
);
CREATE INDEX hub_overtaken_order ON hub_overtaken (topic_hash, last_position);

ALTER TABLE hub_events RENAME TO hub_old_events;

CREATE TABLE hub_events (
    last_position  INTEGER PRIMARY KEY,
    first_position INTEGER NOT NULL,
    received_at    INTEGER NOT NULL,
    bytes          INTEGER NOT NULL,
    last_id        BLOB NOT NULL,
    topics         BLOB NOT NULL,
    payload        BLOB NOT NULL
);

CREATE TABLE hub_blocks (
    last_position  INTEGER PRIMARY KEY,
    segment        INTEGER NOT NULL,
    first_position INTEGER NOT NULL,
    received_at    INTEGER NOT NULL,
    bytes          INTEGER NOT NULL,
    last_id        BLOB NOT NULL,
    topics         BLOB NOT NULL,
    payload        BLOB NOT NULL
);

CREATE TABLE hub_postings (
    topic_id        INTEGER NOT NULL,
    last_position   INTEGER NOT NULL,
    segment         INTEGER NOT NULL,
    first_position  INTEGER NOT NULL,
    events          INTEGER NOT NULL,
    inner_positions BLOB NOT NULL,
    PRIMARY KEY (topic_id, last_position)
) WITHOUT ROWID;

ALTER TABLE hub_segments ADD COLUMN bytes_saved INTEGER NOT NULL DEFAULT 0;

CREATE TABLE hub_packing (
    turn             INTEGER NOT NULL,
    old_through      INTEGER NOT NULL,
    indexed_through  INTEGER NOT NULL,
    packed_through   INTEGER NOT NULL,
    unindexed_events INTEGER NOT NULL,
    bytes_beside     INTEGER NOT NULL
);
INSERT INTO hub_packing SELECT 0, head, head, head, 0, 0 FROM hub_log;

CREATE TABLE hub_sent (
    query_id        INTEGER NOT NULL,
    bucket          INTEGER NOT NULL,
    first_number    INTEGER NOT NULL,
    last_number     INTEGER NOT NULL,
    seen_at         INTEGER NOT NULL,
    history_seen_at INTEGER,
    entries         BLOB NOT NULL,
    PRIMARY KEY (query_id, bucket, last_number)
);

CREATE TABLE hub_sent_changes (
    id            INTEGER PRIMARY KEY,
    query_id      INTEGER NOT NULL,
    bucket        INTEGER NOT NULL,
    first_number  INTEGER NOT NULL,
    last_number   INTEGER NOT NULL,
    base_position INTEGER NOT NULL,
    entries       BLOB NOT NULL
);
CREATE INDEX hub_sent_changes_bucket ON hub_sent_changes (query_id, bucket, last_number);

CREATE TABLE hub_discarded (
    incident_id     INTEGER NOT NULL REFERENCES hub_incidents (id) ON DELETE CASCADE,
    subscription_id INTEGER NOT NULL REFERENCES hub_subscriptions (id) ON DELETE CASCADE,
    position        INTEGER NOT NULL,
    PRIMARY KEY (incident_id, position)
);
CREATE INDEX hub_discarded_subscription ON hub_discarded (subscription_id, position);

ALTER TABLE hub_set_aside ADD COLUMN subject INTEGER;
ALTER TABLE hub_set_aside ADD COLUMN compared_through INTEGER;

CREATE TABLE hub_successors (
    subscription_id INTEGER NOT NULL,
    earlier         INTEGER NOT NULL,
    position        INTEGER NOT NULL,
    received_at     INTEGER NOT NULL,
    id              BLOB NOT NULL,
    origin          TEXT NOT NULL,
    change          TEXT,
    content_type    TEXT,
    sender          TEXT,
    archive         BOOLEAN NOT NULL,
    payload         BLOB NOT NULL,
    PRIMARY KEY (subscription_id, earlier),
    FOREIGN KEY (subscription_id, earlier) REFERENCES hub_set_aside (subscription_id, position)
        ON DELETE CASCADE ON UPDATE CASCADE
);
