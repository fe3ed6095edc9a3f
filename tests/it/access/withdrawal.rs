//! Taking access away ends it, from that moment on.

use super::*;
use crate::support::frost::Station;
use crate::support::received::Received;

const TOPIC: &str = "v1.1/Observations";
const TOKEN: (&str, &str) = ("hub.token", SUBSCRIBE_TOKEN);

on_both_stores!(
    async fn new_settings_end_what_they_would_not_admit_and_nothing_else(world: World) {
        let [public, formerly_public] = ["v1.1/Things", "v1.1/Sensors"];
        let mut hub = world.start().await;
        let stranger = world.subscribe(TOPIC, &[]).await;
        let staying = world.subscribe(public, &[]).await;
        let leaving = world.subscribe(formerly_public, &[]).await;
        world.act(&stranger, "pause", None).await;
        hub.stop().await;

        world.close();
        let both = [public, formerly_public]
            .map(|it| world.topic(it))
            .join(",");
        world.set(&[("HUB_PUBLIC_TOPICS", &both)]);
        let mut hub = world.start().await;
        assert_mentions(stranger.is_denied().await, "not public");
        let insider = world.subscribe(TOPIC, &[TOKEN]).await;
        let insider_on_public = world.subscribe(public, &[TOKEN]).await;
        hub.stop().await;

        world.broker.publish(TOPIC, numbered(0..1)).await;
        world.broker.publish(formerly_public, numbered(0..1)).await;
        let only_one = world.topic(public);
        world.set(&[
            ("HUB_SUBSCRIBE_TOKEN", "another"),
            ("HUB_PUBLIC_TOPICS", &only_one),
        ]);
        let _hub = world.start().await;
        assert_mentions(insider.is_denied().await, "needs a token");
        assert_mentions(leaving.is_denied().await, "not public");
        world.broker.publish(public, numbered(0..1)).await;
        staying.receives_numbers(0..1).await;
        insider_on_public.receives_numbers(0..1).await;
        assert!(insider.posts().is_empty() && leaving.posts().is_empty());
    }
);

#[tokio::test]
async fn the_first_observation_after_a_move_reaches_no_reader_of_the_old_place() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = unhurried_frost(&mut world);
    let [west, east] = ["west", "east"].map(|name| frost.station(name, 1));
    let gauge = &west.datastreams[0];
    let prefix = world.topic(&format!("v1.1/{}", west.thing));
    world.set(&[("HUB_PUBLIC_TOPICS", &prefix)]);
    let _hub = world.start().await;
    let by_prefix = world.key("prefix", json!({"topics": [prefix]})).await;
    let by_filter = world.key("filter", json!({"datastreams": WEST})).await;
    let below_thing = format!("v1.1/{}/{gauge}/Observations", west.thing);
    let own = observations(gauge);
    let subscribers = [
        world.subscribe(&below_thing, &[]).await,
        world.subscribe(&below_thing, &[by_prefix.field()]).await,
        world.subscribe(&own, &[by_filter.field()]).await,
    ];
    let mut reading = world.stream(&below_thing, &[]).await;
    // As FROST does, this goes by the last id alone.
    let observe = async |result: i64| {
        let payload = frost.payload(&frost.observe(gauge, result), &own).unwrap();
        for topic in [&below_thing, &own] {
            world.broker.publish(topic, [payload.to_string()]).await;
        }
    };
    observe(1).await;
    assert_eq!(reading.next().await.unwrap().json()["result"], 1);
    for subscriber in &subscribers {
        receives_results(subscriber, &[1]).await;
    }

    frost.patch(gauge, json!({"Thing": east.thing.reference()}));
    observe(2).await;
    assert_mentions(denial_of(reading).await, "outside what is granted");
    for subscriber in &subscribers {
        subscriber.is_denied().await;
        receives_results(subscriber, &[1]).await;
    }
}

