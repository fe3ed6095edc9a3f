//! Reads content, newest first: what has never been seen, and then all again and again.
//!
//! No column says when a row was changed, so only this finds a correction that the broker has missed.
//! Most are among the newest entities, which are compared often. The deep pass takes under half an
//! hour for a million. What lies beyond its depth has a slow pass of its own.

use std::collections::VecDeque;

use super::scanning::{Outcome, Reach};
use super::{Collection, Trust};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::keys::{Key, KeyRange, KeyRanges, Keying};
use crate::sensorthings::follow::ledger::{Block, Revision, Summary};
use crate::sensorthings::follow::pace::{REST_FACTOR, Step};
use crate::sensorthings::follow::progress::{Compared, Pass};
use crate::sensorthings::follow::protocol::{
    API_SETTLES, Depth, Job, Listing, Moment, Tick, Urgency,
};
use crate::sensorthings::follow::scope::Level;
use crate::sensorthings::follow::view::View;
use crate::sensorthings::odata::Direction;

/// The ledger has this many times as many entities as the deep pass compares.
const REMEMBERED_FACTOR: usize = 10;
/// The deep pass reads this many pages in each interval of comparing.
const DEEP_PAGES: usize = 5;
const OLD_IS_SLOWER_BY: u32 = 10;
/// After an interruption, this many times the usual newest entities are compared at once.
const CATCH_UP_FACTOR: usize = 4;

#[derive(Default)]
pub struct Comparisons {
    newest: Option<(Pass, Moment)>,
    is_catching_up: bool,
    /// Whether the latest pass of the newest entities left any out.
    has_deeper: bool,
    /// Where the latest deep pass ended, if it left any out.
    old_from: Option<Key>,
    deep_began_at: Tick,
    newest_compared_at: Option<Moment>,
    /// The first and the latest whose absences have yet to be confirmed, with the revision at their end.
    unconfirmed: VecDeque<(Pass, Revision)>,
    /// A message may be of an entity that is gone again. Only a poll after this shows that.
    awaits_poll_after: Option<Tick>,
    has_ended_one: bool,
    /// For whom the ledger is known to need no more of its first reading, and since when.
    inventoried: Option<(Level, Tick)>,
}

impl Collection {
    /// Anyone can make up more collections, so those share a bound.
    pub(super) fn depth(&self, step: &Step) -> usize {
        let depth = step.config.compare_depth;
        if !self.spec.is_custom {
            return depth;
        }
        depth.min((depth / step.custom_collections.max(1)).max(step.config.sizes.newest))
    }

    pub fn is_inventoried(&self) -> bool {
        let level = self.comparisons.inventoried.map(|(level, _)| level);
        level == Some(self.progress.scope.level())
    }

    /// An entity can move behind the first reading, and only a later search for inserts finds it.
    pub(super) fn credit_inventory(&mut self, inserts_found_through: Option<Moment>) {
        if let Some((level, ended_at)) = self.comparisons.inventoried
            && inserts_found_through.is_some_and(|it| it.tick >= ended_at + API_SETTLES)
        {
            self.progress.complete = self.progress.complete.max(level);
        }
    }

    pub(super) fn catch_up(&mut self) {
        self.comparisons.is_catching_up = true;
        if self.slot(Job::Newest).asked.is_none() {
            self.comparisons.newest = None;
        }
        self.slot(Job::Newest).not_before = Tick::ZERO;
    }

    pub(super) fn has_older_entities(&self, job: Job) -> bool {
        let comparisons = &self.comparisons;
        comparisons.has_deeper && (job == Job::Deep || comparisons.old_from.is_some())
    }

    /// A comparison is also a first reading of what it comes upon, and what an account cannot see
    /// would come as new once it can.
    pub(super) fn may_compare(&self, trust: Trust) -> bool {
        !trust.is_account_lost || self.progress.complete == self.progress.scope.level()
    }

