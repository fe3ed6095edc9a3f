//! Subscriptions as an operator or their owner sees them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::filters;
use super::paging::{Page, PageParameters, Pager};
use crate::adapters::http::payload::reply_with;
use crate::adapters::http::problem::Reply;
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::access::Inspector;
use crate::service::subscriptions::{
    Arrangement, SubscriptionFilter, SubscriptionOrder, SubscriptionRecord,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SubscriptionQuery {
    /// Only those in this state.
    #[param(value_type = Option<Standing>)]
    pub state: Option<String>,
    /// Only those to this topic URL.
    pub topic: Option<String>,
    /// Only the one with this id, and those whose topic or callback has all of these words, in any case and
    /// with or without escapes. `pull` finds the pulls.
    pub q: Option<String>,
    /// Only those of the key with this id.
    #[param(value_type = Option<i64>)]
    pub owner: Option<String>,
    /// Only those whose `health` is `warning` or `failing`.
    #[param(value_type = Option<bool>)]
    pub attention: Option<String>,
    #[param(value_type = Option<SubscriptionOrder>)]
    pub sort: Option<String>,
}

impl SubscriptionQuery {
    pub async fn run(
        &self,
        services: &Services,
        inspector: &Inspector,
        pager: &Pager,
    ) -> Reply<Page<SubscriptionRecord>> {
        let topic = filters::topic(self.topic.as_deref(), services.settings())?;
        let filter = SubscriptionFilter {
            id: None,
            owner: filters::parse("owner", self.owner.as_deref())?.map(KeyId),
            standing: filters::parse("state", self.state.as_deref())?,
            topic: topic.as_ref(),
        };
        let arrangement = Arrangement {
            search: self.q.as_deref(),
            order: filters::parse("sort", self.sort.as_deref())?.unwrap_or(SubscriptionOrder::Id),
            only_needing_attention: filters::parse("attention", self.attention.as_deref())?
                .unwrap_or(false),
        };
        let listing = services
            .subscriptions
            .list_arranged(inspector, filter, arrangement, pager.request)
            .await?;
        Ok(pager.page(listing))
    }
}

/// Subscriptions, oldest first unless `sort` says otherwise.
#[utoipa::path(
    get,
    path = "/ops/subscriptions",
    operation_id = "list_subscriptions",
    params(SubscriptionQuery, PageParameters),
    responses((status = 200, body = Page<SubscriptionRecord>)),
)]
pub async fn list(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Query(query): Query<SubscriptionQuery>,
    pager: Pager,
) -> Reply<Json<Page<SubscriptionRecord>>> {
    Ok(Json(query.run(&services, &inspector, &pager).await?))
}

/// One subscription.
#[utoipa::path(
    get,
    path = "/ops/subscriptions/{id}",
    operation_id = "show_subscription",
    params(("id" = i64, Path)),
    responses((status = 200, body = SubscriptionRecord), (status = 404)),
)]
pub async fn show(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<SubscriptionRecord>> {
    Ok(Json(services.subscriptions.show(&inspector, id).await?))
}

/// The first event that is waiting, whole and as its callback gets it.
#[utoipa::path(
    get,
    path = "/ops/subscriptions/{id}/next",
    params(("id" = i64, Path)),
    responses(
        (status = 200, description = "The event, with its own content type and X-Hub-Sequence"),
        (status = 404, description = "There is no such subscription, or no event is waiting"),
    ),
)]
pub async fn next_event(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply {
    Ok(reply_with(
        &*services.subscriptions.next_event(&inspector, id).await?,
    ))
}
