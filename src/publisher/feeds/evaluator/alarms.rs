//! The evaluator of a feed with `alarm` or `edge`.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Directory, Evaluator};
use crate::model::event::NewEvent;
use crate::model::subject::NoticeKind;
use crate::model::time::Timestamp;
use crate::publisher::feed_queries::{Metadata, Sample, Told};

impl Evaluator {
    pub(super) async fn alarms(&mut self, samples: Vec<Sample>) -> Vec<NewEvent> {
        let mut by_stream: HashMap<_, Vec<_>> = HashMap::new();
        for sample in samples {
            by_stream
                .entry(sample.observed.stream.clone())
                .or_default()
                .push(sample);
        }
        let mut by_stream = Vec::from_iter(by_stream);
        by_stream.sort_by_key(|(_, samples)| samples[0].event.position);

        let watch = &Arc::clone(&self.watch);
        let mut events = Vec::new();
        for (stream, samples) in &by_stream {
            let before = &self.rules.watched(stream).cloned().unwrap_or_default();
            let take = |directory: Arc<Directory>, purpose| async move {
                let mut watched = before.clone();
                let taken = watch
                    .take(directory.api(purpose), &mut watched, samples)
                    .await?;
                Ok((watched, taken))
            };
            let (watched, (told, series)) = self.insist(take).await;
            for (sample, judged) in series {
                self.note_doubt(&sample, judged);
                events.extend(self.hear(&sample, judged));
            }
            self.rules.set_watched(stream, watched);
            if let Some(deleted) = samples.iter().rfind(|it| it.event.is_delete()) {
                self.rules.withdraw(stream, &deleted.observed.id);
            }
            events.extend(self.events_of(told, &samples[0].metadata));
        }
        events
    }

    pub(super) fn events_of(&mut self, told: Vec<Told>, metadata: &Metadata) -> Vec<NewEvent> {
        let event = |Told { notice, sample }| {
            if self.feed.has_notices() {
                return self.notice_event(&notice, metadata);
            }
            let raising = sample.filter(|_| notice.kind == NoticeKind::Raised)?;
            // A crossing is news whenever it comes to light.
            self.paced(&raising, Timestamp::now())
        };
        told.into_iter().filter_map(event).collect()
    }
}
