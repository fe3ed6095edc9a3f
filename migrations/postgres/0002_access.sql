
-- token and previous_token are digests, and definition is JSON. credentials and key_id are as in a
-- subscription, and pair is a random value that binds them to the row. A revoked key has no row.
CREATE TABLE hub_keys (
    id             BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    revision       BIGINT NOT NULL DEFAULT 1,
    created_at     BIGINT NOT NULL,
    token          BYTEA NOT NULL,
    previous_token BYTEA,
    previous_until BIGINT,
    definition     TEXT NOT NULL,
    pair           BYTEA NOT NULL,
    credentials    BYTEA,
    key_id         TEXT
);

-- ticket is a digest of the cookie, and proof one of the cookie with the token that signed in.
CREATE TABLE hub_sessions (
    ticket  BYTEA PRIMARY KEY,
    proof   BYTEA NOT NULL,
    owner   BIGINT,
    ends_at BIGINT NOT NULL
);

-- renew_at is when the hub is next to renew it, and NULL while such a request is pending.
ALTER TABLE hub_requests ADD COLUMN owner BIGINT;
ALTER TABLE hub_subscriptions
    ADD COLUMN owner           BIGINT,
    ADD COLUMN paused_by_owner BOOLEAN NOT NULL DEFAULT FALSE,
    ADD COLUMN skipped_through BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN renew_at        BIGINT;
CREATE INDEX hub_subscriptions_owner ON hub_subscriptions (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX hub_subscriptions_renewal ON hub_subscriptions (renew_at) WHERE renew_at IS NOT NULL;

-- A row has the spans that many subscriptions were sent in one second, with one outcome. They lie
-- between low and high.
CREATE TABLE hub_attempts (
    id           BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    attempted_at BIGINT NOT NULL,
    low          BIGINT NOT NULL,
    high         BIGINT NOT NULL,
    error        TEXT,
    spans        BYTEA NOT NULL
);
-- Compressing them would keep a core busy for some 15 ms of each second in a city.
ALTER TABLE hub_attempts ALTER COLUMN spans SET STORAGE EXTERNAL;
CREATE INDEX hub_attempts_time ON hub_attempts (attempted_at, id);

-- Where the log has the entity's latest events, newest first and with spaces between them.
ALTER TABLE hub_entities ADD COLUMN positions TEXT NOT NULL DEFAULT '';
