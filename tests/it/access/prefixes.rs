//! The feeds of a key with prefixes, also beside `datastreams`.

use super::*;
use crate::support::frost::{Kind, Station, bodies};

const GRANTED: &str = "/feeds/default?granted=true";

async fn previewed(world: &World, key: &Key, feed: &str) -> Vec<String> {
    let reply = world.with_key(key, Method::GET, feed, None).await;
    if reply.status == 403 {
        return Vec::new();
    }
    let preview = reply.json();
    let streams = preview["datastreams"].as_array().unwrap().iter();
    let name = |stream: &Value| stream["name"].as_str().unwrap().to_owned();
    streams.map(name).collect()
}

#[tokio::test]
async fn a_granted_feed_has_just_the_streams_whose_observations_the_key_may_read() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let frost = world.frost(Options {
        multi_datastreams: true,
        ..Options::default()
    });
    let [west, east] = ["west", "east"].map(|name| frost.station(name, 1));
    let body = bodies::multi_datastream("multi", &east.thing);
    let multi = frost.create(Kind::MultiDatastream, body);
    let _hub = world.start().await;
    let (thing, gauge, other) = (&east.thing, &east.datastreams[0], &west.datastreams[0]);

    let by_unit = "unitOfMeasurement/symbol eq 'm' and Thing/name eq 'west'";
    for (paths, filter, expected) in [
        (vec![format!("{thing}")], None, vec!["east 0", "multi"]),
        (vec![format!("{multi}")], None, vec!["multi"]),
        (vec![format!("{thing}/{gauge}")], None, vec!["east 0"]),
        (vec![format!("{thing}/{other}")], None, vec![]),
        (vec![format!("{thing}/Datastreams")], None, vec![]),
        (
            vec![format!("{thing}"), format!("{other}/Observations")],
            None,
            vec!["west 0", "east 0", "multi"],
        ),
        (
            vec![format!("{gauge}")],
            Some(WEST),
            vec!["west 0", "east 0"],
        ),
        (
            vec![format!("{multi}")],
            Some(by_unit),
            vec!["west 0", "multi"],
        ),
    ] {
        let url = |path| world.topic(&format!("v1.1/{path}"));
        let grant = json!({"topics": Vec::from_iter(paths.iter().map(url)), "datastreams": filter});
        let key = world.key("firm", grant).await;
        assert_eq!(
            previewed(&world, &key, GRANTED).await,
            expected,
            "{paths:?}"
        );

        let mut readable = Vec::new();
        for (name, owner, stream) in [
            ("west 0", &west.thing, other),
            ("east 0", thing, gauge),
            ("multi", thing, &multi),
        ] {
            for topic in [
                observations(stream),
                format!("v1.1/{owner}/{stream}/Observations"),
            ] {
                if ask(&world, &key, &topic).await.status == 202 {
                    readable.push(name);
                    break;
                }
            }
        }
        assert_eq!(readable, expected, "{paths:?}");
    }
}

#[tokio::test]
async fn a_further_grant_widens_a_feed_and_taking_it_back_ends_that() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = unhurried_frost(&mut world);
    let [west, east, north] = ["west", "east", "north"].map(|name| frost.station(name, 1));
    let _hub = world.start().await;
    let observe = async |station: &Station, result: i64| {
        let observation = frost.observe(&station.datastreams[0], result);
        frost.announce(&observation, &[SOURCE]).await;
    };
    let of_east = world.topic(&format!("v1.1/{}", east.thing));
    let key = world.key("firm", json!({"topics": [of_east]})).await;
    let plain = world.url("/feeds/default");
    assert_refused(&ask(&world, &key, &plain).await, 403, "granted=true");
    let subscriber = world.subscribe(&world.url(GRANTED), &[key.field()]).await;

    world.change_key(&key, json!({"datastreams": WEST})).await;
    for (station, result) in [(&north, 0), (&west, 1), (&east, 2)] {
        observe(station, result).await;
    }
    receives_results(&subscriber, &[1, 2]).await;

    let root = world.topic("");
    world.change_key(&key, json!({"topics": [root]})).await;
    observe(&north, 3).await;
    receives_results(&subscriber, &[1, 2, 3]).await;

    world.change_key(&key, json!({"topics": [of_east]})).await;
    assert_mentions(subscriber.is_denied().await, "narrowed");

    let partial = world.subscribe(&plain, &[key.field()]).await;
    let with_feed = json!({"topics": [of_east, plain]});
    world.change_key(&key, with_feed).await;
    assert_mentions(partial.is_denied().await, "now has all of this feed");
}
