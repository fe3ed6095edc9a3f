//! What a caller with neither a token nor a key gets, and cannot do to others.

use super::*;
use crate::support::proxy::Proxy;
use crate::support::server::Server;
use crate::support::world::OPS_TOKEN;

const TOPIC: &str = "v1.1/Observations";
const TOKEN: (&str, &str) = ("hub.token", SUBSCRIBE_TOKEN);

async fn ask_as_stranger(world: &World, topic: &str) -> Reply {
    let subscriber = Subscriber::new().await;
    world.ask("subscribe", &subscriber, topic, &[]).await
}

#[tokio::test]
async fn what_the_hub_reads_with_a_login_needs_a_key() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let gauge = frost.datastream("west");
    let mut hub = world.start().await;
    let earlier = world.subscribe(TOPIC, &[]).await;
    hub.stop().await;

    // The publisher answers strangers too, as one does that shows them less.
    world.set(&[("STA_HEADERS", "Authorization: Bearer hub")]);
    let _hub = world.start().await;
    assert_mentions(earlier.is_denied().await, "with a login");
    for refused in [
        ask_as_stranger(&world, TOPIC).await,
        Reply::to(world.streaming(TOPIC)).await,
        world.get("/feeds/default").await,
    ] {
        assert_refused(&refused, 401, "with a login");
    }
    world.subscribe(&world.hosted("/air"), &[]).await;
    let pointless = json!({"name": "a", "scopes": ["subscribe"], "topics": [world.hosted("/air")]});
    let refused = world.ops(Method::POST, "/ops/keys", Some(pointless)).await;
    assert_refused(&refused, 400, "would limit nothing");
    assert_mentions(world.run_ok(&["check"]).await, "only keys can subscribe");

    let key = world.key("company", json!({"datastreams": WEST})).await;
    let insider = world.subscribe(&observations(&gauge), &[key.field()]).await;
    frost.observe(&gauge, 1);
    receives_results(&insider, &[1]).await;
}

#[tokio::test]
async fn a_topic_for_which_the_publisher_names_the_hub_to_strangers_stays_open_while_it_does() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[
        ("STA_HEADERS", "Authorization: Bearer hub"),
        ("STA_BACKFILL", "false"),
        ("STA_BACKFILL_INTERVAL", "100ms"),
    ]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives_numbers(0..1).await;

    // As a FROST does that is starting.
    world.publisher.on_get(|_| Answer::status(404));
    until("the hub has asked whether it is up", async || {
        world.broker.publish(TOPIC, numbered(1..2)).await;
        let gets = world.publisher.gets();
        gets.iter()
            .any(|get| get.status == 404 && get.target.ends_with("v2.0"))
    })
    .await;
    world.offer_every_topic(&world.publisher);
    world.broker.publish(TOPIC, numbered(2..3)).await;
    subscriber.receives_numbers(0..3).await;

    let links = format!(
        "<{}>; rel=hub, <{}>; rel=self",
        world.hub_url,
        world.topic(TOPIC)
    );
    world
        .publisher
        .on_get(move |get| match get.header("authorization") {
            "" => Answer::status(200),
            _ => Answer::status(200).header("link", &links),
        });
    until("the subscriber is denied", async || {
        world.broker.publish(TOPIC, numbered(1..2)).await;
        subscriber.gets().len() > 1
    })
    .await;
    assert_mentions(subscriber.is_denied().await, "with a login");
    assert_refused(&ask_as_stranger(&world, TOPIC).await, 401, "with a login");
}

