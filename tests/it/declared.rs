//! `websub-hub apply`: subscriptions that a directory declares.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::support::checks::{assert_mentions, column};
use crate::support::*;

const APPLY: [&str; 2] = ["apply", "subs"];

fn declare(world: &World, file: &str, content: Value) {
    world.write(&format!("subs/{file}"), content.to_string());
}

async fn declare_new(world: &World, file: &str) -> Subscriber {
    let subscriber = Subscriber::new().await;
    declare(world, file, json!({"notifyUrl": subscriber.url}));
    subscriber
}

fn remove(world: &World, file: &str) {
    std::fs::remove_file(world.folder.path().join("subs").join(file)).unwrap();
}

/// Applies, and returns the plan as `change file`.
async fn apply(world: &World) -> Vec<String> {
    let plan = world.run_json(0, &APPLY).await;
    let step = |step: &Value| {
        format!(
            "{} {}",
            step["change"].as_str().unwrap(),
            step["file"].as_str().unwrap()
        )
    };
    plan["steps"].as_array().unwrap().iter().map(step).collect()
}

on_both_stores!(
    async fn a_dry_run_prints_the_plan_and_an_apply_carries_it_out(world: World) {
        world.allow_publishing();
        let _hub = world.start().await;
        let subscriber = declare_new(&world, "db/orders/a.json").await;
        world.write("subs/README.md", "# Subscriptions");
        world.write("subs/.git/broken.json", "{");
        let plan = world.run_ok(&["apply", "subs", "--dry-run"]).await;
        for part in [
            "db/orders/a.json",
            &world.hosted("/db/orders"),
            &subscriber.origin(),
            "nothing was changed: 1 to add",
        ] {
            assert_mentions(&plan, part);
        }
        assert!(!plan.contains("/callback"), "{plan}");
        assert_eq!(
            world.count("hub_subscriptions").await + world.count("hub_topics").await,
            0
        );
        assert_mentions(world.run_ok(&APPLY).await, "Applied: 1 to add");
        world.send("/db", [0]).await;
        world.send("/db/orders/7", [1]).await;
        subscriber.receives_numbers([1]).await;
        assert!(subscriber.gets().is_empty());
        assert_eq!(
            world
                .count("hub_subscriptions WHERE expires_at IS NULL")
                .await,
            1
        );
    }

    async fn unchanged_edited_and_renamed_files_keep_their_cursors(world: World) {
        world.allow_publishing();
        let _hub = world.start().await;
        let mut subscribers = Vec::new();
        for file in [
            "db/edited.json",
            "db/kept.json",
            "db/old-name.json",
            "db/removed.json",
        ] {
            subscribers.push(declare_new(&world, file).await);
        }
        for subscriber in &subscribers {
            subscriber.answer(503);
        }
        apply(&world).await;
        world.send("/db", 0..3).await;
        let added = declare_new(&world, "db/added.json").await;
        let moved = declare_new(&world, "db/edited.json").await;
        declare(
            &world,
            "db/new-name.json",
            json!({"notifyUrl": subscribers[2].url}),
        );
        remove(&world, "db/old-name.json");
        remove(&world, "db/removed.json");
        let plan = [
            "add db/added.json",
            "update db/edited.json",
            "keep db/kept.json",
            "update db/new-name.json",
            "remove db/removed.json",
        ];
        assert_eq!(apply(&world).await, plan);
        for subscriber in &subscribers {
            subscriber.answer(200);
        }
        world.send("/db", [3]).await;
        for subscriber in [&moved, &subscribers[1], &subscribers[2]] {
            subscriber.receives_numbers(0..4).await;
        }
        added.receives_numbers([3]).await;
        assert_eq!(world.count("hub_subscriptions").await, 4);
    }

    async fn a_mended_callback_inherits_the_pause_and_the_set_aside_events(world: World) {
        world.allow_publishing();
        let _hub = world.start().await;
        let broken = declare_new(&world, "db/a.json").await;
        broken.on_post(|post| Answer::status(if post.json()["n"] == 0 { 400 } else { 200 }));
        apply(&world).await;
        world.send("/db", 0..2).await;
        world.holds(1, "hub_set_aside").await;
        world.holds(1, "hub_subscriptions WHERE position = 2").await;
        world.run_ok(&["subscriptions", "pause", "1"]).await;
        let mended = declare_new(&world, "db/a.json").await;
        assert_eq!(apply(&world).await, ["update db/a.json"]);
        let record = &world.items("/ops/subscriptions").await[0];
        assert_eq!(
            (&record["state"], &record["set_aside"]),
            (&json!("paused"), &json!(1))
        );
        for action in ["resume", "retry"] {
            world
                .run_ok(&["subscriptions", action, &record["id"].to_string()])
                .await;
        }
        mended.receives_numbers([0]).await;
    }

    async fn a_websub_subscription_with_the_same_topic_and_callback_is_untouched(world: World) {
        world.allow_publishing();
        let _hub = world.start().await;
        let subscriber = world
            .subscribe(&world.hosted("/db"), &[("hub.secret", "mine")])
            .await;
        let before = world.items("/ops/subscriptions").await;
        declare(&world, "db/a.json", json!({"notifyUrl": subscriber.url}));
        assert_eq!(apply(&world).await, ["add db/a.json"]);
        remove(&world, "db/a.json");
        assert_eq!(apply(&world).await, ["remove db/a.json"]);
        let after = world.items("/ops/subscriptions").await;
        assert_eq!(column(&after, "id"), column(&before, "id"));
        world.send("/db", [0]).await;
        until("a signed event comes", async || {
            subscriber
                .accepted()
                .iter()
                .any(|post| post.is_signed_with("mine"))
        })
        .await;
    }

    async fn an_apply_resumes_a_disabled_subscription(world: World) {
        world.allow_publishing();
        world.set(&[("HUB_RETRY_FOR", "0")]);
        let _hub = world.start().await;
        let subscriber = declare_new(&world, "db/a.json").await;
        // A declared subscription is still tried while disabled, which the pause rules out.
        let has_failed = AtomicBool::new(false);
        subscriber.on_post(move |_| match has_failed.swap(true, Relaxed) {
            false => Answer::status(503),
            true => Answer::status(503).header("retry-after", 600),
        });
        apply(&world).await;
        world.send("/db", 0..2).await;
        world
            .holds(1, "hub_subscriptions WHERE state = 'disabled'")
            .await;
        subscriber.answer(200);
        assert_eq!(apply(&world).await, ["resume db/a.json"]);
        subscriber.receives_numbers(0..2).await;
    }
);

