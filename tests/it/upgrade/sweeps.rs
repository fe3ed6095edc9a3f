//! Topics whose repairs the first release had begun.

use super::fixture::{FORMAT_2_ROOT, Fixture, OBSERVATIONS};
use super::format_2;
use crate::following::{frost, results, until_checked};
use crate::support::checks::assert_mentions;
use crate::support::frost::Options;
use crate::support::*;

/// As format 1 stored it, when its sweeps had seen this id before the log's first event.
fn progress(highest_id: i64) -> Value {
    let mark = json!({"at": "2026-12-25T11:00:00Z", "highest_id": highest_id, "position": 0});
    json!({"first_id": 0, "marks": [mark], "saw_old_ids": false})
}

on_both_stores!(
    async fn what_they_had_yet_to_fetch_arrives_and_nothing_twice(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(3));
        let fixture = Fixture::load(&mut world, "fresh").await;
        // Comparisons would make up for a repair that is left out.
        world.set(&[("STA_BACKFILL", "true"), ("STA_COMPARE_DEPTH", "1")]);
        let gauge = frost.datastream("gauge");
        frost.observe(&gauge, "swept");
        frost.observe(&gauge, "missed");
        let live = frost.observe(&gauge, "live");
        frost.observe_many(&gauge, 0..4);

        let payload = frost.payload(&live, OBSERVATIONS).unwrap().to_string();
        let topic = world.topic(OBSERVATIONS);
        let as_it_was = format!(
            "UPDATE hub_events SET payload = {} WHERE position = 1;
             UPDATE hub_topics SET backfill = '{}' WHERE topic = '{topic}'",
            world.bytes(payload.as_bytes()),
            progress(1)
        );
        world.query(&as_it_was).await;

        let _hub = world.start().await;
        let subscriber = &fixture.subscribers["picky"];
        until_checked(&world, subscriber).await;
        // Repairs have no order among themselves.
        let mut results = results(subscriber);
        results.sort_by_key(Value::to_string);
        assert_eq!(json!(results), json!(["missed", 0, 1, 2, 3]));
    }

    async fn those_that_the_second_release_left_unfinished_are_an_incident(world: World) {
        format_2::fill(&frost(&mut world, Options::default()));
        let fixture = Fixture::load_format_2(&mut world).await;
        let unfinished = format!(
            "UPDATE hub_topics SET backfill = '{}' WHERE topic = '{FORMAT_2_ROOT}/{OBSERVATIONS}';
             UPDATE hub_topics SET backfill = '{{' WHERE topic = '{FORMAT_2_ROOT}/{TOPIC}'",
            progress(2)
        );
        world.query(&unfinished).await;

        let _hub = world.start().await;
        let mirror = &fixture.subscribers["mirror"];
        until_checked(&world, mirror).await;
        assert!(mirror.posts().is_empty());
        let of_topic = format!(
            "SELECT detail FROM hub_incidents
             WHERE kind = 'missed' AND topic = '{FORMAT_2_ROOT}/{OBSERVATIONS}'"
        );
        assert_mentions(&world.query(&of_topic).await[0], "were not finished");
        world.lists(1, "/ops/incidents?kind=unreadable").await;
    }
);
