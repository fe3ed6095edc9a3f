-- Format 3. Nothing here reads or writes the log. src/store/migrate/format_3.rs then converts the
-- rows, in the same transaction.

LOCK TABLE hub_requests, hub_subscriptions, hub_topics IN ACCESS EXCLUSIVE MODE;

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

-- Whether only the readers of a history were sent the entity.
ALTER TABLE hub_entities ADD COLUMN is_from_history BOOLEAN NOT NULL DEFAULT FALSE;

-- What any node leaves for the one that follows a publisher.
CREATE TABLE hub_following_notes (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    publisher TEXT NOT NULL,
    note      TEXT NOT NULL
);
