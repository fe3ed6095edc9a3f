//! A feed with one mirror: the publisher's rows, the hub's log of them, and the subscriber's copy.
//!
//! The machine and the choice of detours are the real ones. The rest is what the store and the
//! publisher would answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::super::simulation::{HOUR, Simulation, rules};
use super::super::{Input, Step, StoreStep};
use crate::model::change::Change;
use crate::model::event::{Event, Gap, GapCause, NewEvent, Page, Position};
use crate::model::history::{History, Joined, Key, Mark, Occasion, Rows, Settled, Wanted};
use crate::model::sensorthings::{EntityId, Stream};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::history::{HistoryPage, detour};
use crate::store::overtaken::Noted;

pub const STREAMS: i64 = 3;
const EVENTS_OF_A_PAGE: usize = 3;

/// The version of each row, by its id.
pub type Table = BTreeMap<i64, i64>;

/// What a backup holds.
#[derive(Clone, Default)]
struct Log {
    events: Vec<Arc<Event>>,
    head: Position,
    trimmed_through: Position,
    holes: Vec<Gap>,
    noted: Option<Noted>,
    /// The rows of trimmed events, each with the last of those.
    overtaken: BTreeMap<i64, Arc<Event>>,
    /// What the hub takes the feed to have.
    ledger: Table,
    /// For the positions of histories.
    heads_at_listing: BTreeMap<Position, Position>,
}

pub struct World {
    hub: Simulation,
    rows: Table,
    members: BTreeSet<i64>,
    writes: i64,
    log: Log,
    backup: (Log, Subscription),
    /// The entries of the present history that the worker has been given.
    listed: Vec<(Mark, Option<Arc<Event>>)>,
    listed_of: Option<History>,
    /// Each row with its version, and the number of the resync under which it last came.
    copy: BTreeMap<i64, (i64, u32)>,
    resyncs: u32,
    pub histories_seen: BTreeSet<&'static str>,
}

fn event(id: i64, version: Option<i64>) -> NewEvent {
    let change = version.map_or(Change::Delete, |_| Change::Update);
    event_of(json!({"id": id, "version": version}), change)
}

fn event_of(payload: Value, change: Change) -> NewEvent {
    NewEvent {
        change: Some(change),
        ..NewEvent::new(TopicKey::from_stored("a"), payload.to_string().into())
    }
}

fn payload_of(event: &Event) -> Value {
    serde_json::from_slice(&event.payload).unwrap()
}

fn stream(number: i64) -> Stream {
    Stream::parse(&format!("Datastreams({number})")).unwrap()
}

impl World {
    pub fn new(max_in_flight: usize, batch_size: usize) -> Self {
        let mut hub = Simulation::new(rules(max_in_flight, batch_size), HOUR);
        let options = &mut hub.stored.terms.options;
        options.changes = "create,update,delete,resync".parse().unwrap();
        options.declared_in = Some("mirror.json".into());
        hub.stored.expires_at = None;
        let mut history = occasion(&hub, Position::START).begin(Rows::First, Settled::default());
        history.wanted = Some(Wanted::From(Timestamp(0)));
        hub.stored.progress.history = Some(history);
        hub.restart();
        let mut world = Self {
            backup: (Log::default(), hub.stored.clone()),
            hub,
            rows: (0..6).map(|id| (id, 0)).collect(),
            members: [0, 1].into(),
            writes: 0,
            log: Log::default(),
            listed: Vec::new(),
            listed_of: None,
            copy: BTreeMap::new(),
            resyncs: 0,
            histories_seen: BTreeSet::new(),
        };
        world.log.ledger = world.published();
        world.back_up();
        world
    }

    pub fn published(&self) -> Table {
        let mut rows = self.rows.clone();
        rows.retain(|id, _| self.members.contains(&(id % STREAMS)));
        rows
    }

    pub fn copy(&self) -> Table {
        self.copy.iter().map(|(id, row)| (*id, row.0)).collect()
    }

