//! The entities that a broker has brought, and that its publisher's API has yet to confirm.
//!
//! Where anyone can publish, a message only claims that the server has stored it. Nearly all are of
//! new Observations, whose ids the reconciler lists anyway. That settles their claims, at no cost to
//! the publisher. The rest become due, and are asked for by their ids.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::ranges::IdRanges;
use crate::model::ledger::{EntryKey, QueryId};
use crate::model::time::Timestamp;

/// For a publisher: about a minute of a city. What exceeds it is left to the comparisons.
pub const MAX_CLAIMS: usize = 250_000;
const STORED_RANGES: usize = 30;

struct Claim {
    first_heard: Timestamp,
    last_heard: Timestamp,
    evidence: Evidence,
}

/// What it takes to settle a claim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// That the id is among its topic's new Observations.
    Id,
    /// The entity itself, since the broker may have brought several versions.
    Content,
}

/// A query's claims, as they are stored. The ledger has the rest. Ids of text are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredClaims {
    pub query: i64,
    pub ids: IdRanges,
    pub since: Timestamp,
}

/// The claims that were first heard before these times are due.
#[derive(Clone, Copy)]
pub struct DueBefore {
    /// For those that a listing of new ids could have settled.
    pub listed: Timestamp,
    pub any: Timestamp,
}

#[derive(Default)]
pub struct Claims(BTreeMap<EntryKey, Claim>);

impl Claims {
    pub fn hear(&mut self, key: EntryKey, at: Timestamp) {
        self.add(key, at, Evidence::Id);
    }

    /// For one that the lease's last holder had left.
    pub fn take_over(&mut self, key: EntryKey, at: Timestamp) {
        self.add(key, at, Evidence::Content);
    }

    fn add(&mut self, key: EntryKey, at: Timestamp, evidence: Evidence) {
        let has_room = self.0.len() < MAX_CLAIMS;
        match self.0.entry(key) {
            Entry::Occupied(known) => {
                let claim = known.into_mut();
                claim.first_heard = claim.first_heard.min(at);
                claim.last_heard = claim.last_heard.max(at);
                claim.evidence = Evidence::Content;
            }
            Entry::Vacant(place) if has_room => {
                place.insert(Claim {
                    first_heard: at,
                    last_heard: at,
                    evidence,
                });
            }
            Entry::Vacant(_) => {}
        }
    }

    /// The API has these among their topics' new Observations.
    pub fn settle_by_id(&mut self, keys: &[EntryKey]) {
        for key in keys {
            if self
                .0
                .get(key)
                .is_some_and(|it| it.evidence == Evidence::Id)
            {
                self.0.remove(key);
            }
        }
    }

    /// The API was asked for the entity, and the ledger then had all messages up to this time. A
    /// later one remains a claim.
    pub fn settle(&mut self, key: &EntryKey, through: Timestamp) {
        match self.0.get_mut(key) {
            Some(claim) if claim.last_heard > through => claim.first_heard = claim.last_heard,
            _ => drop(self.0.remove(key)),
        }
    }

    /// Whether a version that the ledger got at this time is only claimed.
    pub fn covers(&self, key: &EntryKey, seen_at: Timestamp) -> bool {
        self.0.get(key).is_some_and(|it| it.first_heard <= seen_at)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn drop_query(&mut self, query: QueryId) {
        self.0.retain(|key, _| key.query != query);
    }

    /// Up to `limit` for each query that has a time, the oldest first.
    pub fn due(
        &self,
        before: &BTreeMap<QueryId, DueBefore>,
        limit: usize,
    ) -> BTreeMap<QueryId, Vec<EntryKey>> {
        let mut due: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, claim) in &self.0 {
            let time = before.get(&key.query).map(|before| match claim.evidence {
                Evidence::Id => before.any.min(before.listed),
                Evidence::Content => before.any,
            });
            if Some(claim.first_heard) < time {
                let of_query = due.entry(key.query).or_default();
                of_query.push((claim.first_heard, key));
            }
        }
        let oldest = |mut claims: Vec<(Timestamp, &EntryKey)>| {
            if claims.len() > limit {
                claims.select_nth_unstable(limit);
            }
            claims.iter().take(limit).map(|it| it.1.clone()).collect()
        };
        let each = due.into_iter();
        each.map(|(query, all)| (query, oldest(all))).collect()
    }

    pub fn to_stored(&self) -> Vec<StoredClaims> {
        let mut by_query: BTreeMap<_, (Vec<_>, Timestamp)> = BTreeMap::new();
        for (key, claim) in &self.0 {
            if let Some(id) = key.entity.number() {
                let of_query = by_query.entry(key.query);
                let (ids, since) = of_query.or_insert((Vec::new(), claim.first_heard));
                ids.push(id);
                *since = claim.first_heard.min(*since);
            }
        }
        let each = by_query.into_iter().map(|(QueryId(query), (ids, since))| {
            let mut ids = IdRanges::of_ids(ids);
            ids.widen_to(STORED_RANGES);
            StoredClaims { query, ids, since }
        });
        each.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sensorthings::EntityId;

    const QUERY: QueryId = QueryId(1);

    fn key(id: i64) -> EntryKey {
        EntryKey {
            query: QUERY,
            entity: EntityId::Number(id),
            topic_hash: 1,
        }
    }

    fn heard(ids_and_times: &[(i64, i64)]) -> Claims {
        let mut claims = Claims::default();
        for (id, time) in ids_and_times {
            claims.hear(key(*id), Timestamp(*time));
        }
        claims
    }

    fn due(claims: &Claims, listed: i64, any: i64, limit: usize) -> Vec<EntryKey> {
        let (listed, any) = (Timestamp(listed), Timestamp(any));
        let before = BTreeMap::from([(QUERY, DueBefore { listed, any })]);
        let mut due = claims.due(&before, limit);
        due.remove(&QUERY).unwrap_or_default()
    }

    #[test]
    fn a_listing_settles_only_what_was_heard_once() {
        let mut claims = heard(&[(1, 10), (2, 10), (2, 11), (3, 10)]);
        assert_eq!(due(&claims, 5, 20, 9), [key(2)]);
        claims.settle_by_id(&[key(1), key(2)]);
        assert_eq!(due(&claims, 20, 20, 9), [key(2), key(3)]);
    }

    #[test]
    fn repeating_a_message_neither_puts_off_its_check_nor_escapes_the_next() {
        let mut claims = heard(&[(1, 10), (1, 30)]);
        assert_eq!(due(&claims, 20, 20, 9), [key(1)]);
        claims.settle(&key(1), Timestamp(25));
        assert_eq!(due(&claims, 30, 30, 9), []);
        assert_eq!(due(&claims, 40, 40, 9), [key(1)]);
        claims.settle(&key(1), Timestamp(35));
        assert!(claims.is_empty());
    }

    #[test]
    fn the_oldest_come_first_and_a_flood_is_bounded() {
        let flood: Vec<_> = (0..=MAX_CLAIMS as i64).map(|id| (id, -id)).collect();
        let oldest_admitted = key(MAX_CLAIMS as i64 - 1);
        assert_eq!(due(&heard(&flood), 1, 1, 1), [oldest_admitted]);
    }
}
