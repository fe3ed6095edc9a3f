-- Format 3. Nothing here reads or writes the log. src/store/migrate/format_3.rs then converts the
-- rows, in the same transaction.

LOCK TABLE hub_events, hub_requests, hub_subscriptions, hub_topics IN ACCESS EXCLUSIVE MODE;

-- A format-2 node exits at its next heartbeat. Until then these two keep it from storing a request
-- or a subscription in the old shape.
ALTER TABLE hub_requests RENAME COLUMN wishes TO params;
ALTER TABLE hub_subscriptions RENAME COLUMN typed TO has_accepts;

-- Which subscribe token a row came with. NULL for a stranger's, a key's and a declared one.
ALTER TABLE hub_requests ADD COLUMN token_mark BIGINT;
ALTER TABLE hub_subscriptions ADD COLUMN token_mark BIGINT;

-- Why a subscription's next events wait for the publisher.
ALTER TABLE hub_subscriptions ADD COLUMN obstacle TEXT;

-- Whether a node's commits of events keep failing.
ALTER TABLE hub_nodes ADD COLUMN is_failing BOOLEAN NOT NULL DEFAULT FALSE;

-- Format 2 wrote its spans plain.
ALTER TABLE hub_attempts ADD COLUMN is_compressed BOOLEAN NOT NULL DEFAULT FALSE;

-- How far format 1 had got with repairing each topic. The conversion makes that the topic's start,
-- and drops this table.
CREATE TABLE hub_old_sweeps (
    topic_hash BIGINT PRIMARY KEY,
    progress   TEXT NOT NULL
);
INSERT INTO hub_old_sweeps SELECT topic_hash, backfill FROM hub_topics WHERE backfill IS NOT NULL;
ALTER TABLE hub_topics DROP COLUMN backfill;

-- Who can publish on a publisher's topics of one version, as its landing page last showed.
CREATE TABLE hub_senders (
    publisher TEXT NOT NULL,
    version   TEXT NOT NULL,
    senders   TEXT NOT NULL,
    PRIMARY KEY (publisher, version)
);

-- Format 2 kept a row for each Datastream that a feed had forgotten.
DELETE FROM hub_feed_states WHERE state = '{}';

-- What each followed collection has at its publisher, in blocks of keys. The conversion begins one
-- for each, and replaces the rows of hub_following.
CREATE TABLE hub_ledger (
    collection BIGINT NOT NULL,
    last_key   BIGINT NOT NULL,
    first_key  BIGINT NOT NULL,
    summary    TEXT NOT NULL,
    entries    BYTEA NOT NULL,
    PRIMARY KEY (collection, last_key)
);

-- Where the ledger has each Observation whose id is text, since its key is its time.
CREATE TABLE hub_ledger_ids (
    collection BIGINT NOT NULL,
    id_digest  BIGINT NOT NULL,
    entity_key BIGINT NOT NULL,
    PRIMARY KEY (collection, id_digest, entity_key)
);

-- Whether only the readers of a history were sent the entity.
ALTER TABLE hub_entities ADD COLUMN is_from_history BOOLEAN NOT NULL DEFAULT FALSE;

-- What any node leaves for the one that follows a publisher.
CREATE TABLE hub_following_notes (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    publisher TEXT NOT NULL,
    note      TEXT NOT NULL
);

-- When the head was at some positions. The `skipped` positions up to one were never given out.
CREATE TABLE hub_log_marks (
    position  BIGINT PRIMARY KEY,
    marked_at BIGINT NOT NULL,
    skipped   BIGINT NOT NULL
);
INSERT INTO hub_log_marks
SELECT after_position, min(opened_at), 0 FROM hub_segments GROUP BY after_position;

