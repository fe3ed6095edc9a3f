//! The publisher's newest entities are all gone at once, as after a restore.

use super::*;
use crate::support::browser::Browser;
use crate::support::checks::assert_mentions;
use crate::support::frost::bodies;
use crate::support::world::OPS_TOKEN;

const ACCEPT: &str = "/ops/publishers/default/accept-loss";

/// A mirror of 70 Observations, of which the newest 60 have vanished. It returns those.
async fn mirror_with_deletes_held(
    world: &World,
    frost: &Frost,
    gauge: &Entity,
) -> (Subscriber, Vec<Entity>) {
    let mirror = world.subscribe(ALL, EVERY_CHANGE).await;
    let lost = frost.observe_many(gauge, 0..70).split_off(10);
    mirror.receives(70).await;
    vanish(world, frost, &lost, &mirror).await;
    (mirror, lost)
}

async fn vanish(world: &World, frost: &Frost, lost: &[Entity], subscriber: &Subscriber) {
    frost.delete_many(lost);
    until("its health says so", async || {
        world.record(subscriber).await["concerns"]
            .to_string()
            .contains("deletes_held")
    })
    .await;
}

on_both_stores!(
    async fn no_deletes_go_out_until_an_operator_accepts_the_loss(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        let mut hub = world.start().await;
        assert_mentions(
            world.run_failing(&["accept-loss"]).await,
            "holding back no deletes",
        );
        assert_mentions(
            world.run_failing(&["accept-loss", "x"]).await,
            "no publisher named x",
        );

        let (mirror, _) = mirror_with_deletes_held(&world, &frost, &gauge).await;
        let incidents = world.lists(1, "/ops/incidents?kind=vanished").await;
        assert_mentions(&incidents[0]["detail"], "websub-hub accept-loss default");
        assert_eq!(world.metric("websub_deletes_held").await, 1.0);
        world.shows(&mirror, "lag", 0).await;
        hub.stop().await;

        let _hub = world.start().await;
        let new = frost.observe(&gauge, "new");
        mirror.receives(71).await;
        assert_eq!(changes(&mirror)[70..], [change("create", &new)]);

        world.run_ok(&["accept-loss"]).await;
        mirror.receives(131).await;
        assert_eq!(copy(&mirror).as_object().unwrap().len(), 11);
        world.shows(&mirror, "health", "fine").await;
    }
);

#[tokio::test]
async fn it_ends_by_itself_when_the_entities_are_back_and_none_comes_again() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let (mirror, lost) = mirror_with_deletes_held(&world, &frost, &gauge).await;

    let release = frost.hang("");
    for (observation, post) in lost.iter().zip(&mirror.accepted()[10..]) {
        let sent = post.json();
        let time = sent["phenomenonTime"].as_str().unwrap();
        frost.commit(
            observation,
            bodies::observation_at(&gauge, sent["result"].clone(), time),
        );
    }
    release.cancel();
    world.shows(&mirror, "health", "fine").await;
    until_checked(&world, &mirror).await;
    assert_eq!(mirror.accepted().len(), 70);
    assert_eq!(
        world.ops(http::Method::POST, ACCEPT, None).await.status,
        409
    );
}

#[tokio::test]
async fn the_console_accepts_a_loss_once_that_is_confirmed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let (mirror, _) = mirror_with_deletes_held(&world, &frost, &gauge).await;

    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    browser.shows("No deletes of default are sent").await;
    browser.shows("misses 60 Observations").await;
    browser.click_on("Accept the loss").await;
    browser.click_on("Yes, accept the loss of 60").await;
    browser.shows("accepted the loss at default").await;
    mirror.receives(130).await;
}

#[tokio::test]
async fn a_reused_id_reaches_those_who_take_only_creates_and_select_no_time() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let topic = format!("{ALL}?$select=id,result");
    let creates = world.subscribe(&topic, &[("hub.changes", "create")]).await;
    let lost = frost.observe_many(&gauge, 0..70).split_off(10);
    creates.receives(70).await;
    vanish(&world, &frost, &lost, &creates).await;

    let _never = frost.hang("");
    frost.commit(&lost[0], bodies::observation(&gauge, "new"));
    frost.announce(&lost[0], &[&topic]).await;
    assert_eq!(creates.receives(71).await[70].json()["result"], "new");
}

#[tokio::test]
async fn a_resync_that_cannot_end_yet_says_so() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let with_marks = [
        ("hub.changes", "create,update,delete,resync"),
        ("hub.history", "all"),
    ];
    let of_topic = world.subscribe(ALL, &with_marks).await;
    let of_feed = world
        .subscribe(&world.url("/feeds/default"), &with_marks)
        .await;
    mirror_with_deletes_held(&world, &frost, &gauge).await;
    for mirror in [&of_topic, &of_feed] {
        vanish(&world, &frost, &[], mirror).await;
        let reply = world.act(mirror, "resync", None).await;
        assert_mentions(&reply.text, "cannot end while deletes are held");
    }
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    browser.open(&world.url("/console/subscriptions/1")).await;
    browser.click("[value=resync]").await;
    browser.shows("Nothing has been done yet").await;
}
