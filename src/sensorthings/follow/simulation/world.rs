//! Moves the clock from one happening to the next.

mod driving;
mod publishing;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::super::protocol::API_SETTLES;
use super::hub::Store;
use super::oracle::{Oracle, Subscribed};
use super::publisher::{
    Counts, Observation, Publisher, STREAMS, THRESHOLD, Table, Trouble, selects,
};
use crate::model::sensorthings::EntityId;
use crate::model::sent::{CollectionId, IfUnsent, QueryId, SeenEntity, Sent, SentAs, SentKey, Via};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::*;

const SIZES: Sizes = Sizes {
    block: 4,
    page: 12,
    fetch: 8,
    ranges: 3,
    count: 24,
    overlap: 7,
    wholesale: 4,
    least_wholesale: 3,
    newest: 10,
};
const BEGINS_AT: Tick = Duration::from_secs(100);
const WRITES_FOR: Duration = Duration::from_secs(20);
const SETTLES_WITHIN: Duration = Duration::from_secs(600);
pub const LONGEST_QUEUE: Duration = Duration::from_secs(3);
const SENT_IS_KEPT_FOR: Duration = Duration::from_secs(12);
/// One seed in so many goes on until the hub is idle.
const IDLE_SEEDS: u64 = 25;

#[derive(Debug)]
enum Happening {
    Write,
    Commit(EntityId),
    Fault,
    EndOfTrouble,
    Message(usize, Observation),
    Subscribe(usize),
    History(usize),
    HistoryIsNoted(usize, Vec<Observation>),
    Takeover,
    Chores,
    /// These are for one life of the follower.
    Evaluate(u64, Ticket, Question),
    Answer(u64, Ticket, Result<Answer, Failure>),
    Wake(u64),
}

pub struct World {
    seed: u64,
    is_traced: bool,
    random: SmallRng,
    now: Tick,
    happenings: BTreeMap<(Tick, u64), Happening>,
    serial: u64,

    publisher: Publisher,
    has_text_ids: bool,
    next_id: i64,
    backup: Option<(Table, i64)>,
    dropped_messages: f64,
    is_writing: bool,

    config: Config,
    spec: CollectionSpec,
    views: Vec<ViewSpec>,
    store: Store,
    follower: Option<Follower>,
    life: u64,
    wakes_at: Option<Tick>,
    /// By how much the node's clock is wrong, and when it has shown each time.
    clock_error: i64,
    shown_at: HashMap<i64, Tick>,
    /// How many of the store's messages and notes the follower has had.
    told: (usize, usize),
    claims: BTreeMap<QueryId, Checked>,
    requests: usize,
    polled_at: Tick,
    written_at: Tick,

    topics: Vec<Subscribed>,
    followed: BTreeSet<usize>,
    oracle: Oracle,
}

