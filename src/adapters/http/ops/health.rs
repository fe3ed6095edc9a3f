//! Nodes, publishers and metrics.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::paging::Page;
use crate::adapters::http::problem::Reply;
use crate::service::Services;
use crate::service::access::{Administrator, Observer};
use crate::service::health::{NodeRecord, PublisherRecord};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The live nodes, and what each holds.
#[utoipa::path(
    get,
    path = "/ops/nodes",
    operation_id = "list_nodes",
    responses((status = 200, body = Page<NodeRecord>)),
)]
pub async fn nodes(
    observer: Observer,
    State(services): State<Arc<Services>>,
) -> Reply<Json<Page<NodeRecord>>> {
    let nodes = services.health.nodes(&observer).await?;
    Ok(Json(Page::whole(nodes)))
}

/// Publishers, with the state of their connections.
#[utoipa::path(
    get,
    path = "/ops/publishers",
    operation_id = "list_publishers",
    responses((status = 200, body = Page<PublisherRecord>)),
)]
pub async fn publishers(
    observer: Observer,
    State(services): State<Arc<Services>>,
) -> Reply<Json<Page<PublisherRecord>>> {
    let publishers = services.health.publishers(&observer).await?;
    Ok(Json(Page::whole(publishers)))
}

/// Take the entities that have vanished at a publisher for deleted, and tell the subscribers.
#[utoipa::path(
    post,
    path = "/ops/publishers/{name}/accept-loss",
    params(("name" = String, Path, description = "The publisher's name")),
    responses((status = 202), (status = 409, description = "No deletes are held back")),
)]
pub async fn accept_loss(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    services.health.accept_loss(&administrator, &name).await?;
    Ok(StatusCode::ACCEPTED)
}

/// This node's metrics, for Prometheus.
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = 200, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(observer: Observer, State(services): State<Arc<Services>>) -> Response {
    let text = services.health.metrics(&observer).await;
    ([(CONTENT_TYPE, OPENMETRICS)], text).into_response()
}
