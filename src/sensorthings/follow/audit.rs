//! Holds a listing against the ledger and against what was sent, as the follower would, but changes
//! neither. So it can run on any node, beside the follower.

use std::collections::BTreeSet;

use super::excerpt::Excerpt;
use super::keys::{KeyRange, KeyRanges};
use super::ledger::{Block, POSTPONED, Revision};
use super::merge::{Covered, Merge};
use super::progress::{CollectionProgress, Row, Unreviewed};
use super::protocol::{Filter, ViewSpec};
use super::review::{Review, Routes, Wanted};
use super::scope::Level;
use crate::model::sent::{Sent, SentAs};
use crate::model::time::Timestamp;

/// After every change that the follower has made.
const NOW: Revision = POSTPONED - 1;

/// Of phenomenon time.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Period {
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn is_all_time(self) -> bool {
        self == Self::default()
    }

    fn contains(self, time: Option<Timestamp>) -> bool {
        let is_before_end = |until| time.is_some_and(|time| time < until);
        self.since.is_none_or(|since| time >= Some(since)) && self.until.is_none_or(is_before_end)
    }
}

pub struct AuditedView {
    pub spec: ViewSpec,
    pub routes: Routes,
    pub passed_on: Revision,
}

pub struct Audit<'a> {
    /// From before the listing was asked for.
    pub progress: &'a CollectionProgress,
    pub views: &'a [AuditedView],
    pub period: Period,
    /// Without a ledger, an Observation is owed if it is later than this, and than its topic.
    pub owed_after: Option<Timestamp>,
}

/// Each counts an entity once for every topic that has it.
#[derive(Default)]
pub struct Audited {
    pub checked: usize,
    pub unknown: usize,
    /// For each view, what may differ.
    pub wanted: Vec<Vec<Wanted>>,
}

impl Audit<'_> {
    pub fn of(
        &self,
        covered: KeyRange,
        rows: &[Row],
        blocks: Vec<Block>,
        sent: &[Sent],
    ) -> Audited {
        let mut unseen = KeyRanges::from(covered);
        for block in &blocks {
            unseen.remove(block.summary.range);
        }
        let unseen = unseen
            .ranges()
            .iter()
            .map(|it| Block::new(*it, Level::UNSEEN, Vec::new()));
        let mut excerpt = Excerpt::new([].into_iter(), unseen.chain(blocks).collect());

        // What the follower has changed since is newer than the listing.
        let listed: BTreeSet<_> = rows.iter().map(|row| &row.id).collect();
        let is_left_out = |id: &_, time| !listed.contains(id) && !self.period.contains(time);
        let left_out = excerpt.entries.extract_if(.., |id, entry| {
            entry.touched > self.progress.revision || is_left_out(id, entry.time)
        });
        let left_out: BTreeSet<_> = left_out.map(|(id, _)| id).collect();
        let mut rows = rows.to_vec();
        rows.retain(|row| !left_out.contains(&row.id));
        let mut sent = sent.to_vec();
        sent.retain(|it| {
            !left_out.contains(&it.key.entity) && !is_left_out(&it.key.entity, it.phenomenon_time)
        });

        let keys = KeyRanges::from(covered);
        let merge = Merge {
            scope: &self.progress.scope,
            keying: self.progress.keying,
            level: self.progress.scope.level(),
            covered: Covered::Keys(&keys),
            asked: NOW,
            revision: NOW,
            confirms: Some(NOW),
            may_be_old_through: None,
            can_tell_new_for: self.progress.can_tell_new_for(),
        };
        let mut audited = self.count(&excerpt, &rows, &sent);
        merge.apply(&mut excerpt, &rows);
        for entry in excerpt
            .entries
            .values_mut()
            .filter(|it| self.is_assumed_new(it.time))
        {
            (entry.created, entry.changed) = (NOW, NOW);
        }
        // A view's own query confirms each absence. The first review finds what only topics have.
        excerpt.raise(&keys, Level::ALL);
        let unreviewed = Unreviewed {
            keys: keys.clone(),
            ..Unreviewed::default()
        };
        for _ in 0..2 {
            merge.apply(&mut excerpt, &rows);
            let of_views = self
                .views
                .iter()
                .map(|view| self.review(view, &unreviewed, &mut excerpt, &sent));
            audited.wanted = of_views.collect();
        }
        audited
    }

    fn is_assumed_new(&self, time: Option<Timestamp>) -> bool {
        self.owed_after.is_some() && time > self.owed_after
    }

    fn review(
        &self,
        view: &AuditedView,
        unreviewed: &Unreviewed,
        excerpt: &mut Excerpt,
        sent: &[Sent],
    ) -> Vec<Wanted> {
        let review = Review {
            spec: view.spec,
            routes: &view.routes,
            passed_on: view.passed_on,
            unreviewed,
            scope: &self.progress.scope,
            keying: self.progress.keying,
            revision: NOW,
        };
        let mut wanted = review.of(excerpt, sent).wanted;
        if self.owed_after.is_some() {
            for Wanted { needs, time, .. } in &mut wanted {
                needs.retain(|need| need.sent.is_some() || *time > Some(need.topic_since));
            }
            wanted.retain(|wanted| !wanted.needs.is_empty());
        }
        wanted
    }

    fn count(&self, excerpt: &Excerpt, rows: &[Row], sent: &[Sent]) -> Audited {
        let live = sent.iter().filter(|it| it.state != SentAs::Delete);
        let live: BTreeSet<_> = live.map(|it| (&it.key.entity, it.key.topic_hash)).collect();
        let mut audited = Audited::default();
        for row in rows {
            let key = self.progress.keying.key_of(&row.id, row.time);
            let level = key
                .and_then(|key| excerpt.level_at(key))
                .unwrap_or(Level::UNSEEN);
            let is_known =
                self.progress.scope.covers(level, &row.parents) || self.is_assumed_new(row.time);
            for view in self.views {
                for topic in view.routes.of(&row.parents) {
                    match view.spec.filter {
                        _ if live.contains(&(&row.id, topic)) => audited.checked += 1,
                        Filter::None if is_known => audited.checked += 1,
                        Filter::None => audited.unknown += 1,
                        Filter::Own | Filter::Dependent => {}
                    }
                }
            }
        }
        audited
    }
}