fn view(id: i64) -> ViewSpec {
    ViewSpec {
        id: QueryId(id),
        filter: if id == 2 { Filter::Own } else { Filter::None },
        is_narrower: id == 3,
        has_expansions: false,
        shows_stream: id == 4,
        is_custom: id == 2 || id == 3,
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let counts = [
            Counts::Exact,
            Counts::Exact,
            Counts::EstimatedAbove(13),
            Counts::Never,
        ];
        let publisher = Publisher::new(
            [5, 100, 100][random.random_range(0..3)],
            counts[random.random_range(0..4)],
        );
        let config = Config {
            poll_every: Duration::from_secs(3),
            compare_every: Duration::from_secs(10),
            compare_depth: [20, 1000][random.random_range(0..2)],
            late_commits: Duration::from_secs(60),
            has_broker: random.random_bool(0.8),
            has_login: random.random_bool(0.2),
            sizes: SIZES,
        };
        let spec = CollectionSpec {
            id: CollectionId(1),
            is_observations: random.random_bool(0.85),
            is_filtered: false,
            is_custom: false,
        };
        Self {
            seed,
            is_traced: false,
            now: Tick::ZERO,
            happenings: BTreeMap::new(),
            serial: 0,
            publisher,
            has_text_ids: random.random_bool(0.2),
            next_id: 1,
            backup: None,
            dropped_messages: [0.0, 0.3, 0.9][random.random_range(0..3)],
            is_writing: true,
            config,
            spec,
            views: (0..5).map(view).collect(),
            store: Store::default(),
            follower: None,
            life: 0,
            wakes_at: None,
            clock_error: 0,
            shown_at: HashMap::new(),
            told: (0, 0),
            claims: BTreeMap::new(),
            requests: 0,
            polled_at: Tick::ZERO,
            written_at: Tick::ZERO,
            topics: Vec::new(),
            followed: BTreeSet::new(),
            oracle: Oracle::default(),
            random,
        }
    }

    pub fn traced(self) -> Self {
        println!(
            "{:?} {:?} page {} {:?}",
            self.config, self.spec, self.publisher.page, self.publisher.counts
        );
        Self {
            is_traced: true,
            ..self
        }
    }

    fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:.3} {what}", self.now.as_secs_f64());
        }
    }

    fn after(&mut self, most_millis: u64, happening: Happening) {
        let wait = Duration::from_millis(self.random.random_range(1..=most_millis));
        self.at(self.now + wait, happening);
    }

    fn at(&mut self, tick: Tick, happening: Happening) {
        self.serial += 1;
        self.happenings.insert((tick, self.serial), happening);
    }

    pub fn run(mut self) {
        self.set_up();
        self.run_until(BEGINS_AT + WRITES_FOR);
        self.is_writing = false;
        self.run_until(self.now + LONGEST_QUEUE);
        let deadline = self.now + SETTLES_WITHIN;
        while let Some(difference) = self.unsettled() {
            assert!(self.now < deadline, "in the end, {difference}");
            self.run_until(self.now + Duration::from_secs(2));
        }
        if self.seed.is_multiple_of(IDLE_SEEDS) {
            let deadline = self.now + 2 * SETTLES_WITHIN;
            // A finding makes the hub search for a while.
            while self.now < self.written_at + Duration::from_secs(160) {
                assert!(self.now < deadline, "the ledger keeps changing");
                self.requests = 0;
                self.run_until(self.now + Duration::from_secs(60));
            }
            let of_account = if self.config.has_login { 7 } else { 0 };
            assert!(
                self.requests <= 60 + of_account,
                "{} requests in an idle minute",
                self.requests
            );
            assert_eq!(self.unsettled(), None);
        }
    }

    fn unsettled(&self) -> Option<String> {
        let Some(follower) = self
            .follower
            .as_ref()
            .filter(|_| self.publisher.trouble.is_none())
        else {
            return Some("the trouble goes on".to_owned());
        };
        for subscribed in &self.topics {
            let topic = subscribed.topic.hash;
            if let Some(id) = self.oracle.difference(subscribed, &self.publisher.table) {
                return Some(format!("a copy of {topic} differs in {id}"));
            }
        }
        let is_checked = |view: ViewStatus| {
            let through = view.progress.checked.through.map(|it| self.tick_of(it));
            self.topics.iter().all(|it| it.has_started)
                && through > Some(BEGINS_AT + WRITES_FOR)
                && view.progress.checked.compared.is_some()
        };
        (!follower.views().all(is_checked)).then(|| "a topic is not checked".to_owned())
    }

    fn set_up(&mut self) {
        for _ in 0..[0, 12, 45][self.random.random_range(usize::from(self.has_text_ids)..3)] {
            self.now += Duration::from_millis(self.random.random_range(1..2000));
            self.next_id += i64::from(self.random.random_bool(0.2));
            let id = self.new_id();
            self.insert(id);
        }
        if self.random.random_bool(0.15) {
            self.import();
        }
        self.now = BEGINS_AT;
        let is_by_stream = self.random.random_bool(0.25);
        for hash in 0..self.random.random_range(1..=3) {
            let view = self.views[if is_by_stream {
                1
            } else {
                self.random.random_range(0..5)
            }];
            let is_polled = !self.config.has_broker
                || (view.filter != Filter::None && self.random.random_bool(0.7));
            let earlier = self.topics.iter().find(|it| it.topic.view == view);
            let served_by = if is_polled {
                ServedBy::Polling
            } else {
                ServedBy::Mqtt
            };
            let topic = Topic {
                hash,
                collection: self.spec,
                view,
                served_by: earlier.map_or(served_by, |it| it.topic.served_by),
                parent: (view.id.0 == 1)
                    .then(|| Parent::Of(EntityId::Number(self.random.random_range(0..STREAMS)))),
                created_at: Timestamp(0),
                start: None,
            };
            self.topics.push(Subscribed {
                topic,
                old_before: BEGINS_AT - API_SETTLES,
                has_started: false,
                known_since: None,
                live: BTreeMap::new(),
                mirror: None,
                heard_at: BTreeMap::new(),
                may_repeat: BTreeSet::new(),
            });
            let latest = if hash > 0 && self.random.random_bool(0.5) {
                15_000
            } else {
                5
            };
            self.after(latest, Happening::Subscribe(hash as usize));
        }
        self.at(self.now, Happening::Takeover);
        self.at(self.now, Happening::Chores);
        self.after(1000, Happening::Write);
        self.after(10_000, Happening::Fault);
    }

    fn run_until(&mut self, end: Tick) {
        while let Some(next) = self.happenings.first_entry().filter(|it| it.key().0 <= end) {
            let ((tick, _), happening) = next.remove_entry();
            self.now = tick;
            if !matches!(
                happening,
                Happening::Chores | Happening::Wake(_) | Happening::Evaluate(..)
            ) {
                self.trace(format_args!("{happening:?}"));
            }
            self.happen(happening);
        }
        self.now = end;
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Write if self.is_writing => {
                self.write();
                self.after(1400, Happening::Write);
            }
            Happening::Fault if self.is_writing => {
                self.fault();
                self.after(10_000, Happening::Fault);
            }
            Happening::Commit(id) if self.is_writing => self.insert(id),
            Happening::EndOfTrouble => self.publisher.trouble = None,
            Happening::Message(topic, observation) => self.receive(topic, &observation),
            Happening::Subscribe(topic) => {
                self.followed.insert(topic);
                self.tell(Input::Follow(vec![self.topics[topic].topic.clone()]));
            }
            Happening::History(topic) => self.begin_history(topic),
            Happening::HistoryIsNoted(topic, rows) => self.note_history(topic, &rows),
            Happening::Takeover => self.take_over(),
            Happening::Chores => {
                self.do_chores();
                self.at(self.now + Duration::from_secs(1), Happening::Chores);
            }
            Happening::Evaluate(life, ticket, question) => self.evaluate(life, ticket, &question),
            Happening::Answer(life, ticket, answer) if life == self.life => {
                self.tell(Input::Answered(ticket, answer))
            }
            Happening::Wake(life) if life == self.life && self.wakes_at == Some(self.now) => {
                self.wakes_at = None;
                self.tell(Input::Woken);
            }
            _ => {}
        }
    }
}
