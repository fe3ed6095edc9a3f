//! Finds inserts and deletes anywhere below the poll, without listing what has not changed.
//!
//! An id can only be inserted where there is none, so a few gaps are simply listed. All else is
//! counted. A count that differs from the ledger's is halved until its part fits a page. A count is
//! only evidence: if both halves of one that differs are right, it was an estimate.

use std::time::Duration;

use super::Collection;
use super::scanning::{Outcome, Reach};
use crate::sensorthings::follow::keys::{Key, KeyRange, KeyRanges};
use crate::sensorthings::follow::ledger::Summary;
use crate::sensorthings::follow::pace::{Asked, REST_FACTOR, Step};
use crate::sensorthings::follow::protocol::{
    Among, Depth, Job, Listing, Moment, Question, Tick, Urgency,
};
use crate::sensorthings::follow::scope::Level;
use crate::sensorthings::odata::Direction;

/// Everything is counted once in this many intervals of comparing.
const COMPARISONS_TO_A_COUNT: u32 = 3;
/// A survey begins no sooner after the last than this for each of its requests, and no sooner than
/// so many times what they took.
const PER_REQUEST: Duration = Duration::from_secs(2);
const IDLE_FACTOR: u32 = 50;
/// Where a survey is long, that would leave topics unchecked for hours.
const LONGEST_INTERVAL: Duration = Duration::from_secs(180);
/// After a finding, surveys do not wait for routine turns.
const HURRIES_FOR: Duration = Duration::from_secs(90);
const DISTRUSTS_COUNTS_FOR: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub struct Surveys {
    /// For inserts, and for deletes.
    under_way: [Option<Survey>; 2],
    pub inserts_found_through: Option<Moment>,
    hurries_until: [Tick; 2],
    /// The most rows that the publisher counts exactly, and until when that is believed.
    exact_counts: Option<(usize, Tick)>,
    /// The publisher's page, if that is smaller than the hub's.
    page: Option<usize>,
}

struct Survey {
    began_at: Tick,
    /// It finds what was stored by then.
    covers: Moment,
    /// The highest key that it has yet to take up.
    next: Option<Key>,
    to_count: Vec<KeyRange>,
    to_list: KeyRanges,
    is_listing_gaps: bool,
    /// The count that was last halved, and how many of its halves were right.
    halved: Option<(KeyRange, usize, u8)>,
    requests: u32,
    took: Duration,
}

fn index(job: Job) -> usize {
    usize::from(job == Job::Deletes)
}

impl Surveys {
    pub fn note_page_of(&mut self, rows: usize) {
        self.page = Some(rows);
    }

    /// The keys that polls leave behind were last listed when that one began.
    pub fn take_over_from_poll(&mut self, began: Moment) {
        self.inserts_found_through = self.inserts_found_through.min(Some(began));
        for survey in self.under_way.iter_mut().flatten() {
            survey.covers = survey.covers.min(began);
        }
    }

    pub fn is_listing_gaps(&self, job: Job) -> bool {
        job == Job::Inserts
            && self.under_way[0]
                .as_ref()
                .is_some_and(|it| it.is_listing_gaps)
    }
}

impl Collection {
    pub(super) fn plan_surveys(&mut self, step: &mut Step) {
        for job in [Job::Inserts, Job::Deletes] {
            if step.now.tick < self.surveys.hurries_until[index(job)] && self.is_ready(step, job) {
                self.survey(step, job, Urgency::Repair);
            }
        }
    }

    /// A listing of all keys has done the work of both.
    pub(super) fn take_whole_listing(&mut self, step: &Step, began: Moment) {
        let found_through = &mut self.surveys.inserts_found_through;
        *found_through = Some(began).max(*found_through);
        for job in [Job::Inserts, Job::Deletes] {
            let not_before = step.now.tick + self.poll_every(step) * 2;
            let slot = self.slot(job);
            slot.not_before = slot.not_before.max(not_before);
        }
    }

    fn most_counted(&self, step: &Step) -> usize {
        let exact = self
            .surveys
            .exact_counts
            .filter(|(_, until)| step.now.tick < *until);
        exact.map_or(step.config.sizes.count, |(rows, _)| rows)
    }

