//! Passes a ledger's changes on to the topics of one query.
//!
//! It works in rounds. A round takes the keys that have come up since the last, and what the
//! collection had checked by then. Once its events are in the log, those checks hold for the topics.
//! Each view goes at its own pace, so a slow filter holds up no other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::keys::{KeyRange, KeyRanges, Keying};
use super::ledger::Revision;
use super::pace::{Sizes, Slot, Step};
use super::progress::{Checked, ServedBy, Unreviewed, ViewProgress};
use super::protocol::{
    API_SETTLES, Action, Among, Fetched, Filter, Offer, Owner, Page, Question, Report, Selection,
    Tick, Topic, Urgency, ViewSpec,
};
use super::review::{Reviewed, Routes, Wanted};
use super::scope::can_be_named;
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;
use crate::model::sent::IfUnsent;

/// How long the broker gets to bring what the API already shows.
const BROKER_SETTLES: Duration = Duration::from_secs(1);
/// Beyond so many, keys between them are reviewed too.
pub const MOST_RANGES: usize = 1000;
const STORED_RANGES: usize = 30;
/// With more than this many requests for scattered keys, what lies between them is fetched too.
const MOST_SCATTERED_REQUESTS: usize = 3;

pub struct Round {
    pub unreviewed: Unreviewed,
    pub ready_at: Tick,
    revision: Revision,
    checked: Checked,
    /// Some of its work is left to the next, which then makes its claims.
    is_cut_short: bool,
}

/// A topic without a start.
pub struct Waiting {
    pub topic: Topic,
    /// Counts the arrivals at its collection.
    pub arrival: u64,
    pub failures: usize,
}

/// What has been offered to the log.
#[derive(Default)]
struct Offered {
    keys: KeyRanges,
    events: usize,
    missed: usize,
}

pub struct View {
    pub spec: ViewSpec,
    pub served_by: ServedBy,
    pub routes: Routes,
    pub waiting: BTreeMap<i64, Waiting>,
    /// The publisher has answered its query.
    pub is_proven: bool,
    pub slot: Slot,
    pub passed_on: Revision,
    pub stored_passed_on: Revision,
    /// Views that wait for the ledger take turns.
    pub reviewed_at: Tick,
    pub checked: Checked,
    /// What is heard waits for a poll that begins after it, which lists most of it anyway.
    pub before_poll: Unreviewed,
    pub in_poll: Unreviewed,
    pub next: Unreviewed,
    pub round: Option<Round>,
    wanted: VecDeque<Wanted>,
    /// How many of those the request under way is for.
    batch: usize,
    fetch_at: Tick,
    canary: Option<EntityId>,
    /// An answer, and when it came. It counts once the hub's account is known to have worked then.
    pub answer: Option<(Selection, Page<Fetched>, Tick)>,
    /// The keys of this round that have failed its filter once.
    failed_once: KeyRanges,
    offered: Offered,
}

/// What a view has to know of its collection to judge an answer.
#[derive(Clone, Copy)]
pub struct Evidence {
    pub present: usize,
    pub has_missing: bool,
    pub is_account_lost: bool,
}

/// Keys at which an answer has contradicted the ledger.
pub type Contradicted = KeyRanges;

impl View {
    pub fn new(topic: &Topic, progress: ViewProgress) -> Self {
        Self {
            spec: topic.view,
            served_by: topic.served_by,
            routes: Routes::default(),
            waiting: BTreeMap::new(),
            is_proven: !topic.view.is_custom || topic.start.is_some(),
            slot: Slot::default(),
            passed_on: progress.passed_on,
            stored_passed_on: progress.passed_on,
            reviewed_at: Tick::ZERO,
            checked: progress.checked,
            before_poll: progress.unreviewed,
            in_poll: Unreviewed::default(),
            next: Unreviewed::default(),
            round: None,
            wanted: VecDeque::new(),
            batch: 0,
            fetch_at: Tick::ZERO,
            canary: None,
            answer: None,
            failed_once: KeyRanges::default(),
            offered: Offered::default(),
        }
    }

