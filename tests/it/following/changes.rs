//! Corrections, deletions and other entities, which comparing finds.

use super::*;
use crate::support::frost::{Ids, Kind, bodies};

async fn changes_outlive_an_outage(mut world: World, ids: Ids) {
    let options = Options {
        ids,
        ..Options::with_pages_of(4)
    };
    let frost = frost(&mut world, options);
    let station = frost.station("old", 1);
    let gauge = &station.datastreams[0];
    let old: Vec<_> = (0..10).map(|n| frost.observe(gauge, n)).collect();
    let mut hub = world.start().await;
    let every = world.subscribe(&observations_of(gauge), EVERY_CHANGE).await;
    let plain = world.subscribe(ALL, &[]).await;
    let things = world.subscribe("v1.1/Things", EVERY_CHANGE).await;
    hub.stop().await;

    frost.patch(&old[1], json!({"result": "corrected"}));
    frost.delete(&old[2]);
    let new = frost.observe(gauge, "new");
    let new_thing = frost.station("new", 0).thing;
    let _hub = world.start().await;
    every.receives(3).await;
    for subscriber in [&every, &plain, &things] {
        until_checked(&world, subscriber).await;
    }
    let sorted = |subscriber| {
        let mut changes = changes(subscriber);
        changes.sort();
        changes
    };
    let create = change("create", &new);
    let update = change("update", &old[1]);
    let delete = change("delete", &old[2]);
    assert_eq!(sorted(&every), [create.clone(), delete, update.clone()]);
    assert_eq!(sorted(&plain), [create, update]);
    assert_eq!(changes(&things), [change("create", &new_thing)]);
    assert!(results(&plain).contains(&json!("corrected")));
}

on_both_stores!(
    async fn changes_of_numbered_entities_outlive_an_outage(world: World) {
        changes_outlive_an_outage(world, Ids::Numbers).await;
    }
);

on_both_stores!(
    async fn changes_of_entities_with_uuids_outlive_an_outage(world: World) {
        changes_outlive_an_outage(world, Ids::Uuids).await;
    }
);

#[tokio::test]
async fn ids_of_text_are_followed_on_a_publisher_that_was_empty() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Uuids,
        ..Options::default()
    };
    let frost = frost(&mut world, options);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    let mut body = bodies::observation(&gauge, 1);
    body["@iot.id"] = json!("it's & 100% odd");
    let odd = frost.create(Kind::Observation, body);
    subscriber.receives(1).await;
    frost.delete(&odd);
    subscriber.receives(2).await;
    assert_eq!(
        changes(&subscriber),
        ["create", "delete"].map(|it| change(it, &odd))
    );
}

on_both_stores!(
    async fn an_old_observation_with_an_id_of_text_and_a_corrected_time_is_an_update(world: World) {
        let options = Options {
            ids: Ids::Uuids,
            ..Options::default()
        };
        let frost = frost(&mut world, options);
        let gauge = frost.datastream("gauge");
        let [announced, unannounced] = [1, 2].map(|result| frost.observe(&gauge, result));
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
        let later = json!({"phenomenonTime": "2099-01-01T00:00:00Z"});
        frost.patch(&announced, later);
        frost.announce(&announced, &[ALL]).await;
        subscriber.receives(1).await;
        let earlier = json!({"phenomenonTime": "1999-01-01T00:00:00Z"});
        frost.patch(&unannounced, earlier);
        subscriber.receives(2).await;
        let expected = [&announced, &unannounced].map(|it| change("update", it));
        assert_eq!(changes(&subscriber), expected);
        world.holds(2, "hub_ledger_ids").await;
    }
);

#[tokio::test]
async fn an_id_of_text_is_not_called_new_while_the_past_is_unread() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Uuids,
        ..Options::default()
    };
    let frost = frost(&mut world, options);
    let gauge = frost.datastream("gauge");
    let oldest = frost.observe_at(&gauge, 0, "2020-01-01T00:00:00Z");
    for second in 0..30 {
        frost.observe_at(&gauge, 1, &format!("2021-01-01T00:00:{second:02}Z"));
    }
    // The topic starts after the newest ten, and no request for those below is answered.
    world.set(&[("STA_COMPARE_DEPTH", "10")]);
    frost.interfere(
        |request, answer| match request.target.contains("2021-01-01T00") {
            true => Answer::status(503),
            false => answer,
        },
    );
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    frost.patch(&oldest, json!({"phenomenonTime": "2099-01-01T00:00:00Z"}));
    frost.announce(&oldest, &[ALL]).await;
    let post = &subscriber.receives(1).await[0];
    assert_eq!(post.header("x-hub-change"), "");
}

