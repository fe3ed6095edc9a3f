
-- The ledger: for each entity on each topic, the version that the log had last. Rising ids come
-- early in the key, so that new entries lie together. Without own_digest the entity is gone, and
-- without whole_digest no event had this version.
CREATE TABLE hub_entities (
    query_id        BIGINT NOT NULL,
    entity_number   BIGINT NOT NULL,
    topic_hash      BIGINT NOT NULL,
    own_digest      BIGINT,
    whole_digest    BIGINT,
    phenomenon_time BIGINT,
    seen_at         BIGINT NOT NULL,
    entity_name     TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (query_id, entity_number, entity_name, topic_hash)
);
-- Where ids are text, the newest Observations are those with the latest times.
CREATE INDEX hub_entities_by_time ON hub_entities (query_id, phenomenon_time)
    WHERE entity_name <> '';

-- How far the reconciler has got: a row for each publisher, and one for each of its queries. The
-- keep columns say which of a query's entries in the ledger its comparisons still need.
CREATE TABLE hub_following (
    id               BIGINT PRIMARY KEY,
    publisher        TEXT NOT NULL,
    keep_from_number BIGINT,
    keep_after_time  BIGINT,
    progress         TEXT NOT NULL
) WITH (fillfactor = 50);

-- What the publisher had when the topic was subscribed. It takes the place of `backfill`, which is
-- cleared once what format 1 had yet to repair has been fetched.
ALTER TABLE hub_topics ADD COLUMN start TEXT;

-- An incident with a count is open until it has a closing time.
ALTER TABLE hub_incidents ADD COLUMN repaired BIGINT;
ALTER TABLE hub_incidents ADD COLUMN closed_at BIGINT;
CREATE INDEX hub_incidents_open ON hub_incidents (id)
    WHERE repaired IS NOT NULL AND closed_at IS NULL;
