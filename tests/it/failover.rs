//! Postgres fails over to a real streaming replica, which may lag.

use std::ops::Range;

use crate::support::checks::assert_mentions;
use crate::support::database::Database;
use crate::support::pgbouncer::PgBouncer;
use crate::support::postgres::Postgres;
use crate::support::process::{Process, free_port};
use crate::support::proxy::Proxy;
use crate::support::received::Received;
use crate::support::replica::Replica;
use crate::support::stream::Stream;
use crate::support::*;

/// Enough that each of three nodes is likely to serve one.
const SUBSCRIBERS: usize = 6;

#[derive(Clone, Copy)]
enum Route {
    Direct,
    /// A node's own connections can then outlast the failover, and hide it.
    Pooled,
}

struct Node {
    port: u16,
    process: Process,
}

struct Site {
    world: World,
    nodes: Vec<Node>,
    subscribers: Vec<Subscriber>,
    /// Leads to whichever server is the primary.
    link: Proxy,
    _pooler: Option<PgBouncer>,
    primary: Postgres,
}

impl Site {
    /// Its subscribers have had the events 0 to 9, which are at the positions 1 to 10.
    async fn new(nodes: usize, route: Route) -> (Self, Replica) {
        let mut world = World::new(Store::Sqlite).await;
        let primary = Postgres::new();
        world.use_database(Database::create(primary.port).await);
        let replica = Replica::of(&primary).await;
        let link = world.proxy_database().await;
        let pooler = match route {
            Route::Direct => None,
            Route::Pooled => Some(PgBouncer::to(link.port).await),
        };
        if let Some(pooler) = &pooler {
            world.reach_database_at(pooler.port);
        }
        let mut site = Self {
            world,
            nodes: Vec::new(),
            subscribers: Vec::new(),
            link,
            _pooler: pooler,
            primary,
        };
        site.start_node(site.world.port).await;
        for _ in 1..nodes {
            site.start_node(free_port()).await;
        }
        for _ in 0..SUBSCRIBERS {
            let subscriber = site.world.subscribe(TOPIC, &[]).await;
            site.subscribers.push(subscriber);
        }
        site.delivers(0..10).await;
        site.world
            .holds(0, "hub_subscriptions WHERE position < 10")
            .await;
        (site, replica)
    }

    async fn start_node(&mut self, port: u16) {
        let process = self.world.start_node(port, "/readyz").await;
        self.nodes.push(Node { port, process });
    }

    fn fail_over_to(&mut self, replica: Replica) {
        replica.take_over_from(&mut self.primary);
        self.link.point_at(self.primary.port);
        self.world.database.as_mut().unwrap().port = self.primary.port;
    }

    /// Publishes these events, and checks that everyone has had them and all before, in order.
    async fn delivers(&self, events: Range<u64>) {
        let payloads = numbered(events.clone());
        self.world.broker.publish(TOPIC, payloads).await;
        for subscriber in &self.subscribers {
            subscriber.receives_numbers(0..events.end).await;
        }
    }

    /// Returns the incident's detail.
    async fn records_the_rewind(&self) -> String {
        until("the rewind is recorded", async || {
            !self.world.rewinds().await.is_empty()
        })
        .await;
        self.world.rewinds().await.remove(0)
    }

    async fn every_node_is_back(&mut self) {
        for node in &mut self.nodes {
            self.world.is_ready(node.port).await;
            assert_eq!(node.process.exit_status(), None);
        }
    }

    async fn has_reported_no_loss(&self) {
        assert_eq!(
            self.world.count("hub_incidents WHERE kind = 'gap'").await,
            0
        );
        for subscriber in &self.subscribers {
            assert!(subscriber.posts().iter().all(|post| post.gap().is_none()));
            assert!(!is_denied(subscriber));
        }
    }
}

/// The first accepted POST with this event.
fn delivery_of(subscriber: &Subscriber, n: u64) -> Received {
    let mut posts = subscriber.accepted().into_iter();
    posts.find(|post| post.numbers() == [n]).unwrap()
}