    pub(super) fn plan_comparisons(&mut self, step: &mut Step, trust: Trust) {
        if !self.may_compare(trust) {
            return;
        }
        let is_searching = step.now.tick < step.searches_until && !self.spec.is_custom;
        if (self.comparisons.is_catching_up || is_searching) && self.is_ready(step, Job::Newest) {
            self.compare(step, Job::Newest, Urgency::Repair);
        }
        if is_searching && self.comparisons.has_deeper {
            let slot = &mut self.slots[Job::Deep as usize];
            if self.progress.deep.is_some() && slot.problem.is_none() {
                slot.not_before = slot.not_before.min(self.repair_rests_until);
            }
            if self.is_ready(step, Job::Deep) {
                self.compare(step, Job::Deep, Urgency::Background);
            }
        }
        let level = self.progress.scope.level();
        let may_read = !trust.is_account_lost && self.progress.opened == level;
        if may_read && !self.is_inventoried() && self.is_ready(step, Job::Inventory) {
            self.take_inventory(step, level);
        }
    }

    fn take_inventory(&mut self, step: &mut Step, level: Level) {
        let remembered = self.depth(step).saturating_mul(REMEMBERED_FACTOR);
        let mut entries = 0;
        let mut newest = self.directory.all().rev().take_while(|block| {
            let has_room = entries < remembered;
            entries += block.entries;
            has_room
        });
        let Some(top) = newest
            .find(|block| block.level < level)
            .map(|it| it.range.last)
        else {
            self.comparisons.inventoried = Some((level, step.now.tick));
            return;
        };
        let limit = step.config.sizes.page.min(remembered);
        self.ask_for_content(step, Job::Inventory, top, limit, Urgency::Background);
    }

    fn ask_for_content(
        &mut self,
        step: &mut Step,
        job: Job,
        top: Key,
        limit: usize,
        urgency: Urgency,
    ) -> bool {
        let listing = Listing {
            depth: Depth::Content,
            direction: Direction::Descending,
            limit,
        };
        let reach = if job == Job::Old {
            Reach::Seen
        } else {
            Reach::Scope
        };
        let question = self.listing(step, &KeyRange::through(top).into(), reach, listing);
        question
            .map(|it| self.ask(step, job, it, urgency))
            .is_some()
    }

    fn rows_to_compare(&self, step: &Step, job: Job) -> usize {
        let newest = step.config.sizes.newest;
        self.depth(step).min(match job {
            Job::Newest if self.comparisons.is_catching_up => newest * CATCH_UP_FACTOR,
            Job::Newest => newest,
            _ => usize::MAX,
        })
    }

    pub(super) fn compare(&mut self, step: &mut Step, job: Job, urgency: Urgency) {
        let page = step.config.sizes.page + 1;
        if job == Job::Old {
            let top = self
                .progress
                .old
                .or(self.comparisons.old_from)
                .unwrap_or(Key::MIN);
            if !self.ask_for_content(step, job, top, page, urgency) {
                self.progress.old = None;
                self.slot(job).not_before = step.now.tick + step.config.compare_every;
            }
            return;
        }
        let rows = self.rows_to_compare(step, job);
        let new = Pass {
            compared: Compared {
                at: step.now.seen_through(),
                entities: 0,
                is_whole: false,
                back_to: None,
                back_to_id: None,
                leaves_out: None,
            },
            revision: self.progress.revision,
            next: Key::MAX,
        };
        let has_begun = |pass: &Pass| pass.next < Key::MAX;
        let pass = if job == Job::Deep {
            if !self.progress.deep.as_ref().is_some_and(has_begun) {
                self.comparisons.deep_began_at = step.now.tick;
                self.progress.deep = None;
            }
            self.progress.deep.get_or_insert(new)
        } else {
            self.comparisons
                .newest
                .take_if(|(pass, _)| !has_begun(pass));
            &mut self.comparisons.newest.get_or_insert((new, step.now)).0
        };
        let (top, left) = (pass.next, rows.saturating_sub(pass.compared.entities));
        self.ask_for_content(step, job, top, left.clamp(1, page), urgency);
    }

