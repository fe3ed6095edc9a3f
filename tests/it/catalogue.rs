//! Named events and typed streams.

use http::Method;

use crate::support::checks::assert_mentions;
use crate::support::reply::Reply;
use crate::support::*;

const SERVICE: &str = "SERVICE \"store\"\n RELATION n[Reading*Count]\n RELATION force[Reading*Newton]\n REPRESENT Count TYPE INTEGER\nENDSERVICE";

fn schema(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "required": ["n"], "additionalProperties": false})
}

fn measurement() -> Value {
    schema(
        json!({"n": {"type": "integer"}, "force": {"type": "array", "items": {"type": "number"}}}),
    )
}

async fn put(world: &World, body: Value) -> Reply {
    world.ops(Method::PUT, "/ops/events", Some(body)).await
}

async fn declare(world: &World, topic: &str, schema: Value, warn_only: bool) {
    let reply = put(
        world,
        json!({"topic": world.topic(topic), "description": "<b>Force</b>", "schema": schema, "warn_only": warn_only}),
    )
    .await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

on_both_stores!(
    async fn a_schema_first_warns_then_rejects_and_outlasts_a_restart(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let wrong = |n: u64| json!({"n": n, "force": [1, "strong"]}).to_string();
        declare(&world, TOPIC, measurement(), true).await;
        world.broker.publish(TOPIC, [wrong(0)]).await;
        subscriber.receives_numbers([0]).await;
        assert_mentions(
            &world.lists(1, "/ops/incidents?kind=warning").await[0]["detail"],
            "at /force/1",
        );

        declare(&world, TOPIC, measurement(), false).await;
        hub.signal("TERM");
        hub.exits().await;
        let _hub = world.start().await;
        world
            .broker
            .publish(TOPIC, [wrong(1), json!({"n": 2}).to_string()])
            .await;
        subscriber.receives_numbers([0, 2]).await;
        assert_mentions(
            &world.lists(1, "/ops/incidents?kind=rejected").await[0]["detail"],
            "at /force/1",
        );
        assert_eq!(
            world
                .metric("websub_events_rejected_total{reason=\"schema\"}")
                .await,
            1.0
        );
    }

    async fn a_schema_that_a_typed_subscriber_cannot_accept_needs_force(world: World) {
        let _hub = world.start().await;
        declare(&world, TOPIC, measurement(), false).await;
        let typed = world.subscribe(TOPIC, &[("hub.accepts", SERVICE)]).await;
        let untyped = world.subscribe(TOPIC, &[]).await;
        declare(
            &world,
            TOPIC,
            schema(json!({"n": {"type": "integer"}})),
            false,
        )
        .await;
        let mut wider = json!({"topic": world.topic(TOPIC), "schema": schema(json!({"n": {"type": "integer"}, "unit": {"type": "string"}}))});
        let withdrawal = world
            .ops(
                Method::DELETE,
                &format!("/ops/events?topic={}", world.topic(TOPIC)),
                None,
            )
            .await;
        for refused in [put(&world, wider.clone()).await, withdrawal] {
            assert_eq!(refused.status, 409);
            assert_mentions(refused.text, &typed.url);
        }
        assert_eq!(
            world.get("/api/events").await.json()["events"][world.topic(TOPIC)]["version"],
            2
        );

        wider["force"] = true.into();
        assert_eq!(
            put(&world, wider).await.json()["events"][world.topic(TOPIC)]["version"],
            3
        );
        until("it is told", async || {
            typed
                .gets()
                .last()
                .unwrap()
                .parameter("hub.reason")
                .contains("the frame unit is missing")
        })
        .await;
        assert!(world.record(&typed).await.is_null() && !world.record(&untyped).await.is_null());
    }
);

#[tokio::test]
async fn a_schema_holds_on_every_way_in_and_on_every_node() {
    let mut world = World::new(Store::Postgres).await;
    world.allow_publishing();
    let _first = world.start().await;
    declare(
        &world,
        &world.hosted("/pipelines"),
        json!({"required": ["n"]}),
        false,
    )
    .await;
    let refused = Reply::to(world.sending(r#"{"source":"/pipelines/a"}"#)).await;
    assert_eq!(refused.status, 400);
    assert_mentions(refused.text, "\"n\" is a required property");
    world.send("/pipelines/a", 0..1).await;
    world.send_json(json!({"source": "/pipelines-other"})).await;
    assert_mentions(
        world.line().await.ask("PUSH a:b e30*").await,
        "ERR 1006 event_rejected",
    );

    world.set(&[("HUB_LINE_PORT", "")]);
    let port = process::free_port();
    let _second = world.start_node(port, "/readyz").await;
    declare(&world, &world.hosted("/later"), json!(false), false).await;
    world.port = port;
    until("the other node enforces it", async || {
        Reply::to(world.sending(r#"{"source":"/later"}"#))
            .await
            .status
            == 400
    })
    .await;
}

#[tokio::test]
async fn the_catalogue_is_public_as_json_as_a_page_and_as_asyncapi() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let schema = json!({"properties": {"n": {"$ref": "#/definitions/n"}}, "definitions": {"n": {"type": "integer"}}});
    declare(&world, TOPIC, schema.clone(), false).await;
    let expected = json!({"description": "<b>Force</b>", "schema": schema, "version": 1, "warn_only": false, "for_content": false});
    assert_eq!(
        world.get("/api/events").await.json(),
        json!({"events": {world.topic(TOPIC): expected}})
    );
    let page = world.get("/").await.text;
    assert!(page.contains("Force") && !page.contains("<b>"));

    let document = world.get("/asyncapi.json").await.json();
    let follow = |reference: &Value| {
        document
            .pointer(&reference["$ref"].as_str().unwrap()[1..])
            .unwrap()
    };
    let channel = follow(
        &document["operations"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()["channel"],
    );
    assert_eq!(channel["address"], world.topic(TOPIC));
    assert_eq!(
        follow(&follow(&channel["messages"]["event"]["payload"])["properties"]["n"])["type"],
        "integer"
    );
}

#[tokio::test]
async fn an_s3i_directorys_events_describe_the_content_of_event_messages() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let events = json!({"newMeasurement": {"description": "The latest", "schema": measurement()}});
    assert_eq!(
        put(
            &world,
            json!({"topic": world.topic("s3i:saw."), "events": events})
        )
        .await
        .status,
        200
    );
    let subscriber = world.subscribe("s3i:saw.newMeasurement", &[]).await;
    let message = |n: u64, content: Value| {
        json!({"messageType": "eventMessage", "n": n, "content": content}).to_string()
    };
    world
        .broker
        .publish(
            "s3i:saw.newMeasurement",
            [message(0, json!({"n": "x"})), message(1, json!({"n": 5}))],
        )
        .await;
    subscriber.receives_numbers([1]).await;
    assert_mentions(
        &world.lists(1, "/ops/incidents").await[0]["detail"],
        "at /content/n",
    );
}

#[tokio::test]
async fn a_bad_schema_is_refused_and_no_reference_is_fetched() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    world.write("local.json", "{}");
    let file = format!("file://{}/local.json", world.folder.path().display());
    for schema in [
        json!({"type": "thing"}),
        json!({"$ref": world.topic("schema.json")}),
        json!({"$ref": file}),
        json!(7),
    ] {
        assert_eq!(
            put(
                &world,
                json!({"topic": world.topic(TOPIC), "schema": schema})
            )
            .await
            .status,
            400,
            "{schema}"
        );
    }
    assert!(world.publisher.gets().is_empty());
    assert_eq!(world.get("/api/events").await.json(), json!({"events": {}}));

    declare(&world, TOPIC, json!({"$ref": "#"}), false).await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives_numbers([0]).await;
}

#[tokio::test]
async fn a_subscriber_that_cannot_store_the_stream_is_told_why() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    assert_mentions(
        world.denial(TOPIC, &[("hub.accepts", SERVICE)]).await,
        "no enforced type",
    );
    declare(&world, TOPIC, measurement(), true).await;
    assert_mentions(
        world.denial(TOPIC, &[("hub.accepts", SERVICE)]).await,
        "no enforced type",
    );
    declare(&world, TOPIC, measurement(), false).await;
    for (from, to, reason) in [
        ("force", "mass", "force is missing"),
        ("ENDS", "RELATION n[A*B] ENDS", "n is ambiguous"),
        ("INTEGER", "DATE", "represented as DATE"),
    ] {
        assert_mentions(
            world
                .denial(TOPIC, &[("hub.accepts", &SERVICE.replace(from, to))])
                .await,
            reason,
        );
    }
    let broken = world
        .ask(
            "subscribe",
            &Subscriber::new().await,
            TOPIC,
            &[("hub.accepts", "SERVICE x\nRELATION n[")],
        )
        .await;
    assert_eq!(
        (broken.status, broken.text.as_str()),
        (
            400,
            "hub.accepts is not valid: line 2, column 12: expected a name\n"
        )
    );
}

#[tokio::test]
async fn typecheck_makes_the_same_check_offline() {
    let world = World::new(Store::Sqlite).await;
    world.write(
        "service.adl",
        format!("\u{feff}{}", SERVICE.replace('\n', "\r\n")),
    );
    world.write("schema.json", measurement().to_string());
    world.write(
        "message.json",
        json!({"rel": [{"name": "n", "atoms": [1]}], "relFlp": [{"name": "owner", "values": ["x"]}]}).to_string(),
    );
    assert_eq!(
        world
            .run_json(0, &["typecheck", "service.adl", "schema.json"])
            .await,
        json!({"ok": true, "problems": []})
    );
    assert_mentions(
        world
            .run_failing(&["typecheck", "service.adl", "message.json"])
            .await,
        "the frame owner is missing",
    );
    assert_mentions(
        world
            .run_failing(&["typecheck", "schema.json", "service.adl"])
            .await,
        "schema.json: line 1, column 1",
    );
}
