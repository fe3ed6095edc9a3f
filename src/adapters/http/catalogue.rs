//! The public catalogue of named events, as JSON and as AsyncAPI.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::caller::Visitor;
use crate::service::Services;
use crate::service::catalogue::NamedEvent;

#[derive(Serialize, ToSchema)]
pub struct Described {
    pub description: String,
    pub schema: Value,
    /// Rises each time the schema changes.
    pub version: i64,
    /// Whether events that break the schema still get through.
    pub warn_only: bool,
    /// Whether the schema describes only an event's member `content`.
    pub for_content: bool,
}

impl Described {
    pub fn indented_schema(&self) -> String {
        format!("{:#}", self.schema)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Catalogue {
    /// By topic URL.
    pub events: BTreeMap<String, Described>,
}

impl Catalogue {
    pub fn of(named_events: Vec<NamedEvent>) -> Self {
        let mut events = BTreeMap::new();
        for event in named_events {
            let described = Described {
                description: event.description,
                schema: event.schema,
                version: event.version,
                warn_only: event.warn_only,
                for_content: event.for_content,
            };
            events.insert(event.topic_url, described);
        }
        Self { events }
    }
}

/// The topics whose events have a description and a schema. A key is shown those that it covers.
#[utoipa::path(
    get,
    path = "/api/events",
    operation_id = "catalogue",
    tag = "events",
    responses((status = 200, body = Catalogue)),
)]
pub async fn show(Visitor(who): Visitor, State(services): State<Arc<Services>>) -> Json<Catalogue> {
    Json(Catalogue::of(services.catalogue.list(&who).await))
}

/// The same catalogue as AsyncAPI 3.
#[utoipa::path(
    get,
    path = "/asyncapi.json",
    tag = "events",
    responses((status = 200, description = "AsyncAPI 3.0")),
)]
pub async fn asyncapi(Visitor(who): Visitor, State(services): State<Arc<Services>>) -> Json<Value> {
    let mut channels = Map::new();
    let mut operations = Map::new();
    let mut schemas = Map::new();
    for mut event in services.catalogue.list(&who).await {
        let id = format!("event-{:016x}", event.topic.hash64());
        let schema_pointer = format!("#/components/schemas/{id}");
        let operation = json!({"action": "send", "channel": {"$ref": format!("#/channels/{id}")}});
        channels.insert(id.clone(), channel(&event, &schema_pointer));
        operations.insert(format!("deliver-{id}"), operation);
        move_references(&mut event.schema, &schema_pointer);
        schemas.insert(id, event.schema);
    }
    let hub_url = &services.settings().hub_url;
    let description = format!("Each channel's address is a WebSub topic. Subscribe at {hub_url}.");
    Json(json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "websub-hub",
            "version": env!("CARGO_PKG_VERSION"),
            "description": description,
        },
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas},
    }))
}

fn channel(event: &NamedEvent, schema_pointer: &str) -> Value {
    let mut payload = json!({"$ref": schema_pointer});
    if event.for_content {
        payload = json!({"type": "object", "properties": {"content": payload}});
    }
    let message = json!({
        "contentType": "application/json",
        "payload": payload,
        "x-version": event.version,
    });
    json!({
        "address": event.topic_url,
        "description": event.description,
        "messages": {"event": message},
    })
}

/// A schema's own references start at its root, which moves when it is put in another document.
fn move_references(schema: &mut Value, root: &str) {
    match schema {
        Value::Array(items) => {
            for item in items {
                move_references(item, root);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if key == "$ref"
                    && let Some(pointer) = local_pointer(member)
                {
                    *member = format!("{root}{pointer}").into();
                } else {
                    move_references(member, root);
                }
            }
        }
        _ => {}
    }
}

/// The JSON pointer in a reference such as `#/a/b`. One such as `#name` is to an anchor.
fn local_pointer(reference: &Value) -> Option<&str> {
    let fragment = reference.as_str()?.strip_prefix('#')?;
    if fragment.is_empty() || fragment.starts_with('/') {
        Some(fragment)
    } else {
        None
    }
}
