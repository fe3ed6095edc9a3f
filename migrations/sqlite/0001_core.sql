-- The tables of ../postgres/0001_core.sql, which explains them.

CREATE TABLE hub_meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO hub_meta VALUES ('hub_id', lower(hex(randomblob(16))));

CREATE TABLE hub_log (
    head    INTEGER NOT NULL,
    bytes   INTEGER NOT NULL,
    segment INTEGER NOT NULL
);
INSERT INTO hub_log VALUES (0, 0, 1);

CREATE TABLE hub_segments (
    id             INTEGER PRIMARY KEY,
    after_position INTEGER NOT NULL,
    bytes_before   INTEGER NOT NULL,
    opened_at      INTEGER NOT NULL
);
INSERT INTO hub_segments VALUES (1, 0, 0, unixepoch() * 1000);

CREATE TABLE hub_events (
    position    INTEGER PRIMARY KEY,
    topic_hash  INTEGER NOT NULL,
    received_at INTEGER NOT NULL,
    id          BLOB NOT NULL,
    topic       TEXT NOT NULL,
    origin      TEXT NOT NULL,
    content_type TEXT,
    sender      TEXT,
    archive     BOOLEAN NOT NULL DEFAULT FALSE,
    payload     BLOB NOT NULL
);
CREATE INDEX hub_events_topic ON hub_events (topic_hash, position);
CREATE INDEX hub_events_hosted ON hub_events (position) WHERE substr(topic, 1, 1) = '/';

CREATE TABLE hub_trimmed (
    topic_hash INTEGER PRIMARY KEY,
    topic      TEXT NOT NULL,
    position   INTEGER NOT NULL,
    archived   INTEGER NOT NULL,
    trimmed_at INTEGER NOT NULL
);

CREATE TABLE hub_archive (
    position     INTEGER PRIMARY KEY,
    topic_hash   INTEGER NOT NULL,
    received_at  INTEGER NOT NULL,
    id           BLOB NOT NULL,
    topic        TEXT NOT NULL,
    origin       TEXT NOT NULL,
    content_type TEXT,
    sender       TEXT,
    archive      BOOLEAN NOT NULL,
    payload      BLOB NOT NULL
);
CREATE INDEX hub_archive_topic ON hub_archive (topic_hash, position);
CREATE INDEX hub_archive_hosted ON hub_archive (position) WHERE substr(topic, 1, 1) = '/';

CREATE TABLE hub_claims (
    key        BLOB PRIMARY KEY,
    body       BLOB NOT NULL,
    event_id   BLOB NOT NULL,
    position   INTEGER NOT NULL,
    claimed_at INTEGER NOT NULL
);
CREATE INDEX hub_claims_age ON hub_claims (claimed_at);

CREATE TABLE hub_topics (
    topic_hash INTEGER PRIMARY KEY,
    topic      TEXT NOT NULL,
    status     TEXT NOT NULL,
    refusal    TEXT,
    refused_at INTEGER,
    held_until INTEGER NOT NULL,
    backfill   TEXT,
    pings      INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL
);
CREATE INDEX hub_topics_open ON hub_topics (status) WHERE status <> 'subscribed';
CREATE INDEX hub_topics_pinged ON hub_topics (pings) WHERE pings > 0;