fn is_denied(subscriber: &Subscriber) -> bool {
    let gets = subscriber.gets();
    gets.iter().any(|get| get.parameter("hub.mode") == "denied")
}

async fn loses_ten_events(nodes: usize, route: Route) {
    let (mut site, replica) = Site::new(nodes, route).await;
    let idle = site.world.subscribe("quiet", &[]).await;
    let failing = site.world.subscribe(TOPIC, &[]).await;
    failing.answer(503);
    replica.fall_behind(&site.primary).await;
    site.delivers(10..20).await;
    let lost = [10, 19].map(|n| delivery_of(&site.subscribers[0], n).position());
    site.fail_over_to(replica);

    // Fewer than were lost, so that a cursor from before would skip them all.
    site.delivers(20..25).await;
    assert_mentions(site.records_the_rewind().await, &lost[0].to_string());
    site.every_node_is_back().await;
    for subscriber in &site.subscribers {
        let first_new = delivery_of(subscriber, 20);
        assert!(first_new.position() > lost[1], "{first_new:?}");
        assert!(first_new.gap().is_some(), "{first_new:?}");
        assert_eq!(delivery_of(subscriber, 21).gap(), None);
    }

    failing.answer(200);
    failing.receives_numbers(20..25).await;
    let gap = delivery_of(&failing, 20).gap().expect("a gap");
    assert!(lost.iter().all(|it| gap.contains(it)), "{gap:?}");

    // Nobody can tell any more which topics the lost events had.
    site.world.broker.publish("quiet", numbered(0..1)).await;
    assert!(idle.receives(1).await[0].gap().is_some());

    for node in &site.nodes {
        site.world.port = node.port;
        for last_id in [lost[0] - 1, lost[0] + 4, lost[1]] {
            let request = site.world.streaming(TOPIC).header("last-event-id", last_id);
            let mut stream = Stream::open(request).await;
            assert_eq!(stream.next().await.unwrap().event, "gap", "after {last_id}");
            stream.receives_numbers(20..25).await;
        }
    }
    until("each node has recorded the rewind once", async || {
        site.world.rewinds().await.len() == nodes
    })
    .await;
}

#[tokio::test]
async fn one_node_tells_everyone_of_lost_events_and_skips_no_new_one() {
    loses_ten_events(1, Route::Direct).await;
}

#[tokio::test]
async fn three_nodes_tell_everyone_of_lost_events_and_skip_no_new_one() {
    loses_ten_events(3, Route::Direct).await;
}

#[tokio::test]
async fn two_nodes_behind_a_pooler_tell_everyone_of_lost_events_and_skip_no_new_one() {
    loses_ten_events(2, Route::Pooled).await;
}

/// A fresh node knows nothing of the loss, and takes the head past the old one.
async fn wakes_after_the_head_has_passed(route: Route) {
    let (mut site, replica) = Site::new(1, route).await;
    replica.fall_behind(&site.primary).await;
    site.delivers(10..20).await;
    site.nodes[0].process.signal("STOP");
    site.fail_over_to(replica);
    site.start_node(free_port()).await;
    site.delivers(20..50).await;
    let highest_used = delivery_of(&site.subscribers[0], 49).position();

    site.nodes[0].process.signal("CONT");
    assert_mentions(site.records_the_rewind().await, "11");
    site.every_node_is_back().await;
    site.delivers(50..55).await;
    for subscriber in &site.subscribers {
        assert!(delivery_of(subscriber, 50).position() > highest_used);
        assert!(
            subscriber
                .accepted()
                .iter()
                .any(|post| post.gap().is_some())
        );
    }

    // The node that slept must not serve what it remembers of the positions 11 to 20.
    let mut stream = site.world.stream(TOPIC, &[("since", "10")]).await;
    let mut numbers = Vec::new();
    while numbers.last() != Some(&54) {
        let block = stream.next().await.unwrap();
        if block.event != "gap" {
            numbers.push(block.json()["n"].as_u64().unwrap());
        }
    }
    assert_eq!(numbers, (20..55).collect::<Vec<_>>());

    site.nodes[1].process.stop().await;
    site.delivers(55..60).await;
}

