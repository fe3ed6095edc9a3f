
-- The losses from before acknowledged_at have been seen, and those through gap_noted_through have
-- their incident.
ALTER TABLE hub_subscriptions ADD COLUMN acknowledged_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hub_subscriptions ADD COLUMN gap_noted_through BIGINT NOT NULL DEFAULT 0;

-- A digest of the form that it sent last, so that a double click acts once.
ALTER TABLE hub_sessions ADD COLUMN last_form BYTEA;

-- What one node did in a few seconds, for the console's charts. A quiet node writes none.
CREATE TABLE hub_samples (
    sampled_at BIGINT NOT NULL,
    events     BIGINT NOT NULL,
    deliveries BIGINT NOT NULL,
    failures   BIGINT NOT NULL,
    lag_millis BIGINT NOT NULL
);
-- It has no key, and a publication of all tables refuses deletes without an identity.
ALTER TABLE hub_samples REPLICA IDENTITY FULL;
CREATE INDEX hub_samples_time ON hub_samples (sampled_at);
