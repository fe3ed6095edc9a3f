//! A topic whose repairs the first release had begun.

use super::*;

on_both_stores!(
    async fn what_its_sweeps_had_yet_to_fetch_arrives_and_nothing_twice(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(3));
        world.set(&[("STA_BACKFILL", "false")]);
        let gauge = frost.datastream("gauge");
        let topic = observations_of(&gauge);
        let swept = frost.observe(&gauge, "swept");
        let mut hub = world.start().await;
        let subscriber = world.subscribe(&topic, &[]).await;
        frost.observe(&gauge, "missed");
        frost
            .announce(&frost.observe(&gauge, "live"), &[&topic])
            .await;
        subscriber.receives(1).await;
        hub.stop().await;
        let mark = json!({"at": now(), "highest_id": swept.id.json(), "position": 0});
        let progress = json!({"first_id": 0, "marks": [mark], "saw_old_ids": false});
        let as_it_was =
            format!("DELETE FROM hub_entities; UPDATE hub_topics SET backfill = '{progress}'");
        world.query(&as_it_was).await;
        frost.observe(&gauge, "during the upgrade");

        world.set(&[("STA_BACKFILL", "")]);
        let _hub = world.start().await;
        until_checked(&world, &subscriber).await;
        assert_eq!(
            results(&subscriber),
            ["live", "missed", "during the upgrade"]
        );
        world.holds(1, "hub_topics WHERE backfill IS NULL").await;
    }
);
