
ALTER TABLE hub_topics ADD COLUMN qos_0 TEXT;
CREATE INDEX hub_topics_qos_0 ON hub_topics (qos_0) WHERE qos_0 IS NOT NULL;

CREATE TABLE hub_absences (
    lease   TEXT NOT NULL,
    session INTEGER NOT NULL,
    since   INTEGER NOT NULL,
    cause   TEXT NOT NULL,
    PRIMARY KEY (lease, session)
);

CREATE TABLE hub_log_missed (
    last_position  INTEGER PRIMARY KEY,
    first_position INTEGER NOT NULL,
    missed_from    INTEGER NOT NULL,
    missed_until   INTEGER NOT NULL,
    topics         BLOB NOT NULL
);
