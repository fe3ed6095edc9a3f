//! What was sent of ids that are numbers is packed, and of those that are text is not. The two must
//! say the same.

use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::helpers::*;
use crate::log::tables::{Appended, Cache, Lookup, Tables};
use crate::model::event::Position;
use crate::model::sensorthings::{Digests, EntityId, Stream};
use crate::model::sent::{QueryId, Sent, SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::sql::sql;
use crate::store::testing::{LONG, on_both_stores};

on_both_stores! {
    buckets_say_what_rows_say,
    a_row_of_format_2_counts_until_its_bucket_takes_it_over,
    pruning_keeps_only_what_is_recent_or_needed,
    an_entity_on_many_topics_makes_no_row_grow_without_bound,
}

const QUERY: QueryId = QueryId(1);
/// In three buckets, with both sides of a border.
const NUMBERS: [i64; 5] = [-1, 1, 255, 256, 257];

fn sent(entity: EntityId, state: SentAs) -> Sent {
    Sent {
        key: SentKey {
            query: QUERY,
            entity,
            topic_hash: key("a").hash64(),
        },
        state,
        phenomenon_time: None,
        stream: None,
        at: Timestamp::now().plus(LONG),
        position: None,
    }
}

fn version(own: i64) -> SentAs {
    SentAs::Event(Digests { own, whole: 7 })
}

async fn follow_topic(store: &Store) {
    store.topics().want(&key("a"), LONG).await.unwrap();
    let start = sql("UPDATE hub_topics SET start = '{}'");
    store.lanes.write.execute(start).await.unwrap();
}

async fn append_entry(tables: Tables<'_>, entry: Sent, lookup: Lookup) -> Appended {
    let events = events_on(&["a"]);
    let mut commit = commit(&events, &[]);
    commit.entries = HashMap::from([(events[0].id, entry)]);
    commit.lookup = lookup;
    tables.append(&commit).await.unwrap()
}

async fn read(tables: Tables<'_>, entity: &EntityId) -> Option<Sent> {
    let key = sent(entity.clone(), SentAs::Delete).key;
    let found = tables.sent([&key].into(), &tables.store.lanes.read).await;
    found.unwrap().sent.pop()
}

async fn merge(tables: Tables<'_>) {
    let backlog = tables.backlog().await.unwrap();
    tables.merge_sent(&backlog).await.unwrap();
}

async fn buckets_say_what_rows_say(store: &Store) {
    let mut random = StdRng::seed_from_u64(1);
    let cache = Cache::default();
    let tables = cache.tables(store);
    follow_topic(store).await;
    for _ in 0..200 {
        let number = NUMBERS[random.random_range(0..NUMBERS.len())];
        let ids = [
            EntityId::Number(number),
            EntityId::Text(number.to_string().into()),
        ];
        let own = random.random_range(6..9);
        let states = [
            version(own),
            SentAs::Delete,
            SentAs::Withheld { own },
            SentAs::History { own },
        ];
        let state = states[random.random_range(0..states.len())];
        let stream = ["", "Datastreams(1)", "MultiDatastreams('m')"][random.random_range(0..3)];
        let time = Some(Timestamp(random.random_range(-9..9))).filter(|it| it.0 != 0);
        for id in &ids {
            let entry = Sent {
                stream: Stream::parse(stream),
                phenomenon_time: time,
                ..sent(id.clone(), state)
            };
            match state {
                SentAs::History { .. } => tables.note_history(vec![entry]).await.unwrap(),
                SentAs::Withheld { .. } => tables.note_withheld(&[entry]).await.unwrap(),
                _ => {
                    append_entry(tables, entry, Lookup::BeforeCommit).await;
                }
            }
        }
        if random.random_ratio(1, 6) {
            merge(tables).await;
        }
        let packed = read(tables, &ids[0]).await.unwrap();
        let row = read(tables, &ids[1]).await.unwrap();
        assert_eq!((packed.state, packed.stream), (row.state, row.stream));
        assert_eq!(packed.phenomenon_time, row.phenomenon_time);
        // The event of the text came next.
        assert_eq!(packed.position.map(Position::next), row.position);
        let packed = tables.positions_of(&ids[0]).await.unwrap();
        let of_row = tables.positions_of(&ids[1]).await.unwrap();
        assert!(
            packed
                .iter()
                .map(|it| it.next())
                .eq(of_row.into_iter().take(20))
        );
    }
}

async fn a_row_of_format_2_counts_until_its_bucket_takes_it_over(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let old = sql(
        "INSERT INTO hub_entities (query_id, entity_number, entity_name, topic_hash,
             own_digest, whole_digest, seen_at, positions) VALUES (1, 5, '', $1, 3, 7, 0, '9 ')",
    );
    store
        .lanes
        .write
        .execute(old.bind(key("a").hash64()))
        .await
        .unwrap();
    let [old, new] = [5, 6].map(EntityId::Number);
    let added = append_entry(tables, sent(new.clone(), version(4)), Lookup::AssumeNone).await;
    assert_eq!(added, Appended::Through(Position(1)));
    // A merge takes over the rows that lie between its changes.
    let below = sent(EntityId::Number(4), version(4));
    append_entry(tables, below, Lookup::AssumeNone).await;
    for _ in ["as changes", "merged"] {
        assert_eq!(read(tables, &old).await.unwrap().state, version(3));
        assert_eq!(tables.positions_of(&old).await.unwrap(), [Position(9)]);
        // SQLite never assumes.
        for id in [&old, &new].into_iter().filter(|_| store.is_shared()) {
            let again = append_entry(tables, sent(id.clone(), version(5)), Lookup::AssumeNone);
            assert_eq!(again.await, Appended::Nothing);
        }
        merge(tables).await;
    }
    let rows = store
        .lanes
        .read
        .run(sql("SELECT 1 FROM hub_entities"))
        .await;
    assert!(rows.unwrap().is_empty());
}

