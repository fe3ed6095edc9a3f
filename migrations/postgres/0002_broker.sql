
-- Why a topic's messages come at QoS 0, if they do: 'granted' or 'received'.
ALTER TABLE hub_topics ADD COLUMN qos_0 TEXT;
CREATE INDEX hub_topics_qos_0 ON hub_topics (qos_0) WHERE qos_0 IS NOT NULL;

-- An MQTT session that is not connected, or has yet to record what that has cost.
CREATE TABLE hub_absences (
    lease   TEXT NOT NULL,
    session BIGINT NOT NULL,
    since   BIGINT NOT NULL,
    cause   TEXT NOT NULL,
    PRIMARY KEY (lease, session)
);

-- Periods in which events of some topics may not have reached the log. No event has the last
-- position. topics has the topics' hashes in rising order, with eight bytes for each.
CREATE TABLE hub_log_missed (
    last_position  BIGINT PRIMARY KEY,
    first_position BIGINT NOT NULL,
    missed_from    BIGINT NOT NULL,
    missed_until   BIGINT NOT NULL,
    topics         BYTEA NOT NULL
);