-- When a subscription's history was last asked for again.
ALTER TABLE hub_subscriptions ADD COLUMN resync_asked_at BIGINT NOT NULL DEFAULT 0;
-- Where its last replay ends. One that an earlier format left waiting has no end but the head.
ALTER TABLE hub_subscriptions ADD COLUMN replay_through BIGINT NOT NULL DEFAULT 0;
UPDATE hub_subscriptions SET replay_through = (SELECT head FROM hub_log)
WHERE replays_started < replays_asked;
-- Where it was when its last replay was asked for.
ALTER TABLE hub_subscriptions ADD COLUMN rejoins_after BIGINT NOT NULL DEFAULT 0;
-- What it had been through, and retention had taken, when a replay was asked for.
ALTER TABLE hub_subscriptions ADD COLUMN beyond_replay_through BIGINT NOT NULL DEFAULT 0;
-- When a renewal or an action last gave it a fresh start.
ALTER TABLE hub_subscriptions ADD COLUMN revived_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX hub_subscriptions_pulls ON hub_subscriptions (expires_at) WHERE kind = 'pull';

-- The positions of a topic whose events were noted in hub_overtaken before retention took them.
CREATE TABLE hub_overtaken_topics (
    topic_hash       BIGINT PRIMARY KEY,
    topic            TEXT NOT NULL,
    after_position   BIGINT NOT NULL,
    through_position BIGINT NOT NULL,
    joined_position  BIGINT NOT NULL
);

-- The entities that those events were about, with the last event of each kind.
CREATE TABLE hub_overtaken (
    topic_hash       BIGINT NOT NULL,
    entity           TEXT NOT NULL,
    last_position    BIGINT NOT NULL,
    changed_position BIGINT NOT NULL,
    created_position BIGINT NOT NULL,
    unknown_position BIGINT NOT NULL,
    deletion         BYTEA,
    PRIMARY KEY (topic_hash, entity)
);
CREATE INDEX hub_overtaken_order ON hub_overtaken (topic_hash, last_position);

-- The events of formats 1 and 2 keep their rows until retention takes them.
ALTER TABLE hub_events RENAME TO hub_old_events;

