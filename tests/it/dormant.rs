//! Subscriptions that are idle give up their workers, and nobody can tell.

use crate::support::*;

async fn are_dormant(world: &World, count: u32) {
    let gauge = async || world.metric("websub_dormant_subscriptions").await;
    until("the subscriptions to be dormant", async || {
        gauge().await == f64::from(count)
    })
    .await;
}

on_both_stores!(
    async fn an_event_wakes_them_also_after_a_restart(world: World) {
        let mut hub = world.start().await;
        let first = world.subscribe(TOPIC, &[]).await;
        let second = world.subscribe(TOPIC, &[]).await;
        for round in 0..2 {
            are_dormant(&world, 2).await;
            world
                .broker
                .publish(TOPIC, numbered(round..round + 1))
                .await;
            first.receives_numbers(0..=round).await;
            second.receives_numbers(0..=round).await;
        }
        hub.stop().await;

        let _hub = world.start().await;
        are_dormant(&world, 2).await;
        assert_eq!(world.metric("websub_subscriptions{").await, 2.0);
        world.broker.publish(TOPIC, numbered(2..5)).await;
        first.receives_numbers(0..5).await;
        second.receives_numbers(0..5).await;
    }

    async fn a_replay_and_an_unsubscribe_reach_them(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..2)).await;
        subscriber.receives_numbers(0..2).await;

        are_dormant(&world, 1).await;
        world
            .act(&subscriber, "replay", Some(json!({"since": 0})))
            .await;
        let received = subscriber.receives(4).await;
        let numbers: Vec<_> = received.iter().flat_map(|post| post.numbers()).collect();
        assert_eq!(numbers, [0, 1, 0, 1]);

        are_dormant(&world, 1).await;
        world.settle("unsubscribe", &subscriber, TOPIC, &[]).await;
        are_dormant(&world, 0).await;
        until("no subscription", async || {
            world.metric("websub_subscriptions{").await == 0.0
        })
        .await;
    }

    async fn they_expire_on_time(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[("hub.lease_seconds", "10")]).await;
        are_dormant(&world, 1).await;
        are_dormant(&world, 0).await;
        world.shows(&subscriber, "state", "expired").await;
    }
);
