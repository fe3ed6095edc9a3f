//! What identifies an Observation, whether it comes from a listing or from the log.

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::model::phenomenon_time::PhenomenonTime;
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::model::time::Timestamp;
use crate::store::fingerprints::Fingerprint;

/// The members that place an entity. A `$select` may have left either out.
#[derive(Default)]
pub struct Identity {
    pub id: Option<EntityId>,
    pub time: Option<PhenomenonTime>,
}

#[derive(Deserialize)]
struct Members<'j> {
    #[serde(borrow, rename = "@iot.id", alias = "id")]
    id: Option<&'j RawValue>,
    #[serde(borrow, rename = "phenomenonTime")]
    time: Option<&'j RawValue>,
}

impl Identity {
    pub fn of(payload: &[u8]) -> Self {
        let Ok(Members { id, time }) = serde_json::from_slice(payload) else {
            return Self::default();
        };
        Self {
            id: id.and_then(|id| EntityId::from_json(id.get())),
            time: time.and_then(|time| serde_json::from_str(time.get()).ok()),
        }
    }

    /// A number that tends to be higher for a live Observation than for any in a history, so that
    /// most need not be looked up. `None` without an id, since equal payloads are then no repeat.
    pub fn rank(&self) -> Option<i64> {
        match self.id.as_ref()? {
            EntityId::Number(number) => Some(*number),
            EntityId::Text(_) => Some(self.time.map_or(0, |time| Timestamp::from(time.start).0)),
        }
    }
}

pub fn id_fingerprint(id: &EntityId) -> Fingerprint {
    shortened(Sha256::new_with_prefix(id.to_string()))
}

/// The same for one version of an Observation over HTTP and over MQTT, whatever is expanded in it.
pub fn version_fingerprint(payload: &[u8]) -> Fingerprint {
    // A digest is the same under the names of every version.
    match Entity::parse(Version::V1_1, payload) {
        Some(entity) => entity.digests("Observations").own.to_be_bytes(),
        None => shortened(Sha256::new_with_prefix(payload)),
    }
}

fn shortened(digest: Sha256) -> Fingerprint {
    let mut fingerprint = Fingerprint::default();
    let length = fingerprint.len();
    fingerprint.copy_from_slice(&digest.finalize()[..length]);
    fingerprint
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_its_id_and_its_own_content() {
        let listed = version_fingerprint(br#"{"@iot.id":1,"result":[2,{"a":1,"b":2}]}"#);
        let published = br#"{"result": [2.0, {"b": 2, "a": 1}], "@iot.id": 1, "resultTime": null,
            "@iot.selfLink": "x", "Datastream": {"phenomenonTime": "y"}}"#;
        assert_eq!(version_fingerprint(published), listed);
        for other in [
            br#"{"@iot.id":2,"result":[2,{"a":1,"b":2}]}"#,
            br#"{"@iot.id":1,"result":[2,{"a":2,"b":1}]}"#,
        ] {
            assert_ne!(version_fingerprint(other), listed);
        }
    }

    #[test]
    fn a_text_id_is_ranked_by_its_time_in_either_version() {
        for payload in [
            r#"{"@iot.id":"a","phenomenonTime":"1970-01-01T00:00:01Z/1970-01-02T00:00:00Z"}"#,
            r#"{"id":"a","phenomenonTime":{"start":"1970-01-01T00:00:01Z"}}"#,
        ] {
            assert_eq!(Identity::of(payload.as_bytes()).rank(), Some(1000));
        }
        assert_eq!(Identity::of(br#"{"result":1}"#).rank(), None);
    }
}
