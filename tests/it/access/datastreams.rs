//! Grants of Datastreams, by a filter or by an account at the publisher.

use super::*;
use crate::support::frost::{Kind, bodies};

on_both_stores!(
    async fn feeds_previews_history_and_replay_are_narrowed(world: World) {
        let frost = frost(&mut world);
        let west = frost.datastream("west");
        let east = frost.datastream("east");
        frost.observe(&west, 1);
        frost.observe(&east, -1);
        let _hub = world.start().await;
        let key = world.key("company", json!({"datastreams": WEST})).await;
        let feed = world.url("/feeds/default");
        let all = world
            .subscribe(&feed, &[("hub.token", SUBSCRIBE_TOKEN)])
            .await;
        let own = world
            .subscribe(&feed, &[key.field(), ("hub.history", "latest")])
            .await;

        frost.observe(&east, -2);
        frost.observe(&west, 2);
        receives_results(&own, &[1, 2]).await;
        receives_results(&all, &[-2, 2]).await;
        frost.observe(&frost.datastream("west"), 3);
        receives_results(&own, &[1, 2, 3]).await;

        let preview = world
            .with_key(&key, Method::GET, "/feeds/default", None)
            .await;
        assert_eq!(preview.json()["count"], 2);
        assert!(!preview.text.contains("east"));
        let mut replayed = world
            .stream(&feed, &[("token", &key.token), ("since", "0")])
            .await;
        for result in [2, 3] {
            let mut block = replayed.next().await.unwrap();
            while !block.event.is_empty() {
                block = replayed.next().await.unwrap();
            }
            assert_eq!(block.json()["result"], result);
        }
    }
);

#[tokio::test]
async fn only_the_topics_of_its_own_datastreams_are_allowed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let west = frost.datastream("west");
    let east = frost.datastream("east");
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let own = observations(&west);
    world.subscribe(&own, &[key.field()]).await;
    world
        .subscribe(&format!("{own}?$expand=Datastream/Thing"), &[key.field()])
        .await;

    let siblings = ("datastreams", "Thing/Datastreams/name eq 'east 0'");
    for (topic, reason) in [
        (observations(&east), "not among the key's Datastreams"),
        ("v1.1/Observations".to_owned(), "only some Datastreams"),
        (
            format!("{own}?$expand=Datastream/Thing/Datastreams"),
            "could reach beyond",
        ),
        (
            format!("{own}?%24expand=FeatureOfInterest(%24expand=Observations)"),
            "could reach beyond",
        ),
        (
            world.url(&with_query("/feeds/default", &[siblings])),
            "could reach beyond",
        ),
        (world.hosted("/air"), "no grant"),
    ] {
        assert_refused(&ask(&world, &key, &topic).await, 403, reason);
    }
}

#[tokio::test]
async fn a_datastream_that_leaves_the_filter_takes_its_subscription_with_it() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let station = frost.station("west", 1);
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let topic = observations(&station.datastreams[0]);
    let subscriber = world.subscribe(&topic, &[key.field()]).await;
    let reading = stream(&world, &key, &topic).await;
    frost.patch(&station.thing, json!({"name": "sold"}));
    assert_mentions(
        subscriber.is_denied().await,
        "not among the key's Datastreams",
    );
    assert_mentions(denial_of(reading).await, "not among the key's Datastreams");
}

#[tokio::test]
async fn widening_keeps_a_feed_and_narrowing_ends_it_with_its_past() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = unhurried_frost(&mut world);
    let west = frost.datastream("west");
    let east = frost.datastream("east");
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let feed = world.url("/feeds/default");
    let subscriber = world.subscribe(&feed, &[key.field()]).await;

    let both = format!("{WEST} or Thing/name eq 'east'");
    world.change_key(&key, json!({"datastreams": both})).await;
    frost.announce(&frost.observe(&east, -1), &[SOURCE]).await;
    receives_results(&subscriber, &[-1]).await;

    world.change_key(&key, json!({"datastreams": WEST})).await;
    assert_mentions(subscriber.is_denied().await, "narrowed");
    let again = world
        .subscribe(&feed, &[key.field(), ("hub.since", "0")])
        .await;
    frost.announce(&frost.observe(&west, 1), &[SOURCE]).await;
    receives_results(&again, &[1]).await;
}

#[tokio::test]
async fn a_grant_by_id_or_by_observed_property_has_only_the_multi_datastreams_that_it_names() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let frost = world.frost(Options {
        multi_datastreams: true,
        ..Options::default()
    });
    let station = frost.station("west", 1);
    let mut body = bodies::multi_datastream("level", &station.thing);
    body["ObservedProperties"][1]["name"] = json!("occupancy");
    let multi = frost.create(Kind::MultiDatastream, body);
    let _hub = world.start().await;
    for (filter, status) in [
        ("ObservedProperty/name eq 'level'", 403),
        ("not (ObservedProperty/name eq 'occupancy')", 403),
        ("id eq 1", 403),
        (WEST, 202),
        ("ObservedProperties/name eq 'level' and id eq 1", 202),
    ] {
        let key = world.key(filter, json!({"datastreams": filter})).await;
        let asked = ask(&world, &key, &observations(&multi)).await;
        assert_eq!(asked.status, status, "{filter}");
        let preview = world
            .with_key(&key, Method::GET, "/feeds/default", None)
            .await;
        assert_eq!(
            preview.text.contains("occupancy"),
            status == 202,
            "{filter}"
        );
    }
}

#[tokio::test]
async fn a_keys_own_account_decides_what_it_sees() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let west = frost.datastream("west");
    let east = frost.datastream("east");
    // As FROST's Projects plugin does, this leaves out of each list what the account may not see.
    let rules = frost.clone();
    frost.interfere(
        move |request, answer| match request.header("authorization") {
            "" => answer,
            "Bearer west" => rules.answer_without(request, "east"),
            _ => Answer::status(401),
        },
    );
    let _hub = world.start().await;
    let login = |token: &str| json!({"authorization": format!("Bearer {token}")});
    let wrong =
        json!({"name": "x", "scopes": ["subscribe"], "publisher_credentials": login("wrong")});
    assert_refused(
        &world.ops(Method::POST, "/ops/keys", Some(wrong)).await,
        400,
        "are refused",
    );

    let key = world
        .key("company", json!({"publisher_credentials": login("west")}))
        .await;
    assert_refused(
        &ask(&world, &key, &observations(&east)).await,
        403,
        "not among",
    );
    let single = world.subscribe(&observations(&west), &[key.field()]).await;
    let feed = world
        .subscribe(&world.url("/feeds/default"), &[key.field()])
        .await;
    frost.observe(&east, -1);
    frost.observe(&west, 1);
    receives_results(&feed, &[1]).await;

    frost.interfere(|request, answer| match request.header("authorization") {
        "" => answer,
        _ => Answer::status(401),
    });
    for subscriber in [single, feed] {
        assert_mentions(subscriber.is_denied().await, "credentials");
    }
}

#[tokio::test]
async fn grants_are_not_changed_while_the_publisher_cannot_say_what_they_are() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    frost.fail("Datastreams", 503);
    let change = json!({"datastreams": "name eq 'other'"});
    assert_refused(
        &world.ops(Method::PATCH, &key.path(), Some(change)).await,
        503,
        "unchanged",
    );
    assert_eq!(
        world.change_key(&key, json!({"name": "renamed"})).await["datastreams"],
        WEST
    );
    let opened = world.change_key(&key, json!({"all_topics": true})).await;
    assert_eq!(opened["datastreams"], Value::Null);
}
