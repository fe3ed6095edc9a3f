//! A feed's URL, its preview and its life.

use http::Method;

use super::*;

#[tokio::test]
async fn the_preview_pages_through_the_datastreams_with_their_latest_values() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauges = frost.station("west", 5).datastreams;
    frost.datastream("east");
    frost.observe_at(&gauges[4], 2, "2026-01-02T00:00:00Z");
    frost.observe_at(&gauges[4], 1, "2026-01-01T00:00:00Z");
    let _hub = world.start().await;
    let first = world.get(&path(&[WEST])).await;
    checks::assert_mentions(
        first.header("link"),
        &format!("<{}>; rel=\"self\"", feed(&world, &[WEST])),
    );
    let first = first.json();
    assert_eq!(first["count"], 5);
    assert_eq!(
        checks::column(first["datastreams"].as_array().unwrap(), "latest"),
        json!([null, null, null])
    );

    let next = first["next"]
        .as_str()
        .unwrap()
        .strip_prefix(&world.url(""))
        .unwrap();
    let second = world.get(next).await.json();
    assert_eq!(second["datastreams"][1]["latest"]["result"], 2);
    assert_eq!(second["datastreams"][1]["Thing"]["name"], "west");
    assert_eq!(second["next"], Value::Null);
    assert_eq!(world.items("/ops/topics").await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_mistake_is_named_in_the_preview_and_to_a_subscriber() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world);
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    for (option, named) in [
        (("wen", "x"), "wen"),
        (("when", "gt(result"), "wrong when"),
        (("every", "soon"), "wrong every"),
    ] {
        let asked = world
            .ask("subscribe", &subscriber, &feed(&world, &[option]), &[])
            .await;
        for reply in [world.get(&path(&[option])).await, asked] {
            assert_eq!(reply.status, 400);
            checks::assert_mentions(reply.text, named);
        }
    }
    let misspelt = [("datastreams", "nmae eq 'x'")];
    let preview = world.get(&path(&misspelt)).await;
    assert_eq!(preview.status, 400);
    checks::assert_mentions(preview.text, "nmae");
    checks::assert_mentions(world.denial(&feed(&world, &misspelt), &[]).await, "nmae");
    assert_eq!(world.get("/feeds/other").await.status, 404);
}

#[tokio::test]
async fn spellings_are_one_feed_under_the_quota_which_ends_after_its_last_reader() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world);
    world.set(&[("HUB_MAX_FEEDS", "1"), ("HUB_FEED_LINGER", "1s")]);
    let _hub = world.start().await;
    let spelled = feed(&world, &[WEST, ("every", "1m")]);
    let subscriber = world.subscribe(&spelled, &[]).await;
    let respelled = [
        ("every", "60s"),
        ("datastreams", "( Thing/name  eq 'west' )"),
    ];
    world
        .renew(&subscriber, &feed(&world, &respelled), &[])
        .await;
    assert_eq!(world.items("/ops/subscriptions").await.len(), 1);
    checks::assert_mentions(world.denial(&feed(&world, &[]), &[]).await, "HUB_MAX_FEEDS");

    world
        .ops(Method::DELETE, &world.path_of(&subscriber).await, None)
        .await;
    world.holds(0, "hub_feed_states").await;
    world.subscribe(&feed(&world, &[]), &[]).await;
}

#[tokio::test]
async fn turning_feeds_off_ends_their_subscriptions() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world);
    let mut hub = world.start().await;
    world.subscribe(&feed(&world, &[]), &[]).await;
    hub.stop().await;
    world.set(&[("STA_FEEDS", "false")]);
    let _hub = world.start().await;
    world.lists(0, "/ops/subscriptions").await;
    checks::assert_mentions(world.denial(&feed(&world, &[]), &[]).await, "has no feeds");
    assert_eq!(world.get(&path(&[])).await.status, 403);
}
