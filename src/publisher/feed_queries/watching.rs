//! Drives a Datastream's alarm: has its values judged, and reads its series when the step asks for that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::condition::{Condition, Judged, Rating};
use super::sample::Sample;
use super::{Metadata, series};
use crate::core::Core;
use crate::model::change::Change;
use crate::model::doubt::Doubt;
use crate::model::sensorthings::{EntityId, Stream};
use crate::model::subject::NoticeKind;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::feed::alarm::{
    Alarm, CLOCK_SLACK, Disturbance, Input, Level, Mark, Point, Taken, Terms, Transition, Turn,
};
use crate::sensorthings::feed::notice::{Cause, Notice};
use crate::sensorthings::feed::rules::Watched;
use crate::sensorthings::feed::{Feed, Layout};

/// How many Observations are read back, until they reach to before what has changed.
const READ_BACK: [usize; 4] = [50, 1000, 10_000, 100_000];
/// No time zone puts a sensor's clock further ahead.
const FURTHEST_AHEAD: Duration = Duration::from_secs(15 * 3600);

pub struct Watch {
    pub condition: Condition,
    feed: Feed,
    layout: Layout,
    source: TopicKey,
}

/// A turn of an alarm, with the Observation that it is told with.
pub struct Told {
    pub notice: Notice,
    pub sample: Option<Sample>,
}

/// Where a Datastream stands by what the publisher has stored.
pub struct Beginning {
    /// Its latest Observation.
    pub newest: Option<(Sample, Judged)>,
    /// Its latest that has a value, or else the oldest that was read.
    pub heard: Option<(Sample, Judged)>,
    pub watched: Watched,
    pub told: Vec<Told>,
}

type Series = Vec<(Sample, Judged)>;

impl Watch {
    pub fn new(core: &Arc<Core>, feed: &Feed, layout: Layout, source: TopicKey) -> Self {
        Self {
            condition: Condition::new(core, feed, layout.version),
            feed: feed.clone(),
            layout,
            source,
        }
    }

    fn terms(&self) -> Terms {
        Terms {
            hold: self.feed.hold.unwrap_or_default(),
            max_age: self.feed.max_age(),
            looks_back: self.condition.looks_back(),
        }
    }

    pub fn is_too_old(&self, sample: &Sample) -> bool {
        sample.event.received_at.since(sample.observed.end) > self.feed.max_age()
    }

    /// Only alarms and `silent` mind a value's age.
    pub fn with_age(&self, sample: &Sample, mut judged: Judged) -> Judged {
        let minds_age = self.feed.raising().is_some() || self.feed.silent.is_some();
        if minds_age && judged.has_value() && self.is_too_old(sample) {
            judged.verdict = Rating::Unjudged(Doubt::TooOld);
        }
        judged
    }

    fn point(&self, sample: &Sample, level: Level) -> Point {
        Point {
            mark: sample.observed.mark(),
            level,
            is_too_old: self.is_too_old(sample),
        }
    }

    /// An alarm that is due already is raised. With `edge` it waits for the next value, which is its event.
    pub async fn begin(
        &self,
        api: Api<'_>,
        streams: &HashMap<Stream, Arc<Metadata>>,
    ) -> Result<Vec<(Stream, Beginning)>, ApiError> {
        let mut names: Vec<_> = streams.keys().cloned().collect();
        names.sort();
        let mut latest = series::latest(api, self.layout, &names).await?;
        let mut beginnings = Vec::new();
        for stream in names {
            let stored = latest.remove(&stream).unwrap_or_default().into_iter().rev();
            let samples = stored
                .filter_map(|json| Sample::read(&self.source, json, &stream, &streams[&stream]));
            let mut watched = Watched::default();
            self.note_limits(&mut watched, &streams[&stream]);
            let series = self
                .judge(api, without_strays(samples.collect()), &mut watched)
                .await?;
            let newest = series.last().cloned();
            watched.alarm = Alarm::beginning_after(newest.as_ref().map(|it| it.0.observed.mark()));
            let mut told = Vec::new();
            let judged = series
                .iter()
                .rfind(|it| matches!(it.1.verdict, Rating::At(_)));
            if let Some((sample, judged)) = judged.filter(|_| self.feed.alarm.is_some())
                && judged.verdict != Rating::At(Level::Clear)
            {
                // It has the series read back to where the alarm was last clear.
                let input = Input::Corrected(self.point(sample, Level::Alarm));
                told = self
                    .step(api, &mut watched, &[input], series.clone())
                    .await?;
            }
            let heard = series
                .iter()
                .rfind(|it| it.1.has_value())
                .or(series.first())
                .cloned();
            beginnings.push((
                stream,
                Beginning {
                    newest,
                    heard,
                    watched,
                    told,
                },
            ));
        }
        Ok(beginnings)
    }

