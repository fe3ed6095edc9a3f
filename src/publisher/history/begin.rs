//! Fixes what a history is to hold, before its reader is told that it will come.

use std::sync::Arc;

use super::error::HistoryError;
use super::listing::Listing;
use super::observation::Identity;
use super::of_feed::FeedHistory;
use super::scope::{Datastreams, NoHistory, Scope};
use crate::core::Core;
use crate::model::event::Position;
use crate::model::history::{History, HistoryId, Horizon, Mark, Rows, Settled, Wanted};
use crate::model::sensorthings::{EntityId, Version};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, Purpose};
use crate::sensorthings::odata::{Direction, Options};

/// The topic's events must have been flowing into the log when `live_after` was taken. It counts as
/// sent if the publisher has no Observations for it.
pub async fn begin(
    core: &Arc<Core>,
    topic: &TopicKey,
    wanted: Wanted,
    live_after: Position,
) -> Result<Box<History>, HistoryError> {
    let feed = FeedHistory::open(core, topic).await?;
    let scope = match &feed {
        Some(feed) => feed.scope(wanted),
        None => Scope::of_topic(core, topic, wanted)?,
    };
    let limit = core.settings.limits.history;
    if limit == 0 {
        return Err(NoHistory::TurnedOff.into());
    }
    let api = core.api(&scope.client, Purpose::Bulk);
    let mut horizon = None;
    let has_notices = feed.as_ref().is_some_and(|feed| feed.has_notices);
    if !has_notices && !feed.is_some_and(|feed| feed.is_empty()) {
        horizon = find_horizon(api, &scope).await?;
    }
    let lists_datastreams = wanted == Wanted::Latest && scope.datastreams != Datastreams::One;
    let history = Box::new(History {
        id: HistoryId(rand::random()),
        wanted: Some(wanted),
        rows: Rows::First,
        settled: Settled::default(),
        began_at: Timestamp::now(),
        horizon,
        live_after,
        has_multi_datastreams: lists_datastreams && has_multi_datastreams(api, &scope).await?,
        mark: Mark::default(),
        is_sent: horizon.is_none() && !has_notices,
        earlier_whole_at: None,
    });
    let Some(horizon) = horizon else {
        return Ok(history);
    };

    let listing = Listing {
        api,
        scope: &scope,
        history: &history,
        wanted,
        horizon,
    };
    match listing.count().await? {
        Some(count) if count > limit => return Err(HistoryError::TooLong { limit }),
        Some(_) => {}
        // It may be the query that the server refuses, and then this says why.
        None => {
            listing.after(None, 1).await?;
        }
    }
    Ok(history)
}

/// `None` if the publisher has no Observations there.
pub async fn find_horizon(api: Api<'_>, scope: &Scope) -> Result<Option<Horizon>, ApiError> {
    let Some(highest) = last_by(api, scope, "id").await? else {
        return Ok(None);
    };
    if let Some(EntityId::Number(id)) = highest.id {
        return Ok(Some(Horizon::Id(id)));
    }
    let Some(newest) = last_by(api, scope, scope.version().phenomenon_time()).await? else {
        return Ok(None);
    };
    let time = newest.time.ok_or(ApiError::NotSensorThings)?;
    Ok(Some(Horizon::Time(time)))
}

async fn last_by(api: Api<'_>, scope: &Scope, member: &str) -> Result<Option<Identity>, ApiError> {
    let options = Options::default()
        .selecting(["id", "phenomenonTime"])
        .ordered_by(member, Direction::Descending)
        .limited_to(1);
    let request = ApiRequest::new(scope.resource.clone(), options);
    let page = api.page(&request).await?;
    let last = page.entities.first();
    Ok(last.map(|entity| Identity::of(entity.get().as_bytes())))
}

/// They are an extension, and a server without it refuses the request.
async fn has_multi_datastreams(api: Api<'_>, scope: &Scope) -> Result<bool, ApiError> {
    if scope.version() == Version::V2_0 {
        return Ok(false);
    }
    let options = Options::only_ids().limited_to(1);
    let request = ApiRequest::of_set(scope.version(), "MultiDatastreams", options);
    match api.page(&request).await {
        Ok(page) => Ok(!page.entities.is_empty()),
        Err(ApiError::Refused { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
