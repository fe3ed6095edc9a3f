//! What the ops API lists, and to whom.

use http::Method;

use crate::support::checks::{assert_mentions, column, fields};
use crate::support::reply::Reply;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

const LISTS: [&str; 6] = [
    "/ops/subscriptions",
    "/ops/topics",
    "/ops/publishers",
    "/ops/nodes",
    "/ops/requests",
    "/ops/incidents",
];

fn with(path: &str, name: &str, value: &str) -> String {
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new())
            .append_pair(name, value)
            .finish()
    )
}

/// Follows `next` to the end. Returns one field of every item, page by page.
async fn pages(world: &World, path: &str, field: &str) -> Value {
    let mut next = Some(path.to_owned());
    let mut pages = Vec::new();
    while let Some(path) = next {
        let page = world.ops(Method::GET, &path, None).await.json();
        pages.push(column(page["items"].as_array().unwrap(), field));
        next = page["next"].as_str().map(str::to_owned);
    }
    pages.into()
}

on_both_stores!(
    async fn a_record_explains_a_failing_subscription(world: World) {
        world.set(&[("HUB_RETRY_FOR", "0")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[("hub.secret", "s")]).await;
        assert_mentions(
            &world.record(&subscriber).await["diagnosis"],
            "has sent nothing",
        );
        subscriber.answer(502);
        world.broker.publish(TOPIC, numbered(0..7)).await;
        world.shows(&subscriber, "state", "disabled").await;
        world.shows(&subscriber, "lag", 7).await;

        // What the hub has checked can move on between the two requests.
        let path = world.path_of(&subscriber).await;
        let mut record = Value::Null;
        until("the list has the same record", async || {
            record = world.ops(Method::GET, &path, None).await.json();
            record == world.record(&subscriber).await
        })
        .await;
        assert_eq!(
            fields(
                &record,
                &[
                    "topic",
                    "cursor",
                    "signed",
                    "publisher",
                    "last_delivery_at",
                    "last_error"
                ]
            ),
            json!([
                world.topic(TOPIC),
                0,
                true,
                "default",
                null,
                "the callback answered 502 Bad Gateway"
            ])
        );
        assert_eq!(
            column(record["failures"].as_array().unwrap(), "position"),
            json!([1, 1])
        );
        assert_mentions(
            &record["diagnosis"],
            "502 Bad Gateway. 7 events are waiting. Skip the first event",
        );
    }

    async fn each_subscription_has_its_own_lag(world: World) {
        let _hub = world.start().await;
        for topic in ["a", "b", "a"] {
            let subscriber = Subscriber::new().await;
            subscriber.answer(503);
            world.renew(&subscriber, topic, &[]).await;
            let before = world.events().await;
            world.broker.publish("a", numbered(0..3)).await;
            world.holds_events(before + 3).await;
        }
        assert_eq!(
            column(&world.items("/ops/subscriptions").await, "lag"),
            json!([9, 0, 3])
        );
    }

    async fn subscriptions_are_filtered_by_state_and_by_topic(world: World) {
        let _hub = world.start().await;
        let paused = world.subscribe("a", &[]).await;
        let failing = world.subscribe("b c", &[]).await;
        let healthy = world.subscribe("b c", &[]).await;
        world.act(&paused, "pause", None).await;
        failing.answer(503);
        world.broker.publish("b c", numbered(0..1)).await;
        world.shows(&failing, "state", "inactive").await;
        for (name, value, expected) in [
            ("state", "paused", json!([paused.url])),
            ("state", "inactive", json!([failing.url])),
            ("state", "active", json!([healthy.url])),
            ("state", "expired", json!([])),
            ("state", "", json!([paused.url, failing.url, healthy.url])),
            (
                "topic",
                &world.topic("b%20c"),
                json!([failing.url, healthy.url]),
            ),
            ("topic", &world.topic("b"), json!([])),
        ] {
            let found = world.items(&with("/ops/subscriptions", name, value)).await;
            assert_eq!(column(&found, "callback"), expected, "{name}={value}");
        }
    }

    async fn a_search_takes_wildcards_and_quotes_as_text(world: World) {
        let _hub = world.start().await;
        let server = Subscriber::new().await;
        for topic in [
            "a_b",
            "axb",
            "100%25",
            "o'brien",
            "say%22hi%22",
            "wow!",
            "Z%C3%BCrich",
        ] {
            world.renew(&server, topic, &[]).await;
        }
        for (search, expected) in [
            ("a_b", Some("a_b")),
            ("_", Some("a_b")),
            ("100%", Some("100%25")),
            ("a%b", None),
            ("'", Some("o'brien")),
            ("\"hi\"", Some("say%22hi%22")),
            ("!", Some("wow!")),
            (" AXB ", Some("axb")),
            ("zürich", Some("Z%C3%BCrich")),
            ("RICH ZÜ", Some("Z%C3%BCrich")),
            ("\\", None),
            ("a\0b", None),
        ] {
            let expected: Value = expected.iter().map(|topic| world.topic(topic)).collect();
            for path in ["/ops/subscriptions", "/ops/requests"] {
                assert_eq!(
                    column(&world.items(&with(path, "q", search)).await, "topic"),
                    expected,
                    "{path} {search}"
                );
            }
            let topics = world.items(&with("/ops/topics", "q", search)).await;
            assert_eq!(
                topics.len(),
                expected.as_array().unwrap().len(),
                "topics {search}"
            );
        }
        assert_eq!(world.items("/ops/subscriptions?q=/callback").await.len(), 7);
    }

    async fn pages_keep_their_filter_and_hold_each_item_once(world: World) {
        let _hub = world.start().await;
        let server = Subscriber::new().await;
        for topic in ["k_1", "k_2", "other", "k_3", "k_4"] {
            world.renew(&server, topic, &[]).await;
        }
        assert_eq!(
            pages(&world, "/ops/subscriptions?q=k%5F&limit=2", "id").await,
            json!([[1, 2], [4, 5]])
        );
        assert_eq!(
            pages(&world, "/ops/requests?limit=3&q=k_", "subscription").await,
            json!([[5, 4, 2], [1]])
        );
        assert_eq!(
            pages(&world, "/ops/topics?limit=3&q=k_", "mqtt_topic").await,
            json!([["k_1", "k_2", "k_3"], ["k_4"]])
        );
        world.lists(5, "/ops/incidents?kind=history").await;
        assert_eq!(
            pages(
                &world,
                "/ops/incidents?kind=history&limit=2",
                "subscription"
            )
            .await,
            json!([[5, 4], [3, 2], [1]])
        );
        for (query, count) in [
            ("limit=0", 1),
            ("limit=99999", 5),
            ("after=9223372036854775807", 0),
            ("after=-1", 5),
        ] {
            for path in ["/ops/subscriptions", "/ops/topics"] {
                assert_eq!(
                    world.items(&format!("{path}?{query}")).await.len(),
                    count,
                    "{path}?{query}"
                );
            }
        }
    }

    async fn a_topic_shows_its_rate_and_its_last_event(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe("busy", &[]).await;
        world.subscribe("busy", &[]).await;
        world.subscribe("quiet", &[]).await;
        let long = json!("x".repeat(5000)).to_string();
        world.broker.publish("busy", ["1", "2", &long]).await;
        let posts = subscriber.receives(3).await;
        let topics = world.items("/ops/topics").await;
        let summary = |topic| {
            fields(
                topic,
                &["topic", "status", "subscriptions", "events_per_minute"],
            )
        };
        assert_eq!(
            summary(&topics[0]),
            json!([world.topic("busy"), "subscribed", 2, 3])
        );
        assert_eq!(
            summary(&topics[1]),
            json!([world.topic("quiet"), "subscribed", 1, 0])
        );
        assert_eq!(
            fields(
                &topics[0]["last_event"],
                &["id", "position", "payload", "truncated"]
            ),
            json!([posts[2].header("webhook-id"), 3, long[..4096], true])
        );
        assert!(
            topics[0]["last_event_age_seconds"].is_u64()
                && topics[1]["last_event_age_seconds"].is_null()
        );
    }

    async fn publishers_and_nodes_show_what_is_connected(world: World) {
        world.set(&[("HUB_NODE_NAME", "first")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let node = &world.items("/ops/nodes").await[0];
        assert_eq!(
            fields(node, &["name", "shards", "subscriptions", "publishers"]),
            json!(["first", 64, 1, ["default"]])
        );
        let publisher = async || world.items("/ops/publishers").await.remove(0);
        assert_eq!(
            fields(&publisher().await, &["mqtt_url", "connected"]),
            json!([world.broker.url(), true])
        );
        world.broker.process.signal("TERM");
        until("the publisher is down", async || {
            publisher().await["connected"] == false
        })
        .await;
        assert_mentions(
            &world.record(&subscriber).await["diagnosis"],
            "no connection to the publisher's broker",
        );
    }

    async fn requests_are_listed_with_their_outcome(world: World) {
        let _hub = world.start().await;
        let verified = world.subscribe(TOPIC, &[]).await;
        let unwilling = Subscriber::new().await;
        unwilling.on_get(|_| Answer::status(404));
        world.settle("subscribe", &unwilling, TOPIC, &[]).await;
        let reason = world.denial(&format!("{TOPIC}?$top=1"), &[]).await;
        world.settle("unsubscribe", &verified, TOPIC, &[]).await;
        let all = world.items("/ops/requests").await;
        assert_eq!(
            column(&all, "status"),
            json!(["verified", "denied", "failed", "verified"])
        );
        assert_eq!(
            fields(&all[0], &["mode", "callback"]),
            json!(["unsubscribe", verified.url])
        );
        assert_mentions(&all[2]["reason"], "404");
        assert_eq!(
            column(&world.items("/ops/requests?status=denied").await, "reason"),
            json!([reason])
        );
    }

    async fn incidents_are_filtered_by_kind_topic_and_subscription(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe("a", &[]).await;
        world.subscribe("b", &[]).await;
        world.broker.publish("b", ["not json"]).await;
        world.set_aside(&subscriber, "a", "0").await;
        assert_eq!(
            column(&world.lists(2, "/ops/incidents").await, "kind"),
            json!(["set_aside", "rejected"])
        );
        let rejected = world.items("/ops/incidents?kind=rejected").await;
        assert_eq!(
            rejected,
            world
                .items(&with("/ops/incidents", "topic", &world.topic("b")))
                .await
        );
        assert_mentions(&rejected[0]["detail"], "not json");
        let own = world.items("/ops/incidents?subscription=1").await;
        assert!(
            own.iter()
                .all(|incident| incident["topic"] == world.topic("a"))
        );
        assert_mentions(&own.last().unwrap()["detail"], "subscribed");
    }
);

#[tokio::test]
async fn a_bad_filter_is_a_400_that_names_it() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    for (path, name) in [
        ("/ops/subscriptions", "state"),
        ("/ops/subscriptions", "topic"),
        ("/ops/subscriptions", "limit"),
        ("/ops/topics", "after"),
        ("/ops/requests", "status"),
        ("/ops/incidents", "kind"),
        ("/ops/incidents", "subscription"),
    ] {
        let reply = world
            .ops(Method::GET, &with(path, name, "nonsense"), None)
            .await;
        assert!(
            reply.status == 400 && reply.text.contains(name),
            "{path} {name}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn no_reply_holds_a_secret() {
    let mut world = World::new(Store::Postgres).await;
    let key = "5e".repeat(32);
    world.set(&[
        ("HUB_SECRET_KEY", &key),
        ("HUB_SUBSCRIBE_TOKEN", "hush-token"),
        ("STA_HEADERS", "Authorization: Bearer hush-header"),
        (
            "STA_MQTT_URL",
            &world.broker.url().replace("//", "//hub:hush-mqtt@"),
        ),
    ]);
    let _hub = world.start().await;
    let server = Subscriber::new().await;
    let secrets = [
        ("hub.secret", "hush-secret"),
        ("hub.api_key", "hush-key"),
        ("hub.verify_token", "hush-verify"),
        ("hub.token", "hush-token"),
    ];
    let accepted = world
        .ask(
            "subscribe",
            &server.at(server.url.replace("//", "//me:hush-login@")),
            TOPIC,
            &secrets,
        )
        .await;
    let mut replies = vec![world.outcome_of(&accepted).await.to_string()];
    world.set_aside(&server, TOPIC, "0").await;
    replies.push(world.act(&server, "test", None).await.text);
    let others = [
        "/ops/subscriptions/1",
        "/ops/subscriptions/1/set-aside",
        "/ops/incidents?kind=history",
        "/metrics",
    ];
    for path in LISTS
        .into_iter()
        .chain(others)
        .chain(["/", "/openapi.json"])
    {
        let reply = world.ops(Method::GET, path, None).await;
        assert_eq!(reply.status, 200, "{path}");
        replies.push(reply.text);
    }
    let status_token = accepted.header("location").rsplit('/').next().unwrap();
    let login = server.gets()[0]
        .header("authorization")
        .replace("Basic ", "");
    for secret in ["hush", &key, OPS_TOKEN, status_token, &login] {
        assert_eq!(
            replies.iter().find(|reply| reply.contains(secret)),
            None,
            "{secret}"
        );
    }
}

#[tokio::test]
async fn every_ops_route_needs_the_token_and_is_off_without_one() {
    let mut world = World::new(Store::Sqlite).await;
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let mut routes = Vec::new();
    for (path, item) in world.get("/openapi.json").await.json()["paths"]
        .as_object()
        .unwrap()
    {
        if !path.starts_with("/ops/") && path != "/metrics" {
            continue;
        }
        for method in item.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            routes.push((method, path.replace("{id}", "1")));
        }
    }
    assert!(
        LISTS
            .iter()
            .all(|list| routes.contains(&(Method::GET, list.to_string())))
    );
    for (method, path) in &routes {
        let request = || world.client.request(method.clone(), world.url(path));
        for request in [
            request(),
            request().bearer_auth(""),
            request().bearer_auth(&OPS_TOKEN[1..]),
        ] {
            let reply = Reply::to(request).await;
            assert_eq!(
                (reply.status, reply.header("www-authenticate")),
                (401, "Bearer"),
                "{method} {path}"
            );
        }
    }
    assert_eq!(world.record(&subscriber).await["state"], "active");

    hub.stop().await;
    world.set(&[("HUB_OPS_TOKEN", "")]);
    let _hub = world.start().await;
    let console = [
        (Method::GET, "/console"),
        (Method::GET, "/console/sign-in"),
        (Method::POST, "/console/sign-in"),
    ];
    for (method, path) in routes
        .into_iter()
        .chain(console.map(|(method, path)| (method, path.to_owned())))
    {
        let reply = world.ops(method, &path, None).await;
        assert!(
            reply.status == 404 && reply.text.contains("HUB_OPS_TOKEN"),
            "{path}: {reply:?}"
        );
    }
}
