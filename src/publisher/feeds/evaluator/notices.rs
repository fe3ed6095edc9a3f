//! The evaluator of a feed with `silent`.

use serde_json::json;

use super::{Evaluator, Selected};
use crate::model::event::NewEvent;
use crate::model::reference::attach;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::publisher::feeds::rules::{Heard, Notice};
use crate::publisher::follow::Checked;

/// For each check. The rest come with the next.
const NOTICES_AT_ONCE: usize = 2000;

impl Evaluator {
    pub(super) async fn resumptions(&mut self, mut selected: Vec<Selected>) -> Vec<NewEvent> {
        if self.condition.is_some() {
            let (_, satisfying) = self.judge(&selected).await;
            selected.retain(|it| satisfying.contains(&it.event.position));
        }
        let mut notices = Vec::new();
        for Selected { event, observed } in selected {
            let heard = Heard {
                at: event.received_at,
                checked_time: self.clock.time_at(event.received_at),
            };
            let notice = self.rules.hear(&observed.stream, heard);
            notices.extend(notice.map(|notice| (observed.stream.clone(), notice)));
        }
        self.notice_events(notices).await
    }

    pub(super) async fn take_checked(&mut self, checked: Checked) -> Vec<NewEvent> {
        self.header.checked_through = self.header.checked_through.max(checked.through);
        if self.feed.silent.is_none() || !self.clock.advance(checked, Timestamp::now()) {
            return Vec::new();
        }
        self.header.checked_time = self.clock.time;
        let notices = self.rules.find_silent(self.clock.time, NOTICES_AT_ONCE);
        self.notice_events(notices).await
    }

    async fn notice_events(&mut self, notices: Vec<(Stream, Notice)>) -> Vec<NewEvent> {
        let streams = notices.iter().map(|(stream, _)| stream.clone());
        let metadata = self.metadata_of(streams.collect()).await;
        let events = notices.iter().filter_map(|(stream, notice)| {
            let json = match notice {
                Notice::Silent { since } => json!({"event": "silent", "since": since}),
                Notice::Resumed { since } => json!({"event": "resumed", "since": since}),
            };
            let json = attach(json.to_string().as_bytes(), &metadata[stream].member)?;
            Some(NewEvent::new(self.topic.clone(), json))
        });
        events.collect()
    }
}
