//! Subscriptions without a callback.

use http::Method;

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::reply::Reply;
use crate::support::world::Pairs;

struct Pull<'w> {
    world: &'w World,
    url: String,
    path: String,
}

impl<'w> Pull<'w> {
    async fn new(world: &'w World, body: Value) -> Self {
        let reply = Reply::to(world.client.post(world.url("/api/pulls")).json(&body)).await;
        assert_eq!(reply.status, 201, "{reply:?}");
        Self {
            world,
            url: reply.json()["url"].as_str().unwrap().to_owned(),
            path: format!("/ops/subscriptions/{}", reply.json()["id"]),
        }
    }

    async fn read(&self, parameters: Pairs<'_>) -> Reply {
        Reply::to(self.world.client.get(&self.url).query(parameters)).await
    }

    async fn read_after(&self, earlier: &Reply) -> Reply {
        self.read(&[("offset", offset(earlier))]).await
    }

    async fn lags_by(&self, events: u64) {
        until(&format!("{events} events wait"), async || {
            self.world.ops(Method::GET, &self.path, None).await.json()["lag"] == events
        })
        .await;
    }
}

fn offset(reply: &Reply) -> &str {
    reply.header("stream-next-offset")
}

fn each(reply: &Reply, member: &str) -> Value {
    let items = reply.json();
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["data"][member].clone())
        .collect()
}

on_both_stores!(
    async fn a_job_without_state_gets_what_it_has_not_acknowledged(world: World) {
        let mut hub = world.start().await;
        let pull = Pull::new(&world, json!({"topic": world.topic(TOPIC)})).await;
        world.broker.publish(TOPIC, numbered(0..2)).await;
        pull.lags_by(2).await;
        let first = pull.read(&[]).await;
        assert_eq!(each(&first, "n"), json!([0, 1]));
        assert_eq!(first.header("stream-up-to-date"), "true");
        assert_eq!(pull.read(&[("offset", "-1")]).await.text, first.text);
        assert_eq!(pull.read_after(&first).await.text, "[]");

        hub.stop().await;
        world.broker.publish(TOPIC, numbered(2..3)).await;
        let _hub = world.start().await;
        pull.lags_by(1).await;
        let second = pull.read(&[]).await;
        assert_eq!(each(&second, "n"), json!([2]));
        assert!(offset(&second) > offset(&first));
        for (position, state) in [(2, "acknowledged"), (world.head().await, "waiting")] {
            let traced = world
                .items(&format!("/ops/trace?position={position}"))
                .await;
            assert_eq!(traced[0]["deliveries"][0]["state"], state);
        }

        let poll = [("offset", offset(&second)), ("live", "long-poll")];
        let publish = async {
            pull.lags_by(0).await;
            world.broker.publish(TOPIC, numbered(3..4)).await;
        };
        let (third, ()) = tokio::join!(pull.read(&poll), publish);
        assert_eq!(each(&third, "n"), json!([3]));

        let replay = format!("{}/replay", pull.path);
        world
            .ops(Method::POST, &replay, Some(json!({"since": 1})))
            .await;
        assert_eq!(each(&pull.read_after(&third).await, "n"), json!([1, 2, 3]));
        assert_eq!(Reply::to(world.client.delete(&pull.url)).await.status, 204);
        assert_eq!(pull.read(&[]).await.status, 404);
    }
);

#[tokio::test]
async fn a_history_comes_in_pages_and_an_offset_holds_only_for_its_pull() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(3));
    frost.observe_many(&frost.datastream("gauge"), 0..7);
    let _hub = world.start().await;
    let body = json!({"topic": world.topic(ALL), "history": "2000-01-01T00:00:00Z"});
    let pull = Pull::new(&world, body.clone()).await;
    let mut reply = pull.read(&[]).await;
    let other = Pull::new(&world, body).await;
    assert_eq!(other.read_after(&reply).await.status, 400);

    let mut results = Vec::new();
    loop {
        results.extend(each(&reply, "result").as_array().unwrap().clone());
        if reply.header("stream-up-to-date") == "true" {
            break;
        }
        reply = pull.read_after(&reply).await;
    }
    assert_eq!(results, [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_pull_needs_its_key_and_ends_with_its_grant() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let key = world
        .key("Owner", json!({"topics": [world.topic("a")]}))
        .await;
    let other = world.key("Other", json!({})).await;
    let outside = json!({"topic": world.topic("b")});
    let refusal = world
        .with_key(&key, Method::POST, "/api/pulls", Some(outside))
        .await;
    assert_eq!(refusal.status, 403);

    let pull = Pull::new(
        &world,
        json!({"topic": world.topic("a"), "token": key.token}),
    )
    .await;
    assert_eq!(pull.read(&[]).await.status, 401);
    assert_eq!(pull.read(&[("token", &other.token)]).await.status, 403);
    assert_eq!(pull.read(&[("token", &key.token)]).await.status, 200);
    world
        .change_key(&key, json!({"topics": [world.topic("b")]}))
        .await;
    world.lists(0, "/ops/subscriptions").await;
    assert_eq!(pull.read(&[("token", &key.token)]).await.status, 404);
}

#[tokio::test]
async fn one_that_goes_unread_ends_with_an_incident_for_its_events() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let _hub = world.start().await;
    let pull = Pull::new(&world, json!({"topic": world.topic("plain")})).await;
    world.broker.publish("plain", numbered(0..1)).await;
    world.lists(0, "/ops/subscriptions").await;
    assert_mentions(pull.read(&[]).await.text, "went unread");
    until("the loss is recorded", async || {
        world.count("hub_incidents WHERE kind = 'gap'").await > 0
    })
    .await;
}

