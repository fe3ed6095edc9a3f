//! Tells a feed's rules where each of its Datastreams stands, before they take its events.

use std::sync::Arc;

use super::{Directory, Evaluator};
use crate::model::event::NewEvent;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::publisher::admission::Evidence;
use crate::publisher::feed_queries::Beginning;
use crate::sensorthings::feed::rules::{Heard, LastValue};

/// Live events wait for one such request at most.
const STREAMS_AT_ONCE: usize = 100;

impl Evaluator {
    /// False if all members are known.
    pub(super) async fn begin_with_some(&mut self) -> bool {
        if self.unknown.is_empty() {
            return false;
        }
        let mut some = self
            .unknown
            .split_off(self.unknown.len().saturating_sub(STREAMS_AT_ONCE));
        self.unknown.shrink_to_fit();
        if let Some(granted) =
            Box::pin(self.granted_among(&Vec::from_iter(&some), Evidence::Recent)).await
        {
            some.retain(|stream| granted.contains(stream));
        }
        let events = self.begin_with(some.iter()).await;
        Box::pin(self.commit(events)).await;
        true
    }

    /// Passes over those that are known. Returns the alarms that are due already.
    pub(super) async fn begin_with<'s>(
        &mut self,
        streams: impl Iterator<Item = &'s Stream>,
    ) -> Vec<NewEvent> {
        let unknown: Vec<_> = streams
            .filter(|it| !self.rules.knows(it))
            .cloned()
            .collect();
        if unknown.is_empty() {
            return Vec::new();
        }
        Box::pin(self.learn(unknown)).await
    }

    async fn learn(&mut self, streams: Vec<Stream>) -> Vec<NewEvent> {
        let metadata = &self.metadata_of(streams).await;
        let watch = &Arc::clone(&self.watch);
        let begin = |directory: Arc<Directory>, purpose| async move {
            watch.begin(directory.api(purpose), metadata).await
        };
        let mut events = Vec::new();
        for (
            stream,
            Beginning {
                newest,
                heard,
                watched,
                told,
            },
        ) in self.insist(begin).await
        {
            let now = Timestamp::now();
            let at = heard.as_ref().map(|(sample, _)| sample.present_time());
            let valued = heard.filter(|(_, judged)| judged.has_value());
            let last = valued.as_ref().map(|(sample, judged)| LastValue {
                observation: sample.only_result(),
                component: judged.component,
            });
            let unheard_for = at.map_or(0, |at| now.0 - at.0);
            let heard = Heard {
                at: at.unwrap_or(now),
                checked_time: self.clock.time_at(now) - unheard_for,
            };
            let paced_from = at.filter(|_| valued.is_some() && !self.feed.edge);
            self.rules.begin(&stream, paced_from, heard, last);
            if let Some((_, judged)) = newest.filter(|(sample, _)| !watch.is_too_old(sample)) {
                self.header.unjudged.note_latest(&stream, judged.doubt());
            }
            if self.feed.raising().is_some() && self.rules.watched(&stream).is_none() {
                self.rules.set_watched(&stream, watched);
                events.extend(self.events_of(told, &metadata[&stream]));
            }
        }
        events
    }
}
