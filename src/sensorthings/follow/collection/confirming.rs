//! Turns absence into deletes, unless it is wholesale.
//!
//! An entity that an answer lacks is only missing. It is asked for again a little later, with a
//! canary, and after a poll has shown that the newest entities are still there. If those have all
//! vanished, the publisher may have been restored or be answering another account. Then no deletes go
//! out, unless the Datastreams are gone with them or the set's newest entity is still there.

use std::collections::BTreeSet;
use std::time::Duration;

use super::scanning::Outcome;
use super::{Collection, Pending, Trust};
use crate::sensorthings::follow::keys::{Key, KeyRange, KeyRanges, Keying};
use crate::sensorthings::follow::ledger::{Block, Entry, Revision};
use crate::sensorthings::follow::merge::{Findings, Known};
use crate::sensorthings::follow::pace::Step;
use crate::sensorthings::follow::progress::{Absence, Row, Vanished};
use crate::sensorthings::follow::protocol::{Among, Depth, Job, Listing, Question, Tick, Urgency};
use crate::sensorthings::follow::scope::{Level, Parent};
use crate::sensorthings::odata::Direction;

/// A publisher may answer from a replica that does not have its newest entities yet.
const ASKS_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Confirmation {
    under_way: Option<Round>,
    /// Every absence that was found by this revision has been decided.
    pub through: Revision,
    /// The revision of the latest claim that a view is waiting for.
    pub latest_claim: Revision,
    /// Those of the request under way, if that names ids.
    pub asked_keys: KeyRanges,
}

struct Round {
    revision: Revision,
    began_at: Tick,
    /// The lowest key that it has yet to look at.
    next: Key,
}

impl Collection {
    /// Since when an absence has been waiting for its confirmation.
    pub fn absent_since(&self) -> Option<Tick> {
        Some(self.confirmation.under_way.as_ref()?.began_at)
    }

    pub fn verdict(&self) -> Option<Absence> {
        Some(self.progress.vanished.as_ref()?.verdict)
    }

    pub fn accept_loss(&mut self) {
        if let Some(vanished) = &mut self.progress.vanished {
            vanished.verdict = Absence::Accepted;
        }
    }

    /// Counts cannot show that ids have been given out again.
    pub fn list_everything(&mut self) {
        self.progress.due.ids = KeyRange::ALL.into();
    }

    pub(super) fn note_absences(&mut self, findings: &Findings) {
        let vanished = &mut self.progress.vanished;
        if vanished
            .take_if(|it| findings.returned.iter().any(|key| *key >= it.lowest))
            .is_some()
        {
            self.list_everything();
        }
    }

    /// `known` are the newest entities that the ledger had before a poll.
    pub(super) fn look_for_vanishing(&mut self, step: &Step, known: &[Known]) {
        if known.len() >= step.config.sizes.least_wholesale && known.iter().all(|it| !it.is_there) {
            let mut parents: Vec<_> = known.iter().flat_map(|it| it.parents.clone()).collect();
            parents.sort();
            parents.dedup();
            self.note_vanishing(known[0].key, parents);
        }
    }

    fn note_vanishing(&mut self, lowest: Key, parents: Vec<Parent>) {
        if matches!(self.verdict(), None | Some(Absence::Explained)) {
            let verdict = Absence::Open;
            self.progress.vanished = Some(Vanished {
                lowest,
                parents,
                verdict,
            });
            // An answer under way is about the last ones.
            self.slot(Job::Explain).asked = None;
            self.list_everything();
        }
    }

    pub(super) fn needs_witness(&self) -> bool {
        let is_part = self.spec.is_filtered || self.progress.scope.level() < Level::ALL;
        is_part && self.directory.missing == 0
    }

    pub(super) fn plan_witness(&mut self, step: &mut Step) {
        if self.progress.witnesses.is_none()
            && self.needs_witness()
            && self.is_ready(step, Job::Witness)
        {
            self.ask_for_witness(step, Urgency::Begin);
        }
    }

    pub(super) fn ask_for_witness(&mut self, step: &mut Step, urgency: Urgency) {
        self.ask(step, Job::Witness, Question::Newest(self.spec.id), urgency);
    }

    pub(super) fn take_witness(&mut self, step: &Step, row: Option<Row>) {
        self.slot(Job::Witness).not_before = step.now.tick + step.config.compare_every * 2;
        let is_text = row.as_ref().is_some_and(|row| row.id.number().is_none());
        if is_text && self.progress.keying == Keying::Id && self.progress.highest.is_none() {
            self.expect_ids_of_text();
        }
        let earlier = match self.progress.witnesses.take() {
            Some([earlier, later]) if row.is_none() => later.or(earlier),
            Some([_, later]) => later,
            None => row.clone(),
        };
        self.progress.witnesses = Some([earlier, row]);
    }

    pub(super) fn take_explanation(&mut self, is_explained: bool) {
        if let Some(vanished) = self
            .progress
            .vanished
            .as_mut()
            .filter(|it| it.verdict == Absence::Open)
        {
            vanished.verdict = if is_explained {
                Absence::Explained
            } else {
                Absence::Unexplained
            };
        }
    }

    fn ask_for_explanation(&mut self, step: &mut Step) {
        let Some(vanished) = &self.progress.vanished else {
            return;
        };
        let keying = self.progress.keying;
        let witness = self
            .progress
            .witnesses
            .clone()
            .and_then(|[earlier, _]| earlier);
        let is_as_new = |row: &Row| keying.key_of(&row.id, row.time) >= Some(vanished.lowest);
        let question = Question::Explain(
            self.spec.id,
            vanished.parents.clone(),
            witness.filter(is_as_new),
        );
        self.ask(step, Job::Explain, question, Urgency::Repair);
    }