    fn note_limits(&self, watched: &mut Watched, metadata: &Metadata) {
        let newest = watched.alarm.newest().map(Mark::time);
        if let Some(limits) = self.condition.limits_in(metadata) {
            watched.limits.note(&limits, newest);
        }
    }

    async fn judge(
        &self,
        api: Api<'_>,
        samples: Vec<Sample>,
        watched: &mut Watched,
    ) -> Result<Series, ApiError> {
        let judged = self
            .condition
            .judge_series(api, &samples, &watched.limits, &mut watched.previous)
            .await?;
        Ok(samples.into_iter().zip(judged).collect())
    }

    /// For one Datastream's events in the order of the log. Also returns those that are no deletes, in
    /// their own order.
    pub async fn take(
        &self,
        api: Api<'_>,
        watched: &mut Watched,
        events: &[Sample],
    ) -> Result<(Vec<Told>, Series), ApiError> {
        if let Some(last) = events.last() {
            self.note_limits(watched, &last.metadata);
        }
        let mut last_versions = HashMap::new();
        for sample in events {
            last_versions.insert(&sample.observed.id, sample);
        }
        let (gone, mut samples): (Vec<_>, Vec<_>) = last_versions
            .into_values()
            .cloned()
            .partition(|it| it.event.is_delete());
        samples.sort_by_key(|it| it.observed.mark());
        let is_fresh = |it: &&Sample| it.is_new() && !self.is_too_old(it);
        if let Some(first) = samples.iter().find(is_fresh) {
            let time = first.observed.start;
            watched.limits.return_to(time, first.event.received_at);
        }
        let previous = watched.previous.clone();
        let mut series = self.judge(api, samples, watched).await?;
        // A late value is not the one before the next, unless that lies in the future.
        if let Some(previous) = previous.filter(|it| it.time <= Timestamp::now())
            && watched
                .previous
                .as_ref()
                .is_some_and(|it| it.time < previous.time)
        {
            watched.previous = Some(previous);
        }

        let mut inputs: Vec<_> = gone
            .iter()
            .map(|it| Input::Gone(it.observed.id.clone()))
            .collect();
        for (sample, judged) in &mut series {
            let is_late = watched.alarm.newest() > Some(&sample.observed.mark());
            inputs.extend(match judged.verdict {
                Rating::At(level) if sample.is_new() => Some(Input::New(self.point(sample, level))),
                Rating::At(level) => Some(Input::Corrected(self.point(sample, level))),
                // It could not be held against the one before, which the series will show.
                Rating::Passed if is_late => {
                    Some(Input::Corrected(self.point(sample, Level::Between)))
                }
                _ if sample.event.change == Some(Change::Create) => None,
                _ => Some(Input::Gone(sample.observed.id.clone())),
            });
            *judged = self.with_age(sample, *judged);
            if judged.has_value() && watched.alarm.has_forgotten(&sample.observed.mark()) {
                judged.verdict = Rating::Unjudged(Doubt::TooOld);
            }
        }
        let mut known = series.clone();
        known.extend(gone.into_iter().map(|it| {
            (
                it,
                Judged {
                    verdict: Rating::LeftOut,
                    component: None,
                },
            )
        }));
        Ok((self.step(api, watched, &inputs, known).await?, series))
    }

    /// `known` is not empty.
    async fn step(
        &self,
        api: Api<'_>,
        watched: &mut Watched,
        inputs: &[Input],
        mut known: Series,
    ) -> Result<Vec<Told>, ApiError> {
        let now = known
            .iter()
            .map(|it| it.0.event.received_at)
            .max()
            .unwrap_or_else(Timestamp::now);
        let transitions = match watched.alarm.take(inputs, self.terms(), now) {
            Taken::Told(transitions) => transitions,
            Taken::Disturbed(disturbance) => {
                Box::pin(self.replay(api, watched, &disturbance, &mut known, now)).await?
            }
        };
        let told: Vec<_> = transitions.iter().map(|it| tell(it, &known)).collect();
        match watched.alarm.raised().filter(|_| self.feed.alarm.is_some()) {
            Some((since, id)) if find(&known, id).is_some() || watched.standing.is_none() => {
                let raise = Transition {
                    turn: Turn::Raised,
                    since,
                    by: Some(id.clone()),
                    is_late: false,
                };
                watched.standing = Some(Box::new(tell(&raise, &known).notice));
            }
            Some(_) => {}
            None => watched.standing = None,
        }
        Ok(told)
    }

