//! Recognises an Observation that MQTT brings after backfill already has.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::collection::entity_id;
use crate::model::topic::TopicKey;

const REMEMBER_FOR: Duration = Duration::from_secs(600);
/// For each topic. Beyond it, a late message is a duplicate.
const MAX_REMEMBERED: usize = 50_000;

/// When a topic was last backfilled, and the digest of each id.
type Recent = (Instant, HashMap<i64, u64>);

#[derive(Default)]
pub struct Echoes(Mutex<HashMap<TopicKey, Recent>>);

/// Of the Observation's own properties. Links and expanded entities differ between HTTP and MQTT.
fn digest(json: &[u8]) -> Option<u64> {
    let Value::Object(mut properties) = serde_json::from_slice(json).ok()? else { return None };
    properties.retain(|name, value| !value.is_null() && !name.contains('@') && !name.starts_with(char::is_uppercase));
    let mut hasher = DefaultHasher::new();
    properties.hash(&mut hasher);
    Some(hasher.finish())
}

impl Echoes {
    pub fn expect(&self, topic: &TopicKey, id: i64, json: &[u8]) {
        let mut topics = self.0.lock();
        let (touched, ids) = topics.entry(topic.clone()).or_insert_with(|| (Instant::now(), HashMap::new()));
        *touched = Instant::now();
        if ids.len() >= MAX_REMEMBERED {
            ids.clear();
        }
        ids.extend(digest(json).map(|digest| (id, digest)));
    }

    /// Only MQTT's first word on an id can be an echo. Any later one, or a different one, is an update.
    pub fn is_echo(&self, topic: &TopicKey, json: &[u8]) -> bool {
        let expected = self.0.lock().get_mut(topic).and_then(|(_, ids)| ids.remove(&entity_id(json)?));
        expected.is_some() && expected == digest(json)
    }

    pub fn forget_old(&self) {
        self.0.lock().retain(|_, (touched, ids)| touched.elapsed() < REMEMBER_FOR && !ids.is_empty());
    }
}