-- The blocks of the latest commits. Each has consecutive events, which take up `bytes` unpacked.
-- `last_id` and `received_at` are the last one's.
CREATE TABLE hub_events (
    last_position  BIGINT PRIMARY KEY,
    first_position BIGINT NOT NULL,
    received_at    BIGINT NOT NULL,
    bytes          BIGINT NOT NULL,
    last_id        BYTEA NOT NULL,
    topics         BYTEA NOT NULL,
    payload        BYTEA NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE hub_events ALTER topics SET STORAGE EXTERNAL, ALTER payload SET STORAGE EXTERNAL;

-- The full blocks that those are then packed into.
CREATE TABLE hub_blocks (
    segment        BIGINT NOT NULL,
    last_position  BIGINT NOT NULL,
    first_position BIGINT NOT NULL,
    received_at    BIGINT NOT NULL,
    bytes          BIGINT NOT NULL,
    last_id        BYTEA NOT NULL,
    topics         BYTEA NOT NULL,
    payload        BYTEA NOT NULL,
    PRIMARY KEY (last_position, segment)
) PARTITION BY LIST (segment);
ALTER TABLE hub_blocks ALTER topics SET STORAGE EXTERNAL, ALTER payload SET STORAGE EXTERNAL;

-- Where a topic has its events: at the first position, the last, and the inner ones.
CREATE TABLE hub_postings (
    segment         BIGINT NOT NULL,
    topic_id        BIGINT NOT NULL,
    last_position   BIGINT NOT NULL,
    first_position  BIGINT NOT NULL,
    events          BIGINT NOT NULL,
    inner_positions BYTEA NOT NULL,
    PRIMARY KEY (topic_id, last_position, segment)
) PARTITION BY LIST (segment);

DO $$
DECLARE
    id BIGINT := (SELECT segment FROM hub_log);
BEGIN
    EXECUTE format('CREATE TABLE hub_blocks_%s PARTITION OF hub_blocks FOR VALUES IN (%s)', id, id);
    EXECUTE format('CREATE TABLE hub_postings_%s PARTITION OF hub_postings FOR VALUES IN (%s)', id, id);
END $$;

-- What packing has taken off the size that a segment's commits had.
ALTER TABLE hub_segments ADD COLUMN bytes_saved BIGINT NOT NULL DEFAULT 0;

-- One row, whose turn each step of packing advances. `bytes_beside` is the size of all else that
-- grows with events.
CREATE TABLE hub_packing (
    turn             BIGINT NOT NULL,
    old_through      BIGINT NOT NULL,
    indexed_through  BIGINT NOT NULL,
    packed_through   BIGINT NOT NULL,
    unindexed_events BIGINT NOT NULL,
    bytes_beside     BIGINT NOT NULL
);
ALTER TABLE hub_packing REPLICA IDENTITY FULL;
INSERT INTO hub_packing SELECT 0, head, head, head, 0, 0 FROM hub_log;

-- What topics were sent of the entities whose ids are numbers, in buckets of neighbouring ids. An
-- entity is in one of its bucket's rows, which overrides hub_entities. The times are those of the
-- oldest entry, and of the oldest from a history.
CREATE TABLE hub_sent (
    query_id        BIGINT NOT NULL,
    bucket          BIGINT NOT NULL,
    first_number    BIGINT NOT NULL,
    last_number     BIGINT NOT NULL,
    seen_at         BIGINT NOT NULL,
    history_seen_at BIGINT,
    entries         BYTEA NOT NULL,
    PRIMARY KEY (query_id, bucket, last_number)
);
ALTER TABLE hub_sent ALTER entries SET STORAGE EXTERNAL;

-- The changes that have yet to be merged into those buckets. Their positions count from the base.
CREATE TABLE hub_sent_changes (
    id            BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    query_id      BIGINT NOT NULL,
    bucket        BIGINT NOT NULL,
    first_number  BIGINT NOT NULL,
    last_number   BIGINT NOT NULL,
    base_position BIGINT NOT NULL,
    entries       BYTEA NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE hub_sent_changes ALTER entries SET STORAGE EXTERNAL;
CREATE INDEX hub_sent_changes_bucket ON hub_sent_changes (query_id, bucket, last_number);

-- These are packed already.
ALTER TABLE hub_ledger ALTER entries SET STORAGE EXTERNAL;

-- The discarded events that no replay has delivered. With the last of them, their incident is closed.
CREATE TABLE hub_discarded (
    incident_id     BIGINT NOT NULL REFERENCES hub_incidents (id) ON DELETE CASCADE,
    subscription_id BIGINT NOT NULL REFERENCES hub_subscriptions (id) ON DELETE CASCADE,
    position        BIGINT NOT NULL,
    PRIMARY KEY (incident_id, position)
);
CREATE INDEX hub_discarded_subscription ON hub_discarded (subscription_id, position);

-- A set-aside event's successor is the last event about its subject, up to `compared_through`.
ALTER TABLE hub_set_aside ADD COLUMN subject BIGINT;
ALTER TABLE hub_set_aside ADD COLUMN compared_through BIGINT;

CREATE TABLE hub_successors (
    subscription_id BIGINT NOT NULL,
    earlier         BIGINT NOT NULL,
    position        BIGINT NOT NULL,
    received_at     BIGINT NOT NULL,
    id              BYTEA NOT NULL,
    origin          TEXT NOT NULL,
    change          TEXT,
    content_type    TEXT,
    sender          TEXT,
    archive         BOOLEAN NOT NULL,
    payload         BYTEA NOT NULL,
    PRIMARY KEY (subscription_id, earlier),
    FOREIGN KEY (subscription_id, earlier) REFERENCES hub_set_aside (subscription_id, position)
        ON DELETE CASCADE ON UPDATE CASCADE
);
