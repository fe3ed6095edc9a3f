-- Times are milliseconds since the Unix epoch. A topic is its canonical key; topic_hash stands in
-- for it in indexes.

CREATE TABLE hub_meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO hub_meta VALUES ('hub_id', md5(random()::text || clock_timestamp()::text));

-- One row. Updating it hands out positions, and its lock makes them rise in commit order.
CREATE TABLE hub_log (
    head    BIGINT NOT NULL,
    bytes   BIGINT NOT NULL,
    segment BIGINT NOT NULL
) WITH (fillfactor = 10);
INSERT INTO hub_log VALUES (0, 0, 1);

-- A segment is a range of positions that retention drops as a whole. It ends where the next begins.
CREATE TABLE hub_segments (
    id             BIGINT PRIMARY KEY,
    after_position BIGINT NOT NULL,
    bytes_before   BIGINT NOT NULL,
    opened_at      BIGINT NOT NULL
);
INSERT INTO hub_segments VALUES (1, 0, 0, (extract(epoch FROM now()) * 1000)::bigint);

CREATE TABLE hub_events (
    segment     BIGINT NOT NULL,
    position    BIGINT NOT NULL,
    topic_hash  BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    id          BYTEA NOT NULL,
    topic       TEXT NOT NULL,
    origin      TEXT NOT NULL,
    content_type TEXT,
    sender      TEXT,
    archive     BOOLEAN NOT NULL DEFAULT FALSE,
    payload     BYTEA NOT NULL
) PARTITION BY LIST (segment);
CREATE INDEX hub_events_position ON hub_events (position);
CREATE INDEX hub_events_topic ON hub_events (topic_hash, position);
CREATE INDEX hub_events_hosted ON hub_events (position) WHERE substr(topic, 1, 1) = '/';
CREATE TABLE hub_events_1 PARTITION OF hub_events FOR VALUES IN (1);

-- The last position that retention dropped from each topic, and the last that it archived.
-- A cursor before the first has a gap.
CREATE TABLE hub_trimmed (
    topic_hash BIGINT PRIMARY KEY,
    topic      TEXT NOT NULL,
    position   BIGINT NOT NULL,
    archived   BIGINT NOT NULL,
    trimmed_at BIGINT NOT NULL
);

-- Events that retention moved here instead of dropping them.
CREATE TABLE hub_archive (
    position     BIGINT PRIMARY KEY,
    topic_hash   BIGINT NOT NULL,
    received_at  BIGINT NOT NULL,
    id           BYTEA NOT NULL,
    topic        TEXT NOT NULL,
    origin       TEXT NOT NULL,
    content_type TEXT,
    sender       TEXT,
    archive      BOOLEAN NOT NULL,
    payload      BYTEA NOT NULL
);
CREATE INDEX hub_archive_topic ON hub_archive (topic_hash, position);
CREATE INDEX hub_archive_hosted ON hub_archive (position) WHERE substr(topic, 1, 1) = '/';

-- Digests of an Idempotency-Key and of the body that came with it.
CREATE TABLE hub_claims (
    key        BYTEA PRIMARY KEY,
    body       BYTEA NOT NULL,
    event_id   BYTEA NOT NULL,
    position   BIGINT NOT NULL,
    claimed_at BIGINT NOT NULL
);
CREATE INDEX hub_claims_age ON hub_claims (claimed_at);

-- What the brokers are, or are to be, subscribed to.
CREATE TABLE hub_topics (
    topic_hash BIGINT PRIMARY KEY,
    topic      TEXT NOT NULL,
    status     TEXT NOT NULL,
    refusal    TEXT,
    refused_at BIGINT,
    held_until BIGINT NOT NULL,
    backfill   TEXT,
    pings      BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL
);
CREATE INDEX hub_topics_open ON hub_topics (status) WHERE status <> 'subscribed';
CREATE INDEX hub_topics_pinged ON hub_topics (pings) WHERE pings > 0;

CREATE TABLE hub_subscriptions (
    id               BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pair             BYTEA NOT NULL UNIQUE,
    shard            BIGINT NOT NULL,
    topic_url        TEXT NOT NULL,
    topic            TEXT NOT NULL,
    topic_hash       BIGINT NOT NULL,
    callback         TEXT NOT NULL,
    credentials      BYTEA,
    key_id           TEXT,
    options          TEXT NOT NULL,
    custom_event     TEXT,
    request_id       BIGINT,
    generation       BIGINT NOT NULL DEFAULT 1,
    replays          BIGINT NOT NULL DEFAULT 0,
    paused           BOOLEAN NOT NULL DEFAULT FALSE,
    created_at       BIGINT NOT NULL,
    expires_at       BIGINT,
    position         BIGINT NOT NULL,
    state            TEXT NOT NULL,
    failing_since    BIGINT,
    last_delivery_at BIGINT,
    failures         TEXT NOT NULL DEFAULT '[]'
) WITH (fillfactor = 70);
CREATE INDEX hub_subscriptions_shard ON hub_subscriptions (shard, id);
CREATE INDEX hub_subscriptions_topic ON hub_subscriptions (topic_hash);

