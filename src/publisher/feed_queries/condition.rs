//! Judges Observations by a feed's `when`, `alarm` and `clear`. That has the budget of a custom event's
//! filter, and feeds share each event's parse.

use std::sync::Arc;

use serde_json::{Value, json};

use super::components::Components;
use super::sample::Sample;
use super::{FeedAccess, Metadata};
use crate::core::Core;
use crate::memory::{Charge, SMALL};
use crate::model::doubt::Doubt;
use crate::model::key::Viewer;
use crate::model::sensorthings::{StreamKind, Version};
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::feed::Feed;
use crate::sensorthings::feed::alarm::Level;
use crate::sensorthings::feed::limits::Limits;
use crate::sensorthings::feed::rules::Previous;
use crate::view::Steps;
use crate::view::compute::Compute;
use crate::view::measured::{Component, Open, Rule, Subject, is_value};

/// In steps. Handing less to another thread would cost more than doing it.
const MOST_INLINE: usize = 50_000;
const MILLIS_PER_HOUR: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rating {
    /// It fails `when`.
    LeftOut,
    /// It counts, and has no level.
    Passed,
    At(Level),
    Unjudged(Doubt),
}

#[derive(Clone, Copy)]
pub struct Judged {
    pub verdict: Rating,
    pub component: Option<usize>,
}

impl Judged {
    pub fn doubt(self) -> Option<Doubt> {
        match self.verdict {
            Rating::Unjudged(doubt) => Some(doubt),
            _ => None,
        }
    }

    /// Whether it shows that its sensor works.
    pub fn has_value(self) -> bool {
        !matches!(
            self.verdict,
            Rating::LeftOut | Rating::Unjudged(Doubt::NoValue)
        )
    }
}

/// A feed's RQL, parsed.
pub struct Rules {
    when: Option<Rule>,
    alarm: Option<Rule>,
    clear: Option<Rule>,
    /// A plain feed passes on what has no value, unless `when` asks for one.
    needs_value: bool,
}

impl Rules {
    /// The error continues a sentence about the feed's URL.
    pub fn of(feed: &Feed) -> Result<Self, String> {
        let parse = |option: &str, text: Option<&str>| {
            let rule = text.map(Rule::parse).transpose();
            rule.map_err(|error| format!("has a wrong {option}: {error}"))
        };
        let rules = Self {
            when: parse("when", feed.filtering())?,
            alarm: parse(if feed.edge { "when" } else { "alarm" }, feed.raising())?,
            clear: parse("clear", feed.clear.as_deref())?,
            needs_value: !feed.is_plain(),
        };
        if rules.when.as_ref().is_some_and(Rule::looks_back) {
            return Err(
                "has a wrong when: previous and rate are only for alarm, clear and edge".to_owned(),
            );
        }
        Ok(rules)
    }

    fn each(&self) -> impl Iterator<Item = &Rule> {
        [&self.when, &self.alarm, &self.clear].into_iter().flatten()
    }

    fn looks_back(&self) -> bool {
        self.each().any(Rule::looks_back)
    }

    fn names_metadata(&self) -> bool {
        self.each().any(Rule::names_metadata)
    }

    fn verdict(&self, subject: &Subject<'_>, steps: &mut Steps) -> Result<Rating, Open> {
        if let Some(when) = &self.when
            && !when.holds(subject, steps)?
        {
            return Ok(Rating::LeftOut);
        }
        let result = &subject.observation["result"];
        let has_value = match subject.component {
            Component::Index(index) => is_value(&result[index]),
            _ => is_value(result),
        };
        let no_value = Err(Open::Doubt(Doubt::NoValue));
        let Some(alarm) = &self.alarm else {
            return if self.needs_value && !has_value {
                no_value
            } else {
                Ok(Rating::Passed)
            };
        };
        if alarm.holds(subject, steps)? {
            return Ok(Rating::At(Level::Alarm));
        }
        match &self.clear {
            _ if !is_value(result) => no_value,
            Some(clear) if !clear.holds(subject, steps)? => Ok(Rating::At(Level::Between)),
            _ => Ok(Rating::At(Level::Clear)),
        }
    }

