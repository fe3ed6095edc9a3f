
-- Both are JSON: a subscription's history with its progress, and what its hub.since asked for in
-- vain.
ALTER TABLE hub_subscriptions ADD COLUMN history TEXT;
ALTER TABLE hub_subscriptions ADD COLUMN shortfall TEXT;

-- What each history has sent, as eight bytes for an Observation and a row for a page. low and high
-- are the range in which a row is worth searching.
CREATE TABLE hub_fingerprints (
    history      BIGINT NOT NULL,
    digest       BYTEA NOT NULL,
    kind         TEXT NOT NULL,
    low          BIGINT NOT NULL,
    high         BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    fingerprints BYTEA NOT NULL,
    PRIMARY KEY (history, digest)
);
CREATE INDEX hub_fingerprints_expiry ON hub_fingerprints (expires_at);
