//! `websub-hub listen`.

use std::collections::HashMap;
use std::fs::{self, File};

use http::Method;

use crate::support::checks::{assert_mentions, fields};
use crate::support::process::{Process, free_port};
use crate::support::reply::Reply;
use crate::support::server::Server;
use crate::support::*;

fn output(world: &World, stream: &str) -> String {
    fs::read_to_string(world.folder.path().join(stream)).unwrap()
}

async fn writes(world: &World, stream: &str, text: &str) {
    until(&format!("{stream} has {text}"), async || {
        output(world, stream).contains(text)
    })
    .await;
}

/// Starts it with none of the hub's settings, so that it has to discover the hub.
fn spawn(world: &World, arguments: &[&str]) -> Process {
    let file = |name| File::create(world.folder.path().join(name)).unwrap();
    let mut command = world.command();
    command
        .env_clear()
        .env("HUB_URL", world.url("/not-the-hub"))
        .args(["listen", &world.topic(TOPIC)]);
    Process::spawn(
        command
            .args(arguments)
            .stdout(file("stdout"))
            .stderr(file("stderr")),
    )
}

async fn listen(world: &World, arguments: &[&str]) -> Process {
    let listener = spawn(world, arguments);
    writes(world, "stderr", "Subscribed").await;
    world.lists(1, "/ops/subscriptions").await;
    listener
}

#[tokio::test]
async fn it_discovers_prints_renews_and_unsubscribes_on_ctrl_c() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MIN_LEASE_SECONDS", "1")]);
    let _hub = world.start().await;
    let mut listener = listen(&world, &["--lease", "6"]).await;
    world.broker.publish(TOPIC, ["{\"n\":\n0}"]).await;
    until("it has renewed", async || {
        world.items("/ops/requests?status=verified").await.len() >= 2
    })
    .await;
    world.broker.publish(TOPIC, numbered(1..2)).await;
    writes(&world, "stdout", "1}\n").await;
    assert_eq!(output(&world, "stdout"), "{\"n\": 0}\n{\"n\":1}\n");
    listener.signal("INT");
    assert!(
        listener.exits().await.success(),
        "{}",
        output(&world, "stderr")
    );
    let last = async || fields(&world.items("/ops/requests").await[0], &["mode", "status"]);
    until("it has unsubscribed", async || {
        last().await == json!(["unsubscribe", "verified"])
    })
    .await;
    assert!(world.items("/ops/subscriptions").await.is_empty());
}

#[tokio::test]
async fn it_prints_no_event_twice_and_none_that_is_wrongly_signed() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let _listener = listen(&world, &[]).await;
    let callback = world.items("/ops/subscriptions").await[0]["callback"]
        .as_str()
        .unwrap()
        .to_owned();
    for signature in ["", "sha256=00"] {
        let post = world
            .client
            .post(&callback)
            .header("x-hub-signature", signature)
            .body("666");
        assert_eq!(Reply::to(post).await.status, 403);
    }
    world.broker.publish(TOPIC, ["1"]).await;
    writes(&world, "stdout", "1\n").await;
    world
        .ops(
            Method::POST,
            "/ops/subscriptions/1/replay",
            Some(json!({"since": 0})),
        )
        .await;
    until("the replay is delivered", async || {
        world.metric("websub_deliveries_total").await == 2.0
    })
    .await;
    world.broker.publish(TOPIC, ["2"]).await;
    writes(&world, "stdout", "2\n").await;
    assert_eq!(output(&world, "stdout"), "1\n2\n");
}

#[tokio::test]
async fn it_prints_a_count_of_past_events_one_by_one_and_leaves_no_subscription() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BATCH_SIZE", "10"), ("STA_MAX_IN_FLIGHT", "4")]);
    let _hub = world.start().await;
    let other = world
        .subscribe(
            TOPIC,
            &[("hub.batch_size", "1"), ("hub.max_in_flight", "1")],
        )
        .await;
    world.broker.publish(TOPIC, numbered(0..5)).await;
    let posts = other.receives(5).await;
    let text = world
        .run_ok(&[
            "listen",
            &world.topic(TOPIC),
            "--since",
            "1",
            "--count",
            "2",
            "--json",
        ])
        .await;
    let line = |n: usize| json!({"id": posts[n].header("webhook-id"), "sequence": n + 1, "data": {"n": n}});
    assert_eq!(text, format!("{}\n{}\n", line(1), line(2)));
    world.lists(1, "/ops/subscriptions").await;
}

