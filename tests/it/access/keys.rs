//! The life of a key.

use super::*;
use crate::support::process::free_port;

on_both_stores!(
    async fn a_token_is_shown_once_and_revoking_it_ends_only_its_own(world: World) {
        world.close();
        let _hub = world.start().await;
        let key = world.key("company", json!({})).await;
        let own = world.subscribe(TOPIC, &[key.field()]).await;
        let other = world
            .subscribe(TOPIC, &[("hub.token", SUBSCRIBE_TOKEN)])
            .await;
        let listed = world.ops(Method::GET, "/ops/keys", None).await;
        assert!(!listed.text.contains(&key.token));
        assert_eq!(
            fields(&listed.json()["items"][0], &["name", "subscriptions"]),
            json!(["company", 1])
        );

        own.answer(503);
        world.broker.publish(TOPIC, numbered(0..2)).await;
        until("a delivery fails", async || !own.posts().is_empty()).await;
        let reading = stream(&world, &key, TOPIC).await;
        assert_eq!(
            world.ops(Method::DELETE, &key.path(), None).await.status,
            204
        );
        own.answer(200);
        assert_mentions(own.is_denied().await, "revoked");
        assert_mentions(denial_of(reading).await, "revoked");

        world.broker.publish(TOPIC, numbered(2..3)).await;
        other.receives_numbers(0..3).await;
        assert!(own.accepted().is_empty());
        assert_refused(&ask(&world, &key, TOPIC).await, 401, "revoked");
        assert_eq!(
            world.ops(Method::DELETE, &key.path(), None).await.status,
            404
        );
    }

    async fn a_rotated_token_works_through_its_overlap_and_subscriptions_stay(world: World) {
        world.close();
        let _hub = world.start().await;
        let first = world.key("company", json!({})).await;
        let subscriber = world.subscribe(TOPIC, &[first.field()]).await;
        let rotate = async |body| {
            let reply = world
                .ops(Method::POST, &format!("{}/rotate", first.path()), body)
                .await;
            let token = reply.json()["token"].as_str().unwrap().to_owned();
            Key { token, ..first }
        };
        let second = rotate(None).await;
        world.renew(&subscriber, TOPIC, &[first.field()]).await;
        let reading = stream(&world, &second, TOPIC).await;

        let third = rotate(Some(json!({"overlap": 0}))).await;
        assert_mentions(denial_of(reading).await, "rotated");
        for old in [&first, &second] {
            assert_refused(&ask(&world, old, TOPIC).await, 401, "rotated");
        }
        world.renew(&subscriber, TOPIC, &[third.field()]).await;
        world.broker.publish(TOPIC, numbered(0..1)).await;
        subscriber.receives_numbers(0..1).await;
    }
);

#[tokio::test]
async fn a_change_holds_on_every_node_and_after_a_restart() {
    let mut world = World::new(Store::Postgres).await;
    world.close();
    let ports = [world.port, free_port()];
    let mut first = world.start().await;
    let _second = world.start_node(ports[1], "/readyz").await;
    let air = world.hosted("/air");
    let key = world
        .key("company", json!({"topics": [air, world.topic("")]}))
        .await;

    world.port = ports[1];
    let narrowed = world.subscribe(TOPIC, &[key.field()]).await;
    let kept = world.subscribe(&air, &[key.field()]).await;
    let reading = stream(&world, &key, TOPIC).await;
    world.port = ports[0];
    world.change_key(&key, json!({"topics": [air]})).await;
    assert_mentions(denial_of(reading).await, "no grant");
    assert_mentions(narrowed.is_denied().await, "no grant");

    first.kill();
    let _first = world.start().await;
    assert_refused(&ask(&world, &key, TOPIC).await, 403, "no grant");
    assert_eq!(world.record(&kept).await["owner_name"], "company");
}

#[tokio::test]
async fn an_expired_key_loses_its_subscriptions_and_streams() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let key = world.key("trial", json!({"expires_at": "90d"})).await;
    let subscriber = world.subscribe(TOPIC, &[key.field()]).await;
    let reading = stream(&world, &key, TOPIC).await;
    world.change_key(&key, json!({"expires_at": "1s"})).await;
    assert_mentions(subscriber.is_denied().await, "expired");
    assert_mentions(denial_of(reading).await, "expired");
    assert_refused(&ask(&world, &key, TOPIC).await, 401, "expired");
}

#[tokio::test]
async fn quotas_hold_for_one_key_alone() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let quotas = json!({"quotas": {"subscriptions": 1, "streams": 1}});
    let key = world.key("small", quotas).await;
    let subscriber = world.subscribe(TOPIC, &[key.field()]).await;
    world.renew(&subscriber, TOPIC, &[key.field()]).await;
    assert_mentions(world.denial(TOPIC, &[key.field()]).await, "quota");
    world.subscribe(TOPIC, &[]).await;

    let _reading = stream(&world, &key, TOPIC).await;
    let second = Reply::to(world.streaming(TOPIC).bearer_auth(&key.token)).await;
    assert_refused(&second, 429, "quota");

    let slow = world
        .key("slow", json!({"quotas": {"requests_per_minute": 1}}))
        .await;
    let list = async |key| {
        world
            .with_key(key, Method::GET, "/api/subscriptions", None)
            .await
    };
    assert_eq!(list(&slow).await.status, 200);
    assert_refused(&list(&slow).await, 429, "requests_per_minute");
    assert_eq!(list(&key).await.status, 200);
}

