//! Holds what the publisher has listed against the ledger's entries.

use std::collections::BTreeSet;

use super::excerpt::Excerpt;
use super::keys::{Key, KeyRange, KeyRanges, Keying};
use super::ledger::{Entry, POSTPONED, Presence, Revision};
use super::progress::Row;
use super::scope::{Level, Parent, Scope};
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;

/// What a listing has all of.
pub enum Covered<'c> {
    Keys(&'c KeyRanges),
    Ids(&'c [EntityId]),
}

pub struct Merge<'m> {
    pub scope: &'m Scope,
    pub keying: Keying,
    pub level: Level,
    pub covered: Covered<'m>,
    /// The ledger's revision when the question was asked.
    pub asked: Revision,
    /// For what changes now.
    pub revision: Revision,
    /// What was absent by this revision, and still is, is gone.
    pub confirms: Option<Revision>,
    /// An entity up to this key may be an old one that has only joined the collection.
    pub may_be_old_through: Option<Key>,
    pub can_tell_new_for: Level,
}

/// An entity that the ledger had before the listing.
pub struct Known {
    pub key: Key,
    pub parents: Vec<Parent>,
    pub is_there: bool,
}

#[derive(Default)]
pub struct Findings {
    pub is_changed: bool,
    /// Those that the views have to look at.
    pub keys: Vec<Key>,
    /// Those whose content may differ from their digests.
    pub unread: Vec<Key>,
    pub corrections: usize,
    pub absences: usize,
    /// Those that were missing, and are back.
    pub returned: Vec<Key>,
    pub known: Vec<Known>,
}

impl Merge<'_> {
    pub fn apply(&self, excerpt: &mut Excerpt, rows: &[Row]) -> Findings {
        let mut findings = Findings::default();
        let mut listed = BTreeSet::new();
        for row in rows {
            // A relation to many can list an entity twice.
            if let Some(key) = self.keying.key_of(&row.id, row.time)
                && let Some(level) = excerpt.level_at(key)
                && listed.insert(&row.id)
            {
                self.take_row(excerpt, row, key, level, &mut findings);
            }
        }
        for entry in excerpt.entries.values_mut() {
            if entry.touched <= self.asked && !listed.contains(&entry.id) && self.covers(entry) {
                self.take_absence(entry, &mut findings);
            }
        }
        findings.known.sort_by_key(|known| known.key);
        findings
    }

    fn covers(&self, entry: &Entry) -> bool {
        let is_asked_for = match self.covered {
            Covered::Keys(keys) => keys.overlaps(KeyRange::only(entry.key)),
            Covered::Ids(ids) => ids.contains(&entry.id),
        };
        let is_claimed = entry.presence == Presence::Claimed;
        is_asked_for && (is_claimed || self.scope.covers(self.level, &entry.parents))
    }

    fn take_row(
        &self,
        excerpt: &mut Excerpt,
        row: &Row,
        key: Key,
        seen: Level,
        findings: &mut Findings,
    ) {
        let is_new = Some(key) > self.may_be_old_through
            && self.scope.covers(self.can_tell_new_for, &row.parents);
        let mut new = Entry {
            id: row.id.clone(),
            key,
            presence: Presence::Present,
            time: row.time,
            digest: row.digest,
            parents: row.parents.clone(),
            former_parents: Vec::new(),
            created: self.revision,
            kind: is_new.then_some(Change::Create),
            changed: self.revision,
            touched: self.revision,
        };
        match excerpt.entries.get_mut(&row.id) {
            Some(entry) if entry.touched > self.asked && entry.presence != Presence::Claimed => {
                let differs = row.digest.is_some() && row.digest != entry.digest;
                if differs || entry.presence != Presence::Present {
                    findings.unread.push(key);
                }
                return;
            }
            Some(entry) if matches!(entry.presence, Presence::Present | Presence::Missing) => {
                return self.take_again(entry, new, findings);
            }
            Some(entry) => new.former_parents = std::mem::take(&mut entry.former_parents),
            None if self.scope.covers(seen, &row.parents) => {}
            None => (new.created, new.changed) = (0, 0),
        }
        findings.is_changed = true;
        if new.created > 0 {
            findings.keys.push(key);
        }
        excerpt.entries.insert(row.id.clone(), new);
    }

    fn take_again(&self, entry: &mut Entry, new: Entry, findings: &mut Findings) {
        let was_missing = entry.presence == Presence::Missing;
        let has_other_time = entry.time != new.time;
        // Its time was corrected, or its number has been given to another.
        let may_be_another = has_other_time && self.keying == Keying::Id;
        findings.known.push(Known {
            key: entry.key,
            parents: entry.parents.clone(),
            is_there: !may_be_another,
        });
        let has_other_content = entry.digest.zip(new.digest).is_some_and(|(a, b)| a != b);
        let has_changed = has_other_time || has_other_content || entry.parents != new.parents;
        if !has_changed && !was_missing {
            if entry.digest.is_none() && new.digest.is_some() {
                entry.digest = new.digest;
                findings.is_changed = true;
            }
            return;
        }

        findings.is_changed = true;
        findings.keys.push(new.key);
        entry.presence = Presence::Present;
        entry.touched = self.revision;
        for revision in [&mut entry.created, &mut entry.changed] {
            if *revision == POSTPONED {
                *revision = self.revision;
            }
        }
        if was_missing && !may_be_another {
            findings.returned.push(new.key);
        }
        if was_missing && new.digest.is_none() {
            findings.unread.push(new.key);
        }
        if !has_changed {
            entry.digest = entry.digest.or(new.digest);
            return;
        }
        findings.corrections += 1;
        if may_be_another {
            entry.created = self.revision;
            entry.kind = new.kind.filter(|_| was_missing);
        }
        leave_parents(entry, &new.parents);
        entry.parents = new.parents;
        (entry.key, entry.time, entry.digest) = (new.key, new.time, new.digest);
        entry.changed = self.revision;
    }

    fn take_absence(&self, entry: &mut Entry, findings: &mut Findings) {
        if matches!(entry.presence, Presence::Present | Presence::Missing) {
            findings.known.push(Known {
                key: entry.key,
                parents: entry.parents.clone(),
                is_there: false,
            });
        }
        let is_confirmed = Some(entry.touched) <= self.confirms;
        entry.presence = match entry.presence {
            Presence::Present => Presence::Missing,
            Presence::Missing if is_confirmed => Presence::Deleted,
            Presence::Claimed if is_confirmed => Presence::Refuted,
            _ => return,
        };
        findings.is_changed = true;
        entry.touched = self.revision;
        if entry.presence == Presence::Missing {
            findings.absences += 1;
            return;
        }
        findings.keys.push(entry.key);
        leave_parents(entry, &[]);
        entry.parents.clear();
        entry.digest = None;
        entry.created = entry.created.min(self.revision);
        entry.changed = self.revision;
    }
}

fn leave_parents(entry: &mut Entry, staying: &[Parent]) {
    for parent in &entry.parents {
        if !staying.contains(parent) {
            entry.former_parents.retain(|former| former != parent);
            entry.former_parents.push(parent.clone());
        }
    }
}