-- Subscriptions that the node holding their shard has to read again.
CREATE TABLE hub_changes (
    id              BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shard           BIGINT NOT NULL,
    subscription_id BIGINT NOT NULL
);

CREATE FUNCTION hub_note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO hub_changes (shard, subscription_id)
    VALUES (COALESCE(NEW.shard, OLD.shard), COALESCE(NEW.id, OLD.id));
    RETURN NULL;
END $$;

CREATE TRIGGER hub_subscription_changed
AFTER INSERT OR DELETE OR UPDATE OF generation ON hub_subscriptions
FOR EACH ROW EXECUTE FUNCTION hub_note_change();

CREATE TABLE hub_set_aside (
    subscription_id BIGINT NOT NULL REFERENCES hub_subscriptions ON DELETE CASCADE,
    position        BIGINT NOT NULL,
    received_at     BIGINT NOT NULL,
    id              BYTEA NOT NULL,
    topic           TEXT NOT NULL,
    origin          TEXT NOT NULL,
    content_type    TEXT,
    sender          TEXT,
    archive         BOOLEAN NOT NULL DEFAULT FALSE,
    payload         BYTEA NOT NULL,
    error           TEXT NOT NULL,
    set_aside_at    BIGINT NOT NULL,
    retry           BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (subscription_id, position)
);

CREATE TABLE hub_requests (
    id            BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    token         TEXT NOT NULL UNIQUE,
    mode          TEXT NOT NULL,
    pair          BYTEA NOT NULL,
    shard         BIGINT NOT NULL,
    topic_url     TEXT NOT NULL,
    topic         TEXT NOT NULL,
    topic_hash    BIGINT NOT NULL,
    callback      TEXT NOT NULL,
    callback_origin TEXT NOT NULL,
    credentials   BYTEA,
    key_id        TEXT,
    options       TEXT NOT NULL,
    wishes        TEXT NOT NULL,
    status        TEXT NOT NULL DEFAULT 'pending',
    reason        TEXT,
    created_at    BIGINT NOT NULL,
    settled_at    BIGINT,
    subscription_id BIGINT
);
CREATE INDEX hub_requests_pending ON hub_requests (id) WHERE status = 'pending';
CREATE INDEX hub_requests_pending_pair ON hub_requests (pair, id) WHERE status = 'pending';
CREATE INDEX hub_requests_pending_topic ON hub_requests (topic_hash) WHERE status = 'pending';

CREATE TABLE hub_incidents (
    id              BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    happened_at     BIGINT NOT NULL,
    kind            TEXT NOT NULL,
    topic           TEXT NOT NULL,
    subscription_id BIGINT,
    detail          TEXT NOT NULL
);
CREATE INDEX hub_incidents_kind ON hub_incidents (kind, id);
CREATE INDEX hub_incidents_subscription ON hub_incidents (subscription_id, id);

-- A node's id lasts as long as its process; its name outlasts a restart.
CREATE TABLE hub_nodes (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE hub_leases (
    name         TEXT PRIMARY KEY,
    holder       TEXT,
    epoch        BIGINT NOT NULL DEFAULT 0,
    renewed_at   BIGINT,
    expires_at   BIGINT NOT NULL DEFAULT 0,
    vacant_since BIGINT,
    report       TEXT
) WITH (fillfactor = 20);

-- description, schema and definition are JSON.
CREATE TABLE hub_named_events (
    topic_hash  BIGINT PRIMARY KEY,
    topic       TEXT NOT NULL,
    topic_url   TEXT NOT NULL,
    description TEXT NOT NULL,
    schema      TEXT NOT NULL,
    version     BIGINT NOT NULL,
    warn_only   BOOLEAN NOT NULL,
    for_content BOOLEAN NOT NULL
);

CREATE TABLE hub_custom_events (
    name       TEXT PRIMARY KEY,
    topic      TEXT NOT NULL,
    definition TEXT NOT NULL,
    held_until BIGINT NOT NULL
);
