//! Several nodes on one Postgres, and several publishers on one hub.

use std::time::Instant;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::support::broker::Broker;
use crate::support::pgbouncer::PgBouncer;
use crate::support::process::{Process, free_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::server::Server;
use crate::support::*;

struct Node {
    port: u16,
    process: Process,
    /// Its way to the database.
    link: Proxy,
}

struct Cluster {
    world: World,
    pooler: Option<PgBouncer>,
    nodes: Vec<Node>,
    subscribers: Vec<Subscriber>,
    _turn: SemaphorePermit<'static>,
}

/// One cluster keeps a core busy. With many at once, a pooled query waits for seconds.
static TURNS: Semaphore = Semaphore::const_new(3);

const HELD: &str = "hub_leases AS l JOIN hub_nodes AS n ON n.id = l.holder
    WHERE l.expires_at > extract(epoch FROM now()) * 1000";

impl Cluster {
    async fn new(pooled: bool, nodes: usize) -> Self {
        let turn = TURNS.acquire().await.unwrap();
        let world = World::new(Store::Postgres).await;
        let pooler = if pooled {
            Some(PgBouncer::to(world.database.as_ref().unwrap().port).await)
        } else {
            None
        };
        let mut cluster = Self {
            world,
            pooler,
            nodes: Vec::new(),
            subscribers: Vec::new(),
            _turn: turn,
        };
        if nodes > 0 {
            cluster.grow_to(nodes).await;
        }
        cluster
    }

    async fn grow_to(&mut self, nodes: usize) {
        while self.nodes.len() < nodes {
            self.add_node().await;
        }
        self.is_shared_by(nodes).await;
    }

    async fn add_node(&mut self) {
        let direct = self.world.database.as_ref().unwrap().port;
        let port = free_port();
        let link = Proxy::to(self.pooler.as_ref().map_or(direct, |pooler| pooler.port)).await;
        self.world.reach_database_at(link.port);
        self.world.set(&[("HUB_NODE_NAME", &port.to_string())]);
        self.nodes.push(Node {
            port,
            link,
            process: self.world.start_node(port, "/readyz").await,
        });
    }

    /// Waits until that many nodes hold all 64 shards in even shares.
    async fn is_shared_by(&self, nodes: usize) {
        let even: Vec<_> = (0..nodes)
            .map(|rank| (64 / nodes + usize::from(rank < 64 % nodes)).to_string())
            .collect();
        let shares = format!(
            "SELECT count(*) FROM {HELD} AND l.name LIKE 'shard %' GROUP BY n.id ORDER BY 1 DESC"
        );
        until(&format!("the shares are {even:?}"), async || {
            self.world.query(&shares).await == even
        })
        .await;
    }

    /// Subscribes through each node in turn, until every node has a subscriber to serve.
    async fn subscribe(&mut self) {
        let serving = format!(
            "(SELECT DISTINCT holder FROM hub_subscriptions, {HELD} AND l.name = 'shard ' || to_char(shard, 'FM00')) AS busy"
        );
        while self.subscribers.len() < 4
            || self.world.count(&serving).await < self.nodes.len() as u64
        {
            self.world.port = self.nodes[self.subscribers.len() % self.nodes.len()].port;
            self.subscribers
                .push(self.world.subscribe(TOPIC, &[]).await);
        }
    }

    /// Takes the node that holds the MQTT session out of the list. Requests go to another from now
    /// on.
    async fn single_out_the_consumer(&mut self) -> Node {
        let name = self
            .world
            .query(&format!(
                "SELECT n.name FROM {HELD} AND l.name LIKE 'publisher %'"
            ))
            .await;
        let node = self.nodes.remove(
            self.nodes
                .iter()
                .position(|node| node.port.to_string() == name[0])
                .unwrap(),
        );
        self.world.port = self.nodes[0].port;
        node
    }

    /// Waits until every subscriber has received some more of a running feed.
    async fn flows(&self) {
        let counts: Vec<_> = self
            .subscribers
            .iter()
            .map(|subscriber| subscriber.numbers().len())
            .collect();
        for (subscriber, count) in self.subscribers.iter().zip(counts) {
            until("more events arrive", async || {
                subscriber.numbers().len() >= count + 10
            })
            .await;
        }
    }

    /// Checks that everyone got these events in order, and returns the number of repeats.
    async fn delivers(&self, events: u64) -> usize {
        for subscriber in &self.subscribers {
            subscriber.receives_numbers(0..events).await;
        }
        self.subscribers
            .iter()
            .map(|subscriber| subscriber.posts().len() - events as usize)
            .sum()
    }

    /// Takes the consumer away under load, and brings it back once the others have replaced it.
    async fn survives(mut self, what: &str, fault: fn(&mut Node), repair: fn(&Node)) {
        self.subscribe().await;
        let feed = self.world.broker.feed(TOPIC, 0).await;
        self.flows().await;
        let mut node = self.single_out_the_consumer().await;
        let started = Instant::now();
        fault(&mut node);
        self.world
            .holds(66, &format!("{HELD} AND n.name <> '{}'", node.port))
            .await;
        let replaced = started.elapsed();
        self.flows().await;
        for subscriber in &self.subscribers {
            assert_eq!(subscriber.gets().len(), 1);
        }
        let mut next = feed.stop().await;
        let repeats = self.delivers(next).await;
        println!(
            "a node that was {what} was replaced after {replaced:.1?}, with {repeats} repeats"
        );

        let logged = self.world.events().await;
        let feed = self.world.broker.feed(TOPIC, next).await;
        repair(&node);
        if node.process.exit_status().is_some() {
            self.add_node().await;
        }
        self.is_shared_by(3).await;
        self.flows().await;
        let before = std::mem::replace(&mut next, feed.stop().await);
        // A frozen node may have been about to send one POST for each of its subscribers.
        assert!(self.delivers(next).await <= repeats + self.subscribers.len());
        assert_eq!(self.world.events().await, logged + next - before);
        assert_eq!(
            self.world
                .count("hub_incidents WHERE kind <> 'history'")
                .await,
            0
        );
    }
}

/// Runs each function with a cluster of some nodes, once on Postgres itself and once through
/// PgBouncer.
macro_rules! direct_and_pooled {
    ($(async fn $name:ident($cluster:ident of $nodes:literal) $body:block)+) => {$(
        mod $name {
            use super::*;

            #[allow(unused_mut)]
            async fn run(mut $cluster: Cluster) $body

            #[tokio::test]
            async fn direct() {
                run(Cluster::new(false, $nodes).await).await
            }

            #[tokio::test]
            async fn pooled() {
                run(Cluster::new(true, $nodes).await).await
            }
        }
    )+};
}

direct_and_pooled! {
    async fn any_node_takes_requests_and_everything_happens_once(cluster of 3) {
        cluster.subscribe().await;
        cluster.world.broker.publish(TOPIC, numbered(0..100)).await;
        assert_eq!(cluster.delivers(100).await, 0);
        assert!(cluster.subscribers.iter().all(|subscriber| subscriber.gets().len() == 1));
        assert_eq!(cluster.world.events().await, 100);
        for (node, subscriber) in cluster.nodes.iter().zip(&cluster.subscribers) {
            cluster.world.port = node.port;
            assert!(cluster.world.metric("websub_deliveries_total").await > 0.0);
            assert_eq!(cluster.world.settle("unsubscribe", subscriber, TOPIC, &[]).await["status"], "verified");
        }
        assert_eq!(cluster.world.count("hub_subscriptions").await as usize, cluster.subscribers.len() - 3);
        assert!(!cluster.world.log().contains("the store failed"), "retries must not hide a statement that a pooler breaks");
    }

    async fn a_node_that_joins_takes_a_fair_share_and_nothing_is_repeated(cluster of 1) {
        cluster.subscribe().await;
        let feed = cluster.world.broker.feed(TOPIC, 0).await;
        for nodes in [2, 3] {
            cluster.grow_to(nodes).await;
            cluster.flows().await;
        }
        assert_eq!(cluster.delivers(feed.stop().await).await, 0);
    }

    async fn a_clean_stop_hands_over_with_no_loss_and_no_repeat(cluster of 3) {
        cluster.subscribe().await;
        let feed = cluster.world.broker.feed(TOPIC, 0).await;
        for left in [2, 1] {
            cluster.flows().await;
            let mut node = cluster.single_out_the_consumer().await;
            let started = Instant::now();
            node.process.stop().await;
            cluster.is_shared_by(left).await;
            cluster.world.holds(66, HELD).await;
            println!("a node that stopped was replaced after {:.1?}", started.elapsed());
        }
        cluster.flows().await;
        assert_eq!(cluster.delivers(feed.stop().await).await, 0);
    }

    async fn a_killed_node_is_replaced(cluster of 3) {
        cluster.survives("killed", |node| node.process.kill(), |_| {}).await;
    }

    async fn a_frozen_node_is_replaced_and_does_no_harm_when_it_wakes(cluster of 3) {
        cluster.survives("frozen", |node| node.process.signal("STOP"), |node| node.process.signal("CONT")).await;
    }

    async fn a_node_that_is_cut_off_is_replaced_and_does_no_harm_when_it_returns(cluster of 3) {
        cluster.survives("cut off", |node| node.link.set(Mode::Stall), |node| node.link.set(Mode::Pass)).await;
    }

    async fn retention_runs_while_nodes_append_and_read(cluster of 0) {
        cluster.world.set(&[("HUB_RETENTION_AGE", "4s")]);
        cluster.grow_to(2).await;
        cluster.subscribe().await;
        let feed = cluster.world.broker.feed(TOPIC, 0).await;
        cluster.world.holds(0, "hub_segments WHERE id <= 4").await;
        assert_eq!(cluster.delivers(feed.stop().await).await, 0);
    }
}

#[tokio::test]
async fn two_publishers_stay_apart_and_one_that_is_down_affects_no_other() {
    let mut world = World::new(Store::Postgres).await;
    let mut broker = Broker::new().await;
    let publisher = Server::new().await;
    world.offer_every_topic(&publisher);
    let root = publisher.origin() + "/sta";
    world.use_settings_file(&format!(
        "[[publishers]]\nname = 'air'\nroot_url = '{root}'\nmqtt_url = '{}'",
        broker.url()
    ));
    let _hub = world.start().await;
    let first = world.subscribe(TOPIC, &[]).await;
    let second = world.subscribe(&format!("{root}/{TOPIC}"), &[]).await;
    world.broker.publish(TOPIC, numbered(0..5)).await;
    broker.publish(TOPIC, numbered(100..105)).await;
    second.receives_numbers(100..105).await;

    broker.stop().await;
    until("readiness names it", async || {
        world.get("/readyz").await.text.contains("publisher air")
    })
    .await;
    assert_eq!(world.get("/readyz").await.status, 200);
    let waiting = world
        .ask("subscribe", &second, &format!("{root}/other"), &[])
        .await;
    world.subscribe("other", &[]).await;
    world.broker.publish(TOPIC, numbered(5..10)).await;
    first.receives_numbers(0..10).await;

    broker.start().await;
    broker.publish(TOPIC, numbered(105..110)).await;
    second.receives_numbers(100..110).await;
    assert_eq!(world.outcome_of(&waiting).await["status"], "verified");
}
