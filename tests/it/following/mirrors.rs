//! Whatever a subscriber was sent is corrected and deleted there too.

use super::*;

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
        ("$expand=Datastream", "what is expanded"),
    ] {
        let subscriber = world.subscribe(&format!("{ALL}?{query}"), &[]).await;
        until_checked(&world, &subscriber).await;
        let compared = &world.record(&subscriber).await["compared"];
        checks::assert_mentions(&compared["leaves_out"], left_out);
    }
}
