//! What all listings share: how much one asks for, whether its answer counts, and its way into the
//! ledger.

use std::time::Duration;

use super::{Collection, Pending};
use crate::model::sensorthings::EntityId;
use crate::sensorthings::follow::keys::{Key, KeyRange, KeyRanges, Keying};
use crate::sensorthings::follow::ledger::{Block, Presence};
use crate::sensorthings::follow::merge::{Covered, Findings, Merge};
use crate::sensorthings::follow::pace::{Asked, REST_FACTOR, Step};
use crate::sensorthings::follow::progress::{CollectionProgress, Row};
use crate::sensorthings::follow::protocol::{
    Among, Depth, Failure, Filter, Job, Listing, Page, Question, Selection, Urgency,
};
use crate::sensorthings::follow::scope::Level;
use crate::sensorthings::odata::Direction;

const STORED_RANGES: usize = 30;

/// Whose entities a listing asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those that its blocks have been read for, so that it costs what the ledger expects.
    Seen,
    /// All that are followed.
    Scope,
}

/// An answer on its way into the ledger.
pub struct Scanned {
    job: Job,
    asked: Asked,
    rows: Vec<Row>,
    covered: KeyRanges,
    read: KeyRanges,
}

/// What a job learns of its listing.
pub struct Outcome {
    pub asked: Asked,
    pub rows: Vec<Row>,
    pub covered: KeyRanges,
    /// False if it was empty, and nothing shows that the publisher was itself.
    pub is_sound: bool,
    pub findings: Findings,
    pub took: Duration,
}

impl Outcome {
    /// For a listing from the highest key down.
    pub fn next_below(&self) -> Option<Key> {
        self.covered.span()?.first.checked_sub(1)
    }
}

impl Collection {
    pub(super) fn selection(&self, among: Among, level: Level) -> Selection {
        Selection {
            among,
            parents: self.progress.scope.named_at(level),
            canary: None,
        }
    }

    /// For as many of the keys as fit a page. `None` if the reach leaves none.
    pub(super) fn listing(
        &self,
        step: &Step,
        keys: &KeyRanges,
        reach: Reach,
        listing: Listing,
    ) -> Option<Question> {
        let sizes = step.config.sizes;
        let blocks = self.directory.over(keys.span()?);
        let blocks = blocks.filter(|block| keys.overlaps(block.range));
        let mut blocks: Box<dyn Iterator<Item = _>> = match listing.direction {
            Direction::Ascending => Box::new(blocks),
            Direction::Descending => Box::new(blocks.rev()),
        };
        let first = blocks.find(|block| reach == Reach::Scope || block.is_seen())?;
        let (mut span, mut entries) = (first.range, first.entries);
        for block in blocks {
            entries += block.entries;
            if entries > sizes.page || (reach == Reach::Seen && block.level != first.level) {
                break;
            }
            span.first = span.first.min(block.range.first);
            span.last = span.last.max(block.range.last);
        }
        let mut keys = keys.within(span);
        if self.is_contiguously_seen(span, first.level) {
            keys.widen_to(sizes.ranges);
        }
        let keys = match listing.direction {
            Direction::Ascending => keys.lowest(sizes.ranges),
            Direction::Descending => keys.highest(sizes.ranges),
        };
        let level = match reach {
            Reach::Seen => first.level,
            Reach::Scope => self.progress.scope.level(),
        };
        let selection = self.selection(Among::Keys(self.progress.keying, keys), level);
        Some(Question::List(self.spec.id, selection, listing))
    }

    /// Whether listing all of it costs no more than a page, and takes nothing old for new.
    fn is_contiguously_seen(&self, span: KeyRange, level: Level) -> bool {
        let mut blocks = self.directory.over(span);
        blocks.all(|block| block.level == level)
            && self.directory.over(span).count() <= STORED_RANGES
    }

    /// For a question whose answer may well be empty.
    pub(super) fn with_canary(&self, mut question: Question) -> Question {
        if let Question::List(_, selection, listing) = &mut question
            && let Some((key, id)) = &self.progress.canary
        {
            let is_asked_for = match &selection.among {
                Among::Keys(_, keys) => {
                    keys.contains(*key) && level_of(selection) >= self.progress.scope.level()
                }
                Among::Ids(ids) => ids.contains(id),
            };
            selection.canary = (!is_asked_for).then(|| id.clone());
            listing.limit += 1;
        }
        question
    }

