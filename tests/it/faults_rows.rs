//! Stored rows that cannot be read.

use http::Method;

use crate::support::*;

const UNREADABLE: &str = "/ops/incidents?kind=unreadable";

async fn damage(world: &World, subscriber: &Subscriber, assignment: &str) {
    let callback = &subscriber.url;
    let update = format!(
        "UPDATE hub_subscriptions SET {assignment}, generation = generation + 1
         WHERE callback = '{callback}'"
    );
    world.query(&update).await;
}

on_both_stores!(
    async fn unreadable_subscriptions_are_parked_and_the_rest_go_on(world: World) {
        world.set(&[("HUB_SECRET_KEY", &"5e".repeat(32))]);
        let mut hub = world.start().await;
        let bad_options = Subscriber::new().await;
        let accepted = world.ask("subscribe", &bad_options, TOPIC, &[]).await;
        world.outcome_of(&accepted).await;
        let bad_state = world.subscribe(TOPIC, &[]).await;
        let bad_secret = world.subscribe(TOPIC, &[("hub.secret", "s")]).await;
        damage(&world, &bad_options, "options = '{'").await;
        damage(&world, &bad_state, "state = 'dormant'").await;
        damage(&world, &bad_secret, "credentials = pair").await;
        world.lists(3, UNREADABLE).await;

        let healthy = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..1)).await;
        healthy.receives_numbers(0..1).await;

        // A new key makes the start seal every row again.
        hub.stop().await;
        world.set(&[
            ("HUB_SECRET_KEY", &"6f".repeat(32)),
            ("HUB_SECRET_KEY_PREVIOUS", &"5e".repeat(32)),
        ]);
        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(1..2)).await;
        healthy.receives_numbers(0..2).await;
        assert_eq!(world.items(UNREADABLE).await.len(), 3);
        assert_eq!(
            world.items("/ops/subscriptions?state=disabled").await.len(),
            3
        );
        let status = world.status_of(&accepted).await;
        assert_eq!(status["state"], "disabled");
        assert!(
            status["diagnosis"]
                .as_str()
                .unwrap()
                .contains("cannot read")
        );

        world.renew(&bad_options, TOPIC, &[]).await;
        bad_options.receives_numbers(0..2).await;
        assert_eq!(world.record(&bad_options).await["unreadable"], Value::Null);
        world.act(&bad_state, "resume", None).await;
        bad_state.receives_numbers(0..2).await;
        let path = world.path_of(&bad_secret).await;
        assert_eq!(world.ops(Method::DELETE, &path, None).await.status, 204);
        assert_eq!(world.count("hub_subscriptions").await, 3);
        assert!(bad_secret.accepted().is_empty());
    }

    async fn an_unreadable_request_fails_and_holds_up_no_later_one(world: World) {
        let _hub = world.start().await;
        let subscriber = Subscriber::new().await;
        let accepted = world.ask("subscribe", &subscriber, TOPIC, &[]).await;
        world.outcome_of(&accepted).await;
        world
            .query("UPDATE hub_requests SET status = 'pending', params = '{'")
            .await;
        world.renew(&subscriber, TOPIC, &[]).await;
        assert_eq!(world.status_of(&accepted).await["status"], "failed");
        world.lists(1, UNREADABLE).await;
    }

    async fn damaged_topics_schemas_and_leases_stop_nothing(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.act(&subscriber, "pause", None).await;
        world.shows(&subscriber, "state", "paused").await;
        world.broker.publish(TOPIC, numbered(0..2)).await;
        world.shows(&subscriber, "lag", 2).await;
        hub.stop().await;
        let damage = "UPDATE hub_topics SET status = 'lost', start = '{';
            INSERT INTO hub_named_events VALUES (1, '/a', '/a', '{', '{', 1, FALSE, FALSE);
            INSERT INTO hub_meta VALUES ('catalogue', 'damaged')";
        world.query(damage).await;

        let _hub = world.start().await;
        world.lists(1, UNREADABLE).await;
        world
            .query("UPDATE hub_leases SET source_status = '{'")
            .await;
        world.act(&subscriber, "resume", None).await;
        world
            .holds(1, "hub_topics WHERE status = 'subscribed'")
            .await;
        world.broker.publish(TOPIC, numbered(2..3)).await;
        subscriber.receives_numbers(0..3).await;
        until("the hub is ready", async || {
            world.get("/readyz").await.status == 200
        })
        .await;
    }

    async fn a_damaged_block_is_a_gap_and_the_rest_go_on(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.act(&subscriber, "pause", None).await;
        world.shows(&subscriber, "state", "paused").await;
        for n in 0..3 {
            world.broker.publish(TOPIC, numbered(n..n + 1)).await;
            world.holds_events(n + 1).await;
        }
        hub.stop().await;
        let cut = "UPDATE hub_events SET payload = substr(payload, 1, 30) WHERE last_position = 2";
        world.query(cut).await;

        let _hub = world.start().await;
        world.act(&subscriber, "resume", None).await;
        subscriber.receives_numbers([0, 2]).await;
        let posts = subscriber.accepted();
        assert_eq!(posts[1].header("x-hub-gap"), "2-2");
        let incidents = world.lists(1, UNREADABLE).await;
        checks::assert_mentions(
            incidents[0]["detail"].to_string(),
            "positions 2-2 is damaged",
        );
    }
);
