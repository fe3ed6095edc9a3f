//! Subscriptions as an operator or their owner sees them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::filters;
use super::paging::{Page, PageParameters, Pager};
use crate::http::problem::Reply;
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::access::Inspector;
use crate::service::subscriptions::{SubscriptionFilter, SubscriptionRecord};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SubscriptionQuery {
    /// Only those in this state.
    #[param(value_type = Option<Standing>)]
    pub state: Option<String>,
    /// Only those to this topic URL.
    pub topic: Option<String>,
    /// Only those whose topic or callback contains this text.
    pub q: Option<String>,
    /// Only those of the key with this id.
    #[param(value_type = Option<i64>)]
    pub owner: Option<String>,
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
            search: self.q.as_deref(),
        };
        let listing = services
            .subscriptions
            .list(inspector, filter, pager.request)
            .await?;
        Ok(pager.page(listing))
    }
}

/// Subscriptions, oldest first.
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