    pub fn progress(&self) -> ViewProgress {
        let mut unreviewed = self.before_poll.clone();
        unreviewed.add_all(&self.in_poll);
        unreviewed.add_all(&self.next);
        if let Some(round) = &self.round {
            unreviewed.add_all(&round.unreviewed);
        }
        unreviewed.keys.add_all(&self.offered.keys);
        for wanted in &self.wanted {
            unreviewed.keys.add(KeyRange::only(wanted.key));
        }
        unreviewed.widen_to(STORED_RANGES);
        ViewProgress {
            passed_on: self.passed_on,
            unreviewed,
            checked: self.checked.clone(),
        }
    }

    pub fn count_failed_start(&mut self, step: &mut Step) {
        step.changes_of_beginnings += u64::from(!self.waiting.is_empty());
        self.waiting.values_mut().for_each(|it| it.failures += 1);
    }

    pub fn limit_memory(&mut self) {
        for unreviewed in [&mut self.before_poll, &mut self.next] {
            unreviewed.widen_to(MOST_RANGES);
        }
    }

    /// Does what needs no entries of the ledger. True if its round is ready for a review.
    pub fn plan(
        &mut self,
        step: &mut Step,
        keying: Keying,
        revision: Revision,
        checked: &Checked,
    ) -> bool {
        if !self.is_proven {
            if self.slot.is_ready(step) {
                let among = Among::Keys(keying, KeyRange::only(0).into());
                let selection = Selection {
                    among,
                    parents: None,
                    canary: None,
                };
                self.ask(step, selection, Urgency::Begin);
            }
            return false;
        }
        if !self.wanted.is_empty() {
            if self.answer.is_none() && self.slot.is_ready(step) && step.has_come(self.fetch_at) {
                self.fetch(step, keying);
            }
            return false;
        }
        if let Some(round) = self.round.take_if(|round| round.unreviewed.keys.is_empty()) {
            self.end(round);
        }
        if self.round.is_none() && !self.routes.is_empty() {
            self.begin(step, revision, checked);
        }
        (self.round.as_ref()).is_some_and(|round| step.has_come(round.ready_at))
    }

    fn begin(&mut self, step: &Step, revision: Revision, checked: &Checked) {
        if self.next.keys.is_empty() {
            self.passed_on = revision;
            return self.take_checks(checked);
        }
        let settles = match self.served_by {
            ServedBy::Mqtt => BROKER_SETTLES,
            ServedBy::Polling => Duration::ZERO,
        };
        self.round = Some(Round {
            unreviewed: std::mem::take(&mut self.next),
            ready_at: (step.now.tick + settles).max(self.fetch_at),
            revision,
            checked: checked.clone(),
            is_cut_short: false,
        });
    }

    fn end(&mut self, round: Round) {
        self.failed_once = KeyRanges::default();
        if !round.is_cut_short {
            self.passed_on = round.revision;
            self.take_checks(&round.checked);
        }
    }

    fn take_checks(&mut self, checked: &Checked) {
        self.checked.through = checked.through.or(self.checked.through);
        let newest = checked.newest_compared_at;
        self.checked.newest_compared_at = newest.or(self.checked.newest_compared_at);
        if checked.compared.is_some() {
            self.checked.compared.clone_from(&checked.compared);
        }
    }

    pub fn take_review(&mut self, step: &Step, keys: &KeyRanges, reviewed: Reviewed) {
        if let Some(round) = &mut self.round {
            round.unreviewed.keys.remove_all(keys);
            round.unreviewed.keys.add_all(&reviewed.deferred);
            round.unreviewed.keys.add_all(&reviewed.behind_deferred);
            if reviewed.awaits_confirmation {
                round.checked.compared = None;
            }
            if reviewed.has_postponed {
                round.checked = Checked::default();
            }
        }
        // A lagging answer would undo a message, or pass for that of a filter which does not hold.
        let mut needs = reviewed.wanted.iter().flat_map(|wanted| &wanted.needs);
        if needs.any(|need| !self.spec.is_exact() || need.sent.is_some()) {
            self.fetch_at = step.now.tick + API_SETTLES;
        }
        let is_apart = |id: &EntityId| reviewed.wanted.iter().all(|wanted| wanted.id != *id);
        self.canary = reviewed.canary.or(self.canary.take().filter(is_apart));
        self.wanted = reviewed.wanted.into();
        self.reviewed_at = step.now.tick;
    }

