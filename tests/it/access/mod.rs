//! Keys, self-service, traces, protected callbacks and renewal by the hub.

mod callbacks;
mod carried;
mod commands;
mod datastreams;
mod keys;
mod line;
mod operators;
mod owners;
mod prefixes;
mod reach;
mod renewal;
mod routes;
mod strangers;
mod topics;
mod trace;
mod withdrawal;

use http::Method;

use crate::support::checks::assert_refused;
use crate::support::checks::{assert_mentions, column, fields};
use crate::support::frost::{Entity, Frost, Options};
use crate::support::keys::{Key, SUBSCRIBE_TOKEN};
use crate::support::reply::Reply;
use crate::support::stream::Stream;
use crate::support::world::Pairs;
use crate::support::*;

fn with_query(path: &str, parameters: Pairs) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", query.extend_pairs(parameters).finish())
}

/// The reply to a request to subscribe, from a callback that would confirm it.
async fn ask(world: &World, key: &Key, topic: &str) -> Reply {
    let subscriber = Subscriber::new().await;
    world
        .ask("subscribe", &subscriber, topic, &[key.field()])
        .await
}

async fn stream(world: &World, key: &Key, topic: &str) -> Stream {
    world.stream(topic, &[("token", &key.token)]).await
}

/// Checks that a stream ends with a denial, and returns the reason.
async fn denial_of(mut stream: Stream) -> String {
    let block = stream.next().await.unwrap();
    assert_eq!(block.event, "denied");
    assert!(stream.next().await.is_none());
    block.json()["reason"].as_str().unwrap().to_owned()
}

const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";
const WEST: &str = "Thing/name eq 'west'";

fn frost(world: &mut World) -> Frost {
    world.close();
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_COMPARE_INTERVAL", "500ms"),
        ("STA_REQUESTS_PER_SECOND", "1000"),
    ]);
    world.frost(Options::default())
}

fn observations(stream: &Entity) -> String {
    format!("v1.1/{stream}/Observations")
}

/// Waits for the last of these, and checks that no others came.
async fn receives_results(subscriber: &Subscriber, expected: &[i64]) {
    let results = || -> Vec<_> {
        let posts = subscriber.accepted();
        posts
            .iter()
            .map(|it| it.json()["result"].as_i64().unwrap())
            .collect()
    };
    until("the last result comes", async || {
        results().contains(expected.last().unwrap())
    })
    .await;
    assert_eq!(results(), expected);
}

/// With the default intervals, so that no round of checks comes between the move and the event.
fn unhurried_frost(world: &mut World) -> Frost {
    world.close();
    world.frost(Options::default())
}
