//! Holds every way of reading against a plain list, while the log is packed, indexed, trimmed and damaged.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::helpers::*;
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::log::tables::{Cache, Tables};
use crate::model::event::{Event, Gap, GapCause, NewEvent, Position};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::sql::{Rows, sql};
use crate::store::testing::on_both_stores;

on_both_stores! {
    every_read_agrees_with_a_list,
    damage_costs_only_its_block_wherever_that_has_got_to,
    a_damaged_posting_costs_no_event,
    of_two_nodes_with_the_same_backlog_one_packs,
    an_observation_on_three_topics_takes_little_more_room_than_on_one,
}

const SEED: u64 = 27;
const ROUNDS: usize = 60;

fn some_event(random: &mut StdRng, received_at: Timestamp) -> NewEvent {
    let name = match random.random_range(0..100) {
        0 => "quiet".to_owned(),
        1..10 => format!("/few/{}", random.random_range(0..3)),
        10..13 => format!("/many/{}", random.random_range(0..50)),
        _ => "busy".to_owned(),
    };
    let length = match random.random_range(0..500) {
        0 => 100_000,
        _ => random.random_range(0..400),
    };
    NewEvent {
        received_at,
        ..event(&name, vec![random.random::<u8>(); length])
    }
}

async fn read_all(
    tables: Tables<'_>,
    selector: &Selector,
    mut span: Span,
    limit: usize,
) -> Vec<Event> {
    let mut events = Vec::new();
    while span.len() > 0 {
        let page = tables.page(selector, span, ReadLimit::events(limit));
        let page = page.await.unwrap();
        assert!(page.events.len() <= limit && page.damaged.is_none());
        assert!(span.contains(page.scanned), "{} of {span:?}", page.scanned);
        span.after = page.scanned;
        events.extend(page.events);
    }
    events
}

fn facts(event: &Event) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        event.position,
        event.id,
        event.topic.clone(),
        event.payload.len(),
        event.payload.last().copied(),
    )
}

async fn check_reads(tables: Tables<'_>, list: &[Event], random: &mut StdRng) {
    let head = tables.head().await.unwrap().0;
    let after = random.random_range(0..=head);
    let span = span(after, random.random_range(after..=head));
    let [few, many] = ["/few", "/many"].map(|it| Selector::Prefix(key(it)));
    for selector in [topic("quiet"), topic("busy"), topic("never"), few, many] {
        let selected = list.iter().filter(|it| selector.takes(&it.topic));
        let last = selected.clone().next_back().map(|it| it.position);
        let expected: Vec<_> = selected.filter(|it| span.contains(it.position)).collect();
        let found = read_all(tables, &selector, span, random.random_range(20..600)).await;
        assert!(
            found
                .iter()
                .map(facts)
                .eq(expected.iter().map(|it| facts(it))),
            "{selector:?} {span:?}"
        );

        let limit = random.random_range(1..3000);
        let count = tables.count(&selector, span, limit).await.unwrap();
        assert_eq!(count, expected.len().min(limit), "{selector:?} {span:?}");
        let found = tables.last_event(&selector, span).await.unwrap();
        assert_eq!(
            found.as_ref().map(facts),
            expected.last().map(|it| facts(it))
        );
        let found = tables.last_positions(&[&selector]).await.unwrap()[0];
        assert!(last.is_none_or(|last| last == found), "{selector:?}");
    }
    let some: Vec<_> = list.iter().filter(|_| random.random_ratio(1, 20)).collect();
    let positions: Vec<_> = some.iter().map(|event| event.position).collect();
    let found = tables.events_at(&positions, &tables.store.lanes.read).await;
    assert!(
        found
            .unwrap()
            .0
            .iter()
            .map(facts)
            .eq(some.iter().map(|it| facts(it)))
    );
    if let Some(event) = some.last() {
        let before = tables.position_before(event.received_at).await.unwrap();
        let next = list.iter().find(|it| it.position > before).unwrap();
        assert_eq!(next.position, event.position);
    }
}

async fn every_read_agrees_with_a_list(store: &Store) {
    let mut random = StdRng::seed_from_u64(SEED);
    let cache = Cache::default();
    let tables = cache.tables(store);
    let mut list = Vec::new();
    // After every segment's opening, so that no time counts as trimmed.
    let mut time = Timestamp(Timestamp::now().0 + 86_400_000);
    for _ in 0..ROUNDS {
        for _ in 0..3 {
            let count = [1, 7, 60, 1100]
                [random.random_range(0..3) + usize::from(random.random_ratio(1, 8))];
            let next = |_| {
                time.0 += 1;
                some_event(&mut random, time)
            };
            let events: Vec<_> = (0..count).map(next).collect();
            let before = append(store, &events).await - count;
            let positions = (before + 1..).map(Position);
            list.extend(
                events
                    .into_iter()
                    .zip(positions)
                    .map(|(it, at)| it.committed_at(at)),
            );
        }
        let backlog = tables.backlog().await.unwrap();
        match random.random_range(0..10) {
            0..3 => drop(tables.pack_blocks(&backlog).await.unwrap()),
            3..5 => tables.index_blocks(&backlog).await.unwrap(),
            5 => seal(store).await,
            6 => tables.add_missed(&[1], time, time).await.unwrap(),
            7 if let [oldest, _, _, ..] = tables.segments().await.unwrap()[..] => {
                tables.drop_segment(&oldest, &|_| false).await.unwrap();
                list.retain(|event| event.position > oldest.span.through);
            }
            _ => {}
        }
        check_reads(tables, &list, &mut random).await;
    }
}