    /// Leaves the series that it has read in `known`.
    async fn replay(
        &self,
        api: Api<'_>,
        watched: &mut Watched,
        disturbance: &Disturbance,
        known: &mut Series,
        now: Timestamp,
    ) -> Result<Vec<Transition>, ApiError> {
        let Sample {
            observed, metadata, ..
        } = known[0].0.clone();
        let through = Timestamp(disturbance.through);
        for count in READ_BACK {
            let stored = series::until(api, self.layout, &observed.stream, through, count).await?;
            let _charge = self
                .condition
                .charge(stored.iter().map(|it| it.len()).sum());
            let is_whole = stored.len() < count;
            let read = stored
                .into_iter()
                .filter_map(|json| Sample::read(&self.source, json, &observed.stream, &metadata));
            let mut samples: HashMap<_, _> = read.map(|it| (it.observed.id.clone(), it)).collect();
            let oldest = samples
                .values()
                .map(|it| it.observed.mark())
                .min()
                .filter(|_| !is_whole);
            // The API may lag behind the log.
            for (sample, _) in known.iter().filter(|it| it.0.is_in_log()) {
                samples.insert(sample.observed.id.clone(), sample.clone());
            }
            let is_inside = |it: &Sample| {
                !it.event.is_delete()
                    && it.observed.start <= through
                    && Some(it.observed.mark()) >= oldest
            };
            let mut samples: Vec<_> = samples.into_values().filter(is_inside).collect();
            samples.sort_by_key(|it| it.observed.mark());

            let mut anew = Watched {
                limits: watched.limits.clone(),
                ..Watched::default()
            };
            let series = self.judge(api, samples, &mut anew).await?;
            let points = series
                .iter()
                .filter_map(|(sample, judged)| match judged.verdict {
                    Rating::At(level) => Some(self.point(sample, level)),
                    _ => None,
                });
            let is_last = is_whole || Some(&count) == READ_BACK.last();
            if let Some(transitions) =
                watched
                    .alarm
                    .replay(points.collect(), is_last, disturbance, self.terms(), now)
            {
                watched.previous = anew.previous;
                *known = series;
                return Ok(transitions);
            }
        }
        Ok(Vec::new())
    }
}

/// A wrong date in the future would hide where the series stands, unless it has nothing else. As
/// in a running feed, a value from the future has given way to a present one that was stored later.
fn without_strays(mut series: Vec<Sample>) -> Vec<Sample> {
    let now = Timestamp::now();
    let is_present = |it: &Sample| it.observed.start <= now.plus(CLOCK_SLACK);
    let present = series.iter().filter(|it| is_present(it));
    let last_present = present.filter_map(|it| it.observed.id.number()).max();
    let is_credible = |it: &Sample| {
        let has_given_way = !is_present(it) && it.observed.id.number() < last_present;
        it.observed.start <= now.plus(FURTHEST_AHEAD) && !has_given_way
    };
    if series.iter().any(is_credible) {
        series.retain(is_credible);
    }
    series
}

fn find<'s>(series: &'s Series, id: &EntityId) -> Option<&'s (Sample, Judged)> {
    series
        .iter()
        .find(|it| it.0.observed.id == *id && !it.0.event.is_delete())
}

/// What a correction undoes is told with the newest value.
fn tell(transition: &Transition, series: &Series) -> Told {
    let newest = || {
        series
            .iter()
            .rfind(|it| matches!(it.1.verdict, Rating::At(_)))
    };
    let by = transition
        .by
        .as_ref()
        .and_then(|id| find(series, id))
        .or_else(newest);
    let kind = match transition.turn {
        Turn::Raised => NoticeKind::Raised,
        Turn::Cleared => NoticeKind::Cleared,
    };
    let cause = match transition.by {
        None => Cause::Correction,
        Some(_) if transition.is_late => Cause::Late,
        Some(_) => Cause::Present,
    };
    Told {
        notice: Notice {
            observation: Some(by.map_or("null".to_owned(), |it| it.0.without_stream())),
            component: by.and_then(|it| it.1.component),
            cause,
            ..Notice::new(kind, transition.since)
        },
        sample: by.map(|it| it.0.clone()),
    }
}
