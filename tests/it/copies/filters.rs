//! A copy of what passes a custom event's filter.

use super::*;

#[tokio::test]
async fn a_correction_out_of_a_filter_is_a_delete_only_to_those_who_take_deletes() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let high = world.filtered(&world.topic(ALL), "gt(result,6)").await;
    let mirror = world.subscribe(&high, MIRROR).await;
    let other = world.subscribe(&high, &[]).await;
    let corrected = frost.observe(&gauge, 9);
    mirror.receives(1).await;
    frost.patch(&corrected, json!({"result": 5}));
    frost.announce(&corrected, &[ALL]).await;
    mirror.receives(2).await;
    frost.observe(&gauge, 7);
    until_equal(&mirror, &frost, &format!("{ALL}?$filter=result gt 6")).await;
    let posts = other.receives(2).await;
    assert_eq!([0, 1].map(|it| posts[it].json()["result"].clone()), [9, 7]);
}
