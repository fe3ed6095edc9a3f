//! One session's topics: which they are, which key an incoming name belongs to, and which make the
//! broker hang up.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::spellings::{Group, Spellings};
use crate::core::Core;
use crate::model::topic::{TopicKey, check_mqtt_topic};
use crate::settings::Publisher;
use crate::store::retry_transient;
use crate::store::topics::{TopicRow, TopicStatus};

/// A topic counts as refused once its SUBSCRIBE has gone unanswered on this many connections in a
/// row.
const MAX_FAILURES: u8 = 3;

pub enum Route {
    Known(TopicKey),
    /// A query, whose messages go to every topic that spells it.
    Query {
        /// As the message spells it.
        spelling: TopicKey,
        group: Group,
    },
    /// Left over in the broker's session. Its events are kept, since the topic may have moved to
    /// another connection.
    Stray(TopicKey),
    /// Not a topic of this publisher.
    Foreign,
}

pub struct Routes {
    core: Arc<Core>,
    publisher: Arc<Publisher>,
    /// Which of how many sessions this is. They share the topics by hash.
    session: u64,
    sessions: u64,
    by_name: Mutex<HashMap<String, TopicKey>>,
    /// RabbitMQ hands back `v1.1/x` as `v1/1/x`.
    by_name_without_dots: Mutex<HashMap<String, TopicKey>>,
    pub spellings: Spellings,
    /// Until then, a name that is not in the maps may still be that of a stored topic.
    loaded: SetOnce<()>,
    failures: Mutex<HashMap<TopicKey, u8>>,
}

impl Routes {
    pub fn new(
        core: &Arc<Core>,
        publisher: &Arc<Publisher>,
        session: usize,
        sessions: usize,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            publisher: Arc::clone(publisher),
            session: session as u64,
            sessions: sessions as u64,
            by_name: Mutex::default(),
            by_name_without_dots: Mutex::default(),
            spellings: Spellings::new(publisher),
            loaded: SetOnce::new(),
            failures: Mutex::default(),
        }
    }

    /// Whether it is this session that should subscribe to the topic.
    pub fn carries(&self, topic: &TopicKey) -> bool {
        self.core.is_topic_of(topic, &self.publisher)
            && (self.sessions == 1 || topic.hash64().unsigned_abs() % self.sessions == self.session)
    }

    /// The topic's name at the broker.
    pub fn name<'t>(&self, topic: &'t TopicKey) -> &'t str {
        self.publisher.root.below(topic).unwrap_or_default()
    }

    /// Adds all of this session's stored topics, and returns them.
    pub async fn load(&self) -> Vec<TopicRow> {
        let mut stored = retry_transient("reading topics", || self.core.store.topics().all()).await;
        // The oldest spelling of a query is the one that the broker's session is likely to have.
        stored.sort_by_key(|row| (row.status != TopicStatus::Subscribed, row.created_at));
        let mut carried = Vec::new();
        for row in stored {
            if self.carries(&row.topic) {
                self.add(&row.topic);
                carried.push(row);
            }
            // The connection runs in the same task.
            tokio::task::consume_budget().await;
        }
        let _ = self.loaded.set(());
        carried
    }

    /// Call this before `find`. Queued messages arrive with the CONNACK, long before many topics
    /// are loaded. Taken for a stray, a topic would be unsubscribed.
    pub async fn look_up(&self, name: &[u8]) {
        if self.loaded.initialized() {
            return;
        }
        // Only all of the topics show which spellings a query has.
        if self.publisher.is_sensorthings && name.contains(&b'?') {
            self.loaded.wait().await;
            return;
        }
        let Route::Stray(topic) = self.find(name) else {
            return;
        };
        let read = || self.core.store.topics().alike_but_for_dots(&topic);
        for stored in retry_transient("looking up a topic", read).await {
            if self.carries(&stored) {
                self.add(&stored);
            }
        }
    }

    pub fn add(&self, topic: &TopicKey) {
        self.spellings.add(topic);
        let name = self.name(topic);
        self.by_name.lock().insert(name.to_owned(), topic.clone());
        if name.contains('.') {
            let alias = name.replace('.', "/");
            self.by_name_without_dots
                .lock()
                .insert(alias, topic.clone());
        }
    }

    /// Returns what to unsubscribe from, unless other topics need it.
    pub fn remove(&self, topic: &TopicKey) -> Option<TopicKey> {
        let name = self.name(topic);
        self.by_name.lock().remove(name);
        let alias = name.replace('.', "/");
        let mut aliases = self.by_name_without_dots.lock();
        if aliases.get(&alias) == Some(topic) {
            aliases.remove(&alias);
        }
        self.clear_failures(topic);
        self.spellings.remove(topic)
    }

    /// The name to subscribe to for the topic's messages.
    pub fn subscribed_name(&self, topic: &TopicKey) -> String {
        match self.spellings.group_of(topic) {
            Some(group) => self.name(&group.subscribed).to_owned(),
            None => self.name(topic).to_owned(),
        }
    }

    pub fn find(&self, name: &[u8]) -> Route {
        let route = self.find_as_spelled(name);
        if let Route::Known(topic) | Route::Stray(topic) = &route
            && let Some(group) = self.spellings.group_of(topic)
        {
            let spelling = topic.clone();
            return Route::Query { spelling, group };
        }
        route
    }

    fn find_as_spelled(&self, name: &[u8]) -> Route {
        let Ok(name) = str::from_utf8(name) else {
            return Route::Foreign;
        };
        for names in [&self.by_name, &self.by_name_without_dots] {
            if let Some(topic) = names.lock().get(name) {
                return Route::Known(topic.clone());
            }
        }
        let topic = self.publisher.root.join(name);
        let is_plain = !name.contains(char::is_control) && check_mqtt_topic(name).is_ok();
        if is_plain && self.core.is_topic_of(&topic, &self.publisher) {
            Route::Stray(topic)
        } else {
            Route::Foreign
        }
    }

    /// The connection ended while this topic's SUBSCRIBE was the oldest unanswered one.
    pub fn note_failure(&self, topic: &TopicKey) {
        *self.failures.lock().entry(topic.clone()).or_default() += 1;
    }

    pub fn clear_failures(&self, topic: &TopicKey) {
        self.failures.lock().remove(topic);
    }

    /// Says yes once for each failure from the third on, so that a later retry gets one more try.
    pub fn ends_connections(&self, topic: &TopicKey) -> bool {
        match self.failures.lock().get_mut(topic) {
            Some(failures) if *failures >= MAX_FAILURES => {
                *failures = MAX_FAILURES - 1;
                true
            }
            _ => false,
        }
    }
}