    fn append(&mut self, event: NewEvent) {
        self.log.head = self.log.head.next();
        self.log
            .events
            .push(Arc::new(event.committed_at(self.log.head)));
        self.hub.wake();
    }

    /// As the follower does: an event for each difference from the ledger.
    fn follow(&mut self) {
        let published = self.published();
        let known = std::mem::replace(&mut self.log.ledger, published.clone());
        for id in known
            .keys()
            .chain(published.keys())
            .collect::<BTreeSet<_>>()
        {
            if known.get(id) != published.get(id) {
                self.append(event(*id, published.get(id).copied()));
            }
        }
    }

    pub fn write(&mut self, id: i64) {
        self.writes += 1;
        self.rows.insert(id, self.writes);
        self.follow();
    }

    pub fn delete(&mut self, id: i64) {
        self.rows.remove(&id);
        self.follow();
    }

    pub fn join_or_leave(&mut self, number: i64) {
        if self.members.remove(&number) {
            return self.follow();
        }
        self.members.insert(number);
        self.log.ledger = self.published();
        let joined = Joined {
            streams: vec![stream(number)],
            after: self.log.head,
        };
        self.append(joined.event(&TopicKey::from_stored("a")));
    }

    pub fn trim(&mut self, events: usize) {
        let cursor = self.hub.stored.cursor().max(self.log.trimmed_through);
        let log = &mut self.log;
        for event in log.events.drain(..events.min(log.events.len())) {
            log.trimmed_through = event.position;
            if event.position <= cursor {
                continue;
            }
            let known = log.noted.filter(|it| it.through >= cursor);
            let noted = log.noted.insert(known.unwrap_or(Noted {
                after: cursor,
                through: cursor,
                joined: Position::START,
            }));
            noted.through = event.position;
            match payload_of(&event)["id"].as_i64() {
                Some(id) => log.overtaken.extend([(id, event)]),
                None => noted.joined = event.position,
            }
        }
    }

    /// As when there are more of them than the store keeps.
    pub fn forget_overtaken_rows(&mut self) {
        self.log.noted = None;
    }

    pub fn checkpoint(&mut self) {
        self.hub.begin_checkpoint();
        self.hub.finish_checkpoint();
    }

    pub fn restart(&mut self) {
        self.listed_of = None;
        self.hub.restart();
    }

    pub fn ask_for_resync(&mut self) {
        self.hub.stored.resync_asked_at =
            self.hub.now.wall.0.max(self.hub.stored.resync_asked_at + 1);
        self.hub.stored.generation += 1;
        self.hub.dispatch();
    }

    /// `since_count` events have come between its count and its start.
    pub fn replay(&mut self, events: usize, since_count: usize) {
        let before_last = |count| {
            let event = self.log.events.iter().rev().nth(count);
            event.map(|it| it.position).unwrap_or_default()
        };
        let cursor = self.hub.stored.cursor();
        self.go_back(before_last(events + since_count), before_last(since_count));
        let stored = &mut self.hub.stored;
        stored.beyond_replay_through = match self.log.trimmed_through {
            trimmed if trimmed < cursor => trimmed,
            _ => cursor.max(stored.beyond_replay_through),
        };
        self.hub.dispatch();
    }

    pub fn retry_set_aside(&mut self) {
        let starts = self.hub.set_aside.keys().map(|position| {
            let of_history = self.log.heads_at_listing.get(position);
            *of_history.unwrap_or(position)
        });
        let Some(after) = starts.min() else {
            return;
        };
        self.go_back(after, Position::START);
        let stored = &mut self.hub.stored;
        stored.beyond_replay_through = stored.beyond_replay_through.min(after);
        self.hub.retry_set_aside();
        self.hub.dispatch();
    }

    fn go_back(&mut self, after: Position, mut through: Position) {
        let stored = &mut self.hub.stored;
        if stored.pending_replay.is_some() {
            through = through.max(stored.replay_through);
        }
        stored.pending_replay = Some(stored.pending_replay.map_or(after, |it| it.min(after)));
        stored.replay_through = through;
        stored.rejoins_after = stored.progress.cursor;
        stored.replays += 1;
        stored.generation += 1;
    }

