//! What became of an event.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::filters;
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::{EventId, Position};
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::access::Inspector;
use crate::service::trace::{Subject, Trace};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TraceQuery {
    /// A SensorThings entity, such as `Observations(7)`, or its self link.
    entity: Option<String>,
    /// A `Webhook-Id`, also that of a batch.
    id: Option<String>,
    /// An `X-Hub-Sequence`.
    #[param(value_type = Option<i64>)]
    position: Option<String>,
    /// Only the deliveries to this subscription.
    #[param(value_type = Option<i64>)]
    subscription: Option<String>,
}

impl TraceQuery {
    fn subject(&self) -> Reply<Subject> {
        let entity = filters::parse("entity", self.entity.as_deref())?;
        let id: Option<EventId> = filters::parse("id", self.id.as_deref())?;
        let position = filters::parse("position", self.position.as_deref())?;
        match (entity, id, position) {
            (Some(url), None, None) => Ok(Subject::Entity(url)),
            (None, Some(id), None) => Ok(Subject::Id(id)),
            (None, None, Some(position)) => Ok(Subject::Position(Position(position))),
            _ => Err(Problem::bad("give one of entity, id and position")),
        }
    }
}

/// The events of an entity or with an id, and for each subscription when they were delivered and
/// which attempts failed.
#[utoipa::path(
    get,
    path = "/ops/trace",
    params(TraceQuery),
    responses((status = 200, body = Trace), (status = 400)),
)]
pub async fn trace(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Query(query): Query<TraceQuery>,
) -> Reply<Json<Trace>> {
    let subscription = filters::parse("subscription", query.subscription.as_deref())?;
    let trace = services.traces.trace(
        &inspector,
        query.subject()?,
        subscription.map(SubscriptionId),
    );
    Ok(Json(trace.await?))
}
