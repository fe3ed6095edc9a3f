//! One Datastream's alarm, as a pure step.
//!
//! Values in order move it on one by one, and it keeps only its episodes. A value that comes late,
//! or is corrected or deleted, mostly changes none of them. Where it may, the caller reads that
//! stretch of the series again, and `replay` tells how the episodes differ from those that were told.

mod difference;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;

/// Only a value that flaps has more within its `max_age`.
const MOST_EPISODES: usize = 256;
const MOST_BREAKS: usize = 8;
/// By which a sensor's clock may be ahead, and its values still count as present.
pub const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// An Observation's place in its series: its phenomenon time in milliseconds, and its id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark(pub i64, pub EntityId);

impl Mark {
    pub fn time(&self) -> Timestamp {
        Timestamp(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Alarm,
    /// It neither raises nor clears.
    Between,
    Clear,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub mark: Mark,
    pub level: Level,
    pub is_too_old: bool,
}

/// What has become of one Observation.
#[derive(Clone, Debug)]
pub enum Input {
    New(Point),
    Corrected(Point),
    /// It is deleted, or corrected so that it no longer counts.
    Gone(EntityId),
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub hold: Duration,
    pub max_age: Duration,
    /// Whether a value's level depends on the one before.
    pub looks_back: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Episode {
    /// The first value of the run that raised it.
    since: Mark,
    raised: Mark,
    cleared: Option<Mark>,
    /// The value that its raise was told with, if late ones have moved that since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    told_with: Option<Mark>,
}

impl Episode {
    fn told_raise(&self) -> &Mark {
        let moved = self.told_with.as_ref().filter(|it| self.covers(it));
        moved.unwrap_or(&self.raised)
    }

    fn covers(&self, mark: &Mark) -> bool {
        self.raised <= *mark && self.cleared.as_ref().is_none_or(|end| mark < end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Raised,
    Cleared,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    pub turn: Turn,
    pub since: Timestamp,
    /// The Observation that made it. `None` where a correction has undone what was told.
    pub by: Option<EntityId>,
    /// Whether a later one has already been told, or its episode was over when it came to light.
    pub is_late: bool,
}

/// What makes a stretch of the series differ from what the alarm has seen.
#[derive(Debug, Default)]
pub struct Disturbance {
    marks: Vec<Mark>,
    gone: Vec<EntityId>,
    /// The stretch ends here.
    pub through: i64,
}

pub enum Taken {
    Told(Vec<Transition>),
    /// Nothing has changed yet. Call `replay`.
    Disturbed(Disturbance),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alarm {
    newest: Option<Mark>,
    /// The first of a run of alarming values that has yet to last long enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<Mark>,
    /// The latest values that ended such a run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    breaks: Vec<Mark>,
    /// As they were told, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    episodes: Vec<Episode>,
    /// No later value has changed anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    steady_after: Option<Mark>,
    /// What had ended by then was over before the feed began.
    #[serde(skip_serializing_if = "Option::is_none")]
    began_after: Option<Mark>,
    /// Up to here its episodes are no longer known.
    #[serde(skip_serializing_if = "Option::is_none")]
    forgotten_through: Option<Mark>,
}

impl Alarm {
    /// For a Datastream whose latest stored Observation is this.
    pub fn beginning_after(latest: Option<Mark>) -> Self {
        Self {
            newest: latest.clone(),
            began_after: latest,
            ..Self::default()
        }
    }

    /// For one that is known to be raised, with nothing before.
    pub fn raised_by(mark: Mark) -> Self {
        let mut alarm = Self::beginning_after(Some(mark.clone()));
        alarm.raise(mark.clone(), mark);
        alarm
    }

    pub fn newest(&self) -> Option<&Mark> {
        self.newest.as_ref()
    }

    /// Since when, and by which Observation.
    pub fn raised(&self) -> Option<(Timestamp, &EntityId)> {
        let open = self.episodes.last().filter(|it| it.cleared.is_none())?;
        Some((open.since.time(), &open.raised.1))
    }

    pub fn has_forgotten(&self, mark: &Mark) -> bool {
        Some(mark) <= self.forgotten_through.as_ref()
    }

    /// The inputs are in the order of their marks.
    pub fn take(&mut self, inputs: &[Input], terms: Terms, now: Timestamp) -> Taken {
        let mut ahead = self.clone();
        let mut transitions = Vec::new();
        let mut disturbance = Disturbance::default();
        for input in inputs {
            match input {
                Input::New(point) if point.is_too_old => {}
                Input::New(point) if ahead.is_next(&point.mark, now) => {
                    transitions.extend(ahead.advance(point, terms.hold));
                }
                Input::New(point) | Input::Corrected(point) => {
                    let former = self.decisive_marks(&point.mark.1);
                    let is_newest = Some(&point.mark) > ahead.newest.as_ref();
                    let matters = is_newest || terms.looks_back || !self.absorbs(point);
                    if matters && !point.is_too_old && !self.has_forgotten(&point.mark) {
                        disturbance.marks.push(point.mark.clone());
                    }
                    disturbance.marks.extend(former);
                }
                Input::Gone(id) => {
                    disturbance.marks.extend(self.decisive_marks(id));
                    let newest = self
                        .newest
                        .iter()
                        .filter(|it| it.1 == *id && terms.looks_back);
                    disturbance.marks.extend(newest.cloned());
                    disturbance.gone.push(id.clone());
                }
            }
        }
        if disturbance.marks.is_empty() {
            *self = ahead;
            self.prune(terms, now);
            return Taken::Told(transitions);
        }
        let is_ahead = |input: &Input| match input {
            Input::New(point) if !point.is_too_old && Some(&point.mark) > self.newest.as_ref() => {
                Some(point.mark.clone())
            }
            _ => None,
        };
        disturbance.marks.extend(inputs.iter().filter_map(is_ahead));
        let all = disturbance.marks.iter().chain(&ahead.newest);
        disturbance.through = all.map(|mark| mark.0).max().unwrap_or_default();
        Taken::Disturbed(disturbance)
    }

    /// One time in the future must not make all that follow look late, so a present value comes next.
    fn is_next(&mut self, mark: &Mark, now: Timestamp) -> bool {
        let present = now.plus(CLOCK_SLACK);
        let Some(newest) = &self.newest else {
            return true;
        };
        if newest.time() <= present || mark.time() > present {
            return mark.0 >= newest.0
                && mark.1 != newest.1
                && (mark > newest || mark.1.number().is_none());
        }
        let episodes = self.episodes.iter_mut();
        let of_episodes = episodes.flat_map(|it| {
            [&mut it.since, &mut it.raised]
                .into_iter()
                .chain(&mut it.cleared)
        });
        let others = [
            &mut self.pending,
            &mut self.steady_after,
            &mut self.began_after,
        ];
        for earlier in of_episodes.chain(others.into_iter().flatten()) {
            if earlier.time() > present {
                earlier.0 = mark.0 - 1;
            }
        }
        true
    }

    /// Whether a late value is like those around it.
    fn absorbs(&self, point: &Point) -> bool {
        let turning = if self.raised().is_some() {
            Level::Clear
        } else {
            Level::Alarm
        };
        Some(&point.mark) > self.steady_after.as_ref() && point.level != turning
    }

    fn decisive_points(&self) -> impl Iterator<Item = (&Mark, Level)> {
        let raising = self.episodes.iter().flat_map(|it| [&it.since, &it.raised]);
        let raising = raising
            .chain(&self.pending)
            .map(|mark| (mark, Level::Alarm));
        let clearing = self
            .episodes
            .iter()
            .flat_map(|it| &it.cleared)
            .map(|mark| (mark, Level::Clear));
        raising
            .chain(clearing)
            .chain(self.breaks.iter().map(|mark| (mark, Level::Between)))
    }

    fn decisive_marks(&self, id: &EntityId) -> Vec<Mark> {
        let marks = self.decisive_points().map(|(mark, _)| mark);
        marks.filter(|mark| mark.1 == *id).cloned().collect()
    }

    fn advance(&mut self, point: &Point, hold: Duration) -> Option<Transition> {
        let mark = &point.mark;
        self.newest = Some(mark.clone());
        let (turn, since) = match (self.raised().is_some(), point.level) {
            (true, Level::Clear) => {
                self.episodes.last_mut()?.cleared = Some(mark.clone());
                self.steady_after = Some(mark.clone());
                (Turn::Cleared, mark.time())
            }
            (true, _) => return None,
            (false, Level::Alarm) => {
                self.steady_after = Some(mark.clone());
                let since = self.pending.get_or_insert_with(|| mark.clone()).clone();
                if mark.time().since(since.time()) < hold {
                    return None;
                }
                self.raise(since.clone(), mark.clone());
                (Turn::Raised, since.time())
            }
            (false, _) => {
                self.pending.take()?;
                self.steady_after = Some(mark.clone());
                self.breaks.push(mark.clone());
                return None;
            }
        };
        Some(Transition {
            turn,
            since,
            by: Some(mark.1.clone()),
            is_late: false,
        })
    }

    fn raise(&mut self, since: Mark, raised: Mark) {
        self.pending = None;
        self.steady_after = Some(raised.clone());
        self.episodes.push(Episode {
            since,
            raised,
            cleared: None,
            told_with: None,
        });
    }

    /// `series` is in order, and reaches to the end of the disturbance. `None`, and nothing changes,
    /// if it has to begin earlier, unless it `is_whole`.
    pub fn replay(
        &mut self,
        mut series: Vec<Point>,
        is_whole: bool,
        disturbance: &Disturbance,
        terms: Terms,
        now: Timestamp,
    ) -> Option<Vec<Transition>> {
        let from = disturbance.marks.iter().min()?;
        let is_told = |mark: &Mark| self.episodes.iter().any(|it| it.covers(mark));
        for point in &mut series {
            let is_known = |it: &Episode| {
                it.since <= point.mark && (point.mark < it.raised || it.covers(&point.mark))
            };
            let is_pending = self.pending.as_ref().is_some_and(|it| *it <= point.mark);
            if point.is_too_old
                && point.level == Level::Alarm
                && !is_pending
                && !self.episodes.iter().any(is_known)
            {
                point.level = Level::Between;
            }
        }
        // Whatever came before such a value, the state after it is known.
        let settles = |it: &Point| match it.level {
            Level::Clear => true,
            // Before the feed began, it may have kept up an alarm that nobody has been told of.
            Level::Between => it.is_too_old || Some(&it.mark) > self.began_after.as_ref(),
            Level::Alarm => false,
        };
        let is_anchor = |it: &&Point| it.mark < *from && (settles(it) || is_told(&it.mark));
        let anchor = series.iter().rfind(is_anchor).map(|it| it.mark.clone());
        if anchor.is_none() && !is_whole {
            return None;
        }
        self.add_lacking(&mut series, disturbance);

        let mut anew = self.until(anchor.as_ref());
        for point in series.iter().filter(|it| Some(&it.mark) > anchor.as_ref()) {
            anew.advance(point, terms.hold);
        }
        let has_mattered = |episode: &Episode| {
            let Some(end) = &episode.cleared else {
                return true;
            };
            Some(end) > self.began_after.as_ref()
                || self
                    .episodes
                    .iter()
                    .any(|told| difference::overlap(told, episode))
                || disturbance
                    .marks
                    .iter()
                    .any(|it| (&episode.since..end).contains(&it))
        };
        anew.episodes.retain(has_mattered);
        let last = anew.newest.as_ref().map_or(now, Mark::time);
        let transitions = difference::between(self, &anew.episodes, last);
        for episode in &mut anew.episodes {
            let mut told = self.episodes.iter().map(Episode::told_raise);
            let within = told.rfind(|it| episode.covers(it));
            episode.told_with = within.filter(|it| **it != episode.raised).cloned();
        }
        *self = anew;
        self.prune(terms, now);
        Some(transitions)
    }

    /// An API that lags, or shows nothing for a while, must clear no alarm. Only a delete does.
    fn add_lacking(&self, series: &mut Vec<Point>, disturbance: &Disturbance) {
        for (mark, level) in self.decisive_points() {
            let id = &mark.1;
            if !disturbance.gone.contains(id) && series.iter().all(|it| it.mark.1 != *id) {
                let place = series.partition_point(|it| it.mark < *mark);
                let point = Point {
                    mark: mark.clone(),
                    level,
                    is_too_old: false,
                };
                series.insert(place, point);
            }
        }
    }

    /// As it was just after a value that left nothing pending, or before all.
    fn until(&self, anchor: Option<&Mark>) -> Self {
        let mut earlier = self.clone();
        earlier.newest = anchor.cloned();
        earlier.pending = None;
        earlier.breaks.retain(|it| Some(it) <= anchor);
        earlier.episodes.retain(|it| Some(&it.raised) <= anchor);
        if let Some(last) = earlier.episodes.last_mut() {
            last.cleared.take_if(|end| Some(&*end) > anchor);
        }
        earlier.steady_after = earlier.steady_after.min(anchor.cloned());
        earlier
    }

    fn prune(&mut self, terms: Terms, now: Timestamp) {
        // An interval counts by its end, and has its mark at its start.
        let oldest = now.minus(terms.max_age.saturating_mul(2));
        let is_over = |it: &Episode| it.cleared.as_ref().is_some_and(|end| end.time() < oldest);
        let surplus = self.episodes.len().saturating_sub(MOST_EPISODES);
        let dropped = self.episodes.partition_point(is_over).max(surplus);
        if let Some(last) = self.episodes.drain(..dropped).next_back() {
            self.forgotten_through = last.cleared;
        }
        self.breaks
            .drain(..self.breaks.len().saturating_sub(MOST_BREAKS));
    }
}