    fn fetch(&mut self, step: &mut Step, keying: Keying) {
        let (mut selection, asked) = batch_of(self.wanted.iter(), keying, step.config.sizes);
        let batch: Vec<_> = self.wanted.iter().take(asked).collect();
        let mut needs = batch.iter().flat_map(|wanted| &wanted.needs);
        let may_be_empty = self.spec.filter != Filter::None || needs.any(|need| !need.is_listed);
        let is_apart = |id: &&EntityId| batch.iter().all(|wanted| wanted.id != **id);
        let later = self
            .wanted
            .iter()
            .skip(batch.len())
            .filter(|it| it.digest.is_some());
        let canary = self
            .canary
            .iter()
            .chain(later.map(|it| &it.id))
            .find(is_apart);
        selection.canary = canary.filter(|_| may_be_empty).cloned();
        self.batch = batch.len();
        let is_usual = !self.spec.is_custom && self.slot.problem.is_none();
        self.ask(
            step,
            selection,
            if is_usual {
                Urgency::Repair
            } else {
                Urgency::Custom
            },
        );
    }

    fn ask(&mut self, step: &mut Step, selection: Selection, urgency: Urgency) {
        let (owner, question) = (
            Owner::View(self.spec.id),
            Question::Fetch(self.spec.id, selection),
        );
        self.slot.ask(step, owner, question, urgency, 0);
    }

    pub fn take_answer(
        &mut self,
        step: &mut Step,
        selection: &Selection,
        page: Page<Fetched>,
        evidence: Evidence,
    ) -> Contradicted {
        let batch = self.wanted.iter().take(std::mem::take(&mut self.batch));
        let answered = batch.filter(|it| page.reached.is_none_or(|reached| it.key <= reached));
        let answered: Vec<_> = self.wanted.drain(..answered.count()).collect();
        let present = answered.iter().filter(|it| it.digest.is_some()).count();
        let has_others = selection.canary.is_some() || evidence.present > present;
        let is_void = page.rows.is_empty() && (has_others || evidence.has_missing);
        if is_void {
            self.canary = None;
        }
        let rows = BTreeMap::from_iter(page.rows.iter().map(|row| (&row.id, row)));

        let mut contradicted = KeyRanges::default();
        let mut failed = KeyRanges::default();
        let mut offers = Vec::new();
        for wanted in answered {
            let row = rows.get(&wanted.id).copied();
            let is_whole = !self.spec.is_narrower && wanted.digest.is_some();
            if row.is_some_and(|row| is_whole && Some(row.digests.own) != wanted.digest) {
                contradicted.add(KeyRange::only(wanted.key));
            }
            for need in &wanted.needs {
                let offer = match row.filter(|row| need.is_on_topic(row)) {
                    Some(row) => {
                        // It has moved to this topic's parent.
                        if !need.is_listed && wanted.digest.is_some() {
                            contradicted.add(KeyRange::only(wanted.key));
                        }
                        need.version(self.spec, &wanted, row)
                    }
                    None if is_void
                        || (row.is_none() && evidence.is_account_lost)
                        || (need.is_listed && self.spec.filter == Filter::None) =>
                    {
                        contradicted.add(KeyRange::only(wanted.key));
                        self.postpone(step, &wanted);
                        continue;
                    }
                    // Only the ledger can tell whether it has left the filter, or is missing.
                    None if need.is_listed
                        && need.is_believed()
                        && !self.failed_once.contains(wanted.key) =>
                    {
                        failed.add(KeyRange::only(wanted.key));
                        continue;
                    }
                    None => need.delete(self.spec, &wanted),
                };
                let Some(offer) = offer else { continue };
                let is_stored = offer.payload.is_some();
                if is_stored && self.spec.is_narrower && !need.is_owed {
                    contradicted.add(KeyRange::only(wanted.key));
                }
                if need.was_sent_a_message() {
                    let (topic, id) = (need.topic, wanted.id.clone());
                    step.actions.push(Action::Report(Report::Retracted {
                        topic,
                        id,
                        is_stored,
                    }));
                } else if is_stored {
                    self.offered.missed += 1;
                    let is_correction =
                        offer.seen_entity.if_unsent == IfUnsent::Is(Some(Change::Update));
                    if is_correction && self.served_by == ServedBy::Mqtt && !self.spec.is_custom {
                        step.search();
                    }
                }
                self.offered.keys.add(KeyRange::only(wanted.key));
                offers.push(offer);
            }
            let is_done = !contradicted.contains(wanted.key) && !failed.contains(wanted.key);
            if wanted.digest.is_some() && is_done {
                self.canary = Some(wanted.id);
            }
        }
        if let Some(round) = &mut self.round {
            round.unreviewed.keys.add_all(&failed);
        }
        self.failed_once.add_all(&failed);
        contradicted.add_all(&failed);
        self.append(step, offers);
        contradicted
    }