    /// It blocks for a large event.
    fn judge(
        &self,
        compute: &Compute,
        sample: &Sample,
        component: Component,
        limits: &Limits,
        previous: &mut Option<Box<Previous>>,
    ) -> Judged {
        let parsed = compute.parses.wait_for(&sample.event, None);
        let observation = parsed.event.json().unwrap_or(&Value::Null);
        let time = sample.observed.start;
        let described = match limits.at(time) {
            Some(limits) => json!({sample.observed.stream.kind.relation(): limits}),
            None if self.names_metadata() => sample.metadata.parse(),
            None => Value::Null,
        };
        let earlier = previous.as_ref().filter(|it| it.time <= time);
        let subject = Subject {
            observation,
            described: &described,
            component,
            previous: earlier
                .map(|it| (&it.members, (time.0 - it.time.0) as f64 / MILLIS_PER_HOUR)),
        };
        let mut steps = Steps::for_view(sample.event.payload.len() + sample.metadata.member.len());
        let verdict = match self.verdict(&subject, &mut steps) {
            Ok(verdict) => verdict,
            Err(Open::First) if is_value(&observation["result"]) => Rating::Passed,
            Err(Open::First) => Rating::Unjudged(Doubt::NoValue),
            Err(Open::Doubt(doubt)) => Rating::Unjudged(doubt),
        };
        if self.looks_back() && matches!(verdict, Rating::Passed | Rating::At(_)) {
            let names = self.each().flat_map(Rule::members_of_previous);
            let members = names.filter_map(|name| Some((observation.get(&name)?.clone(), name)));
            let members = members.map(|(value, name)| (name, value)).collect();
            *previous = Some(Box::new(Previous { time, members }));
        }
        let component = match component {
            Component::Index(index) => Some(index),
            _ => None,
        };
        Judged { verdict, component }
    }
}

pub struct Condition {
    core: Arc<Core>,
    viewer: Option<Viewer>,
    /// `None` if they cannot be parsed, which was checked before the feed was stored. Nothing then passes.
    rules: Option<Arc<Rules>>,
    components: Components,
}

impl Condition {
    pub fn new(core: &Arc<Core>, feed: &Feed, version: Version) -> Self {
        Self {
            core: Arc::clone(core),
            viewer: feed.viewer,
            rules: Rules::of(feed).ok().map(Arc::new),
            components: Components::new(version, feed.filter().as_ref()),
        }
    }

    pub fn looks_back(&self) -> bool {
        self.rules.as_ref().is_some_and(|it| it.looks_back())
    }

    /// What the rules name of a Datastream, unless they name nothing.
    pub fn limits_in(&self, metadata: &Metadata) -> Option<Value> {
        let rules = self.rules.as_ref().filter(|it| it.names_metadata())?;
        let described = metadata.parse();
        let mut limits = json!({});
        if let Some(stream) = described.as_object().and_then(|it| it.values().next()) {
            for rule in rules.each() {
                rule.copy_named(stream, &mut limits);
            }
        }
        Some(limits)
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.core.memory.charge(bytes)
    }

    /// For rules that do not look back, or for samples that have nothing before them.
    pub async fn judge_each(
        &self,
        api: Api<'_>,
        samples: &[Sample],
    ) -> Result<Vec<Judged>, ApiError> {
        let present = &Limits::default();
        if !self.looks_back() {
            return self.judge_series(api, samples, present, &mut None).await;
        }
        let mut judged = Vec::new();
        for one in samples.chunks(1) {
            judged.extend(self.judge_series(api, one, present, &mut None).await?);
        }
        Ok(judged)
    }

    /// For one Datastream's samples in order. `previous` moves on with them.
    pub async fn judge_series(
        &self,
        api: Api<'_>,
        samples: &[Sample],
        limits: &Limits,
        previous: &mut Option<Box<Previous>>,
    ) -> Result<Vec<Judged>, ApiError> {
        let all = |verdict| {
            Ok(vec![
                Judged {
                    verdict,
                    component: None
                };
                samples.len()
            ])
        };
        let rules = match &self.rules {
            Some(rules) if rules.needs_value || rules.when.is_some() => Arc::clone(rules),
            Some(_) => return all(Rating::Passed),
            None => return all(Rating::LeftOut),
        };
        let mut series = Vec::new();
        for sample in samples {
            let component = match sample.observed.stream.kind {
                StreamKind::Datastream => Component::Whole,
                StreamKind::MultiDatastream => {
                    let access = FeedAccess::of(&self.core, self.viewer)?;
                    Box::pin(self.components.of(access.api(api), &sample.metadata)).await?
                }
            };
            series.push((sample.clone(), component));
        }
        let weight = rules.each().map(Rule::weight).sum::<usize>().max(1);
        let bytes = samples
            .iter()
            .map(|it| it.event.payload.len() + it.metadata.member.len());
        let cost = weight * bytes.sum::<usize>();
        let compute = Arc::clone(&self.core.compute);
        let limits = limits.clone();
        let mut moving = previous.clone();
        let work = move || {
            let judge = |(sample, component): &(Sample, _)| {
                rules.judge(&compute, sample, *component, &limits, &mut moving)
            };
            (series.iter().map(judge).collect(), moving)
        };
        let judged;
        (judged, *previous) =
            if cost <= MOST_INLINE && samples.iter().all(|it| it.event.payload.len() <= SMALL) {
                tokio::task::consume_budget().await;
                work()
            } else {
                self.core
                    .compute
                    .run(&samples[0].event.topic, cost, work)
                    .await
            };
        Ok(judged)
    }
}
