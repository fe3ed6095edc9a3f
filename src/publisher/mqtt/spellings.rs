//! Topics that are one query in different spellings, and share one subscription at the broker.
//!
//! From 2.8 on, FROST normalises a topic's query, and keeps one subscription for each client and
//! normalised topic. A second spelling would silence the first, and one UNSUBSCRIBE would end both.
//! So a session subscribes to the first spelling only, gives its messages to all, and keeps it
//! until the last has gone. That is right for any SensorThings server, normalising or not.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::topic::TopicKey;
use crate::settings::Publisher;

#[derive(Clone)]
pub struct Group {
    /// The spelling that the broker has. It need not be among the topics any more.
    pub subscribed: TopicKey,
    pub topics: Vec<TopicKey>,
}

pub struct Spellings {
    publisher: Arc<Publisher>,
    by_normal_form: Mutex<HashMap<String, Group>>,
    /// Of the topics that were added, so that it is not worked out for each message.
    normal_forms: Mutex<HashMap<TopicKey, String>>,
}

impl Spellings {
    pub fn new(publisher: &Arc<Publisher>) -> Self {
        Self {
            publisher: Arc::clone(publisher),
            by_normal_form: Mutex::default(),
            normal_forms: Mutex::default(),
        }
    }

    pub fn add(&self, topic: &TopicKey) {
        let Some(normal_form) = self.normal_form(topic) else {
            return;
        };
        self.normal_forms
            .lock()
            .insert(topic.clone(), normal_form.clone());
        let mut groups = self.by_normal_form.lock();
        let group = groups.entry(normal_form).or_insert_with(|| Group {
            subscribed: topic.clone(),
            topics: Vec::new(),
        });
        if !group.topics.contains(topic) {
            group.topics.push(topic.clone());
        }
    }

    /// Returns the spelling to unsubscribe from, unless other topics need it.
    pub fn remove(&self, topic: &TopicKey) -> Option<TopicKey> {
        self.normal_forms.lock().remove(topic);
        let mut groups = self.by_normal_form.lock();
        if let Some(normal_form) = self.normal_form(topic)
            && let Some(group) = groups.get_mut(&normal_form)
        {
            group.topics.retain(|other| other != topic);
            if !group.topics.is_empty() {
                return None;
            }
            return groups.remove(&normal_form).map(|group| group.subscribed);
        }
        Some(topic.clone())
    }

    /// The group that has, or would have, this spelling.
    pub fn group_of(&self, topic: &TopicKey) -> Option<Group> {
        let known = self.normal_forms.lock().get(topic).cloned();
        let normal_form = known.or_else(|| self.normal_form(topic))?;
        self.by_normal_form.lock().get(&normal_form).cloned()
    }

    /// `None` unless it is a SensorThings topic with a query.
    fn normal_form(&self, topic: &TopicKey) -> Option<String> {
        if topic.query().is_empty() {
            return None;
        }
        let options = self.publisher.path_of(topic)?.options.normalised();
        Some(format!("{}?{options}", topic.resource()))
    }
}
