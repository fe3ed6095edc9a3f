//! Which Observations are of the feed's Datastreams.
//!
//! Only the publisher can say whether a new Datastream belongs to the feed. Waiting for its answer
//! would make every alarm late, by as long as a thousand feeds take to ask. So that Datastream's
//! Observations are passed over, and the header notes from where. If it does belong, that stretch
//! of the source is read again for it alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{EVENTS_AT_ONCE, Evaluator, Selected, bytes_for, read_after};
use crate::log::{ReadLimit, Selector};
use crate::model::event::{Event, Page};
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::Purpose;
use crate::publisher::admission::{Evidence, GrantedStreams};
use crate::publisher::feed_queries::{Selection, StreamFilter, Undecided};
use crate::publisher::feeds::attempts::Attempts;
use crate::publisher::feeds::members::Members;
use crate::publisher::feeds::snapshot::Unlisted;

/// Each is stored with every commit. From this many on, the feed does wait.
const MOST_UNDECIDED: usize = 1000;

/// Which of a Datastream's events the feed takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    All,
    Deletions,
    Nothing,
}

impl Taken {
    fn has(self, event: &Event) -> bool {
        self == Self::All || (self == Self::Deletions && event.is_delete())
    }
}

impl Evaluator {
    /// Takes the latest listing, and waits for the first.
    pub(super) async fn update_members(&mut self) {
        let Some(refresher) = self.refresher.clone() else {
            return;
        };
        let directory = Arc::clone(&self.directory);
        let mut attempts = Attempts::default();
        let listed = loop {
            let purpose = attempts.purpose(Purpose::Begin);
            match directory
                .list(&refresher.snapshots, purpose, Timestamp(0))
                .await
            {
                Ok(listed) => break listed,
                Err(error) => self.wait_after(error, &mut attempts).await,
            }
        };
        let (earlier, is_stored) = match &self.members {
            Some(members) if Arc::ptr_eq(&members.listed, &listed) => return,
            Some(members) => (members.membership(), members.is_stored()),
            None => {
                let stored = self.mirroring.stored.clone();
                let is_stored = stored.is_some();
                (stored.unwrap_or_default(), is_stored)
            }
        };
        let deleted = Box::pin(self.deleted_among(earlier.left_in(&listed))).await;
        match &self.route {
            Some(route) => route.set_listing(&listed),
            None => self.route = Some(directory.router.route_for(&listed)),
        }
        let members = self
            .members
            .insert(Members::after(earlier, listed, deleted, is_stored));
        let listed = &members.listed;
        let streams = &listed.selection.streams;
        self.rules
            .keep_only(|it| !members.was_deleted(it), |it| listed.has(it));
        self.header
            .unjudged
            .datastreams
            .retain(|stream, _| listed.has(stream));
        self.unknown = streams
            .iter()
            .filter(|it| !self.rules.knows(it))
            .cloned()
            .collect();
        self.unknown.sort_by(|one, other| other.cmp(one));
        self._reservation = directory.reserve(bytes_for(&self.feed, streams.len()));
    }

    /// What becomes of one that has only left is no longer the business of the feed's readers.
    async fn deleted_among(&mut self, mut streams: Vec<Stream>) -> Vec<Stream> {
        let directory = Arc::clone(&self.directory);
        let mut attempts = Attempts::default();
        loop {
            let api = directory.api(attempts.purpose(Purpose::Lookup));
            match Selection::among(api, directory.layout, &StreamFilter::default(), &streams).await
            {
                Ok(existing) => {
                    streams.retain(|stream| !existing.contains(stream));
                    return streams;
                }
                Err(error) => self.wait_after(error, &mut attempts).await,
            }
        }
    }

    /// `None` unless the feed's Datastreams are a grant.
    pub(super) async fn granted_among(
        &mut self,
        streams: &[&Stream],
        evidence: Evidence,
    ) -> Option<FxHashSet<Stream>> {
        let directory = Arc::clone(&self.directory);
        let mut attempts = Attempts::default();
        loop {
            let Ok(grant) =
                GrantedStreams::of_feed(&directory.core, &self.topic, directory.layout.version)
            else {
                // Nobody can read this feed any more.
                return Some(FxHashSet::default());
            };
            match self
                .answer_to(grant?.among(&directory.core, streams, evidence))
                .await
            {
                Ok(granted) => return Some(granted.into_iter().collect()),
                Err(withheld) => self.wait_after(withheld, &mut attempts).await,
            }
        }
    }