#[tokio::test]
async fn a_public_root_that_refuses_strangers_is_not_opened_by_an_inner_address() {
    let mut world = World::new(Store::Sqlite).await;
    world.frost(Options::default());
    let gateway = Server::new().await;
    let proxy = Proxy::to(gateway.port).await;
    let root = format!("http://127.0.0.1:{}/sta", proxy.port);
    world.set(&[("PUBLISHER_URL", &world.topic("")), ("STA_ROOT_URL", &root)]);
    gateway.on_get(|get| match get.target.split('?').next() {
        _ if get.target.contains("expand") => Answer::status(403),
        Some("/sta/v1.1" | "/sta/v1.1/Things") => Answer::status(200),
        Some("/sta/v1.1/Locations" | "/sta/v1.1/Things(7)/Datastreams(9)") => Answer::status(404),
        Some("/sta/v1.1/Sensors") => Answer::status(302).header("location", "/sign-in"),
        _ => Answer::status(401),
    });
    let mut hub = world.start().await;
    world.subscribe(&format!("{root}/v1.1/Things"), &[]).await;
    let topic = format!("{root}/{TOPIC}");
    for refused in [
        &topic,
        &format!("{root}/v1.1/Sensors"),
        &format!("{root}/v1.1/Locations"),
        &format!("{root}/v1.1/Things(7)/Datastreams(9)"),
        &format!("{root}/v1.1/Things?$expand=Datastreams/Observations"),
        &world.url("/feeds/default"),
    ] {
        assert_refused(
            &ask_as_stranger(&world, refused).await,
            401,
            "refuses strangers",
        );
    }
    let key = world.key("company", json!({"topics": [topic]})).await;
    world.subscribe(&topic, &[key.field()]).await;
    hub.stop().await;

    // The inner address names this hub to anyone, which counts only where there is no gateway.
    proxy.close().await;
    world.offer_every_topic(&world.publisher);
    world.set(&[("STA_MQTT_USER", "hub")]);
    let _hub = world.start().await;
    assert_refused(
        &Reply::to(world.streaming(&topic)).await,
        503,
        "public root does not answer",
    );
}

#[tokio::test]
async fn a_gateway_can_refuse_with_any_status_or_a_page_and_can_hide_the_landing_page_too() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let gateway = Server::new().await;
    let root = format!("{}/sta", gateway.origin());
    world.set(&[("PUBLISHER_URL", &world.topic("")), ("STA_ROOT_URL", &root)]);
    gateway.on_get(|get| match get.target.split('?').next() {
        Some("/sta/v1.1/Things") => Answer::status(200),
        Some("/sta/v1.1/Sensors") => Answer::status(400),
        Some("/sta/v1.1/Locations") => Answer::status(200).header("content-type", "text/html"),
        _ => Answer::status(404),
    });
    frost.datastream("hidden");
    let _hub = world.start().await;
    world.subscribe(&format!("{root}/v1.1/Things"), &[]).await;
    for path in ["Sensors", "Locations", "Datastreams(1)/Observations"] {
        let topic = format!("{root}/v1.1/{path}");
        let refused = ask_as_stranger(&world, &topic).await;
        assert_refused(&refused, 401, "refuses strangers");
        let report = world.run(&["check", &topic]).await.stdout;
        assert_mentions(
            String::from_utf8(report).unwrap(),
            "only keys can subscribe",
        );
    }
}

