//! Moves the clock from one happening to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::super::protocol::API_SETTLES;
use super::hub::Store;
use super::oracle::{Oracle, Subscribed};
use super::publisher::{Counts, Observation, Publisher, STREAMS, Table, Trouble, selects};
use crate::model::sensorthings::EntityId;
use crate::model::sent::{CollectionId, IfUnsent, QueryId, Sent, SentAs, SentKey, Sighting, Via};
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

/// The publisher's side.
impl World {
    fn id_of(&mut self, number: i64) -> EntityId {
        match self.has_text_ids {
            true => EntityId::Text(format!("{:x}", self.random.random::<u32>()).into()),
            false => EntityId::Number(number),
        }
    }

    fn new_id(&mut self) -> EntityId {
        self.next_id += 1;
        self.id_of(self.next_id - 1)
    }

    fn made_up(&mut self, id: EntityId) -> Observation {
        self.serial += 1;
        let streams = (0..STREAMS).filter(|it| !self.publisher.deleted_streams.contains(it));
        let age = if self.random.random_bool(0.1) {
            self.random.random_range(0..60_000)
        } else {
            0
        };
        Observation {
            id,
            serial: self.serial as i64,
            time: self
                .spec
                .is_observations
                .then_some(Timestamp(self.now.as_millis() as i64 - age)),
            stream: streams.choose(&mut self.random).unwrap_or(0),
            value: self.random.random_range(0..10),
            corrections: 0,
        }
    }

    fn insert(&mut self, id: EntityId) {
        if !self.publisher.table.contains_key(&id) {
            let observation = self.made_up(id.clone());
            self.change(&id, Some(observation.clone()));
            self.announce(&observation);
        }
    }

    fn import(&mut self) {
        let first = 1000 * self.random.random_range(1..9);
        for number in first..first + self.random.random_range(1..16) {
            let id = self.id_of(number);
            self.insert(id);
        }
    }

    fn change(&mut self, id: &EntityId, new: Option<Observation>) {
        self.trace(format_args!("publisher: {id} becomes {new:?}"));
        let old = self.publisher.write(self.now, id, new.clone());
        let is_first = !self.oracle.lives.contains_key(id);
        let life = self.oracle.lives.entry(id.clone()).or_default();
        life.changed_at = self.now;
        new.iter().for_each(|state| life.note(state));
        life.is_eventful |= !is_first;
        let place = |it: &Observation| {
            (
                it.serial,
                it.stream,
                it.value >= super::publisher::THRESHOLD,
            )
        };
        life.has_wandered |= !is_first && old.as_ref().map(place) != new.as_ref().map(place);
        if is_first {
            life.stored_at = self.now;
        }
    }

    fn announce(&mut self, observation: &Observation) {
        for topic in self.followed.clone() {
            let subscribed = &self.topics[topic];
            if subscribed.topic.served_by == ServedBy::Mqtt
                && subscribed.has(observation)
                && !self.random.random_bool(self.dropped_messages)
            {
                for _ in 0..if self.random.random_bool(0.1) { 2 } else { 1 } {
                    let longest = if self.random.random_bool(0.15) {
                        LONGEST_QUEUE.as_millis() as u64
                    } else {
                        20
                    };
                    self.after(longest, Happening::Message(topic, observation.clone()));
                }
            }
        }
    }

    fn write(&mut self) {
        let any = self
            .publisher
            .table
            .values()
            .choose(&mut self.random)
            .cloned();
        match (self.random.random_range(0..20), any) {
            (0..=2, Some(old)) => {
                let value = (old.value + self.random.random_range(1..10)) % 10;
                let new = Observation {
                    value,
                    corrections: old.corrections + 1,
                    ..old
                };
                self.change(&new.id, Some(new.clone()));
                self.announce(&new);
            }
            (3..=5, Some(old)) => self.change(&old.id, None),
            (6, Some(old)) => {
                let stream = self.made_up(old.id.clone()).stream;
                if stream != old.stream {
                    self.change(&old.id.clone(), Some(Observation { stream, ..old }));
                }
            }
            (7 | 8, _) => {
                let id = self.new_id();
                self.after(12_000, Happening::Commit(id));
            }
            (kind, _) => {
                for _ in 0..if kind == 9 { 14 } else { 1 } {
                    let id = self.new_id();
                    self.insert(id);
                }
            }
        }
    }

