//! A history that is sent again: on request, after a restore and after an accepted loss.

use super::*;
use crate::backup::copy_store;
use crate::support::checks::assert_mentions;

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
