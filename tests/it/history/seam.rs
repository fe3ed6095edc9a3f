//! Where a history meets the live events: no gap, and no repeat.

use super::site::*;
use crate::support::frost::{Ids, Kind, Options, bodies};
use crate::support::*;

on_both_stores!(
    async fn writes_while_a_history_is_paged_leave_no_gap_and_no_repeat(world: World) {
        let site = Site::new(&mut world, Options::with_pages_of(3));
        let frost = &site.frost;
        let late_behind = frost.reserve(Kind::Observation);
        let late_ahead = frost.reserve(Kind::Observation);
        let stored = site.observe_minutes([1, 2, 3, 4, 5, 6, 8, 9]);
        let _hub = world.start().await;
        let paging = frost.hang(LATER_PAGE);
        let subscriber = world.subscribe(ALL, &[EVERYTHING]).await;
        gets(&subscriber, 1..=3).await;

        for (reserved, result) in [(&late_behind, 0), (&late_ahead, 7)] {
            let body = bodies::observation_at(&site.gauge, result, &minute(result));
            frost.commit(reserved, body);
            frost.announce(reserved, &[ALL]).await;
        }
        frost.delete(&stored[0]);
        frost.delete(&stored[6]);
        let new_but_old = frost.observe_at(&site.gauge, 10, &minute(6));
        frost.announce(&new_but_old, &[ALL]).await;
        paging.cancel();
        gets(&subscriber, [1, 2, 3, 4, 5, 6, 7, 9, 0, 10]).await;

        // As repairs, long after the history had them. Only a changed one is news.
        frost.announce(&stored[1], &[ALL]).await;
        frost.patch(&stored[2], json!({"result": 11}));
        frost.announce(&stored[2], &[ALL]).await;
        gets(&subscriber, [1, 2, 3, 4, 5, 6, 7, 9, 0, 10, 11]).await;
    }
);

#[tokio::test]
async fn repeats_with_uuids_are_known_after_a_restart() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Uuids,
        ..Options::with_pages_of(2)
    };
    let site = Site::new(&mut world, options);
    let stored = site.observe_minutes(0..5);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[EVERYTHING]).await;
    gets(&subscriber, 0..5).await;
    hub.stop().await;

    let _hub = world.start().await;
    site.frost.announce(&stored[3], &[ALL]).await;
    site.observe_live(5, ALL).await;
    gets(&subscriber, 0..=5).await;
}

#[tokio::test]
async fn an_observation_that_is_deleted_and_stored_again_is_no_repeat() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::without_mqtt_creation());
    let stored = site.observe_minutes(0..2);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[EVERYTHING]).await;
    gets(&subscriber, 0..2).await;
    let delete = json!({"@iot.id": stored[0].id.json(), "result": 50});
    world.broker.publish(ALL, [delete.to_string()]).await;
    gets(&subscriber, [0, 1, 50]).await;
    site.frost.announce(&stored[0], &[ALL]).await;
    site.frost.announce(&stored[1], &[ALL]).await;
    world.holds_events(3).await;
    hub.stop().await;

    let delivered = subscriber.accepted().len();
    world.set_changes(&["delete", "create", "create"]).await;
    world
        .query("UPDATE hub_subscriptions SET position = 0")
        .await;
    let _hub = world.start().await;
    site.observe_live(2, ALL).await;
    let posts = subscriber.receives(delivered + 2).await;
    assert_eq!(results(&posts[delivered..]), [0, 2]);
}