#[tokio::test]
async fn a_new_file_does_not_take_the_backlog_of_an_edited_one_with_its_callback() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let subscriber = declare_new(&world, "db/b.json").await;
    subscriber.answer(503);
    apply(&world).await;
    world.send("/db", 0..2).await;
    declare(
        &world,
        "db/a.json",
        json!({"notifyUrl": subscriber.url, "match": {"n": 9}}),
    );
    declare(
        &world,
        "db/b.json",
        json!({"notifyUrl": subscriber.url, "match": {"source": "/db"}}),
    );
    assert_eq!(apply(&world).await, ["add db/a.json", "update db/b.json"]);
    subscriber.answer(200);
    subscriber.receives_numbers(0..2).await;
}

#[tokio::test]
async fn a_file_can_have_a_match_a_secret_and_a_publishers_topic() {
    let mut world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    let file = json!({"notifyUrl": subscriber.url, "topic": world.topic(TOPIC), "match": {"row": {"key": 7}}, "secretEnv": "ORDERS"});
    declare(&world, "anywhere/a.json", file);
    assert_mentions(world.run_failing(&APPLY).await, "the variable ORDERS");
    world.set(&[("ORDERS", "pa ss")]);
    apply(&world).await;
    let events = (0..).zip([json!(8), json!(7), json!("7"), json!(7.0)]);
    world
        .broker
        .publish(
            TOPIC,
            events.map(|(n, key)| json!({"n": n, "row": {"key": key, "x": 1}}).to_string()),
        )
        .await;
    subscriber.receives_numbers([1, 3]).await;
    assert!(
        subscriber
            .accepted()
            .iter()
            .all(|post| post.is_signed_with("pa ss"))
    );
    world.set(&[("ORDERS", "another")]);
    assert_eq!(apply(&world).await, ["update anywhere/a.json"]);
}

