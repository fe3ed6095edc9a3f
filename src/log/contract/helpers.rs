//! Short ways to fill and read a log.

use std::sync::Arc;

use crate::log::limit::ReadLimit;
use crate::log::reader::Reader;
use crate::log::selector::{Selector, Span};
use crate::log::shared::Shared;
use crate::log::tables::{Appended, Cache, Commit, Lookup};
use crate::memory::Memory;
use crate::model::event::{Event, NewEvent, Page, Position};
use crate::model::topic::TopicKey;
use crate::store::Store;
use crate::store::leases::Fence;

pub fn key(name: &str) -> TopicKey {
    TopicKey::from_stored(name)
}

pub fn topic(name: &str) -> Selector {
    Selector::Topic(key(name))
}

pub fn event(name: &str, payload: impl Into<Vec<u8>>) -> NewEvent {
    NewEvent::new(key(name), payload.into().into())
}

pub fn events_on(names: &[&str]) -> Vec<NewEvent> {
    names.iter().map(|name| event(name, "1")).collect()
}

pub fn span(after: i64, through: i64) -> Span {
    Span {
        after: Position(after),
        through: Position(through),
    }
}

pub fn commit<'c>(events: &'c [NewEvent], fences: &[&'c Fence]) -> Commit<'c> {
    Commit {
        events: events.iter().collect(),
        entries: Default::default(),
        lookup: Lookup::BeforeCommit,
        fences: fences.iter().copied().collect(),
        progress: Vec::new(),
        keys: Vec::new(),
    }
}

pub async fn append(store: &Store, events: &[NewEvent]) -> i64 {
    match Cache::default()
        .tables(store)
        .append(&commit(events, &[]))
        .await
        .unwrap()
    {
        Appended::Through(last) => last.0,
        Appended::Nothing => panic!("nothing was appended"),
    }
}

pub fn positions(page: &Page) -> Vec<i64> {
    page.events.iter().map(|event| event.position.0).collect()
}

/// The positions on a page, and how far it has read.
pub async fn page(store: &Store, selector: &Selector, span: Span, limit: usize) -> (Vec<i64>, i64) {
    let cache = Cache::default();
    let page = cache
        .tables(store)
        .page(selector, span, ReadLimit::events(limit));
    let page = page.await.unwrap();
    let positions = page.events.iter().map(|event| event.position.0);
    (positions.collect(), page.scanned.0)
}

pub async fn everything(store: &Store) -> Vec<Event> {
    let cache = Cache::default();
    let all = Span::after(Position::START);
    let page = cache
        .tables(store)
        .scan(all, ReadLimit::events(10_000), &store.lanes.read);
    page.await.unwrap().events
}

/// Closes the open segment, and packs and indexes all of it.
pub async fn seal(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    let open = *tables.segments().await.unwrap().last().unwrap();
    tables.close_segment(&open).await.unwrap();
    while tables.backlog().await.unwrap().segment_end.is_some() {
        crate::log::packer::take_steps(tables).await.unwrap();
    }
}

pub async fn open_log(store: &Arc<Store>, budget: usize) -> Arc<Shared> {
    Shared::open(store, &Memory::new(budget, 0), 0)
        .await
        .unwrap()
}

pub fn reader(shared: &Arc<Shared>, selector: Selector) -> Reader {
    Reader::new(shared, shared.tail.channel(selector))
}

/// Drops all that has been appended, and archives the events of the topic "kept".
pub async fn trim_all(store: &Store) {
    let cache = Cache::default();
    let tables = cache.tables(store);
    seal(store).await;
    let closed = tables.segments().await.unwrap()[0];
    let is_archived = |topic: &TopicKey| topic.as_str().ends_with("kept");
    tables.drop_segment(&closed, &is_archived).await.unwrap();
}