    pub(super) fn plan_repair(&mut self, step: &mut Step) {
        if self.progress.canary.is_none() && self.directory.present > 0 {
            let mut blocks = self.directory.all().rev();
            let newest = blocks.find(|block| block.present > 0 && block.is_seen());
            if self.slots[Job::Repair as usize].asked.is_none() {
                self.progress
                    .due
                    .ids
                    .add_all(&newest.iter().map(|it| it.range).collect());
            }
        }
        let is_awaited = !self.awaited.is_empty();
        let due = &self.progress.due;
        if (!is_awaited && due.content.is_empty() && due.ids.is_empty())
            || !self.is_ready(step, Job::Repair)
        {
            return;
        }
        let unseen = self.directory.keys_where(|block| !block.is_seen());
        let due = &mut self.progress.due;
        for keys in [&mut self.awaited, &mut due.content, &mut due.ids] {
            keys.remove_all(&unseen);
        }
        let limit = step.config.sizes.page + 1;
        let of = |keys, depth, direction| {
            self.listing(
                step,
                keys,
                Reach::Seen,
                Listing {
                    depth,
                    direction,
                    limit,
                },
            )
        };
        let mut question = of(&self.awaited, Depth::Content, Direction::Ascending);
        if question.is_none() {
            let due = &self.progress.due;
            let rest = of(&due.content, Depth::Content, Direction::Descending)
                .or_else(|| of(&due.ids, Depth::Ids, Direction::Descending));
            question = rest.filter(|_| step.has_come(self.repair_rests_until));
        }
        if let Some(question) = question {
            let (keys, depth) = keys_and_depth(&question);
            self.progress.due.ids.remove_all(&keys);
            if depth == Depth::Content {
                self.progress.due.content.remove_all(&keys);
                self.awaited.remove_all(&keys);
            }
            self.ask(step, Job::Repair, question, Urgency::Repair);
        }
    }

    /// The keys of the repair under way.
    pub(super) fn being_repaired(&self) -> Option<(KeyRanges, Depth)> {
        let asked = self.slots[Job::Repair as usize].asked.as_ref()?;
        Some(keys_and_depth(&asked.question))
    }

    fn repair_again(&mut self, keys: &KeyRanges, depth: Depth) {
        match depth {
            Depth::Ids => self.progress.due.ids.add_all(keys),
            Depth::Content => self.awaited.add_all(keys),
        }
    }

    pub fn stored_progress(&self) -> CollectionProgress {
        let mut progress = self.progress.clone();
        let due = &mut progress.due;
        due.content.add_all(&self.awaited);
        match self.being_repaired() {
            Some((keys, Depth::Ids)) => due.ids.add_all(&keys),
            Some((keys, Depth::Content)) => due.content.add_all(&keys),
            None => {}
        }
        due.content.widen_to(STORED_RANGES);
        due.ids.widen_to(STORED_RANGES);
        progress
    }

    pub(super) fn fail(&mut self, step: &mut Step, job: Job, asked: &Asked, failure: Failure) {
        self.slot(job).fail(step.now, failure);
        if job == Job::Repair {
            let (keys, depth) = keys_and_depth(&asked.question);
            self.repair_again(&keys, depth);
        }
        self.count_failed_start(step, job);
    }

