//! The evaluator of a feed with `silent`.

use super::Evaluator;
use crate::model::change::Change;
use crate::model::doubt::Doubt;
use crate::model::event::NewEvent;
use crate::model::time::Timestamp;
use crate::publisher::admission::Evidence;
use crate::publisher::feed_queries::{Judged, Metadata, Rating, Sample};
use crate::publisher::follow::Checked;
use crate::sensorthings::feed::notice::Notice;
use crate::sensorthings::feed::rules::{Heard, LastValue};

/// For each check. The rest come with the next.
const NOTICES_AT_ONCE: usize = 2000;

impl Evaluator {
    /// The notice that its sensor is back, if that was silent. A correction is no sign of life.
    pub(super) fn hear(&mut self, sample: &Sample, judged: Judged) -> Option<NewEvent> {
        self.feed.silent?;
        let is_new = matches!(sample.event.change, None | Some(Change::Create));
        if !is_new || !judged.has_value() || judged.verdict == Rating::Unjudged(Doubt::TooOld) {
            return None;
        }
        let heard = Heard {
            at: sample.present_time(),
            checked_time: self.clock.time_at(sample.event.received_at),
        };
        let last = LastValue {
            observation: sample.only_result(),
            component: judged.component,
        };
        let notice = self.rules.hear(&sample.observed.stream, heard, last)?;
        self.notice_event(&notice, &sample.metadata)
    }

    pub(super) async fn take_checked(&mut self, checked: Checked) -> Vec<NewEvent> {
        self.header.checked_through = self.header.checked_through.max(checked.through);
        if self.feed.silent.is_none() || !self.clock.advance(checked, Timestamp::now()) {
            return Vec::new();
        }
        self.header.checked_time = self.clock.time;
        let mut notices = self.rules.find_silent(self.clock.time, NOTICES_AT_ONCE);
        if notices.is_empty() {
            return Vec::new();
        }
        let streams = notices.iter().map(|(stream, _)| stream.clone());
        let metadata = self.metadata_of(streams.collect()).await;
        // After the metadata, which could otherwise be from after a Datastream has left the grant.
        let streams = Vec::from_iter(metadata.keys());
        if let Some(granted) = Box::pin(self.granted_among(&streams, Evidence::Fresh)).await {
            for (stream, _) in notices.extract_if(.., |(stream, _)| !granted.contains(stream)) {
                self.rules.forget_presence(&stream);
            }
        }
        let events = notices
            .iter()
            .filter_map(|(stream, notice)| self.notice_event(notice, &metadata[stream]));
        events.collect()
    }

    pub(super) fn notice_event(&self, notice: &Notice, metadata: &Metadata) -> Option<NewEvent> {
        Some(NewEvent::new(
            self.topic.clone(),
            notice.to_json(&metadata.member)?,
        ))
    }
}
