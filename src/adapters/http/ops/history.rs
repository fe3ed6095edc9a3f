//! What has happened: requests and incidents.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::filters;
use super::paging::{Page, PageParameters, Pager};
use crate::adapters::http::problem::Reply;
use crate::model::incident::IncidentKind;
use crate::model::request::RequestStatus;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::service::Services;
use crate::service::access::{Administrator, Observer};
use crate::service::incidents::{IncidentFilter, IncidentRecord};
use crate::service::requests::RequestRecord;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RequestQuery {
    #[param(value_type = Option<RequestStatus>)]
    pub status: Option<String>,
    /// Only those whose topic or callback has all of these words, in any case and with or without escapes.
    pub q: Option<String>,
}

impl RequestQuery {
    pub async fn run(
        &self,
        services: &Services,
        observer: &Observer,
        pager: &Pager,
    ) -> Reply<Page<RequestRecord>> {
        let status = filters::parse("status", self.status.as_deref())?;
        let listing = services
            .requests
            .list(observer, status, self.q.as_deref(), pager.request)
            .await?;
        Ok(pager.page(listing))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct IncidentQuery {
    /// Without it, `history` is listed only for a given subscription.
    #[param(value_type = Option<IncidentKind>)]
    pub kind: Option<String>,
    pub subscription: Option<SubscriptionId>,
    /// A topic's URL.
    pub topic: Option<String>,
}

impl IncidentQuery {
    pub async fn run(
        &self,
        services: &Services,
        observer: &Observer,
        pager: &Pager,
    ) -> Reply<Page<IncidentRecord>> {
        let topic = filters::topic(self.topic.as_deref(), services.settings())?;
        let filter = IncidentFilter {
            kind: filters::parse("kind", self.kind.as_deref())?,
            subscription: self.subscription,
            topic: topic.as_ref(),
        };
        let listing = services
            .incidents
            .list(observer, filter, pager.request)
            .await?;
        Ok(pager.page(listing))
    }
}

/// Recent requests with their outcome, newest first.
#[utoipa::path(
    get,
    path = "/ops/requests",
    params(RequestQuery, PageParameters),
    responses((status = 200, body = Page<RequestRecord>)),
)]
pub async fn requests(
    observer: Observer,
    State(services): State<Arc<Services>>,
    Query(query): Query<RequestQuery>,
    pager: Pager,
) -> Reply<Json<Page<RequestRecord>>> {
    Ok(Json(query.run(&services, &observer, &pager).await?))
}

/// Events that were rejected, set aside, trimmed or possibly missed, and subscriptions' histories,
/// newest first.
#[utoipa::path(
    get,
    path = "/ops/incidents",
    params(IncidentQuery, PageParameters),
    responses((status = 200, body = Page<IncidentRecord>)),
)]
pub async fn incidents(
    observer: Observer,
    State(services): State<Arc<Services>>,
    Query(query): Query<IncidentQuery>,
    pager: Pager,
) -> Reply<Json<Page<IncidentRecord>>> {
    Ok(Json(query.run(&services, &observer, &pager).await?))
}

/// Mark every incident so far as seen, so that it needs no more attention.
#[utoipa::path(
    post,
    path = "/ops/incidents/acknowledge",
    operation_id = "acknowledge_incidents",
    responses((status = 204)),
)]
pub async fn acknowledge(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
) -> Reply<StatusCode> {
    services
        .incidents
        .acknowledge(&administrator, Timestamp::now())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
