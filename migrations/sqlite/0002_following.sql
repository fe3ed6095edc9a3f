
-- The changes of ../postgres/0002_following.sql, which explains them.
CREATE TABLE hub_entities (
    query_id        INTEGER NOT NULL,
    entity_number   INTEGER NOT NULL,
    topic_hash      INTEGER NOT NULL,
    own_digest      INTEGER,
    whole_digest    INTEGER,
    phenomenon_time INTEGER,
    seen_at         INTEGER NOT NULL,
    entity_name     TEXT NOT NULL,
    PRIMARY KEY (query_id, entity_number, entity_name, topic_hash)
) WITHOUT ROWID;
-- Where ids are text, the newest Observations are those with the latest times.
CREATE INDEX hub_entities_by_time ON hub_entities (query_id, phenomenon_time)
    WHERE entity_name <> '';

CREATE TABLE hub_following (
    id               INTEGER PRIMARY KEY,
    publisher        TEXT NOT NULL,
    keep_from_number INTEGER,
    keep_after_time  INTEGER,
    progress         TEXT NOT NULL
);

ALTER TABLE hub_topics ADD COLUMN start TEXT;

ALTER TABLE hub_incidents ADD COLUMN repaired INTEGER;
ALTER TABLE hub_incidents ADD COLUMN closed_at INTEGER;
CREATE INDEX hub_incidents_open ON hub_incidents (id)
    WHERE repaired IS NOT NULL AND closed_at IS NULL;
