//! A node keeps to its memory budget by slowing down, and small events flow meanwhile.
//!
//! Without the budget, the readers in each test would hold well over 100 MB.

use std::time::Duration;

use crate::support::bulk::Events;
use crate::support::crowd::Crowd;
use crate::support::process::{Memory, Process};
use crate::support::*;

/// How far the peak may lie above that of an idle node: the budget of 16 MiB, the tail, and as
/// much again for connections' buffers and for what the allocator keeps.
const MAX_GROWTH_MB: f64 = 48.0;
const BYSTANDERS_TOPIC: &str = "v1.1/Things";

struct Trial {
    world: World,
    hub: Process,
    crowd: Crowd,
    bystander: Subscriber,
    idle_mb: f64,
}

impl Trial {
    async fn new(mut world: World) -> Self {
        world.allow_publishing();
        world.set(&[
            ("HUB_MEMORY_BUDGET", "16MiB"),
            ("HUB_TAIL_SIZE", "1MiB"),
            ("CALLBACK_TIMEOUT", "120s"),
        ]);
        let hub = world.start().await;
        Self {
            crowd: Crowd::new(Duration::from_millis(20)).await,
            bystander: world.subscribe(BYSTANDERS_TOPIC, &[]).await,
            idle_mb: hub.memory_mb(Memory::Peak),
            hub,
            world,
        }
    }

    /// Adds events while the hub is down, so that its readers have to get them from the store.
    async fn restart_with(&mut self, events: Events<'_>) {
        self.hub.stop().await;
        events
            .append_to(self.world.database.as_ref().unwrap())
            .await;
        self.hub = self.world.start().await;
    }

    /// Lets the hub begin all the POSTs that it will, while the crowd answers none. It has done so
    /// when twenty of the bystander's events in a row have come through without another.
    async fn bystander_is_served_while_the_crowd_hangs(&self) {
        until("the crowd is called", async || self.crowd.posts_begun() > 0).await;
        let mut calm_events = 0;
        let mut next = 0;
        while calm_events < 20 {
            let posts_before = self.crowd.posts_begun();
            let event = numbered(next..next + 1);
            self.world.broker.publish(BYSTANDERS_TOPIC, event).await;
            next += 1;
            self.bystander.receives_numbers(0..next).await;
            if self.crowd.posts_begun() == posts_before {
                calm_events += 1;
            } else {
                calm_events = 0;
            }
        }
        self.has_kept_to_the_budget();
    }

    async fn each_receives_in_order(&self, members: usize, events: u64) {
        let expected: Vec<u64> = (0..events).collect();
        for member in 0..members {
            assert_eq!(self.crowd.receives(member, expected.len()).await, expected);
        }
    }

    #[track_caller]
    fn has_kept_to_the_budget(&self) {
        let growth = self.hub.memory_mb(Memory::Peak) - self.idle_mb;
        println!("the peak is {growth:.0} MB above an idle node's");
        assert!(growth < MAX_GROWTH_MB, "the node grew by {growth:.0} MB");
    }
}

on_both_stores!(
    async fn a_herd_that_resumes_on_the_same_large_events_keeps_to_the_budget(world: World) {
        const HERD: usize = 150;
        let mut trial = Trial::new(world).await;
        let topics = vec![TOPIC.to_owned(); HERD];
        trial.crowd.subscribe(&trial.world, &topics, &[]).await;
        let padding = "x".repeat(200_000);
        let events = (0..6).map(|n| json!({"n": n, "padding": padding}).to_string());
        trial.world.broker.publish(TOPIC, events).await;
        trial.world.holds_events(6).await;
        trial.has_kept_to_the_budget();
        trial.hub.kill();
        trial.hub = trial.world.start().await;

        trial.bystander_is_served_while_the_crowd_hangs().await;
        trial.crowd.release();
        trial.each_receives_in_order(HERD, 6).await;
        trial.has_kept_to_the_budget();
    }
);

#[tokio::test]
async fn many_large_batches_in_flight_keep_to_the_budget() {
    const READERS: usize = 6;
    const EVENTS: usize = 2000;
    let mut trial = Trial::new(World::new(Store::Postgres).await).await;
    let topics = vec![trial.world.hosted("/large/0"); READERS];
    let pace = [("hub.max_in_flight", "64"), ("hub.batch_size", "1000")];
    trial.crowd.subscribe(&trial.world, &topics, &pace).await;
    let events = Events {
        topic: "/large/%s",
        topics: 1,
        count: EVENTS,
        padding: 12_000,
    };
    trial.restart_with(events).await;

    trial.bystander_is_served_while_the_crowd_hangs().await;
    trial.crowd.release();
    for member in 0..READERS {
        // Several POSTs in flight have no order.
        let mut numbers = trial.crowd.receives(member, EVENTS).await;
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..EVENTS as u64));
    }
    trial.has_kept_to_the_budget();
}

#[tokio::test]
async fn slow_readers_of_different_large_events_keep_to_the_budget() {
    const READERS: usize = 100;
    let mut trial = Trial::new(World::new(Store::Postgres).await).await;
    let topic_of = |member| trial.world.hosted(&format!("/large/{member}"));
    let topics: Vec<String> = (0..READERS).map(topic_of).collect();
    trial.crowd.subscribe(&trial.world, &topics, &[]).await;
    let events = Events {
        topic: "/large/%s",
        topics: READERS,
        count: 2 * READERS,
        padding: 700_000,
    };
    trial.restart_with(events).await;

    trial.bystander_is_served_while_the_crowd_hangs().await;
    trial.crowd.release();
    trial.each_receives_in_order(READERS, 2).await;
    trial.has_kept_to_the_budget();
}