    fn present_in(&self, range: KeyRange) -> usize {
        self.directory.over(range).map(|block| block.present).sum()
    }

    fn fits_a_page(&self, step: &Step, range: KeyRange) -> bool {
        self.present_in(range) <= self.surveys.page.unwrap_or(step.config.sizes.page)
    }

    pub(super) fn survey(&mut self, step: &mut Step, job: Job, urgency: Urgency) {
        let mut survey = self.surveys.under_way[index(job)].take().unwrap_or(Survey {
            began_at: step.now.tick,
            covers: step.now,
            next: self.progress.anchor.checked_sub(1),
            to_count: Vec::new(),
            to_list: KeyRanges::default(),
            is_listing_gaps: false,
            halved: None,
            requests: 0,
            took: Duration::ZERO,
        });
        let Some(question) = self.next_question(step, job, &mut survey) else {
            return self.end_survey(step, job, &survey);
        };
        survey.requests += 1;
        self.surveys.under_way[index(job)] = Some(survey);
        self.ask(step, job, question, urgency);
    }

    fn next_question(&self, step: &Step, job: Job, survey: &mut Survey) -> Option<Question> {
        let listing = Listing {
            depth: Depth::Ids,
            direction: Direction::Descending,
            limit: step.config.sizes.page + 1,
        };
        let keying = self.progress.keying;
        loop {
            if let Some(span) = survey.to_list.span().filter(|_| survey.is_listing_gaps) {
                let among = Among::Keys(keying, survey.to_list.clone());
                let level = self.directory.over(span).map(|it| it.level).min()?;
                if level > Level::UNSEEN {
                    let question =
                        Question::List(self.spec.id, self.selection(among, level), listing);
                    return Some(self.with_canary(question));
                }
            }
            survey.is_listing_gaps = false;
            if let Some(question) = self.listing(step, &survey.to_list, Reach::Seen, listing) {
                return Some(question);
            }
            survey.to_list = KeyRanges::default();
            let Some(range) = survey.to_count.pop() else {
                self.take_up(step, job, survey)?;
                continue;
            };
            let blocks: Vec<_> = self.directory.over(range).collect();
            let is_alike = blocks
                .iter()
                .all(|it| it.is_seen() && it.level == blocks[0].level);
            if !is_alike || self.present_in(range) > self.most_counted(step) {
                halve(&blocks, range, survey);
                continue;
            }
            let range = span_of(&blocks);
            survey.to_count.push(range);
            let selection = self.selection(Among::Keys(keying, range.into()), blocks[0].level);
            return Some(Question::Count(self.spec.id, selection));
        }
    }

    /// Gives the survey its next keys. `None` if there are none.
    fn take_up(&self, step: &Step, job: Job, survey: &mut Survey) -> Option<()> {
        let below = KeyRange::through(survey.next?);
        let may_differ = |it: &Summary| it.is_seen() && (job == Job::Deletes || !it.is_full());
        let mut blocks = self
            .directory
            .over(below)
            .rev()
            .skip_while(|it| !may_differ(it))
            .peekable();
        let top = *blocks.peek()?;
        let blocks = blocks.take_while(|it| it.level == top.level);

        let mut gaps = KeyRanges::default();
        let with_gaps = blocks.clone().map_while(|block| {
            let mut more = gaps.clone();
            more.add_all(&block.gaps.as_ref()?.within(below));
            (job == Job::Inserts && more.ranges().len() <= step.config.sizes.ranges).then(|| {
                gaps = more;
                block.range.first
            })
        });
        let gaps_reach = with_gaps.last();

        // A poll may be adding to the highest block, so a count of it would seldom be right.
        let is_polled = top.range.last > below.last;
        let most = if is_polled {
            self.surveys.page.unwrap_or(step.config.sizes.page)
        } else {
            self.most_counted(step)
        };
        let mut rows = top.present;
        let counted = blocks.skip(1).take_while(|block| {
            rows += block.present;
            rows <= most
        });
        let range = KeyRange::new(
            counted.last().unwrap_or(top).range.first,
            top.range.last.min(below.last),
        );

        let lowest = match gaps_reach {
            Some(reach) if reach <= range.first || is_polled => {
                (survey.to_list, survey.is_listing_gaps) = (gaps, true);
                reach
            }
            _ if is_polled || self.fits_a_page(step, range) => {
                survey.to_list = range.into();
                range.first
            }
            _ => {
                survey.to_count.push(range);
                range.first
            }
        };
        survey.next = lowest.checked_sub(1);
        Some(())
    }

