//! Feeds with `alarm`. The step itself has its property tests.

use super::*;
use crate::support::checks::assert_mentions;

const FLOOD: (&str, &str) = ("alarm", "gt(result,3)");

fn notices(subscriber: &Subscriber) -> Vec<String> {
    let describe = |notice: Value| {
        format!(
            "{} {}",
            notice["event"].as_str().unwrap(),
            notice["Observation"]["result"]
        )
    };
    subscriber
        .accepted()
        .iter()
        .map(|it| describe(it.json()))
        .collect()
}

async fn is_told(subscriber: &Subscriber, expected: &[&str]) {
    subscriber.receives(expected.len()).await;
    assert_eq!(notices(subscriber), expected);
}

on_both_stores!(
    async fn a_level_that_hovers_is_one_episode_across_a_kill(world: World) {
        let frost = frost(&mut world);
        let gauge = frost.datastream("Old Bridge");
        let hub = world.start().await;
        let subscriber = world
            .subscribe(&feed(&world, &[FLOOD, ("clear", "lt(result,2.5)")]), &[])
            .await;
        for level in [1.0, 3.1, 2.9] {
            observe(&frost, &gauge, level).await;
        }
        is_told(&subscriber, &["raised 3.1"]).await;
        world.shows(&subscriber, "lag", 0).await;
        drop(hub);

        let _hub = world.start().await;
        for level in [
            json!(3.2),
            json!(null),
            json!("2.4"),
            json!(2.9),
            json!(3.5),
        ] {
            observe(&frost, &gauge, level).await;
        }
        is_told(
            &subscriber,
            &["raised 3.1", r#"cleared "2.4""#, "raised 3.5"],
        )
        .await;
        assert_mentions(&each(&subscriber, "/text")[0], "Alarm at Old Bridge: ");
        assert_mentions(&each(&subscriber, "/text")[0], " 3.1 m");
    }
);

#[tokio::test]
async fn late_values_bring_their_episodes_and_a_correction_withdraws_one() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[FLOOD]), &[]).await;
    let edges = world
        .subscribe(&feed(&world, &[("when", FLOOD.1), ("edge", "true")]), &[])
        .await;
    let newest = frost.observe_at(&gauge, 8, &minutes_ago(1));
    is_told(&subscriber, &["raised 8"]).await;
    edges.receives(1).await;
    for (level, minutes) in [(9, 3000), (1, 2), (6, 3)] {
        frost.observe_at(&gauge, level, &minutes_ago(minutes));
    }
    is_told(&subscriber, &["raised 8", "cleared 1", "raised 6"]).await;
    assert_eq!(
        each(&subscriber, "/late"),
        [Value::Null, json!(true), json!(true)]
    );
    until_result(&edges, 6).await;

    frost.patch(&newest, json!({"result": 2}));
    is_told(
        &subscriber,
        &["raised 8", "cleared 1", "raised 6", "cleared 2"],
    )
    .await;
    assert_eq!(results(&edges), [8, 6]);
}

#[tokio::test]
async fn a_late_value_does_not_have_the_past_judged_by_a_new_limit() {
    raise_the_limit_and_send_a_late_value(0).await;
}

#[tokio::test]
async fn a_clock_that_is_ahead_does_not_have_the_past_judged_by_a_new_limit() {
    raise_the_limit_and_send_a_late_value(120).await;
}

async fn raise_the_limit_and_send_a_late_value(minutes_ahead: i64) {
    let minutes_ago = |minutes| minutes_ago(minutes - minutes_ahead);
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    frost.patch(&gauge, json!({"properties": {"limit": 3}}));
    let mut hub = world.start().await;
    let options = [
        ("alarm", "gt(result,Datastream/properties/limit)"),
        ("clear", "lt(result,2.5)"),
    ];
    let subscriber = world.subscribe(&feed(&world, &options), &[]).await;
    frost.observe_at(&gauge, 4, &minutes_ago(30));
    is_told(&subscriber, &["raised 4"]).await;
    world.shows(&subscriber, "lag", 0).await;
    hub.stop().await;

    frost.patch(&gauge, json!({"properties": {"limit": 5}}));
    let _hub = world.start().await;
    for (level, minutes) in [(1.0, 40), (2.0, 20), (4.5, 10), (6.0, 5)] {
        frost.observe_at(&gauge, level, &minutes_ago(minutes));
    }
    is_told(&subscriber, &["raised 4", "cleared 2.0", "raised 6.0"]).await;
    assert_mentions(&each(&subscriber, "/text")[1], "All clear");
}