#[tokio::test]
async fn it_does_not_take_a_subscriptions_challenge_for_that_of_the_unsubscription() {
    let world = World::new(Store::Sqlite).await;
    let hub = Server::new().await;
    hub.on_post(|_| Answer::status(202));
    let arguments = ["listen", &world.topic(TOPIC), "--hub", &hub.origin()];
    let stderr = File::create(world.folder.path().join("stderr")).unwrap();
    let mut listener = Process::spawn(world.command().args(arguments).stderr(stderr));
    until("it asks to subscribe", async || !hub.posts().is_empty()).await;
    let form: HashMap<String, String> = url::form_urlencoded::parse(&hub.posts()[0].body)
        .into_owned()
        .collect();
    let challenge = async |mode: &str| {
        let query = [
            ("hub.mode", mode),
            ("hub.topic", &form["hub.topic"]),
            ("hub.challenge", "c"),
        ];
        Reply::to(world.client.get(&form["hub.callback"]).query(&query))
            .await
            .status
    };
    assert_eq!(
        (challenge("unsubscribe").await, challenge("subscribe").await),
        (404, 200)
    );
    listener.signal("INT");
    assert_eq!(listener.exits().await.code(), Some(1));
    assert_mentions(
        output(&world, "stderr"),
        "did not verify the unsubscription",
    );
}

#[tokio::test]
async fn it_ends_with_the_reason_when_it_is_denied_unreachable_or_removed() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    assert_mentions(
        world
            .run_failing(&["listen", &world.topic("a?$top=1")])
            .await,
        "$top",
    );

    let elsewhere = Server::new().await.origin();
    let bind = format!("127.0.0.1:{}", free_port());
    let misdirected = [
        "listen",
        &world.topic(TOPIC),
        "--bind",
        &bind,
        "--callback",
        &elsewhere,
    ];
    assert_mentions(world.run_failing(&misdirected).await, "--callback");

    let mut listener = listen(&world, &[]).await;
    world
        .ops(Method::DELETE, "/ops/subscriptions/1", None)
        .await;
    assert_eq!(listener.exits().await.code(), Some(1));
    assert_mentions(output(&world, "stderr"), "operator removed");
}

#[tokio::test]
async fn it_reads_the_stream_if_the_hub_may_not_call_it_and_resumes_that() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_ALLOW_PRIVATE_NETS", "false")]);
    let mut hub = world.start().await;
    let mut listener = spawn(&world, &["--count", "2", "--json"]);
    writes(&world, "stderr", "Streaming").await;
    world.broker.publish(TOPIC, ["{\"n\":\n0}"]).await;
    writes(&world, "stdout", "0}").await;
    hub.signal("TERM");
    hub.exits().await;

    let _hub = world.start().await;
    world.broker.publish(TOPIC, numbered(1..3)).await;
    assert!(listener.exits().await.success());
    let printed: Vec<Value> = output(&world, "stdout")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["data"]["n"].clone())
        .collect();
    assert_eq!(printed, [0, 1]);
}

#[tokio::test]
async fn the_token_in_the_settings_goes_to_our_own_hub_alone() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let other_hub = Server::new().await;
    other_hub.on_post(|_| Answer::status(400));
    let other_publisher = Server::new().await;
    let link = format!("<{}/api/subscriptions>; rel=\"hub\"", other_hub.origin());
    other_publisher.on_get(move |_| Answer::status(200).header("link", &link));
    let foreign_topic = format!("{}/v1.1/Observations", other_publisher.origin());
    let last_body = |server: &Server| format!("{:?}", server.posts().pop().unwrap().body);

    let hub_url = other_hub.origin();
    for more in [&[][..], &["--filter", "gt(n,0)"], &["--hub", &hub_url]] {
        let before = other_hub.posts().len();
        let arguments = [&["listen", &foreign_topic], more].concat();
        assert_mentions(world.run_failing(&arguments).await, "is not HUB_URL");
        assert_eq!(other_hub.posts().len(), before + 1);
        assert!(!last_body(&other_hub).contains(keys::SUBSCRIBE_TOKEN));
    }
    world
        .run_failing(&["listen", &foreign_topic, "--token", "for-that-hub"])
        .await;
    assert_mentions(last_body(&other_hub), "hub.token=for-that-hub");

    let own_hub = Server::new().await;
    own_hub.on_post(move |_| Answer::status(307).header("location", &hub_url));
    world.set(&[(
        "HUB_URL",
        &format!("{}/api/subscriptions", own_hub.origin()),
    )]);
    world.hub_url = format!("{}/api/subscriptions/", own_hub.origin());
    world.offer_every_topic(&world.publisher);
    let before = other_hub.posts().len();
    world.run_failing(&["listen", &world.topic(TOPIC)]).await;
    assert_mentions(last_body(&own_hub), keys::SUBSCRIBE_TOKEN);
    assert_eq!(other_hub.posts().len(), before);
}
