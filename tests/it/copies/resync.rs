//! A history that is sent again: on request, after a restore and after an accepted loss.

use super::*;
use crate::backup::copy_store;
use crate::support::browser::Browser;
use crate::support::checks::assert_mentions;
use crate::support::world::OPS_TOKEN;

async fn has_lost(world: &World, subscriber: &Subscriber) -> bool {
    let record = world.record(subscriber).await;
    record["concerns"].to_string().contains("lost")
}

/// A resync counts once its end is stored.
async fn until_made_up_for(world: &World, subscriber: &Subscriber) {
    until("nothing counts as lost", async || {
        !has_lost(world, subscriber).await
    })
    .await;
}

#[tokio::test]
async fn a_resync_has_marks_for_those_that_ask_and_needs_a_history() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    frost.observe_many(&frost.datastream("gauge"), 0..3);
    let _hub = world.start().await;
    let with_marks = world.subscribe(ALL, MIRROR).await;
    let without_marks = world.subscribe(ALL, &MIRROR[1..]).await;
    let live = world.subscribe(ALL, &[]).await;
    assert_eq!(world.act(&live, "resync", None).await.status, 409);

    for subscriber in [&with_marks, &without_marks] {
        subscriber.receives(3).await;
        assert_eq!(world.act(subscriber, "resync", None).await.status, 202);
    }
    let posts = with_marks.receives(8).await;
    assert_eq!(posts[3].json(), json!({"resync": "begin"}));
    assert_eq!(posts[7].json(), json!({"resync": "end"}));
    assert_ne!(posts[0].header("webhook-id"), posts[4].header("webhook-id"));
    without_marks.receives(6).await;
    assert!(marks(&without_marks).is_empty());
}

#[tokio::test]
async fn a_resync_makes_up_for_a_loss_unless_it_lacks_deletes_or_older_rows() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let with_deletes = [
        ("hub.changes", "create,update,delete"),
        ("hub.history", "all"),
    ];
    let mirror = world.subscribe(ALL, MIRROR).await;
    let without_marks = world.subscribe(ALL, &with_deletes).await;
    let of_all = world.subscribe(ALL, &[("hub.history", "all")]).await;
    let from_a_time = world.subscribe(ALL, &MIRROR[1..]).await;
    let cases = [
        (&mirror, false),
        (&of_all, false),
        (&without_marks, true),
        (&from_a_time, true),
    ];
    for (subscriber, _) in cases {
        subscriber.on_post(|_| Answer::status(503));
    }
    frost.observe(&gauge, 1);
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;

    for (subscriber, stays) in cases {
        world.shows(subscriber, "state", "inactive").await;
        world.act(subscriber, "skip", None).await;
        let set_aside = format!("{}/set-aside", world.path_of(subscriber).await);
        world.ops(http::Method::DELETE, &set_aside, None).await;
        assert!(has_lost(&world, subscriber).await);

        world.shows(subscriber, "lag", 0).await;
        subscriber.on_post(|_| Answer::status(200));
        world.act(subscriber, "resync", None).await;
        world.act(subscriber, "resume", None).await;
        until_equal(subscriber, &frost, ALL).await;
        until("the resync is sent", async || {
            let history = &world.record(subscriber).await["history"];
            history["observations"] == 1 && history["complete"] == true
        })
        .await;
        assert_eq!(has_lost(&world, subscriber).await, stays);
        browser.open(&world.url("/console/")).await;
        let overview = browser.text_of("main").await;
        assert_eq!(overview.contains("Events were lost"), stays);
    }
}

#[tokio::test]
async fn a_gap_that_has_brought_a_resync_is_no_loss() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    world.set(&[("HUB_RETENTION_AGE", "1s"), ("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, MIRROR).await;
    subscriber.answer(503);
    // It holds the first in memory, and has yet to read the second.
    frost.announce(&frost.observe(&gauge, 1), &[ALL]).await;
    world.shows(&subscriber, "state", "inactive").await;
    frost.announce(&frost.observe(&gauge, 2), &[ALL]).await;
    world.holds(1, "hub_log WHERE head = 2").await;
    world.holds_events(0).await;

    subscriber.answer(200);
    until_equal(&subscriber, &frost, ALL).await;
    world.lists(1, "/ops/incidents?kind=gap").await;
    assert_eq!(marks(&subscriber), ["begin", "end"]);
    until_made_up_for(&world, &subscriber).await;
    let record = world.record(&subscriber).await;
    assert_mentions(&record["diagnosis"], "a resync has since");
}

on_both_stores!(
    async fn a_restore_is_noticed_and_the_copy_loses_what_came_and_went_since(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        frost.observe(&gauge, 1);
        let mut hub = world.start().await;
        let key = world.key("Revoked later", json!({})).await;
        let subscriber = world.subscribe(ALL, MIRROR).await;
        until_equal(&subscriber, &frost, ALL).await;
        copy_store(&mut world).await;
        world.ops(http::Method::DELETE, &key.path(), None).await;
        let fleeting = frost.observe(&gauge, 2);
        let last_position = subscriber.receives(2).await[1].position();
        hub.stop().await;

        frost.delete(&fleeting);
        let mut hub = world.start().await;
        until_equal(&subscriber, &frost, ALL).await;
        assert_eq!(marks(&subscriber), ["begin", "end"]);
        let incident = &world.lists(1, "/ops/incidents?kind=gap").await[0];
        assert_mentions(&incident["detail"], "restored");
        assert_mentions(&incident["detail"], "Revoked later");
        frost.observe(&gauge, 3);
        until_equal(&subscriber, &frost, ALL).await;
        let post = subscriber.accepted().pop().unwrap();
        assert!(post.position() > last_position);
        assert!(post.gap().unwrap().contains(&last_position));
        until_made_up_for(&world, &subscriber).await;

        hub.stop().await;
        let _hub = world.start().await;
        frost.observe(&gauge, 4);
        until_equal(&subscriber, &frost, ALL).await;
        assert_eq!(marks(&subscriber).len(), 2, "a restart is no restore");
        assert_eq!(subscriber.accepted().pop().unwrap().gap(), None);
    }
);

#[tokio::test]
async fn a_resync_does_not_end_on_an_empty_publisher_until_the_loss_is_accepted() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let stored = frost.observe_many(&gauge, 0..20);
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, MIRROR).await;
    until_equal(&subscriber, &frost, ALL).await;
    world.holds(1, "hub_ledger").await;

    frost.delete_many(&stored);
    world.lists(1, "/ops/incidents?kind=vanished").await;
    world.act(&subscriber, "resync", None).await;
    until("the resync waits", async || {
        !world.record(&subscriber).await["history"]["error"].is_null()
    })
    .await;
    assert_eq!(copy(&subscriber).len(), 20);

    world.run_ok(&["accept-loss"]).await;
    until_equal(&subscriber, &frost, ALL).await;
}