    fn delete_all(&mut self, goes: impl Fn(&Observation) -> bool) {
        for observation in self.publisher.table.clone().values().filter(|it| goes(it)) {
            self.change(&observation.id, None);
        }
    }

    fn fault(&mut self) {
        // A ledger that begins while the publisher is not itself cannot know that.
        let has_ledger = self.topics.iter().any(|it| it.known_since.is_some());
        let present: Vec<_> = self.store.present().map(|(id, _)| id).collect();
        let is_established = has_ledger && present.len() >= SIZES.overlap;
        match self.random.random_range(0..12) {
            0 => self.have_trouble(Trouble::Down, 0),
            1 if is_established => self.have_trouble(Trouble::Empty, 0),
            2 if is_established && self.store.account.standing == Standing::SeesMore => {
                self.have_trouble(Trouble::WrongPassword, 15)
            }
            3 => self.import(),
            4 | 5 => self.back_up_or_restore(),
            6 => self.crash(),
            7 => self.clock_error += self.random.random_range(-100..100) * 1_000_003,
            8 => self.forge(),
            9 => {
                let oldest = self.publisher.table.values().map(|it| it.serial).min();
                self.delete_all(|it| Some(it.serial - 15) < oldest);
            }
            10 if self.publisher.deleted_streams.is_empty() => {
                let stream = self.random.random_range(0..STREAMS);
                self.publisher.deleted_streams.insert(stream);
                self.delete_all(|it| it.stream == stream);
            }
            _ => self.crash(),
        }
    }

    fn have_trouble(&mut self, trouble: Trouble, least_seconds: u64) {
        if self.publisher.trouble.is_none() {
            self.trace(format_args!("{trouble:?}"));
            self.publisher.trouble = Some(trouble);
            let lasts =
                Duration::from_millis(least_seconds * 1000 + self.random.random_range(1..12_000));
            self.at(self.now + lasts, Happening::EndOfTrouble);
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some((table, next_id)) = self
            .backup
            .take()
            .or_else(|| self.random.random_bool(0.3).then(|| (Table::new(), 1)))
        else {
            self.backup = Some((self.publisher.table.clone(), self.next_id));
            return;
        };
        self.trace(format_args!("restore"));
        self.delete_all(|it| !table.contains_key(&it.id));
        for (id, old) in table {
            if self.publisher.table.get(&id) != Some(&old) {
                self.change(&id, Some(old));
                let life = self.oracle.lives.entry(id).or_default();
                (life.has_wandered, life.is_restored) = (true, true);
            }
        }
        self.publisher.deleted_streams.clear();
        self.next_id = next_id;
    }

    fn forge(&mut self) {
        let real = self
            .publisher
            .table
            .values()
            .choose(&mut self.random)
            .cloned();
        let forged = match real.filter(|_| self.random.random_bool(0.5)) {
            Some(real) => Observation { value: 50, ..real },
            None => {
                let number = [-5, 500, i64::MAX][self.random.random_range(0..3)];
                let id = self.id_of(number);
                self.made_up(id)
            }
        };
        if let Some(life) = self.oracle.lives.get_mut(&forged.id) {
            (life.is_eventful, life.has_wandered) = (true, true);
        }
        self.announce(&forged);
    }

    fn evaluate(&mut self, life: u64, ticket: Ticket, question: &Question) {
        let is_stale = self.random.random_bool(0.15);
        let lag = if is_stale {
            API_SETTLES - Duration::from_millis(1)
        } else {
            Duration::ZERO
        };
        let answer = self.publisher.answer(question, &self.views, self.now, lag);
        if let (Question::Count(_, selection), Ok(Answer::Counted(Some(count)))) =
            (question, &answer)
        {
            self.note_what_a_count_hides(selection, *count);
        }
        let longest = if self.is_writing && self.random.random_bool(0.04) {
            6000
        } else {
            20
        };
        self.after(longest, Happening::Answer(life, ticket, answer));
    }

    fn note_what_a_count_hides(&mut self, selection: &Selection, count: usize) {
        let Among::Keys(_, keys) = &selection.among else {
            return;
        };
        let known = self.store.present().filter(|(_, key)| keys.contains(*key));
        let known: BTreeSet<_> = known.map(|(id, _)| id).collect();
        for observation in self
            .publisher
            .table
            .values()
            .filter(|it| selects(selection, it))
        {
            if count == known.len() && !known.contains(&observation.id) {
                self.oracle
                    .lives
                    .entry(observation.id.clone())
                    .or_default()
                    .is_hidden = true;
            }
        }
    }
}

/// The hub's side.
impl World {
    fn clock(&self) -> Timestamp {
        Timestamp(self.now.as_millis() as i64 + self.clock_error)
    }