    pub(super) fn plan_confirmation(&mut self, step: &mut Step, trust: Trust) -> Option<Pending> {
        let is_listing = !self.progress.due.ids.is_empty()
            || self
                .being_repaired()
                .is_some_and(|(_, it)| it == Depth::Ids);
        let directory = &self.directory;
        if directory.missing == 0 && !is_listing {
            self.progress.vanished = None;
        }
        if directory.missing + directory.claimed == 0 {
            self.confirmation.under_way = None;
            self.confirmation.through = self.progress.revision;
            return None;
        }
        let round = self.confirmation.under_way.get_or_insert(Round {
            revision: self.progress.revision,
            began_at: step.now.tick,
            next: Key::MIN,
        });
        let (began_at, next) = (round.began_at, round.next);
        if !step.has_come(began_at + ASKS_AGAIN_AFTER) {
            return None;
        }
        if self.polls.last <= Some(began_at) {
            self.polls.is_urgent |= self.slots[Job::Poll as usize].asked.is_none();
            self.plan_poll(step, &mut Default::default());
            return None;
        }
        let is_emptied =
            directory.present == 0 && directory.missing >= step.config.sizes.least_wholesale;
        if is_emptied && self.verdict().is_none() {
            self.note_vanishing(Key::MIN, Vec::new());
        }
        let is_trusted = trust.has_account_at(began_at);
        if self.verdict() == Some(Absence::Open) && is_trusted && self.is_ready(step, Job::Explain)
        {
            self.ask_for_explanation(step);
        }
        let is_held =
            trust.is_held || matches!(self.verdict(), Some(Absence::Open | Absence::Unexplained));
        let lacks_canary = self.progress.canary.is_none() && self.directory.present > 0;
        if !is_trusted
            || is_held
            || lacks_canary
            || is_listing
            || !self.is_ready(step, Job::Confirm)
        {
            return None;
        }
        let mut blocks = self.directory.over(KeyRange::from(next));
        let Some(block) = blocks.find(|block| block.missing + block.claimed > 0) else {
            self.end_confirmation();
            return self.plan_confirmation(step, trust);
        };
        self.read(step, block.range.into(), Vec::new(), Vec::new());
        Some(Pending::Confirmation(block.range))
    }

    /// Without a canary, only an explanation shows that the publisher is itself. So that has to be
    /// from after the last entity vanished, and about the parents of these too. False if it is.
    fn reopen_explanation(&mut self, absent: &[&Entry]) -> bool {
        let vanished = self.progress.vanished.as_mut();
        let Some(vanished) = vanished.filter(|it| it.verdict == Absence::Explained) else {
            return false;
        };
        let mut parents = BTreeSet::from_iter(vanished.parents.iter().cloned());
        parents.extend(
            absent
                .iter()
                .flat_map(|entry| entry.parents.iter().cloned()),
        );
        if vanished.lowest == Key::MIN && parents.len() == vanished.parents.len() {
            return false;
        }
        *vanished = Vanished {
            lowest: Key::MIN,
            parents: parents.into_iter().collect(),
            verdict: Absence::Open,
        };
        true
    }

    fn end_confirmation(&mut self) {
        if let Some(round) = self.confirmation.under_way.take() {
            self.confirmation.through = round.revision;
        }
    }

    pub(super) fn confirm(&mut self, step: &mut Step, range: KeyRange, blocks: &[Block]) {
        let Some(round) = &mut self.confirmation.under_way else {
            return;
        };
        let entries = blocks.iter().flat_map(|block| &block.entries);
        let absent = entries.filter(|it| it.is_unconfirmed() && it.touched <= round.revision);
        let absent: Vec<_> = absent.collect();
        if absent.is_empty() {
            match range.last.checked_add(1) {
                Some(next) => round.next = next,
                None => self.end_confirmation(),
            }
            return;
        }
        if self.directory.present == 0 && self.reopen_explanation(&absent) {
            return;
        }
        let sizes = step.config.sizes;
        let among = if self.progress.keying == Keying::Id {
            let mut keys: KeyRanges = absent.iter().map(|entry| entry.key).collect();
            keys.widen_to(sizes.ranges);
            Among::Keys(Keying::Id, keys)
        } else {
            // By their ids, since one whose time was corrected now lies elsewhere.
            self.confirmation.asked_keys = range.into();
            Among::Ids(
                absent
                    .iter()
                    .take(sizes.ranges)
                    .map(|it| it.id.clone())
                    .collect(),
            )
        };
        let level = match self.directory.at(range.first).level {
            Level::UNSEEN => self.progress.scope.level(),
            level => level,
        };
        // One that is there after all may lie where no other listing would bring its digest.
        let listing = Listing {
            depth: Depth::Content,
            direction: Direction::Ascending,
            limit: sizes.page + 1,
        };
        let question = self.with_canary(Question::List(
            self.spec.id,
            self.selection(among, level),
            listing,
        ));
        self.ask(step, Job::Confirm, question, Urgency::Repair);
    }

    /// The revision through which a job's listing confirms absences.
    pub(super) fn confirms(&self, job: Job, has_proof: bool) -> Option<Revision> {
        let is_held = matches!(self.verdict(), Some(Absence::Open | Absence::Unexplained));
        let may_confirm =
            job == Job::Confirm && !is_held && (has_proof || self.directory.present == 0);
        let round = self
            .confirmation
            .under_way
            .as_ref()
            .filter(|_| may_confirm)?;
        Some(round.revision)
    }

    pub(super) fn take_confirmed(&mut self, step: &Step, outcome: &Outcome) {
        if !outcome.findings.is_changed {
            self.slot(Job::Confirm).not_before = step.now.tick + ASKS_AGAIN_AFTER;
        }
    }
}