#[tokio::test]
async fn an_entity_that_moves_leaves_one_topic_and_joins_another() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let station = frost.station("station", 2);
    let [first, second] = [&station.datastreams[0], &station.datastreams[1]];
    let observation = frost.observe(first, 1);
    let _hub = world.start().await;
    let from = world.subscribe(&observations_of(first), EVERY_CHANGE).await;
    let to = world
        .subscribe(&observations_of(second), EVERY_CHANGE)
        .await;
    let places = format!("v1.1/{}/Locations", station.thing);
    let places = world.subscribe(&places, &[]).await;
    let thing = world
        .subscribe(&format!("v1.1/{}", station.thing), &[])
        .await;

    frost.patch(&observation, json!({"Datastream": second.reference()}));
    let place = frost.create(Kind::Location, bodies::location("new place"));
    let moved = json!({"name": "moved", "Locations": [place.reference()]});
    frost.patch(&station.thing, moved);
    for subscriber in [&from, &to, &places, &thing] {
        subscriber.receives(1).await;
    }
    assert_eq!(changes(&from), [change("delete", &observation)]);
    assert_eq!(changes(&to), [change("update", &observation)]);
    assert_eq!(changes(&places), [change("create", &place)]);
    assert_eq!(places.accepted()[0].json().get("Things"), None);
    assert_eq!(changes(&thing), [change("update", &station.thing)]);
}

#[tokio::test]
async fn what_is_derived_or_expanded_is_no_update() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    frost.observe_at(&gauge, 1, "2026-01-01T00:00:00Z");
    let _hub = world.start().await;
    let datastreams = world.subscribe("v1.1/Datastreams", &[]).await;
    let expanded = format!("{ALL}?$expand=Datastream");
    let expanded = world.subscribe(&expanded, &[]).await;

    frost.observe(&gauge, 2);
    until_checked(&world, &datastreams).await;
    assert_eq!(changes(&datastreams), [""; 0]);
    frost.patch(&gauge, json!({"name": "renamed"}));
    datastreams.receives(1).await;
    until_checked(&world, &expanded).await;
    assert_eq!(results(&expanded), [2]);
}

#[tokio::test]
async fn on_a_large_platform_it_says_how_far_back_it_compares() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(5));
    world.set(&[("STA_COMPARE_DEPTH", "2")]);
    let gauge = frost.datastream("gauge");
    let day = |n| format!("2026-01-{n:02}T00:00:00Z");
    let old: Vec<_> = (1..=25)
        .map(|n| frost.observe_at(&gauge, n, &day(n)))
        .collect();
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    until_checked(&world, &subscriber).await;
    let compared = &world.items("/ops/publishers").await[0]["compared"];
    assert_eq!(
        checks::fields(compared, &["entities", "is_whole", "back_to", "back_to_id"]),
        json!([2, false, "2026-01-24T00:00:00.000Z", 24])
    );

    until(
        "the pages that make ten times the depth are in the ledger",
        async || {
            let report = world.run_json(0, &["verify"]).await;
            checks::fields(&report, &["checked", "unknown"]) == json!([24, 1])
        },
    )
    .await;

    // The deletions make room, but older Observations do not pass for new ones.
    frost.patch(&old[0], json!({"result": "too old to be compared"}));
    for observation in &old[19..] {
        frost.delete(observation);
    }
    subscriber.receives(6).await;
    until_checked(&world, &subscriber).await;
    until_checked(&world, &subscriber).await;
    let deletions: Vec<_> = old[19..].iter().map(|it| change("delete", it)).collect();
    let mut changes = changes(&subscriber);
    changes.sort();
    assert_eq!(changes, deletions);
}

#[tokio::test]
async fn a_reply_that_a_message_has_overtaken_does_not_undo_it() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let thing = frost.station("first", 0).thing;
    let _hub = world.start().await;
    let subscriber = world.subscribe("v1.1/Things", &[]).await;
    until_checked(&world, &subscriber).await;

    let release = frost.hang("Things?");
    let asked = frost.requests("Things?").len();
    until("a reply is held", async || {
        frost.requests("Things?").len() > asked
    })
    .await;
    frost.patch(&thing, json!({"name": "second"}));
    frost.announce(&thing, &["v1.1/Things"]).await;
    subscriber.receives(1).await;
    release.cancel();
    until_checked(&world, &subscriber).await;
    assert_eq!(changes(&subscriber), [change("update", &thing)]);
}