#[tokio::test]
async fn a_frozen_node_notices_the_rewind_though_the_head_has_passed_its_own() {
    wakes_after_the_head_has_passed(Route::Direct).await;
}

#[tokio::test]
async fn a_frozen_node_behind_a_pooler_notices_the_rewind_too() {
    wakes_after_the_head_has_passed(Route::Pooled).await;
}

/// `lost_events` go down together with a new subscription and a renewal.
async fn loses_requests(nodes: usize, lost_events: u64) {
    let (mut site, replica) = Site::new(nodes, Route::Direct).await;
    replica.fall_behind(&site.primary).await;
    let renewed = site.subscribers[0].clone();
    let terms = [("hub.secret", "renewed"), ("hub.lease_seconds", "80000")];
    site.world.renew(&renewed, TOPIC, &terms).await;
    let expiry = site.world.record(&renewed).await["expires_at"].clone();
    assert!(!expiry.is_null());
    let lost = site.world.subscribe(TOPIC, &[]).await;
    let next = 10 + lost_events;
    site.delivers(10..next).await;
    site.fail_over_to(replica);

    until("the lost subscriber is told", async || is_denied(&lost)).await;
    let notice = lost.gets().pop().unwrap();
    assert_eq!(notice.parameter("hub.topic"), site.world.topic(TOPIC));
    site.records_the_rewind().await;
    site.every_node_is_back().await;
    site.world.shows(&renewed, "expires_at", expiry).await;
    site.delivers(next..next + 5).await;
    for number in next..next + 5 {
        assert!(delivery_of(&renewed, number).is_signed_with("renewed"));
    }
    assert_eq!(site.world.record(&lost).await, Value::Null);
    assert!(!site.subscribers.iter().any(is_denied));

    // Its id may be given out again, and must bring nothing of the lost subscription along.
    let newcomer = site.world.subscribe(TOPIC, &[]).await;
    let first = next + 5;
    site.delivers(first..first + 1).await;
    newcomer.receives_numbers([first]).await;
    assert_eq!(delivery_of(&newcomer, first).gap(), None);
    assert!(lost.numbers().iter().all(|n| *n < next));
}

#[tokio::test]
async fn a_lost_subscription_is_denied_and_a_lost_renewal_is_applied_again() {
    loses_requests(2, 5).await;
}

#[tokio::test]
async fn lost_requests_are_noticed_though_no_event_is_lost() {
    loses_requests(1, 0).await;
}

#[tokio::test]
async fn a_lost_renewal_is_applied_again_though_it_brought_the_expiry_forward() {
    let (mut site, replica) = Site::new(1, Route::Direct).await;
    replica.fall_behind(&site.primary).await;
    let renewed = site.subscribers[0].clone();
    let terms = [("hub.secret", "renewed"), ("hub.lease_seconds", "900")];
    site.world.renew(&renewed, TOPIC, &terms).await;
    site.delivers(10..15).await;
    site.fail_over_to(replica);

    site.records_the_rewind().await;
    site.every_node_is_back().await;
    site.delivers(15..20).await;
    assert!(delivery_of(&renewed, 19).is_signed_with("renewed"));
}

#[tokio::test]
async fn a_replica_that_had_caught_up_takes_over_without_a_gap() {
    let (mut site, replica) = Site::new(1, Route::Direct).await;
    replica.catch_up(&site.primary).await;
    site.fail_over_to(replica);
    site.delivers(10..20).await;
    site.every_node_is_back().await;
    site.has_reported_no_loss().await;
}

#[tokio::test]
async fn a_synchronous_replica_takes_over_under_load_without_a_gap() {
    let (mut site, replica) = Site::new(3, Route::Direct).await;
    replica.make_synchronous(&site.primary).await;
    let feed = site.world.broker.feed(TOPIC, 10).await;
    site.subscribers[0].receives(30).await;
    site.fail_over_to(replica);
    site.every_node_is_back().await;
    let next = feed.stop().await;
    site.delivers(next..next + 10).await;
    site.has_reported_no_loss().await;
}
