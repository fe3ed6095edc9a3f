//! Kinds of change: how each reader is told of them, and picks among them.

use crate::support::checks::assert_mentions;
use crate::support::process::Process;
use crate::support::received::Received;
use crate::support::reply::Reply;
use crate::support::*;

const PLANT: &str = "plant/line1";
const EVERY_KIND: &str = "create,update,delete";
const FROM_THE_START: (&str, &str) = ("hub.since", "0");

/// Starts a hub whose log has these events, and returns it with a subscriber
/// that has had none of them.
async fn log_of(world: &World, events: &[(&str, Value)]) -> (Process, Subscriber) {
    let mut hub = world.start().await;
    let waiting = world.subscribe(PLANT, &[]).await;
    world.act(&waiting, "pause", None).await;
    world.shows(&waiting, "state", "paused").await;
    // The worker hears of the pause a little later than the store.
    hub.stop().await;

    let mut hub = world.start().await;
    let payloads = events.iter().map(|(_, payload)| payload.to_string());
    world.broker.publish(PLANT, payloads).await;
    world.holds_events(events.len() as u64).await;
    hub.stop().await;
    let changes: Vec<_> = events.iter().map(|(change, _)| *change).collect();
    world.set_changes(&changes).await;
    (world.start().await, waiting)
}

async fn position_of_first(world: &World) -> u64 {
    world.logged_after(0).await[0].position
}

fn one_of_each() -> Vec<(&'static str, Value)> {
    let kinds = ["create", "update", "delete", "delete", "", "create"];
    let numbered = kinds.into_iter().zip(0..);
    numbered.map(|(kind, n)| (kind, json!({"n": n}))).collect()
}

fn kinds(posts: &[Received]) -> Vec<&str> {
    posts.iter().map(|it| it.header("x-hub-change")).collect()
}

on_both_stores!(
    async fn a_subscriber_gets_the_kinds_that_it_asks_for(world: World) {
        let (_hub, waiting) = log_of(&world, &one_of_each()).await;
        let plain = world.subscribe(PLANT, &[FROM_THE_START]).await;
        plain.receives_numbers([0, 1, 4, 5]).await;
        assert_eq!(kinds(&plain.accepted()), ["create", "update", "", "create"]);
        world.shows(&plain, "changes", "create,update").await;

        let deletes = [FROM_THE_START, ("hub.changes", "delete")];
        let deletes = world.subscribe(PLANT, &deletes).await;
        deletes.receives_numbers([2, 3]).await;
        world.shows(&deletes, "lag", 0).await;

        let in_batches = [("hub.changes", EVERY_KIND), ("hub.batch_size", "10")];
        world.renew(&waiting, PLANT, &in_batches).await;
        world.act(&waiting, "resume", None).await;
        let posts = waiting.receives(3).await;
        let batches: Vec<_> = posts.iter().map(Received::numbers).collect();
        assert_eq!(batches, [[0, 1], [2, 3], [4, 5]]);
        assert_eq!(kinds(&posts), ["", "delete", ""]);
        world.shows(&waiting, "changes", EVERY_KIND).await;

        let unknown = [("hub.changes", "create,remove")];
        let reply = world.ask("subscribe", &plain, PLANT, &unknown).await;
        assert_eq!(reply.status, 400);
        assert_mentions(&reply.text, "hub.changes");
    }
);

#[tokio::test]
async fn a_renewal_without_deletes_drops_the_one_that_is_being_retried() {
    let world = World::new(Store::Sqlite).await;
    let (_hub, _) = log_of(&world, &one_of_each()[2..]).await;
    let subscriber = Subscriber::new().await;
    subscriber.answer(503);
    let every_kind = [FROM_THE_START, ("hub.changes", EVERY_KIND)];
    world.renew(&subscriber, PLANT, &every_kind).await;
    world.shows(&subscriber, "state", "inactive").await;
    world.renew(&subscriber, PLANT, &[]).await;
    until("data is tried", async || {
        subscriber.posts().iter().any(|post| post.numbers() == [4])
    })
    .await;
    subscriber.answer(200);
    subscriber.receives(2).await;
    let mut numbers = subscriber.numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, [4, 5]);
}

