//! Declaring named events.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::filters;
use crate::adapters::http::body::read_json;
use crate::adapters::http::catalogue::Catalogue;
use crate::adapters::http::problem::{Problem, Reply};
use crate::service::Services;
use crate::service::access::Administrator;
use crate::service::catalogue::{CatalogueError, Draft, OnConflict};

const MAX_BODY: usize = 1 << 20;
const UNSAFE_IN_NAME: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'+');

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Naming {
    /// The topic's URL. With `events`, what each event's name is added to.
    topic: String,
    #[serde(default)]
    description: String,
    /// JSON Schema, draft-07 or later, without remote references.
    schema: Option<Value>,
    /// In place of `schema`: the `events` object of an S3I directory entry.
    events: Option<BTreeMap<String, S3iEvent>>,
    /// Record events that break the schema, and let them through.
    #[serde(default, alias = "warnOnly")]
    warn_only: bool,
    /// Deny the typed subscribers that could not accept the change, instead of answering 409.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, ToSchema)]
pub struct S3iEvent {
    #[serde(default)]
    description: String,
    schema: Value,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Forcing {
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Target {
    topic: String,
}

impl Naming {
    fn into_drafts(self) -> Reply<Vec<Draft>> {
        let topic_url = self.topic.trim();
        match (self.schema, self.events) {
            (Some(schema), None) => Ok(vec![Draft {
                topic_url: topic_url.to_owned(),
                description: self.description,
                schema,
                warn_only: self.warn_only,
                for_content: false,
            }]),
            (None, Some(events)) => {
                let mut drafts = Vec::new();
                for (name, event) in events {
                    drafts.push(Draft {
                        topic_url: event_url(topic_url, &name),
                        description: event.description,
                        schema: event.schema,
                        warn_only: self.warn_only,
                        for_content: true,
                    });
                }
                Ok(drafts)
            }
            _ => Err(Problem::bad(
                "give either a schema, or the events of an S3I directory entry",
            )),
        }
    }
}

/// On S3I's exchange, a thing's id and an event's name have a dot between them.
fn event_url(base: &str, name: &str) -> String {
    let separator = if base.ends_with(['/', '.']) { "" } else { "/" };
    let name = utf8_percent_encode(name, UNSAFE_IN_NAME);
    format!("{base}{separator}{name}")
}

fn on_conflict(force: bool) -> OnConflict {
    if force {
        OnConflict::DenySubscribers
    } else {
        OnConflict::RefuseChange
    }
}

/// Declare or replace a topic's schema, or import those of an S3I thing.
#[utoipa::path(
    put,
    path = "/ops/events",
    params(Forcing),
    request_body = Naming,
    responses(
        (status = 200, body = Catalogue),
        (status = 400),
        (status = 409, description = "It names the typed subscribers in the way"),
    ),
)]
pub async fn declare(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Query(forcing): Query<Forcing>,
    body: Body,
) -> Reply<Json<Catalogue>> {
    let naming: Naming = read_json(body, MAX_BODY, &services).await?;
    let on_conflict = on_conflict(naming.force || forcing.force);
    let drafts = naming.into_drafts()?;
    let declared = services
        .catalogue
        .declare(&administrator, drafts, on_conflict)
        .await?;
    Ok(Json(Catalogue::of(declared)))
}

/// Take a topic out of the catalogue, and stop checking its events.
#[utoipa::path(
    delete,
    path = "/ops/events",
    params(Target, Forcing),
    responses((status = 204), (status = 404), (status = 409)),
)]
pub async fn withdraw(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Query(target): Query<Target>,
    Query(forcing): Query<Forcing>,
) -> Reply<StatusCode> {
    let topic = filters::topic(Some(&target.topic), services.settings())?;
    let topic = topic.ok_or(CatalogueError::NotFound)?;
    services
        .catalogue
        .withdraw(&administrator, topic, on_conflict(forcing.force))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
