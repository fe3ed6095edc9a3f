
-- The changes of ../postgres/0002_feeds.sql, which explains them.
CREATE TABLE hub_feed_states (
    topic_hash INTEGER NOT NULL REFERENCES hub_topics ON DELETE CASCADE,
    stream     TEXT NOT NULL,
    state      TEXT NOT NULL,
    PRIMARY KEY (topic_hash, stream)
) WITHOUT ROWID;

CREATE TABLE hub_feed_metadata (
    digest  INTEGER PRIMARY KEY,
    used_at INTEGER NOT NULL,
    member  BLOB NOT NULL
);
CREATE INDEX hub_feed_metadata_age ON hub_feed_metadata (used_at);

ALTER TABLE hub_entities ADD COLUMN stream TEXT;
