//! Which of a session's topics come at QoS 0, for which a broker queues nothing.
//!
//! They are stored, since it is the lease's next holder that has to know what an absence has cost.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::wire::Grant;
use crate::model::topic::TopicKey;
use crate::store::qos::Qos0Cause;
use crate::store::{Store, retry_transient};

/// A topic can have senders of both kinds, so one message at QoS 1 proves nothing.
const RECOVERS_AFTER: Duration = Duration::from_secs(600);

struct Mark {
    cause: Qos0Cause,
    last_seen: Instant,
}

#[derive(Default)]
struct State {
    marks: HashMap<TopicKey, Mark>,
    /// `None` for a topic that has lost its mark.
    unstored: HashMap<TopicKey, Option<Qos0Cause>>,
}

#[derive(Default)]
pub struct Qos0Topics {
    state: Mutex<State>,
    has_changed: Notify,
}

impl Qos0Topics {
    pub async fn load(&self, store: &Store, is_mine: impl Fn(&TopicKey) -> bool) {
        let read = || store.topics().at_qos_0();
        let stored = retry_transient("reading topics", read).await;
        let last_seen = Instant::now();
        let mut state = self.state.lock();
        for (topic, cause) in stored {
            if is_mine(&topic) {
                state.marks.insert(topic, Mark { cause, last_seen });
            }
        }
        self.has_changed.notify_one();
    }

    pub fn contains(&self, topic: &TopicKey) -> bool {
        self.state.lock().marks.contains_key(topic)
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().marks.is_empty()
    }

    pub fn note_grant(&self, topic: &TopicKey, grant: &Grant) {
        let mut state = self.state.lock();
        let was_granted = state.marks.get(topic).map(|it| it.cause) == Some(Qos0Cause::Granted);
        match grant {
            Grant::Qos0 if !was_granted => self.set(&mut state, topic, Some(Qos0Cause::Granted)),
            Grant::Qos1 if was_granted => self.set(&mut state, topic, None),
            _ => {}
        }
    }

    /// Only a message at QoS 0 has no packet id.
    pub fn note_message(&self, topic: &TopicKey, packet_id: Option<u16>) {
        let mut state = self.state.lock();
        match (state.marks.get_mut(topic), packet_id) {
            (Some(mark), None) => mark.last_seen = Instant::now(),
            (None, None) => self.set(&mut state, topic, Some(Qos0Cause::Received)),
            (Some(mark), Some(_)) if mark.last_seen.elapsed() > RECOVERS_AFTER => {
                self.set(&mut state, topic, None);
            }
            (_, Some(_)) => {}
        }
    }

    /// For a topic that has been dropped.
    pub fn forget(&self, topic: &TopicKey) {
        let mut state = self.state.lock();
        if state.marks.contains_key(topic) {
            self.set(&mut state, topic, None);
        }
    }

    fn set(&self, state: &mut State, topic: &TopicKey, cause: Option<Qos0Cause>) {
        if let Some(cause) = cause {
            let last_seen = Instant::now();
            state.marks.insert(topic.clone(), Mark { cause, last_seen });
        } else {
            state.marks.remove(topic);
        }
        state.unstored.insert(topic.clone(), cause);
        self.has_changed.notify_one();
    }

    /// Calls `on_stored` after each round of changes.
    pub async fn keep_stored(&self, store: &Store, on_stored: impl Fn()) -> Infallible {
        loop {
            self.has_changed.notified().await;
            let changes = std::mem::take(&mut self.state.lock().unstored);
            let write = || store.topics().set_qos_0(&changes);
            retry_transient("noting topics at QoS 0", write).await;
            on_stored();
        }
    }
}
