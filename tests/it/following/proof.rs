//! The hub shows what it has checked.

use super::*;

const MISSED: &str = "/ops/incidents?kind=missed";
const COUNTS: &[&str] = &["checked", "missing", "changed", "deleted"];

#[tokio::test]
async fn checked_through_shows_everywhere_and_only_once_the_log_has_it_all() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world, Options::with_pages_of(7));
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    let request = world.ask("subscribe", &subscriber, ALL, &[]).await;
    world.outcome_of(&request).await;
    frost.observe_many(&gauge, 0..50);
    let stored_at = now();
    let is_past = |shown: &Value| shown["checked_through"].as_str() > Some(stored_at.as_str());
    until("the status URL says so", async || {
        is_past(&world.status_of(&request).await)
    })
    .await;
    assert_eq!(world.events().await, 50);

    assert!(is_past(&world.items("/ops/publishers").await[0]));
    assert!(is_past(&world.items("/ops/topics").await[0]));
    let seconds = world
        .metric("websub_checked_through_timestamp_seconds")
        .await;
    let stored_at: jiff::Timestamp = stored_at.parse().unwrap();
    assert!(seconds >= stored_at.as_second() as f64);
}

on_both_stores!(
    async fn a_missed_incident_closes_with_the_count_that_was_repaired(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        let corrected = frost.observe(&gauge, 0);
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        world.broker.stop().await;
        world.broker.forget_sessions();
        let release = frost.hang("");
        frost.observe_many(&gauge, 1..=5);
        frost.patch(&corrected, json!({"result": 6}));
        world.broker.start().await;
        let open = world.lists(1, MISSED).await;
        assert_eq!(
            checks::fields(&open[0], &["repaired", "closed_at"]),
            json!([0, null])
        );

        release.cancel();
        subscriber.receives(6).await;
        let outage = async || world.items(MISSED).await.pop().unwrap();
        until("it is closed", async || {
            outage().await["closed_at"].is_string()
        })
        .await;
        assert_eq!(outage().await["repaired"], 6);
        checks::assert_mentions(&outage().await["detail"], "6 event(s) repaired");
        assert!(subscriber.accepted().iter().all(|it| it.gap().is_none()));
    }
);

#[tokio::test]
async fn a_broker_that_is_connected_but_silent_is_an_incident() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    frost.announce(&frost.observe(&gauge, 1), &[ALL]).await;
    until_checked(&world, &subscriber).await;
    assert_eq!(world.items(MISSED).await, [Value::Null; 0]);

    frost.observe(&gauge, 2);
    let incidents = world.lists(1, MISSED).await;
    checks::assert_mentions(
        checks::column(&incidents, "detail"),
        "connected but has been silent",
    );
    until("the incident is closed", async || {
        let incidents = world.items(MISSED).await;
        incidents.iter().all(|it| it["closed_at"].is_string())
    })
    .await;
}

#[tokio::test]
async fn where_nothing_can_repair_it_an_outage_is_a_possible_gap() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world, Options::without_mqtt_creation());
    let _hub = world.start().await;
    let without_id = format!("{ALL}?$select=result");
    for topic in [ALL, &without_id] {
        world.subscribe(topic, &[]).await;
    }
    restart_broker(&mut world).await;
    let incidents = world.lists(2, MISSED).await;
    let on_topic = incidents
        .iter()
        .find(|it| it["topic"] == world.topic(&without_id));
    checks::assert_mentions(&on_topic.unwrap()["detail"], "leave out the id");
    until("the publisher counts the topic as unchecked", async || {
        world.items("/ops/publishers").await[0]["unchecked_topics"] == 1
    })
    .await;
}

on_both_stores!(
    async fn verify_counts_what_differs_and_repairs_it(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(3));
        look_rarely(&mut world);
        let gauge = frost.datastream("gauge");
        let day = |n| format!("2026-01-{n:02}T00:00:00Z");
        let old: Vec<_> = (1..=6)
            .map(|n| frost.observe_at(&gauge, n, &day(n)))
            .collect();
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
        until("the first comparison has ended", async || {
            world.record(&subscriber).await["compared"].is_object()
        })
        .await;
        let report = world.run_json(0, &["verify"]).await;
        assert_eq!(checks::fields(&report, COUNTS), json!([6, 0, 0, 0]));

        // An entity is not taken for deleted in a topic's first seconds.
        let age = "UPDATE hub_topics SET created_at = created_at - 5000";
        world.query(age).await;
        frost.patch(&old[0], json!({"result": "corrected"}));
        frost.delete(&old[4]);
        frost.observe_at(&gauge, 7, &day(7));
        let report = world.run_json(1, &["verify"]).await;
        assert_eq!(checks::fields(&report, COUNTS), json!([6, 1, 1, 1]));
        let period = ["verify", "--since", &day(2), "--until", &day(7)];
        let report = world.run_json(1, &period).await;
        assert_eq!(checks::fields(&report, COUNTS), json!([4, 0, 0, 1]));
        assert_eq!(subscriber.accepted().len(), 0);

        let report = world.run_json(1, &["verify", "--repair"]).await;
        assert_eq!(report["repaired"], 3);
        subscriber.receives(3).await;
        checks::assert_mentions(world.run_ok(&["verify"]).await, "missing  0");
    }
);

#[tokio::test]
async fn verify_works_with_backfill_off_and_names_what_it_could_not_do() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    world.set(&[("STA_BACKFILL", "false")]);
    let gauge = frost.datastream("gauge");
    frost.observe_at(&gauge, "before", "2026-01-01T00:00:00Z");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    frost.observe(&gauge, "missed");
    let report = world.run_json(1, &["verify", "--repair"]).await;
    assert_eq!(
        checks::fields(&report, &["missing", "unknown"]),
        json!([1, 1])
    );
    subscriber.receives(1).await;
    assert_eq!(results(&subscriber), ["missed"]);

    frost.fail("", 403);
    let report = world.run_json(1, &["verify"]).await;
    checks::assert_mentions(&report["failures"][0]["reason"], "403");
    let backwards = [
        "verify",
        "--since",
        &now(),
        "--until",
        "2026-01-01T00:00:00Z",
    ];
    checks::assert_mentions(
        world.run_failing(&backwards).await,
        "since must lie before until",
    );
}
