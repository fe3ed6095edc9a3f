//! What the log's tables must do on every store.

mod helpers;
mod model;
mod sent;

use std::sync::Arc;
use std::time::Duration;

use helpers::*;

use super::limit::{ReadLimit, WithoutRoom};
use super::retention::forget_topics;
use super::selector::Selector;
use super::tables::{Appended, Cache};
use crate::model::event::{Gap, Page, Position};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::continuity::Subject;
use crate::store::feeds::{self, FeedState, HEADER};
use crate::store::source_progress::SourceProgress;
use crate::store::sql::{Rows, sql};
use crate::store::testing::{
    LONG, join, new_postgres_database, on_both_stores, open, subscribe_to, take_lease, takeover,
};

on_both_stores! {
    appends_get_consecutive_positions_and_keep_their_bytes,
    concurrent_appends_do_not_interleave,
    one_stale_fence_stops_a_whole_append,
    progress_is_committed_with_its_events_or_not_at_all,
    a_replaced_node_cannot_update_a_feeds_header,
    an_append_is_found_by_its_id,
    a_page_is_bounded_in_number_and_in_bytes,
    a_selector_is_one_topic_a_prefix_or_a_set,
    a_prefix_of_many_topics_skips_what_is_not_its_own,
    dropping_a_segment_marks_only_the_topics_that_it_held,
    the_front_that_is_cut_from_a_segment_is_one_gap,
    a_reader_gets_archived_events_and_hears_of_dropped_ones,
    readers_of_the_same_events_share_them,
    without_room_only_small_events_are_read,
    prepared_readers_of_quiet_topics_need_not_ask_the_store,
    lost_commits_become_a_gap_although_the_head_has_passed_them,
    lost_commits_are_found_after_another_node_has_skipped_past_them,
    only_topics_that_nobody_can_miss_are_forgotten,
}

async fn appends_get_consecutive_positions_and_keep_their_bytes(store: &Store) {
    let long_name = "ü'$1".repeat(1000);
    let names = ["a", &long_name];
    let events = (0..=157).map(|byte: u8| event(names[usize::from(byte % 2)], [0, 0xff, byte]));
    let events: Vec<_> = events.collect();
    assert_eq!(append(store, &events[..1]).await, 1);
    assert_eq!(append(store, &events[1..]).await, 158);
    seal(store).await;
    let stored = everything(store).await;
    assert_eq!(stored.len(), events.len());
    for ((stored, sent), position) in stored.into_iter().zip(events).zip(1..) {
        let expected = sent.committed_at(Position(position));
        assert_eq!(format!("{stored:?}"), format!("{expected:?}"));
    }
}

async fn concurrent_appends_do_not_interleave(store: &Store) {
    let batches: Vec<_> = (0..8).map(|_| events_on(&["a"; 30])).collect();
    let appends = batches.iter().map(|batch| append(store, batch));
    let ends = futures_util::future::join_all(appends).await;
    let stored = everything(store).await;
    for (batch, end) in batches.iter().zip(ends) {
        let stored_ids = stored[end as usize - 30..end as usize]
            .iter()
            .map(|it| it.id);
        assert!(stored_ids.eq(batch.iter().map(|event| event.id)));
    }
}

async fn one_stale_fence_stops_a_whole_append(store: &Store) {
    let fences = takeover(store).await;
    let events = events_on(&["a"]);
    for (fences, expected) in [
        (vec![&fences.stale], Appended::Nothing),
        (vec![&fences.current, &fences.stale], Appended::Nothing),
        (vec![&fences.current], Appended::Through(Position(1))),
    ] {
        let commit = commit(&events, &fences);
        assert_eq!(
            Cache::default()
                .tables(store)
                .append(&commit)
                .await
                .unwrap(),
            expected
        );
    }
    assert_eq!(everything(store).await.len(), 1);
}