#[tokio::test]
async fn a_retry_brings_no_version_from_after_a_move() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = unhurried_frost(&mut world);
    let [west, east] = ["west", "east"].map(|name| frost.station(name, 1));
    let gauge = &west.datastreams[0];
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let topic = observations(gauge);
    let subscriber = world.subscribe(&topic, &[key.field()]).await;
    subscriber.on_post(|post| Answer::status(if post.json()["result"] == 1 { 422 } else { 200 }));
    let refused = frost.observe(gauge, 1);
    frost.announce(&refused, &[&topic]).await;
    frost.announce(&frost.observe(gauge, 2), &[&topic]).await;
    world.shows(&subscriber, "set_aside", 1).await;
    world.act(&subscriber, "pause", None).await;

    frost.patch(gauge, json!({"Thing": east.thing.reference()}));
    frost.patch(&refused, json!({"result": 3}));
    frost.announce(&refused, &[&topic]).await;
    world.holds(1, "hub_successors").await;
    subscriber.answer(200);
    world.act(&subscriber, "set-aside/retry", None).await;
    world.act(&subscriber, "resume", None).await;
    subscriber.is_denied().await;
    receives_results(&subscriber, &[2]).await;
}

#[tokio::test]
async fn while_the_publisher_cannot_confirm_a_grant_events_wait_and_nobody_is_denied() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let west = frost.station("west", 1);
    let gauge = &west.datastreams[0];
    let _hub = world.start().await;
    let prefix = world.topic(&format!("v1.1/{}", west.thing));
    let key = world.key("prefix", json!({"topics": [prefix]})).await;
    let topic = format!("v1.1/{}/{gauge}/Observations", west.thing);
    let subscriber = world.subscribe(&topic, &[key.field()]).await;

    // As a FROST does that is starting.
    frost.fail("", 404);
    frost.announce(&frost.observe(gauge, 1), &[&topic]).await;
    world.shows(&subscriber, "lag", 1).await;
    let looks = || frost.requests("Things?").len();
    let before = looks();
    until("the hub has asked again", async || looks() > before + 2).await;
    assert!(subscriber.posts().is_empty());
    let diagnosis = async || world.record(&subscriber).await["diagnosis"].to_string();
    let says = async |text: &str| until(text, async || diagnosis().await.contains(text)).await;
    says("cannot find out whether this is granted").await;
    frost.recover();
    receives_results(&subscriber, &[1]).await;
    until("the hub no longer says so", async || {
        !diagnosis().await.contains("granted")
    })
    .await;

    let hanging = frost.hang("Datastreams?");
    frost.announce(&frost.observe(gauge, 2), &[&topic]).await;
    says("has not yet said whether this is granted").await;
    hanging.cancel();
    receives_results(&subscriber, &[1, 2]).await;
}

#[tokio::test]
async fn a_request_that_the_publisher_refuses_costs_no_event_and_no_access() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauges = frost.station("west", 2).datastreams;
    let _hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let feed = world.url("/feeds/default");
    let subscriber = world.subscribe(&feed, &[key.field()]).await;

    // As a gateway may that finds a URL too long.
    frost.fail("'west') and (id eq 1 or", 400);
    frost.fail("'west') and (id eq 2 or", 400);
    let mut observed = 0;
    until("a request about both is refused", async || {
        for gauge in &gauges {
            frost.observe(gauge, 1);
            observed += 1;
        }
        frost.requests(" or ").iter().any(|it| it.status == 400)
    })
    .await;
    subscriber.receives(observed).await;
}

