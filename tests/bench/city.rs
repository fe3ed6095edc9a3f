//! A city: 100,000 Datastreams in 1,000 districts, with a feed for each district, and a
//! subscription for every fifth Datastream. Every fifth feed is an alarm.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::{interval, sleep};

use crate::bench::Bench;
use crate::disk::DiskProbe;
use crate::latency::take_percentiles;
use crate::observation::{now_micros, topic};
use crate::publisher::{Publisher, Size};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::process::Memory;

const DATASTREAMS: usize = 100_000;
const DISTRICTS: usize = 1000;
const ONE_SUBSCRIBED_IN: usize = 5;
const ONE_ALARM_IN: usize = 5;
/// The publisher's times are years ago.
const ALARM: &str =
    "&alarm=gt(result,Datastream/properties/limit)&clear=lt(result,25)&max_age=100y";
const PER_SECOND: usize = 5000;
const TICKS_PER_SECOND: usize = 100;
const SOURCE_OF_FEEDS: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";

#[derive(Clone, Copy, PartialEq)]
enum Broker {
    Reliable,
    DroppingATenth,
}

struct City<'c> {
    bench: &'c Bench,
    publisher: Arc<Publisher>,
    rig: Rig<'c>,
    datastreams: usize,
    deliveries: usize,
}

pub async fn city(bench: &Bench) {
    let mut city = City::new(bench, DATASTREAMS, DISTRICTS).await;
    let each_once = DATASTREAMS / PER_SECOND;
    city.measure("each Datastream's first", each_once, Broker::Reliable)
        .await;
    let bytes_before = city.stored_bytes().await;
    let seconds = bench.scaled(600);
    city.measure("steady", seconds, Broker::Reliable).await;
    let bytes = (city.stored_bytes().await - bytes_before) / (seconds * PER_SECOND);
    println!("  {bytes} bytes on disk for each Observation");
    city.measure("a tenth dropped", bench.scaled(120), Broker::DroppingATenth)
        .await;
}

/// The same Observations, divided among ten times the feeds.
pub async fn feeds(bench: &Bench) {
    for districts in [DISTRICTS / 10, DISTRICTS] {
        let mut city = City::new(bench, DATASTREAMS / 10, districts).await;
        city.measure("warming up", 10, Broker::Reliable).await;
        let title = format!("{districts} feeds");
        city.measure(&title, bench.scaled(30), Broker::Reliable)
            .await;
    }
}

impl<'c> City<'c> {
    async fn new(bench: &'c Bench, datastreams: usize, districts: usize) -> Self {
        let publisher = Publisher::start(Size {
            districts,
            ..Size::of(datastreams)
        });
        let mut rig = Rig::following(bench, &publisher, &[]).await;
        let feeds = rig.nodes[0].url("/feeds/default?datastreams=properties/district%20eq%20");
        let feeds: Vec<_> = (0..districts)
            .map(|district| match district % ONE_ALARM_IN {
                1 => format!("{feeds}{district}{ALARM}"),
                _ => format!("{feeds}{district}"),
            })
            .collect();
        rig.subscribe_to(CallbackKind::Timed, &feeds, &[]).await;
        let singles = (0..datastreams).step_by(ONE_SUBSCRIBED_IN);
        rig.subscribe(CallbackKind::Timed, singles, &[]).await;
        rig.until_stored().await;
        // Postgres then uses its WAL files again, as one does that has run for a while.
        rig.database.query("CHECKPOINT").await;
        Self {
            bench,
            publisher,
            rig,
            datastreams,
            deliveries: 0,
        }
    }

    async fn measure(&mut self, title: &str, seconds: usize, broker: Broker) {
        let started = Instant::now();
        let hub_before = self.rig.cpu_seconds();
        let postgres_before = self.bench.postgres_cpu_seconds();
        self.publisher.requests.store(0, Ordering::Relaxed);
        let disk = DiskProbe::start(self.bench.postgres.folder.path());
        let mut ticks = interval(Duration::from_secs(1) / TICKS_PER_SECOND as u32);
        for _ in 0..seconds * TICKS_PER_SECOND {
            ticks.tick().await;
            self.observe(broker).await;
        }
        let rate = (seconds * PER_SECOND) as f64 / started.elapsed().as_secs_f64();
        self.bench.sink.arrival_of(self.deliveries).await;

        let elapsed = started.elapsed().as_secs_f64();
        let hub = (self.rig.cpu_seconds() - hub_before) / elapsed;
        let postgres = (self.bench.postgres_cpu_seconds() - postgres_before) / elapsed;
        let requests = self.publisher.requests.load(Ordering::Relaxed) as f64 / elapsed;
        let peak = self.rig.memory_mb(Memory::Peak);
        let repeated = self.bench.sink.ledger.lock().repeated;
        println!(
            "city, {title}: {rate:.0} Observations/s for {seconds} s, {}, {repeated} repeated; \
             hub {hub:.2} and Postgres {postgres:.2} cores, {requests:.0} requests/s, peak {peak:.0} MB",
            take_percentiles(self.bench)
        );
        println!("  {}", disk.report());
        sleep(Duration::from_secs(1)).await;
    }

    /// Stores one tick's Observations, and publishes them as FROST would.
    async fn observe(&mut self, broker: Broker) {
        let publisher = &self.publisher;
        let mut messages = Vec::new();
        for _ in 0..PER_SECOND / TICKS_PER_SECOND {
            let id = publisher.store(now_micros());
            let datastream = publisher.datastream_of(id);
            let is_subscribed = datastream.is_multiple_of(ONE_SUBSCRIBED_IN);
            let clears = id > self.datastreams && publisher.is_high(id - self.datastreams);
            let is_in_feed = datastream % ONE_ALARM_IN != 1 || publisher.is_high(id) || clears;
            self.deliveries += usize::from(is_in_feed) + usize::from(is_subscribed);
            if broker == Broker::DroppingATenth && rand::random_ratio(1, 10) {
                continue;
            }
            messages.push((
                SOURCE_OF_FEEDS.to_owned(),
                publisher.observation_for_feeds(id),
            ));
            if is_subscribed {
                messages.push((topic(datastream), publisher.observation(id)));
            }
        }
        self.rig.sensor.publish(messages).await;
    }

    async fn stored_bytes(&self) -> usize {
        let size = self
            .rig
            .database
            .query("SELECT pg_database_size(current_database())")
            .await;
        size[0].parse().unwrap()
    }
}