    /// For a claim, which allows for an answer that lags.
    fn tick_of(&self, claimed: Timestamp) -> Tick {
        self.shown_at[&claimed.plus(API_SETTLES).0] - API_SETTLES
    }

    fn crash(&mut self) {
        if self.follower.take().is_some() {
            self.trace(format_args!("crash"));
            self.life += 1;
            self.after(8000, Happening::Takeover);
        }
    }

    fn take_over(&mut self) {
        self.clock_error = self.random.random_range(-100..100) * 1_000_003;
        self.follower = Some(Follower::new(self.config, self.store.load()));
        (self.wakes_at, self.told) = (None, (0, 0));
        let topics = self.followed.iter().map(|index| Topic {
            start: self.store.starts.get(&(*index as i64)).cloned(),
            ..self.topics[*index].topic.clone()
        });
        self.tell(Input::Follow(topics.collect()));
        self.told.0 = self.store.messages.len();
        self.tell(Input::Messages(self.store.messages.clone()));
    }

    fn tell(&mut self, input: Input) {
        let mut next = Some(input);
        while let Some(input) = next.take() {
            let now = Moment {
                tick: self.now,
                time: self.clock(),
            };
            self.shown_at.insert(now.time.0, now.tick);
            let Some(follower) = &mut self.follower else {
                return;
            };
            for action in follower.decide(input, now) {
                if self.is_writing && self.random.random_bool(0.001) {
                    return self.crash();
                }
                next = self.carry_out(action);
            }
        }
        self.check_claims();
    }

    fn carry_out(&mut self, action: Action) -> Option<Input> {
        if !matches!(action, Action::WakeAt(_)) {
            self.trace(format_args!("  {action:?}"));
        }
        match action {
            Action::Ask(ticket, question, _) => {
                // The pages here are so small that a poll can take several.
                let is_poll = matches!(ticket.owner, Owner::Collection(_, Job::Poll));
                let is_further_page = is_poll && self.now < self.polled_at + API_SETTLES;
                self.requests += usize::from(!is_further_page);
                if is_poll {
                    self.polled_at = self.now;
                }
                self.check_cost(&question);
                self.after(20, Happening::Evaluate(self.life, ticket, question));
            }
            Action::Read(read) => return Some(self.store.read(&read)),
            Action::Write(_, blocks) => {
                self.written_at = self.now;
                self.store.write(blocks);
                self.store.save(self.follower.as_mut()?);
            }
            Action::Drop(_) => self.store.drop_ledger(),
            Action::Append(_, offers) => {
                let stored = offers
                    .iter()
                    .filter(|it| self.commit(&it.sighting).is_some())
                    .count();
                return Some(Input::Appended {
                    stored,
                    rejected: 0,
                });
            }
            Action::Start(starts) => self.start(starts),
            Action::Report(_) => {}
            Action::WakeAt(tick) => {
                if self.wakes_at.is_none_or(|earlier| tick < earlier) {
                    self.wakes_at = Some(tick);
                    self.at(tick, Happening::Wake(self.life));
                }
            }
        }
        None
    }

