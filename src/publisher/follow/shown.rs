//! What the driver shows of the follower to the tasks that read messages and take up topics.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::change::Change;
use crate::model::sensorthings::Entity;
use crate::model::sent::QueryId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::follow::{
    Beginning, Knowledge, Message, Parent, Placement, RequestProblem, ServedBy, Started,
};

#[derive(Default)]
pub struct Shown {
    pub topics: HashMap<TopicKey, ShownTopic>,
    pub views: HashMap<QueryId, ShownView>,
}

pub struct ShownTopic {
    pub view: QueryId,
    pub hash: i64,
    pub parent: Option<Parent>,
    /// Of its row. A topic that is dropped and subscribed anew has a later one.
    pub created_at: Timestamp,
    pub beginning: Beginning,
    pub started: Option<Started>,
}

pub struct ShownView {
    pub placement: Arc<Placement>,
    /// How many of the shown topics it has.
    pub topics: usize,
    /// `None` until the landing page has been tried.
    pub served_by: Option<ServedBy>,
    pub knowledge: Option<Knowledge>,
    pub checked_through: Option<Timestamp>,
    pub problem: Option<RequestProblem>,
}

impl ShownView {
    /// Nobody can tell which of its broker's messages are missing, so the follower does not have it.
    pub fn is_opaque(&self) -> bool {
        self.placement.opacity.is_some() && self.served_by == Some(ServedBy::Mqtt)
    }

    /// `None` if it names no entity.
    pub fn message(&self, payload: &[u8], change: Option<Change>) -> Option<Message> {
        let entity = Entity::parse(self.placement.of_view.version(), payload)?;
        let needs_time = self.knowledge?.needs_time();
        Some(Message {
            view: self.placement.view.id,
            id: entity.id()?,
            time: needs_time.then(|| entity.phenomenon_time()).flatten(),
            change,
        })
    }
}

impl Shown {
    pub fn get(&self, topic: &TopicKey) -> Option<(&ShownTopic, &ShownView)> {
        let topic = self.topics.get(topic)?;
        Some((topic, self.views.get(&topic.view)?))
    }
}
