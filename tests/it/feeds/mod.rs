//! Feeds, over a stand-in for FROST.

mod alarms;
mod events;
mod export;
mod hard_cases;
mod readers;
mod requests;
mod rules;
mod values;

use crate::support::frost::{Entity, Frost, Options};
use crate::support::world::Pairs;
use crate::support::*;

/// Where a default FROST publishes what feeds read.
const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";
const SOURCE_WITH_MULTI: &str = "v1.1/Observations?$expand=Datastream($select=id),MultiDatastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";
const WEST: (&str, &str) = ("datastreams", "Thing/name eq 'west'");

/// A publisher that the hub looks at often, so that tests are quick.
fn frost_with(world: &mut World, options: Options) -> Frost {
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_COMPARE_INTERVAL", "500ms"),
        ("STA_REQUESTS_PER_SECOND", "1000"),
    ]);
    world.frost(options)
}

fn frost(world: &mut World) -> Frost {
    let options = Options {
        multi_datastreams: false,
        ..Options::with_pages_of(3)
    };
    frost_with(world, options)
}

fn path(options: Pairs) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!("/feeds/default?{}", query.extend_pairs(options).finish())
}

fn feed(world: &World, options: Pairs) -> String {
    world.url(&path(options))
}

/// Stores an Observation, and tells the broker.
async fn observe(frost: &Frost, stream: &Entity, result: impl Into<Value>) -> Entity {
    let observation = frost.observe(stream, result);
    frost.announce(&observation, &[SOURCE]).await;
    observation
}

fn minutes_ago(minutes: i64) -> String {
    format!(
        "{:.0}",
        jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes)
    )
}

/// The value at a JSON pointer in each delivery.
fn each(subscriber: &Subscriber, pointer: &str) -> Vec<Value> {
    let at = |json: Value| json.pointer(pointer).cloned().unwrap_or_default();
    subscriber
        .accepted()
        .iter()
        .map(|it| at(it.json()))
        .collect()
}

fn results(subscriber: &Subscriber) -> Vec<Value> {
    each(subscriber, "/result")
}

async fn until_result(subscriber: &Subscriber, result: i64) {
    let has_come = async || results(subscriber).contains(&result.into());
    until(&format!("the result {result} has come"), has_come).await;
}