#[tokio::test]
async fn a_feed_holds_nothing_from_after_a_datastream_left_the_grant() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = unhurried_frost(&mut world);
    world.set(&[("STA_COMPARE_INTERVAL", "500ms")]);
    let [leaving, staying, deleted] = ["west"; 3].map(|name| frost.station(name, 1));
    let _hub = world.start().await;
    let all = world.url("/feeds/default");
    let named = world.url(&with_query("/feeds/default", &[("datastreams", WEST)]));
    let by_filter = world.key("filter", json!({"datastreams": WEST})).await;
    let by_name = world.key("name", json!({"topics": [named]})).await;
    let changes = ("hub.changes", "create,update,delete");
    let witness = world.subscribe(&all, &[TOKEN, changes]).await;
    let readers = [
        world.subscribe(&all, &[by_filter.field(), changes]).await,
        world.subscribe(&named, &[by_name.field(), changes]).await,
    ];
    let observe = async |station: &Station| {
        let observation = frost.observe(&station.datastreams[0], 1);
        frost.announce(&observation, &[SOURCE]).await;
        observation
    };

    observe(&deleted).await;
    for reader in &readers {
        reader.receives(1).await;
    }
    frost.patch(&leaving.thing, json!({"name": "sold"}));
    let hidden = observe(&leaving).await;
    witness.receives(2).await;
    frost.delete(&hidden);
    frost.delete(&deleted.datastreams[0]);
    witness.receives(4).await;
    observe(&staying).await;
    for reader in &readers {
        let posts = reader.receives(3).await;
        let told =
            |post: &Received| format!("{} {}", post.header("x-hub-change"), post.json()["@iot.id"]);
        assert_eq!(
            Vec::from_iter(posts.iter().map(told)),
            ["create 1", "delete 1", "create 3"]
        );
    }
}

#[tokio::test]
async fn a_datastream_that_has_left_the_grant_is_not_called_silent() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let [leaving, staying] = ["west"; 2].map(|name| frost.station(name, 1));
    let _hub = world.start().await;
    let key = world.key("firm", json!({"datastreams": WEST})).await;
    let feed = world.url("/feeds/default?silent=8s");
    let subscriber = world.subscribe(&feed, &[key.field()]).await;
    // So that the feed keeps the listing that it has.
    frost.interfere(|request, answer| {
        let filter = request.parameter("$filter");
        match filter.contains("'west'") && !filter.contains("id eq") {
            true => Answer::status(503),
            false => answer,
        }
    });
    frost.patch(&leaving.thing, json!({"name": "sold"}));

    subscriber.receives(1).await;
    let gauge = &staying.datastreams[0];
    frost.announce(&frost.observe(gauge, 1), &[SOURCE]).await;
    let notices = subscriber.receives(2).await;
    for (notice, event) in notices
        .iter()
        .map(Received::json)
        .zip(["silent", "resumed"])
    {
        assert_eq!(notice["event"], event);
        assert_eq!(notice["Datastream"]["@iot.id"], gauge.id.json());
    }
}

#[tokio::test]
async fn a_keys_feed_outlasts_a_start_with_a_wrong_root_and_says_when_it_waits() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("west");
    let mut hub = world.start().await;
    let key = world.key("company", json!({"datastreams": WEST})).await;
    let feed = world.url("/feeds/default");
    let subscriber = world.subscribe(&feed, &[key.field()]).await;
    let says = async |world: &World, text: &str| {
        until(text, async || {
            world.record(&subscriber).await["diagnosis"]
                .to_string()
                .contains(text)
        })
        .await;
    };
    world.act(&subscriber, "pause", None).await;
    let hanging = frost.hang("'west') and (id eq");
    frost.observe(&gauge, 1);
    says(&world, "it has not yet answered").await;
    hanging.cancel();
    world.shows(&subscriber, "lag", 1).await;
    hub.stop().await;

    let root = world.topic("");
    world.set(&[("STA_ROOT_URL", &format!("{root}mistyped"))]);
    let mut hub = world.start_node(world.port, "/healthz").await;
    says(&world, "404").await;
    hub.stop().await;

    world.set(&[
        ("STA_ROOT_URL", &format!("{root}other")),
        ("STA_NAME", "other"),
    ]);
    let mut hub = world.start_node(world.port, "/healthz").await;
    world.act(&subscriber, "resume", None).await;
    says(&world, "whether this is granted").await;
    assert!(subscriber.posts().is_empty());
    hub.stop().await;

    world.set(&[("STA_ROOT_URL", &root), ("STA_NAME", "")]);
    let _hub = world.start().await;
    receives_results(&subscriber, &[1]).await;
}
