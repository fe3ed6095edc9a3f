//! Which Observations are of the feed's Datastreams.
//!
//! Only the publisher can say whether a new Datastream belongs to the feed. Waiting for its answer
//! would make every alarm late, by as long as a thousand feeds take to ask. So that Datastream's
//! Observations are passed over, and the header notes from where. If it does belong, that stretch
//! of the source is read again for it alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{EVENTS_AT_ONCE, Evaluator, Selected, bytes_for, read_after};
use crate::admission::{Evidence, GrantedStreams};
use crate::feed::{Selection, StreamFilter, Undecided};
use crate::log::{ReadLimit, Selector};
use crate::model::event::{Event, Page};
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::Purpose;
use crate::publisher::feeds::attempts::Attempts;
use crate::publisher::feeds::members::Members;
use crate::publisher::feeds::roster::Newcomer;
use crate::publisher::feeds::rules::Heard;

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
                .list(&refresher.roster, purpose, Timestamp(0))
                .await
            {
                Ok(listed) => break listed,
                Err(error) => self.wait_after(error, &mut attempts).await,
            }
        };
        let (earlier, is_stored) = match &self.members {
            Some(members) if Arc::ptr_eq(&members.listed, &listed) => return,
            Some(members) => (members.membership(), members.is_stored()),
            None => (std::mem::take(&mut self.stored_membership), true),
        };
        let deleted = Box::pin(self.deleted_among(earlier.left_in(&listed))).await;
        match &self.route {
            Some(route) => route.set_listing(&listed),
            None => self.route = Some(directory.router.route_for(&listed)),
        }
        let members = self
            .members
            .insert(Members::after(earlier, listed, deleted, is_stored));
        let now = Timestamp::now();
        let heard = Heard {
            at: now,
            checked_time: self.clock.time_at(now),
        };
        let listed = &members.listed;
        let streams = &listed.selection.streams;
        self.rules
            .set_members(streams.iter(), |it| listed.has(it), heard);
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

    /// Where the feed's Datastreams are a grant, a listing from before an event is not enough.
    pub(super) async fn keep_granted(&mut self, selected: &mut Vec<Selected>) {
        let Some(last) = selected.last().map(|it| it.event.position) else {
            return;
        };
        let directory = Arc::clone(&self.directory);
        let mut attempts = Attempts::default();
        let granted = loop {
            let grant = match GrantedStreams::of_feed(
                &directory.core,
                &self.topic,
                directory.layout.version,
            ) {
                Ok(Some(grant)) => grant,
                Ok(None) => return,
                // Nobody can read this feed any more.
                Err(_) => return selected.clear(),
            };
            let streams: Vec<_> = selected.iter().map(|it| &it.observed.stream).collect();
            let asking = grant.among(&directory.core, &streams, Evidence::After(last));
            match self.answer_to(asking).await {
                Ok(granted) => break granted,
                Err(withheld) => self.wait_after(withheld, &mut attempts).await,
            }
        };
        let doubtful = selected.iter().filter(|it| it.event.is_delete());
        let doubtful = doubtful.map(|it| it.observed.stream.clone());
        let doubtful = doubtful
            .filter(|stream| !granted.contains(stream))
            .collect();
        let deleted = HashSet::<_>::from_iter(Box::pin(self.deleted_among(doubtful)).await);
        selected.retain(|Selected { event, observed }| {
            let stream = &observed.stream;
            granted.contains(stream) || (event.is_delete() && deleted.contains(stream))
        });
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

    fn observations(&self, page: &Page) -> Vec<Selected> {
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
        let mut observations = self.observations(page);
        observations.retain(|Selected { event, observed }| {
            let stream = &observed.stream;
            let existed_at = observed.stream_existed_at;
            if self.header.undecided.contains_key(stream) {
                return false;
            }
            if let Some(taken) = self.taken(stream, existed_at) {
                return taken.has(event);
            }
            let after = event.position.previous();
            let undecided = Undecided { after, existed_at };
            self.header.undecided.insert(stream.clone(), undecided);
            false
        });
        if self.header.undecided.len() > undecided_before {
            self.announce_newcomers();
        }
        observations
    }

    pub(super) fn announce_newcomers(&self) {
        let undecided = self.header.undecided.iter();
        let newcomers = undecided.map(|(stream, undecided)| Newcomer {
            stream: stream.clone(),
            existed_at: undecided.existed_at,
        });
        if let Some(refresher) = &self.refresher {
            refresher.newcomers.send_replace(newcomers.collect());
        }
    }

    /// Evaluates a page of what was passed over. False if no Datastream is waiting for that.
    pub(super) async fn catch_up_with_newcomers(&mut self) -> bool {
        let cursor = self.header.cursor;
        let mut decided = HashMap::new();
        for (stream, undecided) in self.header.undecided.clone() {
            match self.taken(&stream, undecided.existed_at) {
                None => {}
                Some(taken) if taken == Taken::Nothing || undecided.after >= cursor => {
                    self.header.undecided.remove(&stream);
                }
                Some(taken) => {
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