#[tokio::test]
async fn streams_exports_and_declared_files_pick_too() {
    let world = World::new(Store::Sqlite).await;
    let (_hub, _) = log_of(&world, &one_of_each()).await;
    let mut plain = world.stream(PLANT, &[("since", "0")]).await;
    for n in [0, 1, 4, 5] {
        let block = plain.next().await.unwrap();
        assert_eq!((block.event.as_str(), block.json()), ("", json!({"n": n})));
    }
    let first = position_of_first(&world).await;
    let with_deletes = [("since", &*first.to_string()), ("changes", "update,delete")];
    let mut with_deletes = world.stream(PLANT, &with_deletes).await;
    let mut text = String::new();
    while !text.contains(r#"{"n":2}"#) {
        let chunk = with_deletes.response.chunk().await.unwrap().unwrap();
        text += str::from_utf8(&chunk).unwrap();
    }
    assert_mentions(&text, &format!("id: {}\nchange: update\ndata: ", first + 1));
    assert_mentions(
        &text,
        &format!("id: {}\nchange: delete\nevent: delete\ndata: ", first + 2),
    );

    let topic = world.topic(PLANT);
    let lines = world.run_ok(&["export", &topic]).await;
    let change_of = |line| serde_json::from_str::<Value>(line).unwrap()["change"].clone();
    let changes: Value = lines.lines().map(change_of).collect();
    assert_eq!(changes, json!(["create", "update", null, "create"]));
    let csv = ["export", &topic, "--csv", "--changes", "delete"];
    let csv = world.run_ok(&csv).await;
    let last_cells: Vec<_> = csv.lines().flat_map(|it| it.rsplit(',').next()).collect();
    assert_eq!(last_cells, ["change", "delete", "delete"]);

    let declared = Subscriber::new().await;
    let file = json!({"notifyUrl": declared.url, "topic": topic, "changes": ["delete"]});
    world.write("subs/a.json", file.to_string());
    world.run_ok(&["apply", "subs"]).await;
    let from_the_start = Some(json!({"since": 0}));
    world.act(&declared, "replay", from_the_start).await;
    declared.receives_numbers([2, 3]).await;
}

#[tokio::test]
async fn a_custom_event_passes_a_bare_delete_as_it_is_and_compares_with_none() {
    let world = World::new(Store::Sqlite).await;
    let events = [
        ("create", json!({"id": 1, "result": 5})),
        ("delete", json!({"@iot.id": 7, "@iot.selfLink": "x"})),
        ("create", json!({"id": 2, "result": 5})),
        ("delete", json!({"id": 8, "result": 0})),
        ("create", json!({"id": 3, "result": 6})),
    ];
    let (_hub, _) = log_of(&world, &events).await;
    let definition = json!({
        "source": world.topic(PLANT),
        "filter": "gt(result,1)",
        "attributePaths": ["result"],
        "onlyOnChange": true,
    });
    let request = world.client.post(world.url("/api/custom-events"));
    let defined = Reply::to(request.json(&definition)).await.json();
    let url = defined["url"].as_str().unwrap();

    let every_kind = [FROM_THE_START, ("hub.changes", EVERY_KIND)];
    let posts = world.subscribe(url, &every_kind).await.receives(3).await;
    let positions: Vec<_> = posts.iter().map(Received::position).collect();
    let first = position_of_first(&world).await;
    assert_eq!(positions, [first, first + 1, first + 4]);
    assert_eq!(posts[1].json(), events[1].1);

    let after_the_delete = world
        .subscribe(url, &[("hub.since", &(first + 1).to_string())])
        .await;
    assert_eq!(after_the_delete.receives(1).await[0].position(), first + 4);
}
