//! Picking up where a subscriber left off: after its lease has ended, or with `hub.since`.

use crate::support::*;

/// Returns a subscriber whose lease has ended with events 0 to 2 undelivered.
async fn lapsed(world: &World) -> Subscriber {
    let subscriber = world.subscribe(TOPIC, &[]).await;
    subscriber.answer(503);
    world.broker.publish(TOPIC, numbered(0..3)).await;
    world.shows(&subscriber, "lag", 3).await;
    world
        .renew(&subscriber, TOPIC, &[("hub.lease_seconds", "1")])
        .await;
    world
        .holds(
            1,
            "hub_incidents WHERE detail LIKE 'the lease ended; undelivered%'",
        )
        .await;
    subscriber
}

on_both_stores!(
    async fn a_lapsed_subscription_sends_nothing_keeps_its_topic_and_resumes(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1")]);
        let mut hub = world.start().await;
        let subscriber = lapsed(&world).await;
        subscriber.answer(200);
        hub.stop().await;
        let _hub = world.start().await;
        // Once a topic that lapsed later has been swept, this one would have been too.
        world
            .subscribe("brief", &[("hub.lease_seconds", "1")])
            .await;
        world.holds(0, "hub_topics WHERE topic LIKE '%brief'").await;
        world.broker.publish(TOPIC, numbered(3..6)).await;
        world.shows(&subscriber, "lag", 6).await;
        assert_eq!(
            (
                &world.record(&subscriber).await["state"],
                subscriber.accepted().len()
            ),
            (&json!("expired"), 0)
        );
        world.renew(&subscriber, TOPIC, &[]).await;
        subscriber.receives_numbers(0..6).await;
    }

    async fn the_end_of_the_grace_period_removes_it_and_reports_the_loss(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("HUB_EXPIRY_GRACE", "3s")]);
        let _hub = world.start().await;
        lapsed(&world).await;
        world.holds(0, "hub_subscriptions").await;
        world.holds(1, "hub_incidents WHERE kind = 'gap'").await;
        assert_eq!(world.metric("websub_gaps_total").await, 1.0);
    }

    async fn a_renewal_that_is_verified_after_the_lease_has_ended_misses_nothing(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[("hub.lease_seconds", "4")]).await;
        world.publisher.on_get(|_| Answer::status(503));
        let renewal = world.ask("subscribe", &subscriber, TOPIC, &[]).await;
        world
            .holds(
                1,
                "hub_incidents WHERE detail LIKE 'the lease ended; undelivered%'",
            )
            .await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        world.holds_events(3).await;
        world.offer_every_topic(&world.publisher);
        assert_eq!(world.outcome_of(&renewal).await["status"], "verified");
        subscriber.receives_numbers(0..3).await;
    }

    async fn set_aside_events_get_the_grace_period_and_their_loss_is_reported(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("HUB_EXPIRY_GRACE", "3s")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.set_aside(&subscriber, TOPIC, "0").await;
        world
            .renew(&subscriber, TOPIC, &[("hub.lease_seconds", "1")])
            .await;
        world
            .holds(
                1,
                "hub_incidents WHERE detail LIKE 'the lease ended; undelivered%'",
            )
            .await;
        world
            .holds(
                1,
                "hub_incidents WHERE kind = 'gap' AND detail LIKE '%its set-aside events%'",
            )
            .await;
    }

    async fn since_a_position_moves_a_callback_without_a_gap_or_a_repeat(world: World) {
        let _hub = world.start().await;
        let old = world.subscribe(TOPIC, &[]).await;
        let _other = world.subscribe("other", &[]).await;
        for n in 0..6 {
            world.broker.publish("other", numbered(100..101)).await;
            world.broker.publish(TOPIC, numbered(n..n + 1)).await;
        }
        let posts = old.receives(6).await;
        let new = world
            .subscribe(TOPIC, &[("hub.since", posts[2].header("x-hub-sequence"))])
            .await;
        let ahead = world.subscribe(TOPIC, &[("hub.since", "1000000")]).await;
        world.renew(&old, TOPIC, &[("hub.since", "0")]).await;
        world.broker.publish(TOPIC, numbered(6..7)).await;
        new.receives_numbers(3..7).await;
        ahead.receives_numbers([6]).await;
        assert_eq!(
            old.receives(7).await[6].numbers(),
            [6],
            "a renewal never moves the cursor"
        );
    }

    async fn since_a_time_starts_with_the_first_event_from_then_on(world: World) {
        let _hub = world.start().await;
        let witness = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..5)).await;
        witness.receives(5).await;
        let between = jiff::Timestamp::now() + jiff::SignedDuration::from_millis(1);
        until("that moment has passed", async || {
            jiff::Timestamp::now() > between
        })
        .await;
        world.broker.publish(TOPIC, numbered(5..10)).await;
        witness.receives(10).await;
        world
            .subscribe(TOPIC, &[("hub.since", &between.to_string())])
            .await
            .receives_numbers(5..10)
            .await;
        let early = world
            .subscribe(TOPIC, &[("hub.since", "2001-01-01T00:00:00+02:00")])
            .await;
        early.receives_numbers(0..10).await;
        assert_eq!(early.posts()[0].header("x-hub-gap"), "");
        assert_eq!(
            world
                .ask("subscribe", &early, TOPIC, &[("hub.since", "yesterday")])
                .await
                .status,
            400
        );
    }
);
