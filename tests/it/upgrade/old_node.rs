//! A node of an earlier release that is still running can do no harm after the upgrade.
//!
//! The first release checks the format only when it starts. So each statement by which it could take
//! on work, write, or pass for ready must fail. The second exits at its next heartbeat, and until then
//! must store no request or subscription. These are their statements, with values in place of their
//! parameters.

use super::fixture::Fixture;
use crate::support::database::Database;
use crate::support::*;

const HEARTBEAT: &str = "
    INSERT INTO hub_nodes VALUES ('old', 'old', '0.2.0', 0, 6000)
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at";

const APPEND: &str = "
    WITH advanced AS (
             UPDATE hub_log SET head = head + 1, bytes = bytes + 200 WHERE TRUE
             RETURNING head, segment),
         batch (position, received_at, id, topic, origin, content_type, sender, archive, payload,
                topic_hash) AS (
             VALUES (1, 0, '0123456789abcdef'::bytea, '/db/orders', 'live', NULL, NULL, FALSE,
                     '{}'::bytea, 4506548207527845800)),
         inserted AS (
             INSERT INTO hub_events (segment, position, received_at, id, topic, origin,
                                     content_type, sender, archive, payload, topic_hash)
             SELECT segment, head - 1 + position, received_at, id, topic, origin,
                    content_type, sender, archive, payload, topic_hash
             FROM advanced, batch)
    SELECT head FROM advanced";

const CHECKPOINT: &str = "
    WITH moved (id, generation, replays, position, state, failing_since, last_delivery_at,
                failures, lease, epoch) AS (
        VALUES (2, 2, 0, 8, 'active', NULL::bigint, 0, '[]', 'shard 34', 1))
    UPDATE hub_subscriptions AS s SET
        position = CASE WHEN s.replays = moved.replays AND moved.position > s.position
                        THEN moved.position ELSE s.position END,
        state = CASE WHEN s.generation = moved.generation THEN moved.state ELSE s.state END,
        failing_since = CASE WHEN s.generation = moved.generation
                             THEN moved.failing_since ELSE s.failing_since END,
        last_delivery_at = moved.last_delivery_at,
        failures = moved.failures
    FROM moved
    WHERE s.id = moved.id
      AND moved.epoch = (SELECT epoch FROM hub_leases WHERE name = moved.lease)";

const UPSERT_SUBSCRIPTION: &str = "
    INSERT INTO hub_subscriptions (pair, shard, topic_url, topic, topic_hash, callback,
                                   credentials, key_id, options, position, expires_at,
                                   request_id, created_at, state, custom_event)
    VALUES (sha256('pair'), 0, 'http://hub.invalid/topics/db', '/db', -5727181913556400214,
            'http://callback.invalid/', NULL, NULL, '{}', 8, 0, 1, 0, 'active', NULL)
    ON CONFLICT (pair) DO UPDATE SET
        topic_url = 'http://hub.invalid/topics/db', credentials = NULL, key_id = NULL,
        options = '{}', expires_at = 0, request_id = 1, state = 'updated', failing_since = NULL,
        generation = hub_subscriptions.generation + 1
    RETURNING id, generation";

/// If this found no marks instead of failing, the node would skip trimmed events without a word.
const READ_TRIMMED: &str = "
    SELECT COALESCE(max(position), 0) AS dropped, COALESCE(max(archived), 0) AS archived
    FROM hub_trimmed WHERE topic_hash = 4506548207527845800";

const READ_LEASES_FOR_READINESS: &str = "
    SELECT name, epoch, CASE WHEN expires_at > 0 THEN holder END AS holder, vacant_since, report
    FROM hub_leases WHERE substr(name, 1, length('publisher ')) = 'publisher '";

const STATEMENTS: &[&str] = &[
    HEARTBEAT,
    APPEND,
    CHECKPOINT,
    UPSERT_SUBSCRIPTION,
    READ_TRIMMED,
    READ_LEASES_FOR_READINESS,
];

const FORMAT_2_STATEMENTS: &[&str] = &[
    "INSERT INTO hub_requests (token, mode, callback_origin, wishes, created_at, pair, shard,
         topic_url, topic, topic_hash, callback, credentials, key_id, options, owner)
     VALUES ('token', 'subscribe', 'http://callback.invalid', '{}', 0, sha256('pair'), 0,
         'http://hub.invalid/topics/db', '/db', 1, 'http://callback.invalid/', NULL, NULL, '{}', NULL)
     ON CONFLICT (token) DO NOTHING",
    "INSERT INTO hub_subscriptions (request_id, position, history, shortfall, expires_at,
         created_at, kind, typed, custom_event, state, renew_at, pair, shard, topic_url, topic,
         topic_hash, callback, credentials, key_id, options, owner)
     VALUES (1, 0, NULL, NULL, 0, 0, 'websub', FALSE, NULL, 'active', NULL, sha256('pair'), 0,
         'http://hub.invalid/topics/db', '/db', 1, 'http://callback.invalid/', NULL, NULL, '{}', NULL)",
];

async fn try_and_roll_back(database: &Database, statement: &str) -> sqlx::Result<Vec<String>> {
    let script = format!("BEGIN; {statement}; ROLLBACK");
    database.try_query(&script).await
}

#[tokio::test]
async fn the_first_releases_statements_fail_after_the_upgrade() {
    let mut world = World::new(Store::Postgres).await;
    Fixture::load(&mut world, "fresh").await;
    assert_upgrade_stops(&world, STATEMENTS).await;
}

#[tokio::test]
async fn the_second_releases_statements_fail_after_the_upgrade() {
    let mut world = World::new(Store::Postgres).await;
    Fixture::load_format_2(&mut world).await;
    assert_upgrade_stops(&world, FORMAT_2_STATEMENTS).await;
}

async fn assert_upgrade_stops(world: &World, statements: &[&str]) {
    let database = world.database.as_ref().unwrap();
    for statement in statements {
        let outcome = try_and_roll_back(database, statement).await;
        assert!(outcome.is_ok(), "{statement}\n{outcome:?}");
    }

    world.start().await.stop().await;
    for statement in statements {
        let outcome = try_and_roll_back(database, statement).await;
        let is_refused = matches!(outcome, Err(sqlx::Error::Database(_)));
        assert!(is_refused, "{statement}\n{outcome:?}");
    }
}