CREATE TABLE hub_subscriptions (
    id               INTEGER PRIMARY KEY AUTOINCREMENT,
    pair             BLOB NOT NULL UNIQUE,
    shard            INTEGER NOT NULL,
    topic_url        TEXT NOT NULL,
    topic            TEXT NOT NULL,
    topic_hash       INTEGER NOT NULL,
    callback         TEXT NOT NULL,
    credentials      BLOB,
    key_id           TEXT,
    options          TEXT NOT NULL,
    custom_event     TEXT,
    request_id       INTEGER,
    generation       INTEGER NOT NULL DEFAULT 1,
    replays          INTEGER NOT NULL DEFAULT 0,
    paused           BOOLEAN NOT NULL DEFAULT FALSE,
    created_at       INTEGER NOT NULL,
    expires_at       INTEGER,
    position         INTEGER NOT NULL,
    state            TEXT NOT NULL,
    failing_since    INTEGER,
    last_delivery_at INTEGER,
    failures         TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX hub_subscriptions_shard ON hub_subscriptions (shard, id);
CREATE INDEX hub_subscriptions_topic ON hub_subscriptions (topic_hash);

CREATE TABLE hub_changes (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    shard           INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL
);

CREATE TRIGGER hub_subscription_added AFTER INSERT ON hub_subscriptions BEGIN
    INSERT INTO hub_changes (shard, subscription_id) VALUES (NEW.shard, NEW.id);
END;
CREATE TRIGGER hub_subscription_changed AFTER UPDATE OF generation ON hub_subscriptions BEGIN
    INSERT INTO hub_changes (shard, subscription_id) VALUES (NEW.shard, NEW.id);
END;
CREATE TRIGGER hub_subscription_removed AFTER DELETE ON hub_subscriptions BEGIN
    INSERT INTO hub_changes (shard, subscription_id) VALUES (OLD.shard, OLD.id);
END;

CREATE TABLE hub_set_aside (
    subscription_id INTEGER NOT NULL REFERENCES hub_subscriptions ON DELETE CASCADE,
    position        INTEGER NOT NULL,
    received_at     INTEGER NOT NULL,
    id              BLOB NOT NULL,
    topic           TEXT NOT NULL,
    origin          TEXT NOT NULL,
    content_type    TEXT,
    sender          TEXT,
    archive         BOOLEAN NOT NULL DEFAULT FALSE,
    payload         BLOB NOT NULL,
    error           TEXT NOT NULL,
    set_aside_at    INTEGER NOT NULL,
    retry           BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (subscription_id, position)
);

CREATE TABLE hub_requests (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    token         TEXT NOT NULL UNIQUE,
    mode          TEXT NOT NULL,
    pair          BLOB NOT NULL,
    shard         INTEGER NOT NULL,
    topic_url     TEXT NOT NULL,
    topic         TEXT NOT NULL,
    topic_hash    INTEGER NOT NULL,
    callback      TEXT NOT NULL,
    callback_origin TEXT NOT NULL,
    credentials   BLOB,
    key_id        TEXT,
    options       TEXT NOT NULL,
    wishes        TEXT NOT NULL,
    status        TEXT NOT NULL DEFAULT 'pending',
    reason        TEXT,
    created_at    INTEGER NOT NULL,
    settled_at    INTEGER,
    subscription_id INTEGER
);
CREATE INDEX hub_requests_pending ON hub_requests (id) WHERE status = 'pending';
CREATE INDEX hub_requests_pending_pair ON hub_requests (pair, id) WHERE status = 'pending';
CREATE INDEX hub_requests_pending_topic ON hub_requests (topic_hash) WHERE status = 'pending';

CREATE TABLE hub_incidents (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    happened_at     INTEGER NOT NULL,
    kind            TEXT NOT NULL,
    topic           TEXT NOT NULL,
    subscription_id INTEGER,
    detail          TEXT NOT NULL
);
CREATE INDEX hub_incidents_kind ON hub_incidents (kind, id);
CREATE INDEX hub_incidents_subscription ON hub_incidents (subscription_id, id);

CREATE TABLE hub_nodes (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);

CREATE TABLE hub_leases (
    name         TEXT PRIMARY KEY,
    holder       TEXT,
    epoch        INTEGER NOT NULL DEFAULT 0,
    renewed_at   INTEGER,
    expires_at   INTEGER NOT NULL DEFAULT 0,
    vacant_since INTEGER,
    report       TEXT
);

CREATE TABLE hub_named_events (
    topic_hash  INTEGER PRIMARY KEY,
    topic       TEXT NOT NULL,
    topic_url   TEXT NOT NULL,
    description TEXT NOT NULL,
    schema      TEXT NOT NULL,
    version     INTEGER NOT NULL,
    warn_only   BOOLEAN NOT NULL,
    for_content BOOLEAN NOT NULL
);

CREATE TABLE hub_custom_events (
    name       TEXT PRIMARY KEY,
    topic      TEXT NOT NULL,
    definition TEXT NOT NULL,
    held_until INTEGER NOT NULL
);
