//! `edge`, `every` and `silent`: what a feed remembers of each Datastream, without I/O.
//!
//! Repairs arrive after newer Observations, so the order in the log is not that of the sensor. The
//! rules go by phenomenon time wherever that matters.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::edge::Edge;
use super::reading::{Reading, Value};
use crate::model::event::Position;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::sensorthings::feed::Feed;

/// When a sensor was last heard, by the calendar and by the clock of checked time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heard {
    pub at: Timestamp,
    pub checked_time: i64,
}

#[derive(Debug, PartialEq)]
pub enum Notice {
    Silent { since: Timestamp },
    Resumed { since: Timestamp },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamState {
    #[serde(skip_serializing_if = "Option::is_none")]
    edge: Option<Edge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pace: Option<Pace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    presence: Option<Presence>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pace {
    sent_at: Timestamp,
    newest: Option<Timestamp>,
    held: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Presence {
    heard: Heard,
    is_silent: bool,
}

pub struct Rules {
    feed: Feed,
    states: HashMap<Stream, StreamState>,
    /// Those whose state differs from the stored one.
    changed: HashSet<Stream>,
    /// When each value that is held back may be sent.
    due: BTreeSet<(Timestamp, Stream)>,
}

impl Rules {
    /// What it takes in memory for each Datastream, about.
    pub fn bytes_per_stream(feed: &Feed) -> usize {
        if feed.is_plain() {
            return 0;
        }
        let of_edge = if feed.edge { Edge::USUAL_BYTES } else { 0 };
        (size_of::<Stream>() + size_of::<StreamState>()) * 3 / 2 + of_edge
    }

    pub fn new(feed: &Feed, mut states: HashMap<Stream, StreamState>) -> Self {
        states.retain(|_, state| *state != StreamState::default());
        let mut due = BTreeSet::new();
        for (stream, state) in &states {
            if let (Some(pace), Some(every)) = (&state.pace, feed.every)
                && pace.held.is_some()
            {
                due.insert((pace.sent_at.plus(every), stream.clone()));
            }
        }
        Self {
            feed: feed.clone(),
            states,
            changed: HashSet::new(),
            due,
        }
    }

    fn state_mut(&mut self, stream: &Stream) -> &mut StreamState {
        self.changed.insert(stream.clone());
        self.states.entry(stream.clone()).or_default()
    }

    /// What is to be sent at once for an Observation.
    pub fn take(&mut self, stream: &Stream, reading: Reading, now: Timestamp) -> Option<Value> {
        let mut reading = reading;
        if self.feed.edge {
            let edge = self.state_mut(stream).edge.get_or_insert_default();
            reading.value = edge.alarm(reading)?;
            reading.phenomenon_time = edge.newest();
        } else if !reading.satisfies_when {
            return None;
        }
        match self.feed.every {
            Some(every) => self.pace(stream, reading, every, now),
            None => Some(reading.value),
        }
    }

    fn pace(
        &mut self,
        stream: &Stream,
        reading: Reading,
        every: Duration,
        now: Timestamp,
    ) -> Option<Value> {
        let time = reading.phenomenon_time;
        let pace = self.state_mut(stream).pace.get_or_insert(Pace {
            sent_at: Timestamp(0),
            newest: None,
            held: None,
        });
        if time.is_some() && time < pace.newest {
            return None;
        }
        pace.newest = time;
        let due = pace.sent_at.plus(every);
        if now >= due && pace.held.is_none() {
            pace.sent_at = now;
            return Some(reading.value);
        }
        pace.held = Some(reading.value);
        self.due.insert((due, stream.clone()));
        None
    }

    /// The Observations that keep an alarm raised, or wait to be sent.
    pub fn remembered(&self, stream: &Stream) -> Vec<Position> {
        let Some(state) = self.states.get(stream) else {
            return Vec::new();
        };
        let raised = state.edge.iter().flat_map(Edge::values);
        let held = state.pace.as_ref().and_then(|pace| pace.held);
        let values = raised.chain(held);
        values.map(|value| value.reference.observation).collect()
    }

    /// Forgets one of those, which has turned out to be untrue.
    pub fn withdraw(&mut self, stream: &Stream, observation: Position) {
        let state = self.state_mut(stream);
        if let Some(edge) = &mut state.edge {
            edge.withdraw(observation);
        }
        if let Some(pace) = &mut state.pace {
            pace.held
                .take_if(|it| it.reference.observation == observation);
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Up to `limit` of the values that were held back, and whose time has come.
    pub fn release(&mut self, now: Timestamp, limit: usize) -> Vec<Value> {
        let mut values = Vec::new();
        while values.len() < limit
            && self.next_due().is_some_and(|due| due <= now)
            && let Some((_, stream)) = self.due.pop_first()
        {
            if let Some(pace) = &mut self.state_mut(&stream).pace {
                pace.sent_at = now;
                values.extend(pace.held.take());
            }
        }
        values
    }

    pub fn hear(&mut self, stream: &Stream, heard: Heard) -> Option<Notice> {
        let is_silent = false;
        let before = self
            .state_mut(stream)
            .presence
            .replace(Presence { heard, is_silent });
        let since = before.filter(|before| before.is_silent)?.heard.at;
        Some(Notice::Resumed { since })
    }

    /// Up to `limit` sensors that have now been unheard for too long. They then count as told of.
    pub fn find_silent(&mut self, checked_time: i64, limit: usize) -> Vec<(Stream, Notice)> {
        let Some(silent) = self.feed.silent else {
            return Vec::new();
        };
        let mut notices = Vec::new();
        for (stream, state) in &mut self.states {
            if notices.len() < limit
                && let Some(presence) = &mut state.presence
                && !presence.is_silent
                && i128::from(checked_time - presence.heard.checked_time)
                    >= silent.as_millis() as i128
            {
                presence.is_silent = true;
                self.changed.insert(stream.clone());
                let since = presence.heard.at;
                notices.push((stream.clone(), Notice::Silent { since }));
            }
        }
        notices
    }

    /// Forgets the Datastreams that have left, and starts to listen for those that have joined.
    pub fn set_members<'s>(
        &mut self,
        members: impl Iterator<Item = &'s Stream>,
        is_member: impl Fn(&Stream) -> bool,
        now: Heard,
    ) {
        self.states.retain(|stream, state| {
            let holds_a_value = state.pace.as_ref().is_some_and(|it| it.held.is_some());
            let stays = holds_a_value || is_member(stream);
            if !stays {
                self.changed.insert(stream.clone());
            }
            stays
        });
        if self.feed.silent.is_some() {
            for stream in members {
                if !self.states.contains_key(stream) {
                    self.hear(stream, now);
                }
            }
        }
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// One that has been forgotten comes with the default state.
    pub fn take_changed(&mut self) -> Vec<(Stream, StreamState)> {
        let changed = self.changed.drain().map(|stream| {
            let state = self.states.get(&stream).cloned();
            (stream, state.unwrap_or_default())
        });
        changed.collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn stream() -> Stream {
        Stream::parse("Datastreams(1)").unwrap()
    }

    #[test]
    fn a_value_that_is_withdrawn_while_it_is_held_back_is_not_sent() {
        let mut rules = Rules::new(&Feed::parse("every=1s").unwrap(), HashMap::new());
        for number in [1, 2] {
            rules.take(&stream(), Reading::at(number, true), Timestamp(10_000));
        }
        assert_eq!(rules.remembered(&stream()), [Position(2)]);
        rules.withdraw(&stream(), Position(2));
        assert_eq!(rules.release(Timestamp(20_000), 10), []);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_keeps_its_distance_and_the_latest_value_across_restarts(
            steps in vec((0_i64..1500, any::<bool>()), 1..60),
        ) {
            let feed = Feed::parse("every=1s").unwrap();
            let mut rules = Rules::new(&feed, HashMap::new());
            let mut stored = HashMap::new();
            let mut now = 10_000;
            let mut sent = Vec::new();
            for (number, (pause, restarts)) in (1..).zip(&steps) {
                now += pause;
                let mut values = Vec::from_iter(rules.take(&stream(), Reading::at(number, true), Timestamp(now)));
                values.extend(rules.release(Timestamp(now), 10));
                sent.extend(values.iter().map(|it| (now, it.reference.observation.0)));
                stored.extend(rules.take_changed());
                if *restarts {
                    rules = Rules::new(&feed, stored.clone());
                }
            }
            now += 1000;
            let last = rules.release(Timestamp(now), 10);
            sent.extend(last.iter().map(|it| (now, it.reference.observation.0)));
            prop_assert!(sent.windows(2).all(|it| it[1].0 - it[0].0 >= 1000 && it[1].1 > it[0].1));
            prop_assert_eq!(sent.last().unwrap().1, steps.len() as i64);
        }
    }
}