/// As a job without state does it, which stops at an empty reply.
async fn read_all(pull: &Pull<'_>) -> Vec<Value> {
    let mut items = Vec::new();
    let mut reply = pull.read(&[]).await;
    while reply.text != "[]" {
        assert_eq!(reply.status, 200, "{reply:?}");
        items.extend(reply.json().as_array().unwrap().iter().cloned());
        reply = pull.read_after(&reply).await;
    }
    items
}

#[tokio::test]
async fn what_a_resync_has_brought_does_not_go_on_waiting() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    frost.observe(&gauge, 0);
    let _hub = world.start().await;
    let pull = Pull::new(&world, json!({"topic": world.topic(ALL), "history": "all"})).await;
    assert_eq!(read_all(&pull).await.len(), 1);

    let resync = format!("{}/resync", pull.path);
    world.ops(Method::POST, &resync, None).await;
    frost.observe_many(&gauge, 1..3);
    pull.lags_by(2).await;
    assert_eq!(read_all(&pull).await.len(), 3);
    pull.lags_by(0).await;
}

#[tokio::test]
async fn a_resync_that_has_waited_for_a_catch_up_follows_it_at_once() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    frost.observe(&gauge, 0);
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let _hub = world.start().await;
    let pull = Pull::new(&world, json!({"topic": world.topic(ALL), "history": "all"})).await;
    read_all(&pull).await;
    frost.observe(&gauge, 1);
    pull.lags_by(1).await;
    let keep_alive = until("retention has overtaken it", async || {
        pull.read(&[]).await.status != 200
    });
    tokio::select! {
        () = world.holds_events(0) => {}
        () = keep_alive => panic!("the pull cannot be read"),
    }
    let caught_up = pull.read(&[]).await;
    assert_eq!(each(&caught_up, "result"), json!([1]));

    let resync = format!("{}/resync", pull.path);
    world.ops(Method::POST, &resync, None).await;
    let again = pull.read_after(&caught_up).await;
    assert_eq!(each(&again, "result"), json!([0, 1]));
}

on_both_stores!(
    async fn a_replay_that_is_trimmed_before_it_is_acknowledged_is_caught_up(world: World) {
        let frost = frost(&mut world, Options::default());
        let mut hub = world.start().await;
        let pull = Pull::new(&world, json!({"topic": world.topic(ALL)})).await;
        let observation = frost.observe(&frost.datastream("gauge"), 1);
        pull.lags_by(1).await;
        frost.patch(&observation, json!({"result": 2}));
        frost.announce(&observation, &[ALL]).await;
        pull.lags_by(2).await;
        read_all(&pull).await;
        let replay = format!("{}/replay", pull.path);
        world
            .ops(Method::POST, &replay, Some(json!({"since": 0})))
            .await;
        assert_eq!(each(&pull.read(&[]).await, "result"), json!([1, 2]));

        let Pull { url, path, .. } = pull;
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        let pull = Pull {
            world: &world,
            url,
            path,
        };
        world.holds_events(0).await;
        assert_eq!(each(&pull.read(&[]).await, "result"), json!([2]));
    }
);

#[tokio::test]
async fn a_resync_shows_as_soon_as_it_is_asked_for() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    frost.observe(&frost.datastream("gauge"), 0);
    let _hub = world.start().await;
    let pull = Pull::new(&world, json!({"topic": world.topic(ALL), "history": "all"})).await;
    read_all(&pull).await;
    let resync = format!("{}/resync", pull.path);
    world.ops(Method::POST, &resync, None).await;
    let record = world.ops(Method::GET, &pull.path, None).await.json();
    assert_mentions(&record["diagnosis"], "resync");
}

#[tokio::test]
async fn what_a_catch_up_cannot_bring_of_a_datastream_that_has_left_is_a_loss() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("in");
    let mut hub = world.start().await;
    let feed = world.url("/feeds/default?datastreams=name%20eq%20'in%200'");
    let mirror = world.subscribe(&feed, MIRROR).await;
    let webhook = world.subscribe(&feed, &[]).await;
    let Pull { url, path, .. } = Pull::new(&world, json!({"topic": feed})).await;
    world.act(&webhook, "pause", None).await;
    frost.observe(&gauge, 1);
    mirror.receives(1).await;
    world.act(&mirror, "pause", None).await;
    frost.patch(&gauge, json!({"name": "out 0"}));
    world.shows(&mirror, "lag", 1).await;
    hub.stop().await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let mut hub = world.start().await;
    world.holds_events(0).await;
    hub.stop().await;
    world.set(&[("HUB_RETENTION_AGE", "1h")]);
    let _hub = world.start().await;

    world.act(&mirror, "resume", None).await;
    until("the mirror is empty", async || copy(&mirror).is_empty()).await;
    world.act(&webhook, "resume", None).await;
    world.shows(&webhook, "concerns", json!(["lost"])).await;
    let world = &world;
    let pull = Pull { world, url, path };
    let items = read_all(&pull).await;
    assert_eq!(
        Vec::from_iter(items.iter().map(|it| &it["type"])),
        ["websub-hub.gap"]
    );
    world.shows(&mirror, "health", "fine").await;
    frost.observe(&frost.datastream("in"), 2);
    assert!(webhook.receives(1).await[0].gap().is_some());
}