    /// A filter is asked only about a few ids.
    fn check_cost(&self, question: &Question) {
        if let Question::Fetch(_, selection) = question {
            let rows = self
                .publisher
                .table
                .values()
                .filter(|it| selects(selection, it));
            let is_trial = self.topics.iter().any(|it| !it.has_started);
            assert!(
                is_trial || rows.count() <= 2 * SIZES.page + 14,
                "a view asks about too many: {selection:?}"
            );
        }
    }

    fn start(&mut self, starts: Vec<(i64, Start)>) {
        self.store.save(self.follower.as_mut().unwrap());
        let through = self
            .claims
            .values()
            .filter_map(|it| Some(self.tick_of(it.through?)))
            .max();
        let is_for_all = self
            .topics
            .iter()
            .any(|it| it.has_started && it.topic.parent.is_none());
        for (topic, start) in starts {
            self.store.starts.insert(topic, start);
            let subscribed = &mut self.topics[topic as usize];
            subscribed.has_started = true;
            if let Some(through) = through.filter(|_| is_for_all && self.dropped_messages > 0.5) {
                subscribed.old_before = through.saturating_sub(LONGEST_QUEUE);
            }
            if self.random.random_bool(0.7) {
                self.after(3000, Happening::History(topic as usize));
            }
        }
    }

    fn commit(&mut self, sighting: &Sighting) -> Option<Option<crate::model::change::Change>> {
        let change = self
            .store
            .commit(sighting, Timestamp(self.now.as_millis() as i64))?;
        self.trace(format_args!(
            "event on {}: {} {change:?} {:?}",
            sighting.key.topic_hash, sighting.key.entity, sighting.digests
        ));
        self.oracle.check_event(
            &mut self.topics[sighting.key.topic_hash as usize],
            sighting,
            change,
        );
        Some(change)
    }

    fn sighting(&self, topic: usize, observation: &Observation) -> Sighting {
        let view = self.topics[topic].topic.view;
        Sighting {
            key: SentKey {
                query: view.id,
                entity: observation.id.clone(),
                topic_hash: topic as i64,
            },
            digests: Some(observation.digests(view.is_narrower)),
            phenomenon_time: observation.time,
            stream: view.shows_stream.then(|| observation.parent().to_stream()),
            former_stream: None,
            topic_since: Timestamp(0),
            via: Via::Broker(None),
            if_unsent: IfUnsent::Is(None),
        }
    }

    fn receive(&mut self, topic: usize, observation: &Observation) {
        let mut sighting = self.sighting(topic, observation);
        let view = sighting.key.query;
        let Some(follower) = &self.follower else {
            return;
        };
        let Some(started) = follower.started(view, topic as i64) else {
            return;
        };
        let (_, knowledge) = follower.knowledge().find(|(id, _)| *id == view).unwrap();
        sighting.if_unsent = knowledge.if_unsent(started, &observation.id, observation.time);
        self.topics[topic]
            .heard_at
            .insert(observation.id.clone(), self.now);
        if self
            .oracle
            .lives
            .get(&observation.id)
            .is_some_and(|it| it.stored_at < self.topics[topic].old_before + LONGEST_QUEUE * 2)
        {
            // The broker may bring what was stored just before the topic started.
            self.oracle
                .lives
                .entry(observation.id.clone())
                .or_default()
                .is_eventful = true;
        }
        if let Some(change) = self.commit(&sighting) {
            let (id, time) = (observation.id.clone(), observation.time);
            self.store.messages.push(Message {
                view,
                id,
                time,
                change,
            });
        }
    }

    fn begin_history(&mut self, topic: usize) {
        if self.publisher.trouble.is_some() || !self.is_writing {
            return;
        }
        let subscribed = &mut self.topics[topic];
        let rows: Vec<_> = self
            .publisher
            .table
            .values()
            .filter(|it| subscribed.has(it))
            .cloned()
            .collect();
        let copy = rows
            .iter()
            .map(|it| (it.id.clone(), subscribed.digest_of(it)));
        subscribed.mirror = Some((copy.collect(), None));
        self.after(2500, Happening::HistoryIsNoted(topic, rows));
    }