    /// The ledger has to be put right first.
    fn postpone(&mut self, step: &Step, wanted: &Wanted) {
        let key = KeyRange::only(wanted.key);
        self.next.keys.add(key);
        if let Some(round) = &mut self.round {
            round.is_cut_short = true;
            self.next.heard.add_all(&round.unreviewed.heard.within(key));
            self.next
                .doubted
                .add_all(&round.unreviewed.doubted.within(key));
        }
        self.fetch_at = step.now.tick + API_SETTLES;
    }

    fn append(&mut self, step: &mut Step, mut offers: Vec<Offer>) {
        offers.retain(|offer| self.routes.get(offer.seen_entity.key.topic_hash).is_some());
        self.offered.events = offers.len();
        if offers.is_empty() {
            self.offered = Offered::default();
        } else {
            step.actions.push(Action::Append(self.spec.id, offers));
        }
    }

    pub fn has_canary(&self) -> bool {
        self.canary.is_some()
    }

    pub fn is_appending(&self) -> bool {
        self.offered.events > 0
    }

    pub fn take_appended(&mut self, step: &mut Step, stored: usize, rejected: usize) {
        let offered = std::mem::take(&mut self.offered);
        if stored + rejected < offered.events {
            // The message that was quicker may be of an older version.
            self.next.keys.add_all(&offered.keys);
            self.next.doubted.add_all(&offered.keys);
            if let Some(round) = &mut self.round {
                round.checked.compared = None;
            }
        }
        let events = offered.missed.min(stored);
        if self.served_by == ServedBy::Mqtt && events > 0 {
            let stored_after = self.checked.through;
            step.actions.push(Action::Report(Report::Missed {
                view: self.spec.id,
                events,
                stored_after,
            }));
        }
    }

    pub fn hear(&mut self, key: KeyRange, change: Option<Change>) {
        self.before_poll.keys.add(key);
        self.before_poll.heard.add(key);
        if change != Some(Change::Create) {
            self.before_poll.doubted.add(key);
        }
    }
}

/// A request for the first of those that are wanted, and how many it is for.
pub fn batch_of<'w>(
    wanted: impl Iterator<Item = &'w Wanted>,
    keying: Keying,
    sizes: Sizes,
) -> (Selection, usize) {
    let most = if keying == Keying::Id {
        sizes.fetch
    } else {
        sizes.ranges
    };
    let mut batch: Vec<_> = wanted.take(most).collect();
    let mut selection = Selection {
        among: Among::Ids(batch.iter().map(|wanted| wanted.id.clone()).collect()),
        parents: None,
        canary: None,
    };
    if keying == Keying::Id {
        let mut keys: KeyRanges = batch.iter().map(|wanted| wanted.key).collect();
        if keys.ranges().len() > sizes.ranges * MOST_SCATTERED_REQUESTS {
            keys.widen_to(sizes.ranges);
            let needs = batch.iter().flat_map(|wanted| &wanted.needs);
            let parents: Option<BTreeSet<_>> = needs.map(|need| need.parent.clone()).collect();
            selection.parents = parents.map(Vec::from_iter).filter(|it| can_be_named(it));
        }
        let keys = keys.lowest(sizes.ranges);
        batch.retain(|wanted| keys.contains(wanted.key));
        selection.among = Among::Keys(keying, keys);
    }
    (selection, batch.len())
}
