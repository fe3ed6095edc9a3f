
-- The Postgres script says what these are.
ALTER TABLE hub_subscriptions ADD COLUMN acknowledged_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE hub_subscriptions ADD COLUMN gap_noted_through INTEGER NOT NULL DEFAULT 0;

ALTER TABLE hub_sessions ADD COLUMN last_form BLOB;

CREATE TABLE hub_samples (
    sampled_at INTEGER NOT NULL,
    events     INTEGER NOT NULL,
    deliveries INTEGER NOT NULL,
    failures   INTEGER NOT NULL,
    lag_millis INTEGER NOT NULL
);
CREATE INDEX hub_samples_time ON hub_samples (sampled_at);