    pub(super) fn take_count(
        &mut self,
        step: &mut Step,
        job: Job,
        asked: &Asked,
        count: Option<usize>,
    ) {
        let Some(mut survey) = self.surveys.under_way[index(job)].take() else {
            return;
        };
        let until = step.now.tick + DISTRUSTS_COUNTS_FOR;
        if let Some(range) = survey.to_count.pop() {
            let blocks: Vec<_> = self.directory.over(range).collect();
            let expected = self.present_in(range);
            if count == Some(expected) && span_of(&blocks) == range {
                if let Some((whole, rows, right)) = &mut survey.halved {
                    *right += 1;
                    if *right == 2 && self.present_in(*whole) == *rows {
                        self.surveys.exact_counts = Some((*rows / 2, until));
                    }
                }
            } else if count.is_none_or(|count| count == 0) || self.fits_a_page(step, range) {
                survey.halved = None;
                survey.to_list = range.into();
            } else {
                survey.halved = (blocks.len() > 1).then_some((range, expected, 0));
                halve(&blocks, range, &mut survey);
            }
        }
        if count.is_none() {
            self.surveys.exact_counts = Some((0, until));
        }
        self.go_on(step, job, survey, step.now.tick - asked.at.tick);
    }

    pub(super) fn take_surveyed(&mut self, step: &mut Step, job: Job, outcome: &Outcome) {
        let Some(mut survey) = self.surveys.under_way[index(job)].take() else {
            return;
        };
        survey.to_list.remove_all(&outcome.covered);
        if outcome.findings.is_changed {
            self.surveys.hurries_until[index(job)] = step.now.tick + HURRIES_FOR;
        }
        self.go_on(step, job, survey, outcome.took);
    }

    fn go_on(&mut self, step: &mut Step, job: Job, mut survey: Survey, took: Duration) {
        survey.took += took;
        self.slot(job).not_before = step.now.tick + took * REST_FACTOR;
        if survey.next.is_none() && survey.to_count.is_empty() && survey.to_list.is_empty() {
            return self.end_survey(step, job, &survey);
        }
        self.surveys.under_way[index(job)] = Some(survey);
    }

    fn end_survey(&mut self, step: &mut Step, job: Job, survey: &Survey) {
        let config = step.config;
        let is_hurried = step.now.tick < self.surveys.hurries_until[index(job)];
        let for_requests = PER_REQUEST.min(config.poll_every) * survey.requests;
        let every = match job {
            Job::Inserts if is_hurried => {
                self.poll_every(step).max(survey.took * (REST_FACTOR + 1))
            }
            Job::Inserts => {
                let usual = if self.spec.is_observations {
                    config.poll_every
                } else {
                    config.compare_every
                };
                usual.max(for_requests).max(survey.took * IDLE_FACTOR)
            }
            _ => (config.compare_every * COMPARISONS_TO_A_COUNT).max(survey.took * IDLE_FACTOR),
        };
        let every = every.min(
            LONGEST_INTERVAL
                .max(config.compare_every * COMPARISONS_TO_A_COUNT)
                .max(config.poll_every),
        );
        let not_before = (survey.began_at + every).max(step.now.tick + Duration::from_millis(1));
        self.slot(job).not_before = not_before;
        step.has_come(not_before);
        let found_through = &mut self.surveys.inserts_found_through;
        *found_through = Some(survey.covers).max(*found_through);
    }
}

fn span_of(blocks: &[&Summary]) -> KeyRange {
    KeyRange::new(blocks[0].range.first, blocks[blocks.len() - 1].range.last)
}

/// The upper half comes first. A single block is listed.
fn halve(blocks: &[&Summary], range: KeyRange, survey: &mut Survey) {
    match blocks.split_at(blocks.len() / 2) {
        ([], _) => survey.to_list = range.into(),
        (lower, upper) => survey.to_count.extend([span_of(lower), span_of(upper)]),
    }
}
