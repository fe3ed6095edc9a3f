
-- The changes of ../postgres/0002_access.sql, which explains them.
CREATE TABLE hub_keys (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    revision       INTEGER NOT NULL DEFAULT 1,
    created_at     INTEGER NOT NULL,
    token          BLOB NOT NULL,
    previous_token BLOB,
    previous_until INTEGER,
    definition     TEXT NOT NULL,
    pair           BLOB NOT NULL,
    credentials    BLOB,
    key_id         TEXT
);

CREATE TABLE hub_sessions (
    ticket  BLOB PRIMARY KEY,
    proof   BLOB NOT NULL,
    owner   INTEGER,
    ends_at INTEGER NOT NULL
);

ALTER TABLE hub_requests ADD COLUMN owner INTEGER;
ALTER TABLE hub_subscriptions ADD COLUMN owner INTEGER;
ALTER TABLE hub_subscriptions ADD COLUMN paused_by_owner BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE hub_subscriptions ADD COLUMN skipped_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE hub_subscriptions ADD COLUMN renew_at INTEGER;
CREATE INDEX hub_subscriptions_owner ON hub_subscriptions (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX hub_subscriptions_renewal ON hub_subscriptions (renew_at) WHERE renew_at IS NOT NULL;

CREATE TABLE hub_attempts (
    id           INTEGER PRIMARY KEY,
    attempted_at INTEGER NOT NULL,
    low          INTEGER NOT NULL,
    high         INTEGER NOT NULL,
    error        TEXT,
    spans        BLOB NOT NULL
);
CREATE INDEX hub_attempts_time ON hub_attempts (attempted_at, id);

ALTER TABLE hub_entities ADD COLUMN positions TEXT NOT NULL DEFAULT '';
