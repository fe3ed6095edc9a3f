//! Whatever a subscriber was sent is corrected and deleted there too.

use super::*;
use crate::support::frost::Ids;

const FROM_THE_BEGINNING: &[(&str, &str)] = &[
    ("hub.changes", "create,update,delete"),
    ("hub.history", "2000-01-01T00:00:00Z"),
];

on_both_stores!(
    async fn what_a_history_sent_is_corrected_and_deleted(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(2));
        let gauge = frost.datastream("gauge");
        let old = frost.observe_many(&gauge, 1..=4);
        let mut hub = world.start().await;
        let above_one = format!("{ALL}?$filter=result gt 1");
        let mut mirrors = Vec::new();
        for (topic, rows) in [(ALL, 4), (&above_one, 3), (&world.url("/feeds/default"), 4)] {
            let mirror = world.subscribe(topic, FROM_THE_BEGINNING).await;
            mirror.receives(rows).await;
            mirrors.push(mirror);
        }
        hub.stop().await;

        frost.delete(&old[1]);
        frost.patch(&old[2], json!({"result": 0}));
        frost.patch(&old[3], json!({"result": 9}));
        let _hub = world.start().await;
        let all = json!({"1": 1, "3": 0, "4": 9});
        for (mirror, expected) in mirrors.iter().zip([all.clone(), json!({"4": 9}), all]) {
            until_copy_is(mirror, expected).await;
        }
    }
);

#[tokio::test]
async fn a_feed_tells_of_a_datastream_that_was_deleted_while_the_hub_was_down() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let [kept, deleted, foreign] = ["gauge", "gauge", "other"].map(|name| frost.datastream(name));
    let mut hub = world.start().await;
    let gauges = world.url("/feeds/default?datastreams=name eq 'gauge 0'");
    let mirror = world.subscribe(&gauges, EVERY_CHANGE).await;
    frost.observe(&kept, 1);
    frost.observe(&foreign, 2);
    frost.observe_many(&deleted, 0..60);
    mirror.receives(61).await;
    world.shows(&mirror, "lag", 0).await;
    hub.stop().await;

    frost.delete_many(&[deleted, foreign]);
    let _hub = world.start().await;
    until_copy_is(&mirror, json!({"1": 1})).await;
    assert_eq!(mirror.accepted().len(), 121);
}

#[tokio::test]
async fn a_comparison_says_what_it_cannot_find() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    frost.observe(&frost.datastream("gauge"), 1);
    let _hub = world.start().await;
    for (query, left_out) in [
        ("$filter=Datastream/name eq 'a'", "come to pass the filter"),
        ("$filter=result gt 5", "neither an event nor a history"),
        ("$expand=Datastream", "what is expanded"),
    ] {
        let subscriber = world.subscribe(&format!("{ALL}?{query}"), &[]).await;
        until_checked(&world, &subscriber).await;
        let compared = &world.record(&subscriber).await["compared"];
        checks::assert_mentions(&compared["leaves_out"], left_out);
    }
}

on_both_stores!(
    async fn an_observation_that_moves_leaves_only_the_feeds_that_lack_its_new_datastream(
        world: World,
    ) {
        const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";
        let frost = frost(&mut world, Options::default());
        let [from, to] = ["from", "to"].map(|name| frost.datastream(name));
        let old = frost.observe_many(&from, 1..=2);
        let _hub = world.start().await;
        let narrow = world.url("/feeds/default?datastreams=id eq 1");
        let narrow = world.subscribe(&narrow, EVERY_CHANGE).await;
        let wide = world
            .subscribe(&world.url("/feeds/default"), EVERY_CHANGE)
            .await;
        let sent = frost.observe_many(&from, 3..=4);
        narrow.receives(2).await;

        for [announced, unannounced] in [&old, &sent].map(|it| [&it[0], &it[1]]) {
            frost.patch(unannounced, json!({"Datastream": to.reference()}));
            frost.patch(announced, json!({"Datastream": to.reference()}));
            frost.announce(announced, &[SOURCE]).await;
        }
        narrow.receives(6).await;
        wide.receives(6).await;
        let later = |subscriber| {
            let mut changes = changes(subscriber).split_off(2);
            changes.sort();
            changes
        };
        assert_eq!(
            later(&narrow),
            ["delete 1", "delete 2", "delete 3", "delete 4"]
        );
        assert_eq!(
            later(&wide),
            ["update 1", "update 2", "update 3", "update 4"]
        );
    }
);

#[tokio::test]
async fn a_path_through_a_thing_tells_of_deletes_from_before_it_was_subscribed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let old = frost.observe_many(&frost.datastream("gauge"), 1..=2);
    let _hub = world.start().await;
    let mirror = world
        .subscribe("v1.1/Things(1)/Datastreams(1)/Observations", EVERY_CHANGE)
        .await;
    frost.delete(&old[0]);
    mirror.receives(1).await;
    assert_eq!(changes(&mirror), ["delete 1"]);
}

#[tokio::test]
async fn a_corrected_time_is_an_update_where_ids_are_text() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Uuids,
        ..Options::default()
    };
    let frost = frost(&mut world, options);
    let gauge = frost.datastream("gauge");
    let old = [1, 2].map(|result| frost.observe_at(&gauge, result, "2026-01-01T00:00:00Z"));
    let _hub = world.start().await;
    let mirror = world.subscribe(ALL, FROM_THE_BEGINNING).await;
    mirror.receives(2).await;
    for (count, observation) in (3..).zip(&old) {
        frost.patch(observation, json!({"phenomenonTime": now()}));
        if count == 3 {
            frost.announce(observation, &[ALL]).await;
        }
        mirror.receives(count).await;
    }
    assert_eq!(changes(&mirror)[2..], old.map(|it| change("update", &it)));
}
