//! Topics, with what has lately arrived on them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::paging::{Page, PageParameters, Pager};
use crate::adapters::http::problem::Reply;
use crate::service::Services;
use crate::service::access::Observer;
use crate::service::topics::TopicRecord;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TopicQuery {
    /// Only those whose URL has all of these words, in any case and with or without escapes.
    pub q: Option<String>,
}

impl TopicQuery {
    pub async fn run(
        &self,
        services: &Services,
        observer: &Observer,
        pager: &Pager,
    ) -> Reply<Page<TopicRecord>> {
        let listing = services
            .topics
            .list(observer, self.q.as_deref(), pager.request)
            .await?;
        Ok(pager.page(listing))
    }
}

/// Topics by name, with their rate and their last event.
#[utoipa::path(
    get,
    path = "/ops/topics",
    operation_id = "list_topics",
    params(TopicQuery, PageParameters),
    responses((status = 200, body = Page<TopicRecord>)),
)]
pub async fn list(
    observer: Observer,
    State(services): State<Arc<Services>>,
    Query(query): Query<TopicQuery>,
    pager: Pager,
) -> Reply<Json<Page<TopicRecord>>> {
    Ok(Json(query.run(&services, &observer, &pager).await?))
}