    pub(super) fn take_compared(&mut self, step: &mut Step, job: Job, outcome: &Outcome) {
        let (now, config) = (step.now.tick, step.config);
        if outcome.findings.corrections > 0 && !self.spec.is_custom {
            step.search();
        }
        let is_unpolled =
            |it: &View| !it.before_poll.keys.is_empty() || !it.in_poll.keys.is_empty();
        if outcome.covered.contains(Key::MAX) && self.views.values().any(is_unpolled) {
            self.comparisons.awaits_poll_after = Some(now);
            self.polls.is_urgent = true;
        }
        let rest = now + outcome.took * REST_FACTOR;
        let share = outcome.rows.len() as f64 / (config.sizes.page * DEEP_PAGES) as f64;
        let pace = config.compare_every.mul_f64(share);
        // From when it was due, or each wait for a routine turn would lengthen the pass.
        let was_due = self
            .slot(job)
            .not_before
            .max(outcome.asked.at.tick.saturating_sub(pace));
        self.slot(job).not_before = rest;
        match job {
            Job::Newest => self.take_newest(step, outcome),
            Job::Deep => {
                self.repair_rests_until = self.repair_rests_until.max(rest);
                self.slot(job).not_before = rest.max(was_due + pace);
                self.take_deep(step, outcome);
            }
            Job::Old => {
                self.progress.old = outcome.next_below();
                let slowly = pace * OLD_IS_SLOWER_BY;
                self.slot(job).not_before = rest.max(now + slowly.max(config.compare_every));
            }
            _ => {}
        }
    }

    /// `None` while it has more to do. Else where it stopped, unless it is whole.
    fn advance(pass: &mut Pass, outcome: &Outcome, rows: usize) -> Option<Option<Key>> {
        pass.compared.entities += outcome.rows.len();
        if let Some(last) = outcome.rows.last() {
            pass.compared.back_to = last.time;
            pass.compared.back_to_id = last.id.number();
        }
        if outcome.covered.is_empty() {
            return None;
        }
        let Some(next) = outcome.next_below() else {
            pass.compared.is_whole = true;
            return Some(None);
        };
        pass.next = next;
        (pass.compared.entities >= rows).then_some(Some(next))
    }

    fn take_newest(&mut self, step: &mut Step, outcome: &Outcome) {
        let rows = self.rows_to_compare(step, Job::Newest);
        let Some((mut pass, began)) = self.comparisons.newest.take() else {
            return;
        };
        let Some(stopped_at) = Self::advance(&mut pass, outcome, rows) else {
            self.comparisons.newest = Some((pass, began));
            return;
        };
        let comparisons = &mut self.comparisons;
        comparisons.is_catching_up = false;
        comparisons.has_deeper = stopped_at.is_some();
        comparisons.newest_compared_at = Some(began);
        let slot = self.slot(Job::Newest);
        slot.not_before = slot.not_before.max(began.tick + step.config.compare_every);
        if stopped_at.is_none() {
            self.take_whole_listing(step, began);
            let slot = self.slot(Job::Deletes);
            slot.not_before = slot
                .not_before
                .max(began.tick + step.config.compare_every * 2);
        }
        if stopped_at.is_none() || pass.compared.entities >= self.depth(step) {
            self.comparisons.deep_began_at = began.tick + step.config.compare_every;
            self.end_deep_pass(step, pass, stopped_at);
        } else if !self.comparisons.has_ended_one && self.progress.deep.is_none() {
            self.note_unconfirmed(pass);
        }
    }

    fn take_deep(&mut self, step: &mut Step, outcome: &Outcome) {
        let rows = self.depth(step);
        let Some(mut pass) = self.progress.deep.take() else {
            return;
        };
        match Self::advance(&mut pass, outcome, rows) {
            Some(stopped_at) => self.end_deep_pass(step, pass, stopped_at),
            None => {
                // Until the first has ended, how far it has got is all there is to show.
                if !self.comparisons.has_ended_one {
                    self.note_unconfirmed(pass.clone());
                }
                self.progress.deep = Some(pass);
            }
        }
    }

