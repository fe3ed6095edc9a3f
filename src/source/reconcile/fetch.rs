//! Brings a query's new Observations from among some ids.

use std::time::{Duration, Instant};

use super::ids::IDS_PER_PAGE;
use super::listing::{Detail, Listing, Page};
use super::mender::{Mender, SETTLE};
use super::progress::ServedBy;
use super::ranges::{self, IdRanges, RANGES_PER_REQUEST};
use super::repairs::Repairs;
use crate::log::Ledger;
use crate::model::ledger::EntryKey;
use crate::outbound::sensorthings::ApiError;
use crate::sensorthings::odata::Direction;
use crate::store::retry_transient;

/// While each look finds fewer missing, the broker is still working off a queue.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);
const MOST_LOOKS: usize = 25;
/// Beyond this many requests for scattered ids, what lies between them is fetched too.
const MOST_SCATTERED_REQUESTS: usize = 20;
const LOOKED_UP_AT_ONCE: usize = 1000;
/// After a thousand, so it still checks many times what a city brings.
const LONGEST_REST: Duration = Duration::from_millis(15);

/// Does a few thousand, and returns the id up to which that has dealt with them.
pub async fn first_of(
    listing: Listing<'_>,
    mender: &mut Mender<'_>,
    repairs: &Repairs,
    ids: &IdRanges,
) -> Result<i64, ApiError> {
    if mender.served_by == ServedBy::Polling {
        let (page, done_through) = rising(listing, ids).await?;
        mender.take(&page).await;
        return Ok(done_through);
    }
    let (new, done_through) = list_new(listing, ids).await?;
    let mut missing = missing_from_log(listing, repairs, new.clone()).await;
    if let Some(claims) = mender.claims {
        claims.lock().settle_by_id(&new);
    }
    missing.widen_to(RANGES_PER_REQUEST * MOST_SCATTERED_REQUESTS);
    while !missing.is_empty() {
        let (page, fetched_through) = rising(listing, &missing).await?;
        mender.take(&page).await;
        missing.drop_through(fetched_through);
    }
    Ok(done_through)
}

/// The first of those with these ids that are new to their topics, and the id up to which it has
/// all. Small pages are gathered, since each look into the log may wait for the broker.
async fn list_new(listing: Listing<'_>, ids: &IdRanges) -> Result<(Vec<EntryKey>, i64), ApiError> {
    let only_ids = Listing {
        detail: Detail::Ids,
        ..listing
    };
    let mut rest = ids.clone();
    let mut new = Vec::new();
    let mut listed = 0;
    loop {
        let (page, done_through) = rising(only_ids, &rest).await?;
        for item in &page.items {
            for member in &item.topics {
                if member.start.is_before(&item.id) == Some(true) {
                    new.push(member.key(listing.query, &item.id));
                }
            }
        }
        listed += page.items.len();
        rest.drop_through(done_through);
        if rest.is_empty() || listed >= IDS_PER_PAGE {
            return Ok((new, done_through));
        }
    }
}

/// The first page of those with these ids, and the id up to which it has all.
async fn rising(listing: Listing<'_>, ids: &IdRanges) -> Result<(Page, i64), ApiError> {
    let asked = ids.as_slice().iter().copied().take(RANGES_PER_REQUEST);
    let asked: IdRanges = asked.collect();
    let request = listing.by_id(ranges::condition(&asked), Direction::Ascending);
    let page = listing.page(&request).await?;

    let found = page.numbers().ok_or(ApiError::Disobedient)?;
    if !found.is_sorted() || !found.iter().all(|id| asked.contains(*id)) {
        return Err(ApiError::Disobedient);
    }
    let through = match found.last() {
        Some(last) if page.has_more() => *last,
        _ => asked.as_slice().last().map_or(i64::MAX, |range| range.last),
    };
    Ok((page, through))
}

async fn missing_from_log(
    listing: Listing<'_>,
    repairs: &Repairs,
    mut missing: Vec<EntryKey>,
) -> IdRanges {
    for look in 0..MOST_LOOKS {
        let before = missing.len();
        missing = lacking(listing.core.log.ledger(), &missing).await;
        let has_stalled = look > 0 && missing.len() == before;
        if missing.is_empty() || has_stalled || repairs.broker_is_quiet_for() > SETTLE {
            break;
        }
        tokio::time::sleep(LOOK_AGAIN_AFTER).await;
    }
    IdRanges::of_ids(missing.iter().filter_map(|key| key.entity.number()))
}

/// Nearly all have come by MQTT. Looking them up in one go would hold up the live events behind them.
async fn lacking(ledger: Ledger<'_>, keys: &[EntryKey]) -> Vec<EntryKey> {
    let mut lacking = Vec::new();
    for some in keys.chunks(LOOKED_UP_AT_ONCE) {
        let began = Instant::now();
        lacking.extend(retry_transient("reading the ledger", || ledger.lacking(some)).await);
        if some.len() == LOOKED_UP_AT_ONCE {
            tokio::time::sleep(began.elapsed().min(LONGEST_REST)).await;
        }
    }
    lacking
}