    fn note_history(&mut self, topic: usize, rows: &[Observation]) {
        for observation in rows {
            let sighting = self.sighting(topic, observation);
            let own = self.topics[topic].digest_of(observation);
            let sent = sighting.logged(Timestamp(self.now.as_millis() as i64));
            self.store.note_history(Sent {
                state: SentAs::History { own },
                ..sent
            });
            if self.store.sent[&sighting.key].state.own() == Some(SentAs::MIXED) {
                self.topics[topic].may_repeat.insert(observation.id.clone());
            }
        }
        let keying = match (self.has_text_ids, self.spec.is_observations) {
            (false, _) => Keying::Id,
            (true, true) => Keying::Time,
            (true, false) => Keying::Same,
        };
        let keys = rows
            .iter()
            .filter_map(|it| keying.key_of(&it.id, it.time))
            .collect();
        let view = self.topics[topic].topic.view.id;
        self.store.notes.push(Note::History { view, keys });
        if let Some((_, ended_at)) = &mut self.topics[topic].mirror {
            *ended_at = Some(self.now);
        }
    }

    fn do_chores(&mut self) {
        let messages = self.store.messages[self.told.0..].to_vec();
        let notes = self.store.notes[self.told.1..].to_vec();
        self.told = (self.store.messages.len(), self.store.notes.len());
        if !messages.is_empty() {
            self.tell(Input::Messages(messages));
        }
        for note in notes {
            self.tell(Input::Note(note));
        }
        let is_held = self.follower.as_ref().is_some_and(|it| it.hold().is_some());
        if is_held && self.publisher.trouble.is_none() && self.may_accept_loss() {
            self.trace(format_args!("the loss is accepted"));
            self.tell(Input::Note(Note::AcceptLoss));
        }
        let Some(follower) = &mut self.follower else {
            return;
        };
        self.store.save(follower);
        self.store.messages.clear();
        self.store.notes.clear();
        self.told = (0, 0);

        let kept_from = Timestamp(self.now.saturating_sub(SENT_IS_KEPT_FOR).as_millis() as i64);
        for view in follower.views().filter(|it| it.is_caught_up) {
            for subscribed in self
                .topics
                .iter_mut()
                .filter(|it| it.has_started && it.topic.view == view.spec)
            {
                if self.store.has_all_digests() {
                    subscribed.known_since.get_or_insert(self.now + API_SETTLES);
                }
                let is_settled =
                    view.spec.filter == Filter::None && view.progress.unreviewed.keys.is_empty();
                let is_pruned = |key: &SentKey, sent: &mut Sent| {
                    key.topic_hash == subscribed.topic.hash && is_settled && sent.at < kept_from
                };
                let pruned = self.store.sent.extract_if(.., is_pruned);
                subscribed
                    .may_repeat
                    .extend(pruned.map(|(key, _)| key.entity).collect::<Vec<_>>());
            }
        }
    }

    /// An operator first looks whether the rows come back.
    fn may_accept_loss(&self) -> bool {
        self.now > BEGINS_AT + WRITES_FOR + Duration::from_secs(40)
    }

    fn check_claims(&mut self) {
        let Some(follower) = &self.follower else {
            return;
        };
        for (id, checked) in follower.checked() {
            let earlier = self.claims.entry(id).or_default();
            if earlier == checked {
                continue;
            }
            let earlier = std::mem::replace(earlier, checked.clone());
            self.trace(format_args!("claim of {id:?}: {checked:?}"));
            for subscribed in self
                .topics
                .iter()
                .filter(|it| it.has_started && it.topic.view.id == id)
            {
                let table = &self.publisher.table;
                if let Some(through) = checked
                    .through
                    .filter(|_| checked.through != earlier.through)
                {
                    self.oracle
                        .check_through(subscribed, table, self.tick_of(through));
                }
                let start = &self.store.starts[&subscribed.topic.hash];
                let compared = checked
                    .compared
                    .as_ref()
                    .filter(|_| checked.compared != earlier.compared);
                if let Some(pass) = compared.filter(|it| it.revision >= start.revision) {
                    self.oracle.check_compared(
                        subscribed,
                        table,
                        pass,
                        self.tick_of(pass.compared.at),
                    );
                }
            }
        }
    }
}