    pub fn back_up(&mut self) {
        self.backup = (self.log.clone(), self.hub.stored.clone());
    }

    pub fn restore(&mut self) {
        let by_clock = self.log.head.next();
        (self.log, self.hub.stored) = self.backup.clone();
        self.log.holes.extend(Gap::between(self.log.head, by_clock));
        self.log.head = by_clock;
        // The resync stands for them.
        self.hub.set_aside.clear();
        self.restart();
        self.ask_for_resync();
        self.follow();
    }

    /// The callback is down for longer than the hub retries.
    pub fn sit_out_a_weekend(&mut self) {
        for _ in 0..4 {
            self.step(Callback::Down);
            self.hub.pass(15 * HOUR);
        }
    }

    /// False if the worker has nothing to do.
    pub fn step(&mut self, callback: Callback) -> bool {
        // Of several POSTs, the last arrives first.
        let post = self.hub.in_flight.len().saturating_sub(1);
        match self.hub.step {
            Step::Read { after, .. } => {
                if self.hub.machine.must_store_before_reading() {
                    self.checkpoint();
                }
                let input = match self.hub.machine.subscription().progress.unsent_history() {
                    Some(history) => self.read_history(&history.clone(), after),
                    None => self.read_log(after),
                };
                self.hub.decide(input);
            }
            Step::Wait(wait) if wait.for_events => return false,
            Step::Wait(_) => self.hub.pass_wait(),
            Step::Store(ref step) => match **step {
                StoreStep::LoadLiveEvents { after, probe } => {
                    let events = match self.read_log(after) {
                        Input::Page(page) => page.events,
                        _ => Vec::new(),
                    };
                    self.hub.decide(Input::LiveEvents { events, probe });
                }
                _ => return self.hub.serve(),
            },
            _ if callback == Callback::Down => self.hub.answer(post, 502),
            _ if callback == Callback::Picky && self.has_odd_version(post) => {
                self.hub.answer(post, 400)
            }
            _ => {
                for event in self.hub.in_flight[post].events.clone() {
                    self.apply(&payload_of(&event));
                }
                self.hub.answer(post, 200);
            }
        }
        true
    }

    fn has_odd_version(&self, post: usize) -> bool {
        let events = self.hub.in_flight[post].events.iter();
        let mut versions = events.filter_map(|it| payload_of(it)["version"].as_i64());
        versions.any(|version| version % 2 == 1)
    }

    /// As docs/history.md tells a subscriber to.
    fn apply(&mut self, payload: &Value) {
        match (
            payload["resync"].as_str(),
            payload["id"].as_i64(),
            payload["version"].as_i64(),
        ) {
            (Some("begin"), ..) => self.resyncs += 1,
            (Some(_), ..) => self.copy.retain(|_, row| row.1 == self.resyncs),
            (_, Some(id), Some(version)) => self.copy.extend([(id, (version, self.resyncs))]),
            (_, id, _) => self.copy.retain(|other, _| *other != id.unwrap()),
        }
    }

    fn read_log(&mut self, after: Position) -> Input {
        let log = &self.log;
        let hole = log
            .holes
            .iter()
            .find(|it| it.last > after.max(log.trimmed_through));
        let mut page = Page::of(Vec::new(), after.max(log.trimmed_through));
        page.gap = Gap::between(after, log.trimmed_through);
        let before_hole = |it: &&Arc<Event>| hole.is_none_or(|hole| it.position < hole.first);
        let later = log.events.iter().filter(|it| it.position > after);
        page.events = later
            .filter(before_hole)
            .take(EVENTS_OF_A_PAGE)
            .cloned()
            .collect();
        match (page.events.last(), hole) {
            (Some(last), _) => page.scanned = last.position,
            (None, Some(hole)) if page.gap.is_none() => {
                (page.gap, page.gap_cause, page.scanned) =
                    (Some(*hole), GapCause::Rewind, hole.last);
            }
            _ => {}
        }
        let reaches =
            |it: &Noted| it.through >= log.trimmed_through && it.after < log.trimmed_through;
        let circumstances = detour::Circumstances {
            noted: log.noted.filter(reaches),
            head: log.head,
            beyond_replay_through: self.hub.machine.subscription().beyond_replay_through,
            has_alarm: false,
        };
        match detour::find(occasion(&self.hub, after), &mut page, circumstances) {
            Some(history) => Input::Detour(history),
            None => {
                page.keep(|event| Joined::of(event).is_none());
                Input::Page(page)
            }
        }
    }