    fn end_deep_pass(&mut self, step: &Step, pass: Pass, stopped_at: Option<Key>) {
        self.progress.deep = None;
        self.comparisons.old_from = stopped_at;
        self.comparisons.has_ended_one = true;
        let next_at = self.comparisons.deep_began_at + step.config.compare_every;
        let slot = self.slot(Job::Deep);
        slot.not_before = slot.not_before.max(next_at);
        self.note_unconfirmed(pass);
    }

    /// A poll has read all content.
    pub(super) fn take_whole_comparison(
        &mut self,
        step: &Step,
        began: Moment,
        revision: Revision,
        rows: usize,
    ) {
        let compared = Compared {
            at: began.seen_through(),
            entities: rows,
            is_whole: true,
            back_to: None,
            back_to_id: None,
            leaves_out: None,
        };
        let comparisons = &mut self.comparisons;
        comparisons.has_deeper = false;
        comparisons.newest_compared_at = Some(began).max(comparisons.newest_compared_at);
        let slot = self.slot(Job::Newest);
        slot.not_before = slot
            .not_before
            .max(step.now.tick + step.config.compare_every * 2);
        let next = Key::MIN;
        self.end_deep_pass(
            step,
            Pass {
                compared,
                revision,
                next,
            },
            None,
        );
    }

    fn note_unconfirmed(&mut self, pass: Pass) {
        self.comparisons.unconfirmed.truncate(1);
        let ended = self.progress.revision;
        self.comparisons.unconfirmed.push_back((pass, ended));
    }

    pub(super) fn credit_comparisons(&mut self) {
        if self.polls.last < self.comparisons.awaits_poll_after {
            return;
        }
        let confirmed = self.confirmation.through;
        let comparisons = &mut self.comparisons;
        self.checked.newest_compared_at = comparisons.newest_compared_at.map(|it| it.time);
        while let Some((pass, _)) = comparisons
            .unconfirmed
            .pop_front_if(|(_, ended)| *ended <= confirmed)
        {
            self.checked.compared = Some(pass);
        }
    }

    /// Drops the oldest blocks, once there are clearly more than a first reading would take. One that
    /// lacks ids stays for as long as those may be committed.
    pub(super) fn forget_oldest(&mut self, step: &mut Step) {
        let progress = &mut self.progress;
        let has_aged =
            |(at, _): (Timestamp, Key)| step.now.time.since(at) >= step.config.late_commits;
        if progress.aging.is_none_or(has_aged) {
            progress.committed_through = progress.aging.map(|(_, key)| key);
            progress.aging = progress.highest.map(|key| (step.now.time, key));
        }
        let remembered = self.depth(step).saturating_mul(REMEMBERED_FACTOR);
        let kept = remembered.saturating_add(remembered / 10 + step.config.sizes.page);
        if self.directory.entries <= kept + step.config.sizes.page {
            return;
        }
        let (settled, mut left) = (self.settled_through(), self.directory.entries);
        let oldest = self.directory.all().take_while(|block| {
            left -= block.entries;
            left >= kept
                && block.changed <= settled
                && block.missing == 0
                && block.range.last < self.progress.anchor
        });
        let progress = &self.progress;
        let may_fill = |block: &Summary| {
            let is_young = Some(block.range.last) > progress.committed_through;
            progress.keying == Keying::Id && is_young && block.is_seen() && !block.is_full()
        };
        let oldest: KeyRanges = oldest
            .filter(|it| !may_fill(it))
            .map(|it| it.range)
            .collect();
        let has_entries = |range: &&KeyRange| self.directory.over(**range).any(|it| it.entries > 0);
        let unseen = oldest.ranges().iter().filter(has_entries);
        let unseen = unseen
            .map(|range| Block::new(*range, Level::UNSEEN, Vec::new()))
            .collect();
        self.write_blocks(step, unseen);
    }
}
