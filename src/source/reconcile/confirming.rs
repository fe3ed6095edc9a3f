//! Asks the API for the entities whose claims are due, so that the mender retracts the false ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims::{DueBefore, MAX_CLAIMS, StoredClaims};
use super::comparison::{TOO_NEW_TO_BE_GONE, confirm_deleted};
use super::context::Context;
use super::group::Group;
use super::mender::{Mender, SETTLE};
use super::progress::ServedBy;
use crate::model::ledger::{Among, EntryKey, QueryId};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::store::retry_transient;

/// Of one query, before the next has its turn.
const CLAIMS_AT_ONCE: usize = 500;
const ENTRIES_AT_ONCE: usize = 2000;

pub async fn run(context: &Context) {
    loop {
        let mut has_more = false;
        for (group, keys) in due(context) {
            let through = Timestamp::now().minus(SETTLE);
            match Box::pin(confirm(context, &group, &keys)).await {
                Err(error) if error.is_transient() => continue,
                // It would fail again, and hold up the query's other claims.
                Err(error) => tracing::debug!(%error, "some messages are left to the comparisons"),
                Ok(()) => has_more |= keys.len() == CLAIMS_AT_ONCE,
            }
            let mut claims = context.claims.lock();
            keys.iter().for_each(|key| claims.settle(key, through));
        }
        if !has_more {
            tokio::time::sleep(context.poll_every(ServedBy::Polling)).await;
        }
    }
}

fn due(context: &Context) -> Vec<(Arc<Group>, Vec<EntryKey>)> {
    if context.claims.lock().is_empty() {
        return Vec::new();
    }
    let any = Timestamp::now().minus(TOO_NEW_TO_BE_GONE);
    let state = context.state.lock();
    let groups = state.groups.clone();
    let mut before = BTreeMap::new();
    for (id, group) in &groups {
        let polled_at = state
            .progress
            .frontier_of(&group.query)
            .map(|it| it.polled_at);
        let owed_since = group.state.lock().owed().map(|owed| owed.since);
        let listed = [polled_at, owed_since].into_iter().flatten().min();
        let listed = listed.unwrap_or(any);
        before.insert(*id, DueBefore { listed, any });
    }
    drop(state);
    let due = context.claims.lock().due(&before, CLAIMS_AT_ONCE);
    let each = due.into_iter();
    each.map(|(id, keys)| (Arc::clone(&groups[&id]), keys))
        .collect()
}

async fn confirm(context: &Context, group: &Group, keys: &[EntryKey]) -> Result<(), ApiError> {
    let log = &context.core.log;
    log.wait_for_own_commits().await;
    let entries = retry_transient("reading the ledger", || log.ledger().get(keys)).await;
    let members = group.members();
    let suspects = entries.into_values().filter_map(|entry| {
        let member = members.get(entry.key.topic_hash)?;
        Some((Arc::clone(member), entry))
    });
    // One request at a time, with rests, however many messages anyone sends.
    let listing = context.listing(group, &members, Purpose::Search);
    let mut mender = Mender {
        settle: SETTLE,
        // This is about the versions that the ledger has. New Observations come in their order.
        leave_above: Some(i64::MIN),
        ..context.mender(group)
    };
    confirm_deleted(listing, &mut mender, suspects.collect()).await
}

/// Finds the claims that the lease's last holder had stored among the ledger's entries.
pub async fn take_over(context: &Context) {
    let mut stored = context.state.lock().progress.claims.clone();
    stored.retain(|it| context.state.lock().groups.contains_key(&QueryId(it.query)));
    let ledger = context.core.log.ledger();
    // Ranges that were joined can have any number of other entries between them.
    let mut entries_left = MAX_CLAIMS;
    for StoredClaims { query, ids, since } in stored {
        for range in ids.as_slice().iter().rev() {
            let (first, last) = (range.first, range.last);
            let among = Among::Numbers { first, last };
            let mut after = None;
            while entries_left > 0 {
                let read = || ledger.among(QueryId(query), among, after.as_ref(), ENTRIES_AT_ONCE);
                let entries = retry_transient("reading the ledger", read).await;
                entries_left = entries_left.saturating_sub(entries.len());
                let mut claims = context.claims.lock();
                for entry in entries.iter().filter(|entry| entry.seen_at >= since) {
                    claims.take_over(entry.key.clone(), entry.seen_at);
                }
                if entries.len() < ENTRIES_AT_ONCE {
                    break;
                }
                after = entries.last().map(|entry| entry.key.clone());
            }
        }
    }
}
