//! The evaluator of a feed without an alarm: each Observation passes or not, by itself.

use std::sync::Arc;

use super::Evaluator;
use crate::model::change::Change;
use crate::model::event::{Event, NewEvent};
use crate::model::reference::{Reference, attach};
use crate::model::sensorthings::{Entity, StreamKind};
use crate::model::time::Timestamp;
use crate::publisher::feed_queries::{Judged, Rating, Sample};
use crate::sensorthings::feed::rules::{Content, Value};

impl Evaluator {
    pub(super) async fn pass(&mut self, samples: Vec<Sample>) -> Vec<NewEvent> {
        let data: Vec<_> = samples
            .iter()
            .filter(|it| !it.event.is_delete())
            .cloned()
            .collect();
        let (watch, data) = (&Arc::clone(&self.watch), &data);
        let judge = |directory: Arc<super::Directory>, purpose| async move {
            watch
                .condition
                .judge_each(directory.api(purpose), data)
                .await
        };
        let mut verdicts = self.insist(judge).await.into_iter();
        let judged: Vec<_> = samples
            .iter()
            .map(|it| (!it.event.is_delete()).then(|| verdicts.next()).flatten())
            .collect();
        let passes = |index: usize| {
            judged
                .get(index)
                .copied()
                .flatten()
                .is_some_and(|it| it.verdict == Rating::Passed)
        };

        let is_followed = self.directory.client.publisher.backfill;
        let mut events = Vec::new();
        for (index, sample) in samples.iter().enumerate() {
            let event = &sample.event;
            if let Some(judged) = judged[index].map(|it| watch.with_age(sample, it)) {
                self.note_doubt(sample, judged);
                events.extend(self.hear(sample, judged));
            }
            // The follower leaves the kind open where an Observation may be an old one.
            let may_be_correction = event.change.map_or(is_followed, |it| it != Change::Create);
            if !passes(index) && may_be_correction {
                let next = samples.get(index + 1).filter(|_| passes(index + 1));
                if !next.is_some_and(|next| has_moved_within(sample, next)) {
                    events.extend(self.deletion(event));
                }
                self.rules
                    .withdraw(&sample.observed.stream, &sample.observed.id);
            }
            if passes(index) && !self.feed.has_notices() {
                events.extend(self.paced(sample, sample.present_time()));
            }
        }
        events
    }

    /// Only what its sensor has just sent says whether that can be judged.
    pub(super) fn note_doubt(&mut self, sample: &Sample, judged: Judged) {
        let stream = &sample.observed.stream;
        let unjudged = &mut self.header.unjudged;
        if let Some(doubt) = judged.doubt() {
            unjudged.count(doubt);
        }
        let newest = self.rules.newest(stream);
        let is_live = match newest {
            Some(newest) => sample.observed.end >= newest.min(sample.event.received_at),
            None => !self.watch.is_too_old(sample) || !self.feed.is_plain(),
        };
        if is_live {
            unjudged.note_latest(stream, judged.doubt());
        }
    }

    /// `None` if `every` holds it back.
    pub(super) fn paced(&mut self, sample: &Sample, time: Timestamp) -> Option<NewEvent> {
        let Sample {
            event,
            observed,
            metadata,
        } = sample;
        let content = if sample.is_in_log() {
            self.directory
                .core
                .views
                .expect_metadata(metadata.digest, &metadata.member);
            Content::Reference(Reference {
                observation: event.position,
                metadata: metadata.digest,
                bytes: (event.payload.len() + metadata.member.len())
                    .try_into()
                    .unwrap_or(u32::MAX),
            })
        } else {
            Content::Whole(
                String::from_utf8_lossy(&attach(&event.payload, &metadata.member)?).into_owned(),
            )
        };
        let value = Value {
            content,
            change: event.change,
            origin: event.origin,
            id: Some(observed.id.clone()),
        };
        let value = self
            .rules
            .pace(&observed.stream, value, time, Timestamp::now())?;
        Some(self.event_of(value))
    }

    pub(super) fn event_of(&self, value: Value) -> NewEvent {
        let event = match value.content {
            Content::Reference(reference) => reference.event(&self.topic),
            Content::Whole(json) => NewEvent::new(self.topic.clone(), json.into()),
        };
        NewEvent {
            change: value.change,
            origin: value.origin,
            ..event
        }
    }

    /// For an Observation that is deleted, or that a correction has taken out of `when`. Only a
    /// feed without rules mirrors its Observations.
    fn deletion(&self, event: &Event) -> Option<NewEvent> {
        if !self.feed.is_plain() {
            return None;
        }
        let version = self.directory.layout.version;
        let mut observation = Entity::parse(version, &event.payload)?;
        let [datastream, multi_datastream] = StreamKind::ALL.map(StreamKind::relation);
        let link = version.self_link_member();
        observation.keep_only(&[version.id_member(), link, datastream, multi_datastream]);
        Some(NewEvent {
            change: Some(Change::Delete),
            origin: event.origin,
            ..NewEvent::new(self.topic.clone(), observation.to_json())
        })
    }
}

/// A move is a delete under the old Datastream, and then the Observation under the new one.
fn has_moved_within(delete: &Sample, next: &Sample) -> bool {
    next.event.position == delete.event.position.next() && next.observed.id == delete.observed.id
}