#[tokio::test]
async fn one_that_is_already_over_its_limit_is_previewed_raised_and_in_the_history() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let [flooded, calm, dead] = ["flooded", "calm", "dead"].map(|name| frost.datastream(name));
    for (level, minutes) in [(1, 20), (4, 12), (5, 6), (6, 1)] {
        frost.observe_at(&flooded, level, &minutes_ago(minutes));
    }
    frost.observe(&calm, 1);
    let last_month = minutes_ago(43_200);
    frost.observe_at(&dead, 9, &last_month);
    let _hub = world.start().await;
    let options = [FLOOD, ("for", "5m"), ("silent", "1h")];
    let preview = world.get(&path(&options)).await.json();
    assert_eq!(preview["alarms"][0]["Observation"]["result"], 5);
    assert_eq!(preview["unjudged"]["observations"], json!({"too_old": 1}));

    let first = world.subscribe(&feed(&world, &options), &[]).await;
    is_told(&first, &["raised 5", "silent null"]).await;
    assert_eq!(
        each(&first, "/since")[1].as_str().unwrap()[..16],
        last_month[..16]
    );
    assert_eq!(
        world.get(&path(&options)).await.json()["alarms"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let second = world
        .subscribe(&feed(&world, &options), &[("hub.history", "latest")])
        .await;
    is_told(&second, &["raised 5", "silent null"]).await;
    assert_eq!(second.accepted()[0].body, first.accepted()[0].body);
    frost.observe_at(&dead, 1, &minutes_ago(2000));
    observe(&frost, &flooded, 1).await;
    is_told(&second, &["raised 5", "silent null", "cleared 1"]).await;
}

#[tokio::test]
async fn a_rule_can_look_at_the_value_before() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    frost.observe_at(&gauge, 1, &minutes_ago(100));
    let _hub = world.start().await;
    let rising = world
        .subscribe(&feed(&world, &[("alarm", "gt(rate,10)")]), &[])
        .await;
    let stuck = world
        .subscribe(
            &feed(
                &world,
                &[("alarm", "eq(result,previous/result)"), ("for", "15m")],
            ),
            &[],
        )
        .await;
    for (level, minutes) in [(5, 90), (5, 80), (5, 70), (5, 60), (6, 50)] {
        frost
            .announce(
                &frost.observe_at(&gauge, level, &minutes_ago(minutes)),
                &[SOURCE],
            )
            .await;
    }
    is_told(&rising, &["raised 5", "cleared 5"]).await;
    is_told(&stuck, &["raised 5", "cleared 6"]).await;
}

#[tokio::test]
async fn one_that_retention_has_overtaken_is_told_of_the_alarm_that_holds() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "2s")]);
    let frost = frost(&mut world);
    let gauge = frost.datastream("Old Bridge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[FLOOD]), &[]).await;
    world.act(&subscriber, "pause", None).await;
    observe(&frost, &gauge, 4).await;
    world.lists(1, "/ops/incidents?kind=gap").await;
    world.act(&subscriber, "resume", None).await;
    is_told(&subscriber, &["raised 4"]).await;
    assert!(subscriber.accepted()[0].gap().is_some());
    observe(&frost, &gauge, 1).await;
    is_told(&subscriber, &["raised 4", "cleared 1"]).await;
    assert_eq!(subscriber.accepted()[1].gap(), None);
}

#[tokio::test]
async fn a_gap_can_be_marked_as_seen_before_a_delivery_has_told_of_it() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "2s")]);
    let frost = frost(&mut world);
    let gauge = frost.datastream("Old Bridge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[FLOOD]), &[]).await;
    observe(&frost, &gauge, 4).await;
    is_told(&subscriber, &["raised 4"]).await;
    world.act(&subscriber, "pause", None).await;
    observe(&frost, &gauge, 1).await;
    world.lists(1, "/ops/incidents?kind=gap").await;
    world.act(&subscriber, "resume", None).await;
    world.shows(&subscriber, "concerns", json!(["lost"])).await;
    world.act(&subscriber, "acknowledge", None).await;
    world.shows(&subscriber, "concerns", json!([])).await;
    observe(&frost, &gauge, 5).await;
    assert!(subscriber.receives(2).await[1].gap().is_some());
}

#[tokio::test]
async fn a_flood_that_hovers_is_raised_when_the_feed_begins() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("Old Bridge");
    for level in [1.0, 4.0, 2.9, 2.8, 2.7, 2.8, 2.9] {
        frost.observe(&gauge, level);
    }
    let _hub = world.start().await;
    let hovering = feed(&world, &[FLOOD, ("clear", "lt(result,2.5)")]);
    is_told(&world.subscribe(&hovering, &[]).await, &["raised 4.0"]).await;
}