/// The positions and gaps that a new reader of a topic finds.
async fn read_through(store: &Arc<Store>, name: &str) -> (Vec<i64>, Vec<(i64, i64)>) {
    let mut reader = reader(&open_log(store, 1 << 30).await, topic(name));
    let (mut found, mut gaps) = (Vec::new(), Vec::new());
    let mut cursor = Position::START;
    loop {
        let page = reader
            .read_after(cursor, ReadLimit::events(9))
            .await
            .unwrap();
        if page.scanned == cursor {
            return (found, gaps);
        }
        if let Some(Gap { first, last }) = page.gap {
            assert_eq!(page.gap_cause, GapCause::Damage);
            gaps.push((first.0, last.0));
        }
        found.extend(positions(&page));
        cursor = page.scanned;
    }
}

async fn damage_costs_only_its_block_wherever_that_has_got_to(store: &Arc<Store>) {
    for names in [["a", "b"], ["a", "a"], ["a", "b"], ["b", "b"], ["a", "b"]] {
        append(store, &events_on(&names)).await;
    }
    for (column, position) in [("payload", 4), ("topics", 8)] {
        let cut = format!(
            "UPDATE hub_events SET {column} = substr({column}, 1, 12) WHERE last_position = {position}"
        );
        store.lanes.write.execute(sql(cut)).await.unwrap();
    }
    for _ in ["as committed", "packed and indexed"] {
        // Nothing says whose events the block without a directory had.
        assert_eq!(
            read_through(store, "a").await,
            (vec![1, 5, 9], vec![(3, 4), (7, 8)])
        );
        assert_eq!(
            read_through(store, "b").await,
            (vec![2, 6, 10], vec![(7, 8)])
        );
        seal(store).await;
    }
    let incidents = sql("SELECT 1 FROM hub_incidents WHERE kind = 'unreadable'");
    assert_eq!(store.lanes.read.run(incidents).await.unwrap().len(), 2);
    trim_all(store).await;
    assert!(everything(store).await.is_empty());
}

async fn a_damaged_posting_costs_no_event(store: &Arc<Store>) {
    append(store, &events_on(&["a", "b", "a", "a", "b", "a"])).await;
    seal(store).await;
    let cut = sql(
        "UPDATE hub_postings SET inner_positions = substr(inner_positions, 1, 5)
         WHERE events > 2",
    );
    store.lanes.write.execute(cut).await.unwrap();
    assert_eq!(read_through(store, "a").await, (vec![1, 3, 4, 6], vec![]));
}

async fn of_two_nodes_with_the_same_backlog_one_packs(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    append(store, &events_on(&["a"])).await;
    let backlog = tables.backlog().await.unwrap();
    assert!(tables.pack_blocks(&backlog).await.unwrap() > 0);
    append(store, &events_on(&["a"])).await;
    assert_eq!(tables.pack_blocks(&backlog).await.unwrap(), 0);
    assert_eq!(page(store, &topic("a"), span(0, 2), 9).await.0, [1, 2]);
}

async fn an_observation_on_three_topics_takes_little_more_room_than_on_one(store: &Store) {
    const OBSERVATIONS: u64 = 3000;
    let mut random = StdRng::seed_from_u64(SEED);
    for names in [&["all"][..], &["all", "of its Datastream", "filtered"]] {
        let mut events = Vec::new();
        for id in 0..OBSERVATIONS {
            let link = format!("https://sensors.example.org/v1.1/Observations({id})");
            let payload = serde_json::json!({
                "@iot.selfLink": link,
                "@iot.id": id,
                "phenomenonTime": Timestamp(random.random_range(0..1000) + id as i64),
                "result": f64::from(random.random_range(0..10_000)) / 100.0,
                "Datastream@iot.navigationLink": format!("{link}/Datastream"),
                "FeatureOfInterest@iot.navigationLink": format!("{link}/FeatureOfInterest"),
            });
            events.extend(names.iter().map(|name| event(name, payload.to_string())));
        }
        for commit in events.chunks(100) {
            append(store, commit).await;
        }
        seal(store).await;
    }
    let stored = sql(
        "SELECT sum(length(payload) + length(topics)) AS bytes FROM hub_blocks
         GROUP BY segment ORDER BY segment",
    );
    let stored = store.lanes.read.run(stored).await.unwrap();
    let stored = stored.each(|row| row.size("bytes")).unwrap();
    let (once, thrice) = (stored[0] / OBSERVATIONS, stored[1] / OBSERVATIONS);
    // Each event has an id with ten random bytes.
    assert!(
        once < 45 && thrice < once + 2 * 16,
        "{once} and {thrice} bytes"
    );
    let segments = Cache::default().tables(store).segments().await.unwrap();
    assert!((stored[0]..stored[0] * 11 / 10).contains(&segments[0].bytes));
}