async fn pruning_keeps_only_what_is_recent_or_needed(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    follow_topic(store).await;
    let follow = sql("INSERT INTO hub_following VALUES (1, 'p', 256, NULL, '{}')");
    store.lanes.write.execute(follow).await.unwrap();
    let seen_before = Timestamp::now().plus(2 * LONG);
    for (number, state) in NUMBERS
        .into_iter()
        .zip([version(1); 4].into_iter().chain([SentAs::Delete]))
    {
        let mut entry = sent(EntityId::Number(number), state);
        if number == 1 {
            entry.at = seen_before;
        }
        append_entry(tables, entry, Lookup::BeforeCommit).await;
    }
    let mut cursor = None;
    while let Some(next) = tables
        .prune_sent(cursor.as_ref(), seen_before, seen_before)
        .await
        .unwrap()
    {
        cursor = Some(next);
    }
    let mut kept = Vec::new();
    for number in NUMBERS {
        kept.extend(
            read(tables, &EntityId::Number(number))
                .await
                .map(|_| number),
        );
    }
    assert_eq!(kept, [1, 256]);
}

async fn an_entity_on_many_topics_makes_no_row_grow_without_bound(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let on_topic = |number, topic_hash, own| {
        let mut entry = sent(EntityId::Number(number), SentAs::Withheld { own });
        entry.key.topic_hash = topic_hash;
        entry
    };
    // The last is a correction in the middle.
    for (number, version) in (0..20).map(|it| (it, 0)).chain([(7, 1)]) {
        let mut random = StdRng::seed_from_u64(number as u64 + version);
        let entries = (0..200).map(|topic| on_topic(number, topic, random.random()));
        let entries = Vec::from_iter(entries);
        tables.note_withheld(&entries).await.unwrap();
        merge(tables).await;
        let keys = entries.iter().map(|entry| &entry.key).collect();
        let found = tables.sent(keys, &store.lanes.read).await.unwrap().sent;
        assert_eq!(found, entries);
    }
    let rows = store.lanes.read.run(sql("SELECT 1 FROM hub_sent")).await;
    assert!((6..=8).contains(&rows.unwrap().len()));
}