#[tokio::test]
async fn a_wrong_key_is_refused_with_the_member_at_fault() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    for (member, value, cause) in [
        ("name", json!(" "), "name must"),
        ("scopes", json!([]), "scopes must"),
        ("scopes", json!(["admin"]), "ops:read"),
        ("topic", json!([]), "unknown field `topic`"),
        (
            "topics",
            json!(["https://elsewhere.example/x"]),
            "elsewhere.example",
        ),
        ("datastreams", json!("id eq 1) or (true"), "do not match"),
        ("expires_at", json!("soon"), "expires_at is not valid"),
        (
            "publisher_credentials",
            json!({"username": "a"}),
            "a password",
        ),
    ] {
        let mut body = json!({"name": "company", "scopes": ["subscribe"]});
        body[member] = value;
        assert_refused(
            &world.ops(Method::POST, "/ops/keys", Some(body)).await,
            400,
            cause,
        );
    }
    assert!(world.items("/ops/keys").await.is_empty());
}

#[tokio::test]
async fn a_key_has_every_topic_only_where_that_is_asked_for() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let air = json!([world.hosted("/air")]);
    let key = world.key("air", json!({"topics": air})).await;
    let (without, beside) = ("all_topics must be true", "must not be true beside");

    let create = json!({"name": "company", "scopes": ["ops:read"]});
    let reply = world.ops(Method::POST, "/ops/keys", Some(create)).await;
    assert_refused(&reply, 400, without);
    for (mut body, cause) in [
        (json!({"topics": null, "datastreams": null}), without),
        (json!({"topics": null, "all_topics": false}), without),
        (json!({"topics": null, "all_topics": null}), without),
        (json!({"all_topics": true, "topics": []}), beside),
        (json!({"all_topics": true, "datastreams": "true"}), beside),
    ] {
        body["name"] = json!("company");
        body["scopes"] = json!(["subscribe"]);
        for (method, path) in [(Method::POST, "/ops/keys"), (Method::PATCH, &key.path())] {
            let reply = world.ops(method, path, Some(body.clone())).await;
            assert_refused(&reply, 400, cause);
        }
    }
    let unset = ["keys", "change", "1", "--unset", "topics"];
    assert_mentions(world.run_failing(&unset).await, "--all-topics");
    assert_mentions(
        world.run_failing(&["keys", "create", "company"]).await,
        "--all-topics",
    );
    assert_eq!(world.items("/ops/keys").await.len(), 1);
    assert_refused(&ask(&world, &key, TOPIC).await, 403, "no grant");

    let reach = |record: Value| fields(&record, &["all_topics", "topics"]);
    let widen = ["keys", "change", "1", "--all-topics"];
    assert_eq!(reach(world.run_json(0, &widen).await), json!([true, null]));
    assert_eq!(ask(&world, &key, TOPIC).await.status, 202);
    let renamed = world.change_key(&key, json!({"name": "all"})).await;
    assert_eq!(reach(renamed), json!([true, null]));
    let narrowed = world.change_key(&key, json!({"topics": air})).await;
    assert_eq!(reach(narrowed), json!([false, air]));
}

#[tokio::test]
async fn an_open_hub_refuses_a_key_that_would_limit_reading() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let air = json!([world.hosted("/air")]);
    let unlimited = world.key("unlimited", json!({})).await;
    let sender = json!({"scopes": ["publish"], "topics": air});
    let sender = world.key("sender", sender).await;
    let metrics = json!({"scopes": ["ops:read"], "topics": []});
    world.key("metrics", metrics).await;

    let new = json!({"name": "air", "scopes": ["subscribe"], "topics": air});
    for (method, path, body) in [
        (Method::POST, "/ops/keys".to_owned(), new),
        (
            Method::PATCH,
            unlimited.path(),
            json!({"datastreams": "true"}),
        ),
        (
            Method::PATCH,
            sender.path(),
            json!({"scopes": ["subscribe"]}),
        ),
    ] {
        let reply = world.ops(method, &path, Some(body)).await;
        assert_refused(&reply, 400, "set HUB_SUBSCRIBE_TOKEN");
    }
}

#[tokio::test]
async fn a_hub_does_not_start_open_while_a_key_limits_reading() {
    let mut world = World::new(Store::Sqlite).await;
    let open = world.environment.clone();
    world.close();
    let mut hub = world.start().await;
    let key = world.key("air", json!({"topics": []})).await;
    hub.stop().await;

    let closed = std::mem::replace(&mut world.environment, open.clone());
    let error = world.run_failing(&[]).await;
    assert_mentions(&error, "key 1 (air)");
    assert_mentions(&error, "set HUB_SUBSCRIBE_TOKEN");

    world.environment = closed;
    let mut hub = world.start().await;
    world.change_key(&key, json!({"all_topics": true})).await;
    hub.stop().await;
    world.environment = open;
    let _hub = world.start().await;
}

#[tokio::test]
async fn history_names_the_key_behind_an_action() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let key = world.key("night shift", json!({"scopes": ["ops"]})).await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let pause = format!("{}/pause", world.path_of(&subscriber).await);
    assert_eq!(
        world
            .with_key(&key, Method::POST, &pause, None)
            .await
            .status,
        200
    );
    until("the history has the action", async || {
        let history = world.items("/ops/incidents?subscription=1").await;
        history
            .iter()
            .any(|it| it["detail"] == "paused by an operator, with key 1 (night shift)")
    })
    .await;
}