#[tokio::test]
async fn a_topic_that_is_subscribed_anew_hears_nothing_of_the_time_between() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let renamed = frost.station("a", 0).thing;
    let deleted = frost.station("b", 0).thing;
    let _hub = world.start().await;
    let first = world.subscribe("v1.1/Things", EVERY_CHANGE).await;
    world
        .ops(http::Method::DELETE, &world.path_of(&first).await, None)
        .await;
    world.holds(0, "hub_topics").await;
    world.holds(0, "hub_following").await;
    frost.patch(&renamed, json!({"name": "c"}));
    frost.delete(&deleted);

    let second = world.subscribe("v1.1/Things", EVERY_CHANGE).await;
    let new = frost.station("d", 0).thing;
    until_checked(&world, &second).await;
    assert_eq!(changes(&second), [change("create", &new)]);
}

/// At the pace of an idle hub, its 50 pages would take longer than a test waits.
#[tokio::test]
async fn one_missed_change_makes_the_hub_search_everywhere() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(2));
    world.set(&[("STA_BACKFILL_INTERVAL", "2s")]);
    let station = frost.station("old", 1);
    let _hub = world.start().await;
    let observations = world.subscribe(ALL, &[]).await;
    let things = world.subscribe("v1.1/Things", &[]).await;
    let oldest = frost.observe(&station.datastreams[0], 0);
    frost.observe_many(&station.datastreams[0], 1..100);
    observations.receives(100).await;

    frost.patch(&oldest, json!({"result": "corrected"}));
    frost.patch(&station.thing, json!({"name": "new"}));
    things.receives(1).await;
    observations.receives(101).await;
    assert_eq!(changes(&observations)[100], change("update", &oldest));
}

on_both_stores!(
    async fn with_ids_of_text_a_delete_among_the_newest_is_found_on_a_large_platform(world: World) {
        let options = Options {
            ids: Ids::Uuids,
            ..Options::with_pages_of(5)
        };
        let frost = frost(&mut world, options);
        world.set(&[("STA_COMPARE_DEPTH", "10")]);
        let gauge = frost.datastream("gauge");
        let day = |n| format!("2026-01-{n:02}T00:00:00Z");
        let old: Vec<_> = (1..=25)
            .map(|n| frost.observe_at(&gauge, n, &day(n)))
            .collect();
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
        frost.delete(&old[22]);
        subscriber.receives(1).await;
        until_checked(&world, &subscriber).await;
        assert_eq!(changes(&subscriber), [change("delete", &old[22])]);
    }
);

#[tokio::test]
async fn a_batch_of_cloudevents_has_deletes_among_the_other_changes() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let mut options = vec![("hub.format", "cloudevents"), ("hub.batch_size", "10")];
    options.extend(EVERY_CHANGE);
    let digest = world.subscribe(ALL, &options).await;
    world.act(&digest, "pause", None).await;
    let deleted = frost.observe(&gauge, 1);
    world.shows(&digest, "lag", 1).await;
    frost.delete(&deleted);
    world.shows(&digest, "lag", 2).await;
    world.act(&digest, "resume", None).await;
    let batch = digest.receives(1).await[0].json();
    let types = ["create", "delete"].map(|it| format!("org.ogc.api.collection.item.{it}"));
    assert_eq!(
        checks::column(batch.as_array().unwrap(), "type"),
        json!(types)
    );
}

#[tokio::test]
async fn an_answer_from_a_cache_is_not_believed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    let observation = frost.observe(&gauge, 1);
    until_checked(&world, &subscriber).await;
    assert_eq!(
        frost.requests("Observations?")[0].header("cache-control"),
        "no-cache"
    );

    frost.interfere(|_, _| {
        Answer::status(200)
            .header("age", 60)
            .body(r#"{"value":[]}"#)
    });
    until("the hub says why it cannot check", async || {
        let limitation = &world.record(&subscriber).await["backfill_limitation"];
        limitation.to_string().contains("a cache in front")
    })
    .await;
    frost.recover();
    until_checked(&world, &subscriber).await;
    assert_eq!(changes(&subscriber), [change("create", &observation)]);
}
