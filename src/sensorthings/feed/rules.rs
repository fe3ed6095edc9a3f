//! What a feed remembers of each Datastream, and the rules `every` and `silent`, without I/O.
//!
//! Repairs arrive after newer Observations, so the order in the log is not that of the sensor. The
//! rules go by phenomenon time.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Feed;
use super::alarm::Alarm;
use super::limits::Limits;
use super::notice::Notice;
use crate::model::change::Change;
use crate::model::event::Origin;
use crate::model::reference::Reference;
use crate::model::sensorthings::{EntityId, Stream};
use crate::model::subject::NoticeKind;
use crate::model::time::Timestamp;

/// An Observation as a feed would send it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    #[serde(flatten)]
    pub content: Content,
    pub change: Option<Change>,
    pub origin: Origin,
    #[serde(default)]
    pub id: Option<EntityId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Reference(Reference),
    /// With its metadata, for one that was read from the publisher and not from the log.
    Whole(String),
}

/// When a sensor was last heard, by the calendar and by the clock of checked time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heard {
    pub at: Timestamp,
    pub checked_time: i64,
}

/// An alarm, with what its caller needs beside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watched {
    pub alarm: Alarm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<Previous>>,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    /// While it is raised, for those who come later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing: Option<Box<Notice>>,
}

/// What a rule names of the newest Observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub time: Timestamp,
    pub members: serde_json::Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamState {
    #[serde(skip_serializing_if = "Option::is_none")]
    watched: Option<Box<Watched>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pace: Option<Box<Pace>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    presence: Option<Presence>,
}

impl StreamState {
    /// `None` if it cannot be read.
    pub fn of_stored(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// The notices that still hold.
    pub fn standing(&self) -> Vec<Notice> {
        let raised = self
            .watched
            .as_ref()
            .and_then(|it| it.standing.as_deref().cloned());
        let silent = self
            .presence
            .as_ref()
            .filter(|it| it.is_silent)
            .map(Presence::notice);
        raised.into_iter().chain(silent).collect()
    }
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Box<LastValue>>,
}

/// For the text of a notice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastValue {
    /// An Observation with only its result, as JSON.
    pub observation: String,
    pub component: Option<usize>,
}

impl Presence {
    fn notice(&self) -> Notice {
        Notice {
            observation: self.last.as_ref().map(|it| it.observation.clone()),
            component: self.last.as_ref().and_then(|it| it.component),
            ..Notice::new(NoticeKind::Silent, self.heard.at)
        }
    }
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
        let of_alarm = feed.raising().map_or(0, |_| size_of::<Watched>());
        let of_pace = feed.every.map_or(0, |_| size_of::<Pace>());
        (size_of::<Stream>() + size_of::<StreamState>()) * 3 / 2 + of_alarm + of_pace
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

    /// Whether each of its rules knows where the Datastream stands.
    pub fn knows(&self, stream: &Stream) -> bool {
        let (feed, state) = (&self.feed, self.states.get(stream));
        (feed.raising().is_none() || state.is_some_and(|it| it.watched.is_some()))
            && (feed.every.is_none() || state.is_some_and(|it| it.pace.is_some()))
            && (feed.silent.is_none() || state.is_some_and(|it| it.presence.is_some()))
    }

    /// The phenomenon time of the latest value that any of its rules has had.
    pub fn newest(&self, stream: &Stream) -> Option<Timestamp> {
        let state = self.states.get(stream)?;
        let watched = state
            .watched
            .as_ref()
            .and_then(|it| Some(it.alarm.newest()?.time()));
        let heard = state
            .presence
            .as_ref()
            .filter(|it| it.last.is_some())
            .map(|it| it.heard.at);
        watched
            .max(heard)
            .max(state.pace.as_ref().and_then(|it| it.newest))
    }

    pub fn watched(&self, stream: &Stream) -> Option<&Watched> {
        self.states.get(stream)?.watched.as_deref()
    }

    pub fn set_watched(&mut self, stream: &Stream, watched: Watched) {
        if self.watched(stream) != Some(&watched) {
            self.state_mut(stream).watched = Some(Box::new(watched));
        }
    }

    /// Gives `every` and `silent` the latest stored Observation, unless they know of later ones.
    pub fn begin(
        &mut self,
        stream: &Stream,
        newest: Option<Timestamp>,
        heard: Heard,
        last: Option<LastValue>,
    ) {
        if self.feed.every.is_some() {
            self.pace_mut(stream, newest);
        }
        if self.feed.silent.is_some() {
            self.state_mut(stream).presence.get_or_insert(Presence {
                heard,
                is_silent: false,
                last: last.map(Box::new),
            });
        }
    }