    /// Where the feed's Datastreams are a grant, a listing from before an event is not enough.
    pub(super) async fn keep_granted(&mut self, selected: &mut Vec<Selected>) {
        let Some(last) = selected.last().map(|it| it.event.position) else {
            return;
        };
        let streams: Vec<_> = selected.iter().map(|it| &it.observed.stream).collect();
        let Some(granted) = self.granted_among(&streams, Evidence::After(last)).await else {
            return;
        };
        let doubtful = selected.iter().filter(|it| it.event.is_delete());
        let doubtful = doubtful.map(|it| it.observed.stream.clone());
        let doubtful = doubtful
            .filter(|stream| !granted.contains(stream))
            .collect();
        let deleted = HashSet::<_>::from_iter(Box::pin(self.deleted_among(doubtful)).await);
        selected.retain(|Selected { event, observed }| {
            let stream = &observed.stream;
            let withheld_after = &mut self.mirroring.withheld_after;
            if granted.contains(stream) {
                withheld_after.remove(stream);
            } else if !deleted.contains(stream) {
                withheld_after
                    .entry(stream.clone())
                    .or_insert(event.position.previous());
            }
            granted.contains(stream) || (event.is_delete() && deleted.contains(stream))
        });
    }

    /// Only a feed that passes on deletes stores them.
    pub(super) fn has_unstored_members(&self) -> bool {
        self.feed.is_plain() && self.members.as_ref().is_some_and(|it| !it.is_stored())
    }

    pub(super) fn may_read_on(&self) -> bool {
        self.header.undecided.len() < MOST_UNDECIDED
    }

    /// `None` until the publisher has answered.
    fn taken(&self, stream: &Stream, existed_at: Timestamp) -> Option<Taken> {
        let Some(members) = &self.members else {
            return Some(Taken::All);
        };
        Some(if members.listed.membership(stream, existed_at)? {
            Taken::All
        } else if members.was_deleted(stream) {
            Taken::Deletions
        } else {
            Taken::Nothing
        })
    }

    pub(super) fn observations(&self, page: &Page) -> Vec<Selected> {
        let observed = self.directory.observe(&page.events);
        let pairs = page.events.iter().cloned().zip(observed);
        let each = pairs.filter_map(|(event, observed)| {
            let observed = observed?;
            Some(Selected { event, observed })
        });
        each.collect()
    }

    /// From the page after the cursor.
    pub(super) fn select(&mut self, page: &Page) -> Vec<Selected> {
        let undecided_before = self.header.undecided.len();
        let has_new_members = self.has_unstored_members();
        let mut observations = self.observations(page);
        observations.retain(|Selected { event, observed }| {
            let stream = &observed.stream;
            let existed_at = observed.stream_existed_at;
            if self.header.undecided.contains_key(stream) {
                return false;
            }
            if let Some(taken) = self.taken(stream, existed_at) {
                let is_new = taken == Taken::All && has_new_members;
                if is_new && !self.mirroring.taken_after.contains_key(stream) {
                    self.mirroring
                        .taken_after
                        .insert(stream.clone(), event.position.previous());
                }
                return taken.has(event);
            }
            let after = event.position.previous();
            let undecided = Undecided { after, existed_at };
            self.header.undecided.insert(stream.clone(), undecided);
            false
        });
        if self.header.undecided.len() > undecided_before {
            self.announce_unlisted();
        }
        observations
    }

    pub(super) fn announce_unlisted(&self) {
        let undecided = self.header.undecided.iter();
        let unlisted = undecided.map(|(stream, undecided)| Unlisted {
            stream: stream.clone(),
            existed_at: undecided.existed_at,
        });
        if let Some(refresher) = &self.refresher {
            refresher.unlisted.send_replace(unlisted.collect());
        }
    }

    /// Evaluates a page of what was passed over. False if no Datastream is waiting for that.
    pub(super) async fn catch_up_with_unlisted(&mut self) -> bool {
        let cursor = self.header.cursor;
        let mut decided = HashMap::new();
        for (stream, undecided) in self.header.undecided.clone() {
            match self.taken(&stream, undecided.existed_at) {
                None => {}
                Some(taken) if taken == Taken::Nothing || undecided.after >= cursor => {
                    self.header.undecided.remove(&stream);
                }
                Some(taken) => {
                    if self.has_unstored_members() {
                        self.mirroring
                            .taken_after
                            .insert(stream.clone(), undecided.after);
                    }
                    decided.insert(stream, (undecided.after, taken));
                }
            }
        }
        let Some(after) = decided.values().map(|(after, _)| *after).min() else {
            return false;
        };
        let source = Selector::of(&self.directory.source);
        let mut reader = self.directory.core.log.reader(source);
        let limit = ReadLimit::events(EVENTS_AT_ONCE);
        let Some(mut page) = read_after(&mut reader, after, limit).await else {
            return true;
        };
        // The first reading has told of these.
        page.missed.clear();
        self.pass_on_gaps(&page).await;

        let mut passed_over = self.observations(&page);
        passed_over.retain(|Selected { event, observed }| {
            let is_among =
                |(after, taken): &(_, Taken)| event.position > *after && taken.has(event);
            event.position <= cursor && decided.get(&observed.stream).is_some_and(is_among)
        });
        let events = self.events_for(passed_over).await;
        for (stream, undecided) in &mut self.header.undecided {
            if decided.contains_key(stream) {
                undecided.after = undecided.after.max(page.scanned.min(cursor));
            }
        }
        self.commit(events).await;
        true
    }
}
