//! Events as structured CloudEvents 1.0, in its JSON format.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::json;

use crate::model::change::Change;
use crate::model::event::{Missed, NewEvent};
use crate::model::topic::escape;

pub struct Envelope {
    source: Box<str>,
}

impl Envelope {
    pub fn new(topic_url: &str) -> Self {
        Self {
            source: escape(topic_url).into(),
        }
    }

    pub fn wrap(&self, event: &NewEvent) -> Bytes {
        let mut attributes = json!({
            "specversion": "1.0",
            "id": event.id.0.hyphenated().to_string(),
            "source": self.source,
            "type": type_of(event.change),
            "time": event.received_at,
            "datacontenttype": "application/json",
        });
        if !event.is_json() {
            attributes["datacontenttype"] = json!(event.content_type.as_deref());
            attributes["data_base64"] = BASE64_STANDARD.encode(&event.payload).into();
            return attributes.to_string().into();
        }
        // The payload is put in as it is, since parsing would change its numbers and its order.
        let mut wrapped = attributes.to_string().into_bytes();
        wrapped.pop();
        wrapped.extend_from_slice(b",\"data\":");
        wrapped.extend_from_slice(&event.payload);
        wrapped.push(b'}');
        wrapped.into()
    }

    /// For a pull, which has no header to tell of it in.
    pub fn wrap_gap(&self, missed: Missed) -> Bytes {
        let item = json!({
            "specversion": "1.0",
            "id": format!("gap-{}", missed.positions),
            "source": self.source,
            "type": "websub-hub.gap",
            "time": missed.until,
            "datacontenttype": "application/json",
            "data": missed.to_json(),
        });
        item.to_string().into()
    }
}

/// In the manner of OGC API Pub/Sub, which has no type for a change of an unknown kind.
fn type_of(change: Option<Change>) -> &'static str {
    match change {
        Some(Change::Create) => "org.ogc.api.collection.item.create",
        Some(Change::Update) => "org.ogc.api.collection.item.update",
        Some(Change::Delete) => "org.ogc.api.collection.item.delete",
        Some(Change::Resync) => "websub-hub.resync",
        None => "org.ogc.api.collection.item.change",
    }
}
