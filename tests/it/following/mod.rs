//! What the publisher stored arrives, from a stand-in for FROST.

mod changes;
mod forged;
mod ledger;
mod load;
mod mirrors;
mod new_observations;
mod polling;
mod proof;
mod vanishing;

use crate::support::frost::{Entity, Frost, Options};
use crate::support::*;

const ALL: &str = "v1.1/Observations";
const EVERY_CHANGE: &[(&str, &str)] = &[("hub.changes", "create,update,delete")];

/// A publisher that the hub looks at often, so that tests are quick.
pub fn frost(world: &mut World, options: Options) -> Frost {
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_COMPARE_INTERVAL", "300ms"),
        ("STA_REQUESTS_PER_SECOND", "1000"),
    ]);
    world.frost(options)
}

/// For tests in which only a restart or an operator may make the hub look.
fn look_rarely(world: &mut World) {
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "1h"),
        ("STA_COMPARE_INTERVAL", "1h"),
    ]);
}

fn observations_of(datastream: &Entity) -> String {
    format!("v1.1/{datastream}/Observations")
}

pub fn results(subscriber: &Subscriber) -> Vec<Value> {
    let posts = subscriber.accepted();
    posts.iter().map(|it| it.json()["result"].clone()).collect()
}

/// Such as `update 7`, for each delivery.
pub fn changes(subscriber: &Subscriber) -> Vec<String> {
    let posts = subscriber.accepted();
    let describe = |change: &str, id: &Value| format!("{change} {id}");
    let each = posts.iter();
    each.map(|post| describe(post.header("x-hub-change"), &post.json()["@iot.id"]))
        .collect()
}

/// The result under each id, as a subscriber that applies every change has it.
fn copy(subscriber: &Subscriber) -> Value {
    let mut copy = serde_json::Map::new();
    for post in subscriber.accepted() {
        let id = post.json()["@iot.id"].to_string();
        match post.header("x-hub-change") {
            "delete" => copy.remove(&id),
            _ => copy.insert(id, post.json()["result"].clone()),
        };
    }
    json!(copy)
}

async fn until_copy_is(subscriber: &Subscriber, expected: Value) {
    let what = format!("the copy is {expected}");
    until(&what, async || copy(subscriber) == expected).await;
}

fn change(kind: &str, entity: &Entity) -> String {
    format!("{kind} {}", entity.id.json())
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// Returns once the hub has looked at all that the publisher has now, and delivered it. What has not
/// arrived by then will not.
pub async fn until_checked(world: &World, subscriber: &Subscriber) {
    let now = now();
    until("the hub has checked the present", async || {
        let record = world.record(subscriber).await;
        let is_past = |time: &Value| time.as_str() > Some(now.as_str());
        is_past(&record["checked_through"]) && is_past(&record["compared"]["at"])
    })
    .await;
    world.shows(subscriber, "lag", 0).await;
}

async fn restart_broker(world: &mut World) {
    world.broker.stop().await;
    world.broker.forget_sessions();
    world.broker.start().await;
}