#[tokio::test]
async fn a_broken_file_is_named_and_nothing_changes() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let first = declare_new(&world, "db/first.json").await;
    apply(&world).await;
    remove(&world, "db/first.json");
    let good = declare_new(&world, "db/good.json").await;
    world.publisher.on_get(|_| Answer::status(404));
    for (content, reason) in [
        ("", "not a JSON object"),
        (r#"[{"notifyUrl": "URL"}]"#, "not a JSON object"),
        (r#"{"notifyUrl": "URL"} {"notifyUrl": "URL"}"#, "trailing"),
        ("{}", "notifyUrl is required"),
        (r#"{"notifyUrl": 7}"#, "must be text"),
        (r#"{"notifyUrl": "ftp://127.0.0.1/"}"#, "notifyUrl"),
        (
            r#"{"notifyUrl": "URL/a", "notifyUrl": "URL/b"}"#,
            "given twice",
        ),
        (
            r#"{"notifyUrl": "URL/a", "notify_url": "URL/b"}"#,
            "given twice",
        ),
        (
            r#"{"notifyUrl": "URL", "mach": {}}"#,
            "\"mach\" is not one of",
        ),
        (
            r#"{"notifyUrl": "URL", "batchSize": "many"}"#,
            ": batchSize ",
        ),
        (
            r#"{"notifyUrl": "URL", "oauth2Audience": "a"}"#,
            ": oauth2TokenUrl is required",
        ),
        (r#"{"notifyUrl": "URL", "match": "key"}"#, "match must be"),
        (r#"{"notifyUrl": "URL", "secret": "plain"}"#, "secretEnv"),
        (r#"{"notifyUrl": "URL", "topic": "URL"}"#, "must start with"),
        (r#"{"notifyUrl": "URL", "topic": "TOPIC"}"#, "404"),
        (
            r#"{"notifyUrl": "URL"}"#,
            "same subscription as db/good.json",
        ),
    ] {
        world.write(
            "subs/db/wrong.json",
            content
                .replace("URL", &good.url)
                .replace("TOPIC", &world.topic(TOPIC)),
        );
        let error = world.run_failing(&APPLY).await;
        assert!(
            error.contains("db/wrong.json") && error.contains(reason),
            "{content}: {error}"
        );
    }
    assert_mentions(
        world.run_failing(&["apply", "missing"]).await,
        "cannot read the directory missing",
    );
    assert_eq!(
        column(&world.items("/ops/subscriptions").await, "callback"),
        json!([first.url])
    );
}

#[tokio::test]
async fn a_file_from_windows_is_read_and_one_with_the_wrong_ending_is_pointed_out() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let text = format!(
        "\u{feff}{{\r\n\"notifyUrl\": \"{}\"\r\n}}\r\n",
        Subscriber::new().await.url
    );
    world.write(
        "subs/db/A.JSON",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    world.write("subs/db/b.json.txt", text);
    assert_mentions(
        String::from_utf8_lossy(&world.run(&APPLY).await.stderr),
        "b.json.txt is left out",
    );
    assert_eq!(apply(&world).await, ["keep db/A.JSON"]);
}

#[tokio::test]
async fn the_address_guard_holds_for_declared_callbacks() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_ALLOW_PRIVATE_NETS", "false")]);
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    for host in ["127.0.0.1", "localhost"] {
        declare(
            &world,
            "db/a.json",
            json!({"notifyUrl": subscriber.url.replace("127.0.0.1", host)}),
        );
        assert_mentions(world.run_failing(&APPLY).await, "db/a.json: notifyUrl");
    }
    assert_eq!(world.count("hub_subscriptions").await, 0);
}

#[tokio::test]
async fn a_file_takes_the_options_of_a_request() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("KEY", "k 1"), ("SECRET", "s")]);
    let _hub = world.start().await;
    let earlier = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..3)).await;
    earlier.receives(3).await;

    let subscriber = Subscriber::new().await;
    let mut file = json!({
        "notifyUrl": subscriber.url, "topic": world.topic(TOPIC), "since": 0,
        "batchSize": 2, "hub.max_in_flight": "1", "Min-Interval": "10ms",
        "secretEnv": "SECRET", "signatureAlgorithm": "sha512", "xApiKeyEnv": "KEY",
    });
    declare(&world, "a.json", file.clone());
    assert_eq!(apply(&world).await, ["add a.json"]);
    subscriber.receives_numbers(0..3).await;
    let first = subscriber.posts().remove(0);
    assert_eq!(first.numbers(), [0, 1]);
    assert_eq!(first.header("x-api-key"), "k 1");
    assert!(first.header("x-hub-signature").starts_with("sha512="));
    assert_eq!(apply(&world).await, ["keep a.json"]);

    for (key, value, cause) in [
        ("format", "xml", "format"),
        ("batchSize", "0", "at least 1"),
        ("apiKey", "plain", "apiKeyEnv"),
        ("apiKeyEnv", "KEY", "both"),
        ("history", "latest", "both"),
        ("batch_size", "3", "given twice"),
        ("accepts", "SERVICE", "accepts"),
    ] {
        let mut wrong = file.clone();
        wrong[key] = value.into();
        declare(&world, "a.json", wrong);
        assert_mentions(world.run_failing(&APPLY).await, cause);
    }

    file["format"] = "cloudevents".into();
    declare(&world, "a.json", file);
    assert_eq!(apply(&world).await, ["update a.json"]);
    world.shows(&subscriber, "format", "cloudevents").await;
}