    fn read_history(&mut self, history: &History, after: Position) -> Input {
        self.histories_seen.insert(history.rows.describe());
        if self
            .listed_of
            .as_ref()
            .is_none_or(|it| (it.id, it.began_at) != (history.id, history.began_at))
            || self.listed[0].0.count > history.mark.count
        {
            self.listed_of = Some(history.clone());
            self.listed = vec![(history.mark.clone(), None)];
        }
        let last = &self.listed[self.listed.len() - 1].0;
        if last.position() <= after
            && let Some((key, event)) = self.entry_after(history, last.key.as_ref())
        {
            let mark = Mark {
                count: last.count + 1,
                key: Some(key),
                ..last.clone()
            };
            let event = Arc::new(event.committed_at(mark.position()));
            let heads = &mut self.log.heads_at_listing;
            heads.entry(mark.position()).or_insert(self.log.head);
            self.listed.push((mark, Some(event)));
        }
        let next = self.listed.iter().find(|(mark, _)| mark.position() > after);
        let events = next.iter().filter_map(|(_, event)| event.clone()).collect();
        Input::HistoryPage(Box::new(HistoryPage {
            page: Page::of(events, next.map_or(after, |(mark, _)| mark.position())),
            marks: next.iter().map(|(mark, _)| mark.clone()).collect(),
        }))
    }

    /// One at a time, so that the publisher changes while it is listed.
    fn entry_after(&self, history: &History, key: Option<&Key>) -> Option<(Key, NewEvent)> {
        let published = self.published();
        let next_row = |is_listed: &dyn Fn(i64) -> bool| {
            let last = match key {
                Some(Key::Id(id)) => id.number(),
                _ => None,
            };
            let (id, version) = published
                .iter()
                .find(|(id, _)| Some(**id) > last && is_listed(**id))?;
            Some((Key::Id(EntityId::Number(*id)), event(*id, Some(*version))))
        };
        let mark = |key, word| Some((key, event_of(json!({"resync": word}), Change::Resync)));
        match (&history.rows, key) {
            (Rows::First | Rows::Standing, _) => next_row(&|_| true),
            (Rows::Joined(joined), _) => {
                next_row(&|id| joined.streams.contains(&stream(id % STREAMS)))
            }
            (Rows::Resync { .. }, None) => mark(Key::Begun, "begin"),
            (Rows::Resync { .. }, Some(Key::Ended)) => None,
            (Rows::Resync { .. }, _) => next_row(&|_| true).or_else(|| mark(Key::Ended, "end")),
            (Rows::Changed { after }, _) => {
                let after = match key {
                    Some(Key::Change(position)) => position,
                    _ => after,
                };
                let later = self
                    .log
                    .overtaken
                    .iter()
                    .filter(|(_, last)| last.position > *after);
                let (id, last) = later.min_by_key(|(_, last)| last.position)?;
                let version = published.get(id).filter(|_| !last.is_delete());
                Some((Key::Change(last.position), event(*id, version.copied())))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callback {
    Up,
    Down,
    /// It refuses odd versions.
    Picky,
}

fn occasion(hub: &Simulation, cursor: Position) -> Occasion<'_> {
    let subscription = hub.machine.subscription();
    Occasion {
        seed: 0,
        previous: subscription.progress.history.as_deref(),
        cursor,
        changes: subscription.terms.options.changes,
        now: hub.now.wall,
    }
}
