//! What an operator can do to a subscription.

use http::Method;

use crate::support::checks::{assert_mentions, column, fields};
use crate::support::received::Received;
use crate::support::*;

fn identities(posts: &[Received]) -> Vec<(&[u8], &str, &str)> {
    posts
        .iter()
        .map(|post| {
            (
                &post.body[..],
                post.header("webhook-id"),
                post.header("x-hub-sequence"),
            )
        })
        .collect()
}

on_both_stores!(
    async fn a_pause_keeps_the_events_through_a_renewal_and_a_restart(world: World) {
        let mut hub = world.start().await;
        let paused = world.subscribe(TOPIC, &[]).await;
        let other = world.subscribe(TOPIC, &[]).await;
        assert_eq!(
            world.act(&paused, "pause", None).await.json(),
            json!({"ok": true, "detail": "paused by an operator"})
        );
        world.renew(&paused, TOPIC, &[]).await;
        hub.stop().await;
        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(0..5)).await;
        other.receives_numbers(0..5).await;
        assert_eq!(
            fields(&world.record(&paused).await, &["state", "lag"]),
            json!(["paused", 5])
        );
        assert!(paused.posts().is_empty());
        assert_eq!(world.act(&paused, "resume", None).await.status, 200);
        paused.receives_numbers(0..5).await;
        let history = async || {
            column(
                &world.items("/ops/incidents?subscription=1").await,
                "detail",
            )
            .to_string()
        };
        until("the history has it", async || {
            history().await.contains("resumed by an operator")
        })
        .await;
    }

    async fn resuming_revives_a_disabled_subscription(world: World) {
        world.set(&[("HUB_RETRY_FOR", "0")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        subscriber.answer(500);
        world.broker.publish(TOPIC, numbered(0..3)).await;
        world.shows(&subscriber, "state", "disabled").await;
        subscriber.answer(200);
        world.act(&subscriber, "resume", None).await;
        subscriber.receives_numbers(0..3).await;
        world.shows(&subscriber, "state", "active").await;
    }

    async fn a_replay_sends_the_same_bytes_and_ids_to_one_subscription(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let other = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..5)).await;
        let first = subscriber.receives(5).await;
        for (since, skipped) in [
            (json!(2), 2),
            (json!("4"), 4),
            (json!("2001-01-01T00:00:00+01:00"), 0),
        ] {
            world.shows(&subscriber, "lag", 0).await;
            let before = subscriber.accepted().len();
            assert_eq!(
                world
                    .act(&subscriber, "replay", Some(json!({"since": since})))
                    .await
                    .status,
                202
            );
            let all = subscriber.receives(before + 5 - skipped).await;
            assert_eq!(
                identities(&all[before..]),
                identities(&first[skipped..]),
                "{since}"
            );
        }
        assert_eq!(other.receives(5).await.len(), 5);
    }

    async fn a_replay_never_skips_events_that_are_waiting(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        subscriber.answer(503);
        world.broker.publish(TOPIC, numbered(0..5)).await;
        world.shows(&subscriber, "lag", 5).await;
        assert_eq!(
            world
                .act(&subscriber, "replay", Some(json!({"since": 3})))
                .await
                .status,
            202
        );
        subscriber.answer(200);
        subscriber.receives_numbers(0..5).await;
    }

    async fn what_lies_past_a_replays_end_neither_waits_nor_comes_after_a_restart(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..4)).await;
        subscriber.receives(4).await;
        world.shows(&subscriber, "lag", 0).await;
        subscriber.answer(503);
        let first_only = json!({"since": 0, "through": 1});
        world.act(&subscriber, "replay", Some(first_only)).await;
        world.shows(&subscriber, "state", "inactive").await;
        world.broker.publish(TOPIC, numbered(4..5)).await;
        world.shows(&subscriber, "lag", 2).await;
        hub.stop().await;

        subscriber.answer(200);
        let _hub = world.start().await;
        let posts = subscriber.receives(6).await;
        let numbers = Vec::from_iter(posts.iter().map(|it| it.json()["n"].clone()));
        assert_eq!(json!(numbers), json!([0, 1, 2, 3, 0, 4]));
    }

    async fn set_aside_events_are_listed_retried_and_discarded(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.set_aside(&subscriber, TOPIC, r#"{"n":0}"#).await;
        let path = world.path_of(&subscriber).await + "/set-aside";
        let id = subscriber.posts()[0].header("webhook-id").to_owned();
        let listed = world.items(&path).await;
        assert_eq!(
            fields(&listed[0], &["id", "position", "payload", "retrying"]),
            json!([id, 1, r#"{"n":0}"#, false])
        );
        assert_mentions(&listed[0]["error"], "422");

        subscriber.answer(409);
        assert_eq!(
            world.act(&subscriber, "set-aside/retry", None).await.status,
            202
        );
        until("it is put back", async || {
            world.items(&path).await[0]["error"]
                .to_string()
                .contains("409")
        })
        .await;
        subscriber.answer(200);
        world.act(&subscriber, "set-aside/retry", None).await;
        world.lists(0, &path).await;
        assert_eq!(
            subscriber.accepted().last().unwrap().header("webhook-id"),
            id
        );

        world.set_aside(&subscriber, TOPIC, r#"{"n":7}"#).await;
        assert_mentions(
            world.ops(Method::DELETE, &path, None).await.text,
            "discarded 1",
        );
        assert!(world.items(&path).await.is_empty() && !subscriber.numbers().contains(&7));
    }

    async fn a_removal_tells_the_subscriber_and_ends_its_deliveries(world: World) {
        let _hub = world.start().await;
        let removed = world.subscribe(TOPIC, &[]).await;
        let other = world.subscribe(TOPIC, &[]).await;
        let path = world.path_of(&removed).await;
        assert_eq!(world.ops(Method::DELETE, &path, None).await.status, 204);
        until("a denial arrives", async || removed.gets().len() == 2).await;
        let notice = &removed.gets()[1];
        assert_eq!(
            (notice.parameter("hub.mode"), notice.parameter("hub.topic")),
            ("denied".into(), world.topic(TOPIC))
        );
        assert_mentions(notice.parameter("hub.reason"), "operator");
        until("its worker is gone", async || {
            world.metric("websub_subscriptions{").await == 1.0
        })
        .await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        other.receives_numbers(0..3).await;
        assert!(removed.posts().is_empty());

        let posts = ["/pause", "/resume", "/test", "/replay", "/set-aside/retry"]
            .map(|action| (Method::POST, action));
        let rest = [
            (Method::GET, ""),
            (Method::DELETE, ""),
            (Method::GET, "/set-aside"),
            (Method::DELETE, "/set-aside"),
        ];
        for (method, action) in posts.into_iter().chain(rest) {
            let reply = world
                .ops(
                    method,
                    &format!("{path}{action}"),
                    Some(json!({"since": 0})),
                )
                .await;
            assert_eq!(
                (reply.status, reply.text.as_str()),
                (404, "there is no subscription 1\n"),
                "{action}"
            );
        }
    }
);

#[tokio::test]
async fn a_test_event_is_marked_and_signed_and_changes_nothing() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[("hub.secret", "s")]).await;
    assert_eq!(
        world.act(&subscriber, "test", None).await.json()["ok"],
        true
    );
    let post = &subscriber.posts()[0];
    assert!(post.is_signed_with("s") && post.json()["test"] == true);
    assert_eq!(
        [post.header("x-hub-test"), post.header("x-hub-sequence")],
        ["true", ""]
    );

    subscriber.answer(410);
    let failed = world.act(&subscriber, "test", None).await.json();
    assert_eq!(
        failed,
        json!({"ok": false, "detail": "a test event failed: the callback answered 410 Gone"})
    );
    assert_eq!(
        fields(&world.record(&subscriber).await, &["state", "last_error"]),
        json!(["active", null])
    );
    assert_eq!(
        (
            world.events().await,
            world.metric("websub_deliveries_total").await
        ),
        (0, 0.0)
    );
}

#[tokio::test]
async fn a_replay_needs_a_position_or_a_time() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    for body in [
        json!({}),
        json!({"since": null}),
        json!({"since": -1}),
        json!({"since": 1.5}),
        json!({"since": "soon"}),
    ] {
        let reply = world.act(&subscriber, "replay", Some(body)).await;
        assert!(
            reply.status == 400 && reply.text.contains("since"),
            "{reply:?}"
        );
    }
    assert_eq!(world.act(&subscriber, "replay", None).await.status, 400);
}