#[tokio::test]
async fn a_takeover_waits_for_an_append_under_the_old_fence_but_a_heartbeat_does_not() {
    let store = &open(new_postgres_database().await).await;
    let old = join(store, "old").await;
    let new = join(store, "new").await;
    let fence = take_lease(store, &old, Duration::ZERO).await.unwrap();
    let until_waiting = async |statements: usize| {
        let waiting = "SELECT 1 FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'";
        while store.lanes.read.run(sql(waiting)).await.unwrap().len() < statements {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    // Another node's commit, behind which the append waits with its fence already checked.
    let mut other_commit = store.lanes.upkeep.begin().await.unwrap();
    other_commit
        .script("SELECT head FROM hub_log FOR UPDATE")
        .await
        .unwrap();

    let events = events_on(&["a"]);
    let commit = commit(&events, &[&fence]);
    let take_over = async {
        until_waiting(1).await;
        let renewed = store.leases().heartbeat(&old, Duration::ZERO).await;
        assert_eq!(renewed.unwrap().len(), 1);
        take_lease(store, &new, LONG).await.unwrap();
        Cache::default().tables(store).head().await.unwrap()
    };
    let release = async {
        until_waiting(2).await;
        other_commit.commit().await.unwrap();
    };
    let cache = Cache::default();
    let all = async { tokio::join!(cache.tables(store).append(&commit), take_over, release) };
    let all = tokio::time::timeout(Duration::from_secs(20), all).await;
    let (appended, head_after_takeover, ()) = all.expect("the takeover waits");
    assert_eq!(appended.unwrap(), Appended::Through(Position(1)));
    assert_eq!(head_after_takeover, Position(1));
}

async fn progress_is_committed_with_its_events_or_not_at_all(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let fences = takeover(store).await;
    store.topics().want(&key("a"), LONG).await.unwrap();
    let ping = async || -> SourceProgress {
        store.pings().add(&[key("a")]).await.unwrap();
        store.pings().unanswered().await.unwrap()[0].answered()
    };
    let is_answered = async || store.pings().unanswered().await.unwrap().is_empty();

    let progress = ping().await;
    let events = events_on(&["a"]);
    for (fence, holds) in [(&fences.stale, false), (&fences.current, true)] {
        let mut commit = commit(&events, &[fence]);
        commit.progress.push(&progress);
        tables.append(&commit).await.unwrap();
        assert_eq!(is_answered().await, holds);
        assert_eq!(everything(store).await.len(), usize::from(holds));
    }
    let progress = ping().await;
    for (fence, holds) in [(&fences.stale, false), (&fences.current, true)] {
        assert_eq!(tables.save_progress(fence, &progress).await.unwrap(), holds);
        assert_eq!(is_answered().await, holds);
    }
}

async fn a_replaced_node_cannot_update_a_feeds_header(store: &Store) {
    let fences = takeover(store).await;
    let feed = key("feed");
    store.topics().want(&feed, LONG).await.unwrap();
    let header = FeedState {
        name: HEADER.to_owned(),
        state: "old".to_owned(),
    };
    let progress = feeds::save(&feed, &[header]);
    let cache = Cache::default();
    let saved = cache
        .tables(store)
        .save_progress(&fences.current, &progress);
    assert!(saved.await.unwrap());
    for (fence, stored) in [(&fences.stale, "old"), (&fences.current, "new")] {
        let feeds = store.feeds();
        feeds.update_header(fence, &feed, "new").await.unwrap();
        assert_eq!(feeds.header(&feed).await.unwrap().unwrap(), stored);
    }
}

async fn an_append_is_found_by_its_id(store: &Store) {
    let events = events_on(&["a", "a", "a"]);
    append(store, &events[..2]).await;
    let find = async |index: usize, after| {
        let cache = Cache::default();
        let found = cache
            .tables(store)
            .find_appended(&events[index], Position(after));
        found.await.unwrap()
    };
    assert_eq!(find(1, 0).await, Some(Position(2)));
    assert_eq!(find(1, 2).await, None);
    assert_eq!(find(2, 0).await, None);
}

async fn a_page_is_bounded_in_number_and_in_bytes(store: &Store) {
    let a = &topic("a");
    append(store, &events_on(&["a", "b", "a", "a", "b"])).await;
    assert_eq!(page(store, a, span(0, 5), 2).await, (vec![1, 3], 3));
    assert_eq!(page(store, a, span(1, 3), 9).await, (vec![3], 3));
    assert_eq!(page(store, &topic("c"), span(0, 5), 9).await, (vec![], 5));

    let sizes = [Page::BYTES / 2, Page::BYTES / 2, Page::BYTES * 2, 1];
    append(store, &sizes.map(|size| event("a", vec![b'1'; size]))).await;
    assert_eq!(page(store, a, span(5, 9), 9).await, (vec![6, 7], 7));
    assert_eq!(page(store, a, span(7, 9), 9).await, (vec![8], 8));
    assert_eq!(page(store, a, span(8, 9), 9).await, (vec![9], 9));
}

async fn a_selector_is_one_topic_a_prefix_or_a_set(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let long = format!("/{}", "é".repeat(700));
    let below_long = format!("{long}/x");
    let beside_long = format!("{long}x");
    let names = [
        "/a",
        "/a/b",
        "/a-b",
        "/ab",
        "http://a",
        "/a/b/c",
        "/",
        &below_long,
        &beside_long,
    ];
    append(store, &events_on(&names)).await;
    for (selector, expected) in [
        (topic("/a"), vec![1]),
        (Selector::Prefix(key("/a")), vec![1, 2, 6]),
        (Selector::Prefix(key("/")), vec![1, 2, 3, 4, 6, 7, 8, 9]),
        (Selector::Prefix(key(&long)), vec![8]),
        (topic("http://a"), vec![5]),
    ] {
        let all = span(0, 9);
        assert_eq!(page(store, &selector, all, 20).await.0, expected);
        assert_eq!(page(store, &selector, all, 1).await.0, expected[..1]);
        assert_eq!(
            tables.count(&selector, all, 20).await.unwrap(),
            expected.len()
        );
        assert_eq!(tables.count(&selector, all, 1).await.unwrap(), 1);
        let last = tables.last_event(&selector, all).await.unwrap().unwrap();
        assert_eq!(Some(&last.position.0), expected.last());
    }
}

async fn a_prefix_of_many_topics_skips_what_is_not_its_own(store: &Store) {
    let many: Vec<_> = (0..40).map(|n| event(&format!("/many/{n}"), "1")).collect();
    append(store, &many).await;
    append(store, &events_on(&["/busy"; 20_010])).await;
    append(store, &events_on(&["/many/7"])).await;
    append(store, &events_on(&["/busy"; 20_010])).await;

    seal(store).await;

    let prefix = &Selector::Prefix(key("/many"));
    let after = |position| span(position, 40_061);
    assert_eq!(page(store, prefix, after(0), 3).await, (vec![1, 2, 3], 3));
    assert_eq!(page(store, prefix, after(38), 9).await, (vec![39], 39));
    assert_eq!(
        page(store, prefix, after(40), 9).await,
        (vec![20_051], 20_051)
    );
    assert_eq!(
        page(store, prefix, after(20_051), 9).await,
        (vec![], 40_061)
    );
    for (through, last) in [(40_061, 20_051), (20_060, 20_051), (20_050, 40)] {
        let found = Cache::default()
            .tables(store)
            .last_event(prefix, span(0, through))
            .await;
        assert_eq!(found.unwrap().unwrap().position, Position(last));
    }
}

async fn dropping_a_segment_marks_only_the_topics_that_it_held(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let old = events_on(&["a", "b", "a"]);
    append(store, &old).await;
    let open = tables.segments().await.unwrap()[0];
    for _ in 0..2 {
        tables.close_segment(&open).await.unwrap();
    }
    append(store, &events_on(&["a", "c"])).await;
    let segments = tables.segments().await.unwrap();
    let shape: Vec<_> = segments
        .iter()
        .map(|it| (it.span, it.closed_at.is_some()))
        .collect();
    assert_eq!(shape, [(span(0, 3), true), (span(3, 5), false)]);
    super::packer::take_steps(tables).await.unwrap();
    assert_eq!(page(store, &topic("a"), span(2, 5), 9).await.0, [3, 4]);

    for _ in 0..2 {
        tables.drop_segment(&segments[0], &|_| false).await.unwrap();
    }
    assert_eq!(tables.segments().await.unwrap(), segments[1..]);
    assert_eq!(everything(store).await.len(), 2);
    for (name, mark) in [("a", 3), ("b", 2), ("c", 0)] {
        let marks = tables.trim_marks(&topic(name)).await.unwrap();
        assert_eq!(marks.dropped, Position(mark), "{name}");
    }
}

async fn the_front_that_is_cut_from_a_segment_is_one_gap(store: &Arc<Store>) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    append(store, &events_on(&["a"; 5000])).await;
    seal(store).await;
    let segment = tables.segments().await.unwrap()[0];
    let cut = tables
        .cut_to_fit(&segment, segment.bytes / 2)
        .await
        .unwrap();
    assert!((10..5000).contains(&cut.0), "{cut}");
    tables.cut_segment(&segment, cut, &|_| false).await.unwrap();
    assert!(tables.segments().await.unwrap()[0].bytes <= segment.bytes / 2);

    let mut reader = reader(&open_log(store, 1 << 30).await, topic("a"));
    let page = reader.read_after(Position::START, ReadLimit::events(3));
    let page = page.await.unwrap();
    assert_eq!(page.gap, Gap::between(Position::START, cut));
    assert_eq!(page.events[0].position, cut.next());
}

async fn a_reader_gets_archived_events_and_hears_of_dropped_ones(store: &Arc<Store>) {
    let mut events = events_on(&["/t/kept", "/t/other", "/t/other", "/u"]);
    events[2].archive = true;
    append(store, &events).await;
    trim_all(store).await;
    append(store, &events_on(&["/t/other"])).await;

    let shared = open_log(store, 1 << 30).await;
    let read_after = async |cursor| {
        let mut reader = reader(&shared, Selector::Prefix(key("/t")));
        let page = reader
            .read_after(Position(cursor), ReadLimit::events(9))
            .await
            .unwrap();
        (positions(&page), page.gap)
    };
    let gap = Gap {
        first: Position(1),
        last: Position(2),
    };
    assert_eq!(read_after(0).await, (vec![1, 3, 5], Some(gap)));
    assert_eq!(read_after(2).await, (vec![3, 5], None));
}

async fn readers_of_the_same_events_share_them(store: &Arc<Store>) {
    append(store, &[event("a", [b'1'; 5000]), event("a", [b'2'; 5000])]).await;
    let shared = open_log(store, 1 << 30).await;
    let mut readers: Vec<_> = (0..20).map(|_| reader(&shared, topic("a"))).collect();
    let mut pages = Vec::new();
    for (reader, cursor) in readers.iter_mut().zip([0, 1].into_iter().cycle()) {
        let page = reader.read_after(Position(cursor), ReadLimit::events(9));
        let page = page.await.unwrap();
        assert_eq!(positions(&page), [1, 2][cursor as usize..]);
        pages.push(page);
    }
    assert!((10_000..11_000).contains(&shared.memory.charged()));
}

async fn without_room_only_small_events_are_read(store: &Arc<Store>) {
    append(store, &[event("a", "1"), event("a", [b'2'; 100_000])]).await;
    let shared = open_log(store, 1 << 20).await;
    let mut reader = reader(&shared, topic("a"));
    let all_there_is = shared.memory.charge(1 << 20);
    let mut limit = ReadLimit::events(9);
    limit.without_room = WithoutRoom::ReturnNothing;
    for (cursor, expected) in [(0, vec![1]), (1, vec![])] {
        let page = reader.read_after(Position(cursor), limit).await.unwrap();
        assert_eq!((positions(&page), page.scanned), (expected, Position(1)));
    }
    drop(all_there_is);
    let page = reader.read_after(Position(1), limit).await.unwrap();
    assert_eq!(positions(&page), [2]);
}

async fn prepared_readers_of_quiet_topics_need_not_ask_the_store(store: &Arc<Store>) {
    append(store, &events_on(&["trimmed"])).await;
    trim_all(store).await;
    append(store, &events_on(&["a", "/p/1", "/p/2", "busy", "busy"])).await;
    let shared = open_log(store, 1 << 30).await;
    let prefix = Selector::Prefix(key("/p"));
    let selectors = vec![topic("never"), topic("trimmed"), topic("a"), prefix];
    let from_start = (selectors.iter()).map(|selector| (selector.clone(), Position::START));
    let _kept = super::resume::prepare(&shared, from_start.collect())
        .await
        .unwrap();
    let floor = |selector| shared.tail.channel(selector).recent.borrow().floor().0;
    let floors: Vec<_> = selectors.into_iter().map(floor).collect();
    assert_eq!(floors, [0, 1, 2, 4]);
}

async fn lost_commits_become_a_gap_although_the_head_has_passed_them(store: &Arc<Store>) {
    let before = open_log(store, 1 << 30).await;
    for _ in 0..4 {
        append(store, &events_on(&["a"])).await;
        before.recorder.note(
            Cache::default()
                .tables(store)
                .latest_commit()
                .await
                .unwrap(),
        );
    }
    let seen_commits = before.recorder.seen_commits();
    assert_eq!(seen_commits.record_loss(store).await.unwrap(), None);
    // A node records the loss after joining anew, and then has no witness.
    let no_witness = sql("SELECT 1 WHERE FALSE");
    store.continuity().set_witness(Subject::Events, no_witness);

    for rewind in [
        "DELETE FROM hub_events WHERE last_position > 2",
        "UPDATE hub_log SET head = 2",
    ] {
        store.lanes.write.execute(sql(rewind)).await.unwrap();
    }
    append(store, &events_on(&["a"; 3])).await;
    // The commits that were seen now end inside a block.
    seal(store).await;
    let gap = Some(Gap {
        first: Position(3),
        last: Position(6),
    });
    for _ in 0..2 {
        assert_eq!(seen_commits.record_loss(store).await.unwrap(), gap);
    }
    append(store, &events_on(&["a"])).await;

    let mut reader = reader(&open_log(store, 1 << 30).await, topic("a"));
    for (cursor, expected) in [
        (0, (vec![1, 2], None)),
        (2, (vec![3, 4, 5], gap)),
        (6, (vec![7], None)),
    ] {
        let page = reader.read_after(Position(cursor), ReadLimit::events(9));
        let page = page.await.unwrap();
        assert_eq!((positions(&page), page.gap), expected);
    }
}

async fn lost_commits_are_found_after_another_node_has_skipped_past_them(store: &Arc<Store>) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let before = open_log(store, 1 << 30).await;
    for _ in 0..4 {
        append(store, &events_on(&["a"])).await;
        before.recorder.note(tables.latest_commit().await.unwrap());
    }
    let no_witness = sql("SELECT 1 WHERE FALSE");
    store.continuity().set_witness(Subject::Events, no_witness);
    for rewind in [
        "DELETE FROM hub_events WHERE last_position > 2",
        "UPDATE hub_log SET head = 2",
    ] {
        store.lanes.write.execute(sql(rewind)).await.unwrap();
    }
    let lineage = store.lineage().await.unwrap();
    assert_eq!(tables.skip_to_present(&lineage).await.unwrap(), None);

    let found = before.recorder.seen_commits().record_loss(store).await;
    assert_eq!(found.unwrap().map(|gap| gap.first), Some(Position(3)));
}

async fn only_topics_that_nobody_can_miss_are_forgotten(store: &Store) {
    append(store, &events_on(&["gone", "/awaited/x", "kept", "live"])).await;
    trim_all(store).await;
    append(store, &events_on(&["live"])).await;
    let forget = async |trimmed_before| {
        forget_topics(Cache::default().tables(store), trimmed_before)
            .await
            .unwrap();
        let names = sql("SELECT topic FROM hub_log_topics ORDER BY topic");
        let rows = store.lanes.read.run(names).await.unwrap();
        rows.each(|row| row.get::<String>("topic")).unwrap()
    };
    assert_eq!(forget(Timestamp::now().minus(LONG)).await.len(), 4);

    let later = Timestamp::now().plus(LONG);
    let behind = subscribe_to(store, "/awaited", 1).await;
    assert_eq!(forget(later).await, ["/awaited/x", "kept", "live"]);
    assert!(store.progress().remove(&behind, None).await.unwrap());
    subscribe_to(store, "/awaited", 2).await;
    assert_eq!(forget(later).await, ["kept", "live"]);
}