    pub(super) fn take_page(
        &mut self,
        step: &mut Step,
        job: Job,
        asked: Asked,
        page: Page<Row>,
    ) -> Option<Pending> {
        let Question::List(_, selection, listing) = &asked.question else {
            return None;
        };
        let keying = self.progress.keying;
        if matches!(selection.among, Among::Keys(asked_with, _) if asked_with != keying) {
            return None;
        }
        if keying == Keying::Id && page.rows.iter().any(|row| row.id.number().is_none()) {
            self.take_ids_of_text(step, job, &asked);
            return None;
        }
        if page.rows.is_empty() {
            if selection.canary.is_some() {
                // Either that is gone, or everything is. The search for another shows which.
                self.progress.canary = None;
                return self.discard(step, job, &asked);
            }
            let again = self.with_canary(asked.question.clone());
            if matches!(&again, Question::List(_, selection, _) if selection.canary.is_some()) {
                self.ask(step, job, again, asked.urgency);
                return None;
            }
        }
        if page.reached.is_some() && page.rows.len() < listing.limit {
            self.surveys.note_page_of(page.rows.len());
        }

        let (mut covered, _) = keys_and_depth(&asked.question);
        if let Some(reached) = page.reached {
            covered = covered.within(match listing.direction {
                Direction::Ascending => KeyRange::through(reached),
                Direction::Descending => KeyRange::from(reached),
            });
        }
        let mut rows = page.rows;
        let key_of = |row: &Row| keying.key_of(&row.id, row.time);
        rows.retain(|row| match &selection.among {
            Among::Keys(..) => key_of(row).is_some_and(|key| covered.contains(key)),
            Among::Ids(ids) => ids.contains(&row.id),
        });
        let mut read: KeyRanges = rows.iter().filter_map(key_of).collect();
        if matches!(selection.among, Among::Ids(_)) {
            read.add_all(&self.confirmation.asked_keys);
        } else if !self.surveys.is_listing_gaps(job) {
            read = covered.clone();
        }
        // With its neighbour, a small page does not become a block of its own.
        if matches!(job, Job::Open | Job::Inventory)
            && let Some(span) = read.span()
        {
            read.add(KeyRange::only(span.last.saturating_add(1)));
        }
        let scanned = Scanned {
            job,
            asked,
            rows,
            covered,
            read,
        };
        if scanned.read.is_empty() {
            self.merge(step, scanned, Vec::new());
            return None;
        }
        let may_have_moved = scanned.rows.iter().filter(|_| keying == Keying::Time);
        let ids = may_have_moved.map(|row| row.id.clone()).collect();
        self.read(step, scanned.read.clone(), ids, Vec::new());
        Some(Pending::Merge(Box::new(scanned)))
    }

    fn discard(&mut self, step: &Step, job: Job, asked: &Asked) -> Option<Pending> {
        let (keys, depth) = keys_and_depth(&asked.question);
        if job == Job::Repair {
            self.repair_again(&keys, depth);
        }
        self.rest_after_empty_answer(step, job);
        None
    }

    fn rest_after_empty_answer(&mut self, step: &Step, job: Job) {
        let rest = step.config.poll_every.min(Duration::from_secs(2));
        self.slot(job).not_before = step.now.tick + rest;
    }

    /// The first answer with an entity shows what kind of ids a collection has.
    fn take_ids_of_text(&mut self, step: &mut Step, job: Job, asked: &Asked) {
        if self.directory.present + self.directory.missing > 0 {
            let reason = "the publisher's ids have changed from numbers to text".to_owned();
            let is_permanent = true;
            return self.fail(
                step,
                job,
                asked,
                Failure {
                    reason,
                    is_permanent,
                },
            );
        }
        self.expect_ids_of_text();
    }

    pub(super) fn expect_ids_of_text(&mut self) {
        self.progress.keying = Keying::for_text(self.spec.is_observations);
        self.progress.highest = None;
        self.restart_polls();
    }