    fn pace_mut(&mut self, stream: &Stream, newest: Option<Timestamp>) -> &mut Pace {
        let new = Pace {
            sent_at: Timestamp(0),
            newest,
            held: None,
        };
        self.state_mut(stream).pace.get_or_insert(Box::new(new))
    }

    /// Returns the value, unless `every` holds it back or has had a newer one.
    pub fn pace(
        &mut self,
        stream: &Stream,
        value: Value,
        time: Timestamp,
        now: Timestamp,
    ) -> Option<Value> {
        let Some(every) = self.feed.every else {
            return Some(value);
        };
        let pace = self.pace_mut(stream, None);
        if Some(time) < pace.newest {
            return None;
        }
        pace.newest = Some(time);
        let due = pace.sent_at.plus(every);
        if now >= due && pace.held.is_none() {
            pace.sent_at = now;
            return Some(value);
        }
        pace.held = Some(value);
        self.due.insert((due, stream.clone()));
        None
    }

    /// Forgets a value that is held back, if it has turned out to be untrue.
    pub fn withdraw(&mut self, stream: &Stream, id: &EntityId) {
        let pace = self.states.get_mut(stream).and_then(|it| it.pace.as_mut());
        if pace
            .and_then(|it| it.held.take_if(|held| held.id.as_ref() == Some(id)))
            .is_some()
        {
            self.changed.insert(stream.clone());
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

    /// A value from before the last is no sign of life.
    pub fn hear(&mut self, stream: &Stream, heard: Heard, last: LastValue) -> Option<Notice> {
        let presence = &mut self.state_mut(stream).presence;
        if presence
            .as_ref()
            .is_some_and(|it| it.last.is_some() && heard.at < it.heard.at)
        {
            return None;
        }
        let present = Presence {
            heard,
            is_silent: false,
            last: Some(Box::new(last)),
        };
        let before = presence.replace(present).filter(|it| it.is_silent)?;
        Some(Notice {
            kind: NoticeKind::Resumed,
            since: before.heard.at,
            ..presence.as_ref()?.notice()
        })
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
                notices.push((stream.clone(), presence.notice()));
            }
        }
        notices
    }

    /// For a Datastream whose values the feed may not have been given.
    pub fn forget_presence(&mut self, stream: &Stream) {
        self.state_mut(stream).presence = None;
    }

    /// Forgets the Datastreams that have left. A raised alarm stays, so that it alternates if its
    /// Datastream comes back.
    pub fn keep_only(
        &mut self,
        may_return: impl Fn(&Stream) -> bool,
        is_member: impl Fn(&Stream) -> bool,
    ) {
        self.states.retain(|stream, state| {
            if is_member(stream) {
                return true;
            }
            let holds_a_value = state.pace.as_ref().is_some_and(|it| it.held.is_some());
            let is_raised = state
                .watched
                .as_ref()
                .is_some_and(|it| it.standing.is_some());
            let stays = holds_a_value || (is_raised && may_return(stream));
            if state.presence.take().is_some() || !stays {
                self.changed.insert(stream.clone());
            }
            stays
        });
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

    /// Its id is its phenomenon time.
    fn take(rules: &mut Rules, number: i64, now: i64) -> Option<Value> {
        let value = Value {
            content: Content::Whole(String::new()),
            change: None,
            origin: Origin::Live,
            id: Some(EntityId::Number(number)),
        };
        rules.pace(&stream(), value, Timestamp(number), Timestamp(now))
    }

    fn number_of(value: &Value) -> i64 {
        value.id.as_ref().and_then(EntityId::number).unwrap()
    }

    #[test]
    fn a_value_that_is_withdrawn_while_it_is_held_back_is_not_sent() {
        let mut rules = Rules::new(&Feed::parse("every=1s").unwrap(), HashMap::new());
        for number in [1, 2] {
            take(&mut rules, number, 10_000);
        }
        rules.withdraw(&stream(), &EntityId::Number(2));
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
                let mut values = Vec::from_iter(take(&mut rules, number, now));
                values.extend(rules.release(Timestamp(now), 10));
                sent.extend(values.iter().map(|it| (now, number_of(it))));
                stored.extend(rules.take_changed());
                if *restarts {
                    rules = Rules::new(&feed, stored.clone());
                }
            }
            now += 1000;
            let last = rules.release(Timestamp(now), 10);
            sent.extend(last.iter().map(|it| (now, number_of(it))));
            prop_assert!(sent.windows(2).all(|it| it[1].0 - it[0].0 >= 1000 && it[1].1 > it[0].1));
            prop_assert_eq!(sent.last().unwrap().1, steps.len() as i64);
        }
    }
}
