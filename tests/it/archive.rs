//! What is kept beyond retention, and `websub-hub export`.

use crate::support::checks::{assert_mentions, column, fields};
use crate::support::*;

async fn export(world: &World, topic: &str, options: &[&str]) -> Vec<Value> {
    let text = world.run_ok(&[&["export", topic], options].concat()).await;
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Returns a time that is later than every event so far, and no later than the next.
async fn next_instant() -> String {
    let next =
        jiff::Timestamp::from_millisecond(jiff::Timestamp::now().as_millisecond() + 1).unwrap();
    until("the clock moves on", async || jiff::Timestamp::now() > next).await;
    next.to_string()
}

on_both_stores!(
    async fn flagged_events_and_marked_topics_outlast_retention(world: World) {
        world.allow_publishing();
        let rule = |prefix: &str, archive: bool| {
            format!("[[topics]]\nprefix = '{prefix}'\narchive = {archive}\n")
        };
        world.use_settings_file(
            &[
                rule("/topics/db", true),
                rule("/topics/db/noise", false),
                rule(&world.topic(TOPIC), true),
            ]
            .concat(),
        );
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let mut line = world.line().await;
        line.push_archived("air:pm10", "1").await;
        line.push("air:pm10", "2").await;
        line.push_archived("air:pm10", "3").await;
        for source in ["/db/orders", "/db/noise", "/dbx"] {
            world.send(source, [0]).await;
        }
        world.broker.publish(TOPIC, numbered(0..1)).await;
        subscriber.receives(1).await;
        world.holds_events(0).await;
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "7d")]);
        let _hub = world.start().await;
        world.send("/db/orders", [1]).await;
        let live = world.head().await;
        assert_eq!(
            column(&export(&world, &world.hosted(""), &[]).await, "sequence"),
            json!([1, 3, 4, live])
        );
        assert_eq!(
            column(&export(&world, &world.topic(TOPIC), &[]).await, "data"),
            json!([{"n": 0}])
        );
        assert_eq!(world.get("/topics/pipelines/air").await.text, "3");
        let warning = async |path| {
            String::from_utf8(world.run(&["export", &world.hosted(path)]).await.stderr).unwrap()
        };
        assert_mentions(warning("/pipelines").await, "trimmed some");
        assert_eq!(warning("/db/orders").await, "");
    }

    async fn an_archived_event_is_not_the_latest_once_a_later_one_is_dropped(world: World) {
        world.allow_publishing();
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        let mut line = world.line().await;
        line.push_archived("air:pm10", "1").await;
        line.push("air:pm10", "2").await;
        world.holds_events(0).await;
        assert_eq!(world.get("/topics/pipelines/air").await.status, 204);
    }

    async fn since_and_until_select_the_same_in_the_log_and_in_the_archive(world: World) {
        world.allow_publishing();
        world.use_settings_file("[[topics]]\nprefix = '/topics/db'\narchive = true");
        let mut hub = world.start().await;
        let mut times = Vec::new();
        for n in 0..4 {
            times.push(next_instant().await);
            world.send("/db", [n]).await;
        }
        for archived in [false, true] {
            if archived {
                hub.stop().await;
                world.set(&[("HUB_RETENTION_AGE", "1s")]);
                hub = world.start().await;
                world.holds_events(0).await;
            }
            for (options, expected) in [
                (&["--since", "1", "--until", "3"][..], json!([2, 3])),
                (&["--since", &times[1], "--until", &times[3]], json!([2, 3])),
                (&["--since", &times[3], "--until", "999"], json!([4])),
                (
                    &["--since", "2001-01-01T00:00:00+01:00"],
                    json!([1, 2, 3, 4]),
                ),
                (&["--since", "4"], json!([])),
                (&["--until", &times[0]], json!([])),
            ] {
                let events = export(&world, &world.hosted("/db"), options).await;
                assert_eq!(
                    column(&events, "sequence"),
                    expected,
                    "{options:?}, archived: {archived}"
                );
            }
        }
    }

    async fn an_export_of_many_pages_is_whole_and_in_order(world: World) {
        let _hub = world.start().await;
        let _stream = world.stream(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..2500)).await;
        world.holds_events(2500).await;
        let events = export(&world, &world.topic(TOPIC), &[]).await;
        assert!(
            events
                .iter()
                .map(|event| event["data"]["n"].as_u64().unwrap())
                .eq(0..2500)
        );
    }
);

#[tokio::test]
async fn json_lines_keep_every_digit_and_every_byte() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let mut line = world.line().await;
    let topic = world.hosted("/pipelines/a/b");
    line.push("a:b", "[1.10,\n12345678901234567890123]\n").await;
    line.push("a:b", b"\xff\x00").await;
    assert_mentions(
        world.run_ok(&["export", &topic]).await,
        "\"data\":[1.10, 12345678901234567890123]}\n",
    );
    let bytes = &export(&world, &world.hosted("/pipelines"), &[]).await[1];
    let names: Vec<_> = bytes.as_object().unwrap().keys().collect();
    assert_eq!(
        names,
        [
            "id",
            "sequence",
            "time",
            "topic",
            "content_type",
            "data_base64"
        ]
    );
    assert_eq!(
        fields(bytes, &["topic", "content_type", "data_base64"]),
        json!([topic, "application/octet-stream", "/wA="])
    );
    assert_mentions(world.run_failing(&["export", "orders"]).await, "URL");
    assert_mentions(
        world
            .run_failing(&["export", "http://127.0.0.1:1/topics/pipelines"])
            .await,
        "must start with",
    );
}

#[tokio::test]
async fn no_cell_of_a_csv_export_starts_a_formula() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let mut line = world.line().await;
    let cases: [(&[u8], &str); 5] = [
        (b"{\"a\":\n\"x,y\"}", r#""{""a"": ""x,y""}","""#),
        (b"-1.5", r#""-1.5","""#),
        (b"\"=1+1\"", r#""""=1+1""","""#),
        (b"=1+1", r#""","PTErMQ==""#),
        (b"\xf8\x00\x00", r#""","'+AAA""#),
    ];
    for (data, _) in cases {
        line.push("a:b", data).await;
    }
    let text = world
        .run_ok(&["export", &world.hosted("/pipelines"), "--csv"])
        .await;
    let rows: Vec<_> = text.split_terminator("\r\n").collect();
    assert_eq!(
        (rows[0], rows.len()),
        ("id,sequence,time,topic,content_type,data,data_base64", 6)
    );
    for (row, (_, cells)) in rows[1..].iter().zip(cases) {
        assert!(row.ends_with(&format!(",{cells}")), "{row}");
    }
}

#[tokio::test]
async fn a_rule_that_covers_no_topic_is_pointed_out() {
    let mut world = World::new(Store::Sqlite).await;
    let prefixes = [
        "/topics/db",
        &world.topic("v1.1/"),
        "http://127.0.0.1:1/topics/db",
    ];
    world.use_settings_file(
        &prefixes
            .map(|prefix| format!("[[topics]]\nprefix = '{prefix}'\narchive = true\n"))
            .concat(),
    );
    let report = world.run_ok(&["check"]).await;
    assert_mentions(
        &report,
        "prefix http://127.0.0.1:1/topics/db covers no topic",
    );
    assert_eq!(report.matches("covers no topic").count(), 1, "{report}");
}