#[tokio::test]
async fn a_public_root_that_is_out_of_reach_opens_only_public_topics() {
    let mut world = World::new(Store::Sqlite).await;
    world.frost(Options::default());
    let closed = Proxy::to(1).await;
    let port = closed.port;
    closed.close().await;
    world.set(&[("PUBLISHER_URL", &world.topic(""))]);

    let root = format!("http://localhost:{port}/sta");
    let things = format!("{root}/v1.1/Things");
    world.set(&[("STA_ROOT_URL", &root)]);
    let mut hub = world.start().await;
    let reply = Reply::to(world.streaming(&things)).await;
    assert_refused(&reply, 503, "HUB_PUBLIC_TOPICS");
    hub.stop().await;

    world.set(&[("HUB_PUBLIC_TOPICS", &things)]);
    let _hub = world.start().await;
    assert_eq!(world.streaming(&things).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_gateway_that_refuses_any_part_of_a_feeds_events_refuses_feeds() {
    for (hidden, status) in [("Location", 403), ("MultiDatastream", 401), ("Thing", 404)] {
        let mut world = World::new(Store::Sqlite).await;
        world.frost(Options::default());
        let gateway = Server::new().await;
        let proxy = Proxy::to(gateway.port).await;
        let root = format!("http://127.0.0.1:{}/sta", proxy.port);
        world.set(&[("PUBLISHER_URL", &world.topic("")), ("STA_ROOT_URL", &root)]);
        gateway.on_get(move |get| {
            Answer::status(if get.target.contains(hidden) {
                status
            } else {
                200
            })
        });
        let mut hub = world.start().await;
        world.subscribe(&format!("{root}/{TOPIC}"), &[]).await;
        assert_refused(&world.get("/feeds/default").await, 401, "refuses strangers");
        hub.stop().await;

        proxy.close().await;
        let _hub = world.start().await;
        assert_refused(
            &world.get("/feeds/default").await,
            503,
            "public root does not answer",
        );
    }
}

#[tokio::test]
async fn a_stranger_neither_changes_nor_ends_what_was_made_with_the_token() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.set(&[("HUB_PUBLIC_TOPICS", &world.topic(TOPIC))]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.renew(&subscriber, TOPIC, &[TOKEN]).await;
    for mode in ["subscribe", "unsubscribe"] {
        let reply = world.ask(mode, &subscriber, TOPIC, &[]).await;
        assert_refused(&reply, 403, "belongs to someone else");
    }
    world
        .settle("unsubscribe", &subscriber, TOPIC, &[TOKEN])
        .await;
    world.lists(0, "/ops/subscriptions").await;
}

#[tokio::test]
async fn a_strangers_unsubscribe_borrows_no_credentials() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let credentials = [("hub.authorization", "Bearer own")];
    let subscriber = world.subscribe(TOPIC, &credentials).await;
    subscriber.on_get(|get| match get.header("authorization") {
        "Bearer own" => Answer::status(200).body(get.parameter("hub.challenge")),
        _ => Answer::status(401),
    });
    for (extra, status) in [(&[][..], "failed"), (&credentials, "verified")] {
        let accepted = world.ask("unsubscribe", &subscriber, TOPIC, extra).await;
        assert_eq!(world.outcome_of(&accepted).await["status"], status);
    }
}

#[tokio::test]
async fn a_closed_hub_shows_strangers_no_catalogue_even_without_keys() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let event = json!({"topic": world.hosted("/private"), "description": "HIDDEN", "schema": {}});
    world.ops(Method::PUT, "/ops/events", Some(event)).await;
    for path in ["/", "/api/events", "/asyncapi.json"] {
        assert!(!world.get(path).await.text.contains("HIDDEN"), "{path}");
        let with_token = world
            .client
            .get(world.url(path))
            .bearer_auth(SUBSCRIBE_TOKEN);
        assert_mentions(Reply::to(with_token).await.text, "HIDDEN");
    }
}

#[tokio::test]
async fn guesses_at_any_door_count_together_and_keys_still_get_in() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let key = world.key("operator", json!({"scopes": ["ops"]})).await;
    let try_token = async |path: &str, token: &str| {
        Reply::to(world.client.get(world.url(path)).bearer_auth(token)).await
    };
    for (guess, path) in (0..20).zip(["/ops/keys", "/api/events"].into_iter().cycle()) {
        assert_ne!(try_token(path, &guess.to_string()).await.status, 429);
    }
    for token in ["one more", OPS_TOKEN] {
        assert_refused(&try_token("/ops/keys", token).await, 429, "wrong tokens");
        let sign_in = world
            .client
            .post(world.url("/console/sign-in"))
            .form(&[("token", token)]);
        assert_eq!(Reply::to(sign_in).await.status, 429);
    }
    assert_eq!(try_token("/ops/keys", &key.token).await.status, 200);
}
