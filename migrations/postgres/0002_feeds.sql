
-- What a feed remembers: a row with an empty name for how far it has read, and one for each
-- Datastream of which it has to know the past.
CREATE TABLE hub_feed_states (
    topic_hash BIGINT NOT NULL REFERENCES hub_topics ON DELETE CASCADE,
    stream     TEXT COLLATE "C" NOT NULL,
    state      TEXT NOT NULL,
    PRIMARY KEY (topic_hash, stream)
) WITH (fillfactor = 70);

-- Each version of a Datastream's metadata that some feed's event refers to.
CREATE TABLE hub_feed_metadata (
    digest  BIGINT PRIMARY KEY,
    used_at BIGINT NOT NULL,
    member  BYTEA NOT NULL
);
CREATE INDEX hub_feed_metadata_age ON hub_feed_metadata (used_at);

-- On the topic that feeds read: whose an Observation is, which the publisher cannot say once it is
-- deleted.
ALTER TABLE hub_entities ADD COLUMN stream TEXT;