    pub(super) fn merge(&mut self, step: &mut Step, scanned: Scanned, blocks: Vec<Block>) {
        let Scanned {
            job,
            asked,
            rows,
            covered,
            read,
        } = scanned;
        let Question::List(_, selection, listing) = &asked.question else {
            return;
        };
        let level = level_of(selection);
        let has_proof = !rows.is_empty() || selection.canary.is_some();
        let was_empty = self.directory.present + self.directory.missing == 0;
        let is_sound = has_proof || was_empty;
        let mut excerpt = self.excerpt(&read, blocks);
        let merge = Merge {
            scope: &self.progress.scope,
            keying: self.progress.keying,
            level,
            covered: match &selection.among {
                Among::Keys(..) => Covered::Keys(&covered),
                Among::Ids(ids) => Covered::Ids(ids),
            },
            asked: asked.revision,
            revision: self.progress.revision + 1,
            confirms: self.confirms(job, has_proof),
            may_be_old_through: self.may_be_old_through(),
            can_tell_new_for: self.progress.can_tell_new_for(),
        };
        let findings = merge.apply(&mut excerpt, &rows);
        self.progress.revision += u64::from(findings.is_changed);
        let mut blocks = covered
            .ranges()
            .iter()
            .flat_map(|it| self.directory.over(*it));
        let is_first_look = blocks.any(|block| block.level < level);
        if is_sound && is_first_look {
            excerpt.raise(&covered, level);
        }

        let is_present = |id: &EntityId| {
            excerpt
                .entries
                .get(id)
                .map(|it| it.presence == Presence::Present)
        };
        if self
            .progress
            .canary
            .as_ref()
            .is_some_and(|(_, id)| is_present(id) == Some(false))
        {
            self.progress.canary = None;
        }
        let keying = self.progress.keying;
        // Its time may have been corrected.
        if let Some((key, id)) = &mut self.progress.canary
            && let Some(row) = rows.iter().find(|row| row.id == *id)
        {
            *key = keying.key_of(id, row.time).unwrap_or(*key);
        }
        let present = rows.iter().filter(|row| is_present(&row.id) == Some(true));
        let newest = present
            .filter_map(|row| Some((keying.key_of(&row.id, row.time)?, &row.id)))
            .max();
        if let Some((key, id)) = newest {
            let lowest_listed = covered.span().map(|span| span.first.saturating_sub(1));
            if matches!(job, Job::Newest | Job::Deep)
                && lowest_listed > self.progress.highest.or(Some(Key::MIN))
            {
                self.polls.overtaken_at = Some(step.now.tick);
                self.polls.is_urgent = true;
            }
            self.progress.highest = self.progress.highest.max(Some(key));
            if self
                .progress
                .canary
                .as_ref()
                .is_none_or(|(known, _)| *known <= key)
            {
                self.progress.canary = Some((key, id.clone()));
            }
        }

        self.awaited
            .add_all(&findings.unread.iter().copied().collect());
        let changed: KeyRanges = findings.keys.iter().copied().collect();
        let returned: KeyRanges = findings.returned.iter().copied().collect();
        let mut compared = KeyRanges::default();
        if listing.depth == Depth::Content {
            // What lies above the newest entity has only just been sent, and a poll will show it.
            compared = covered.within(KeyRange::through(self.progress.highest.unwrap_or(Key::MAX)));
        }
        let is_pass = matches!(job, Job::Newest | Job::Deep | Job::Old);
        for view in self
            .views
            .values_mut()
            .filter(|view| !view.routes.is_empty())
        {
            view.next.keys.add_all(&changed);
            view.next.keys.add_all(&compared);
            let is_dependent = view.spec.filter == Filter::Dependent;
            if (is_pass && is_dependent) || (is_first_look && view.spec.is_narrower) {
                view.next.doubted.add_all(&compared);
            }
            // Its doubts were dropped while they were missing.
            if !view.spec.is_exact() {
                view.next.doubted.add_all(&returned);
            }
            view.limit_memory();
        }

        let took = step.now.tick - asked.at.tick;
        let outcome = Outcome {
            asked,
            rows,
            covered,
            is_sound,
            findings,
            took,
        };
        self.note_absences(&outcome.findings);
        self.conclude(step, job, outcome);
        self.write(step, excerpt);
    }

    fn conclude(&mut self, step: &mut Step, job: Job, outcome: Outcome) {
        match job {
            Job::Poll => self.take_polled(step, outcome),
            Job::Open => self.take_opened(step, &outcome),
            Job::Confirm => self.take_confirmed(step, &outcome),
            Job::Repair => {
                let (mut rest, depth) = keys_and_depth(&outcome.asked.question);
                rest.remove_all(&outcome.covered);
                self.repair_again(&rest, depth);
                self.repair_rests_until = step.now.tick + outcome.took * REST_FACTOR;
            }
            _ if !outcome.is_sound => self.rest_after_empty_answer(step, job),
            Job::Inserts | Job::Deletes => self.take_surveyed(step, job, &outcome),
            _ => self.take_compared(step, job, &outcome),
        }
    }

    pub fn may_be_old_through(&self) -> Option<Key> {
        if !self.spec.is_filtered {
            return None;
        }
        let Some([earlier, _]) = &self.progress.witnesses else {
            return Some(Key::MAX);
        };
        let row = earlier.as_ref()?;
        self.progress.keying.key_of(&row.id, row.time)
    }
}

pub fn level_of(selection: &Selection) -> Level {
    let named = selection.parents.as_ref();
    named.map_or(Level::ALL, |parents| Level(parents.len() as u32))
}

fn keys_and_depth(question: &Question) -> (KeyRanges, Depth) {
    match question {
        Question::List(
            _,
            Selection {
                among: Among::Keys(_, keys),
                ..
            },
            listing,
        ) => (keys.clone(), listing.depth),
        _ => (KeyRanges::default(), Depth::Ids),
    }
}
