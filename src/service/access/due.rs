//! Says when a key's subscriptions and streams have to be checked again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::access::KeyTable;
use crate::core::Core;
use crate::model::key::{Key, KeyId};
use crate::model::time::Timestamp;

/// Nothing announces that a key or an overlap has ended.
const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_secs(1);

/// The two run side by side, so that a slow publisher holds up no revocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// What the key itself says.
    Key,
    /// Also what the publisher says of its grants.
    Publisher,
}

#[derive(PartialEq, Eq)]
struct State {
    revision: i64,
    is_expired: bool,
    has_overlap: bool,
}

impl State {
    fn of(key: &Key) -> Self {
        let now = Timestamp::now();
        Self {
            revision: key.revision,
            is_expired: key.is_expired(now),
            has_overlap: key.previous_token.is_some_and(|token| now < token.until),
        }
    }
}

pub struct Due {
    depth: Depth,
    table: watch::Receiver<Arc<KeyTable>>,
    seen: HashMap<KeyId, State>,
    round_every: Duration,
    next_round: Instant,
}

impl Due {
    pub fn new(core: &Core, depth: Depth) -> Self {
        Self {
            depth,
            table: core.keys.watch(),
            seen: HashMap::new(),
            round_every: core.settings.publishers.recheck_every(),
            next_round: Instant::now(),
        }
    }

    /// The first call gives every key.
    pub async fn next(&mut self) -> Vec<KeyId> {
        loop {
            let due = self.take_due();
            if !due.is_empty() {
                return due;
            }
            let wait = LOOK_AT_CLOCK_EVERY.min(self.round_every);
            let _ = timeout(wait, self.table.changed()).await;
        }
    }

    fn take_due(&mut self) -> Vec<KeyId> {
        let table = Arc::clone(&self.table.borrow_and_update());
        let mut is_round = false;
        if self.depth == Depth::Publisher && Instant::now() >= self.next_round {
            self.next_round = Instant::now() + self.round_every;
            is_round = true;
        }
        let gone = self.seen.extract_if(|id, _| table.get(*id).is_none());
        let mut due: Vec<_> = gone.map(|(id, _)| id).collect();
        for key in table.iter() {
            let state = State::of(key);
            let has_changed = self.seen.get(&key.id) != Some(&state);
            if has_changed || (is_round && depends_on_publisher(key)) {
                due.push(key.id);
            }
            self.seen.insert(key.id, state);
        }
        due
    }
}

/// Below a prefix that names an entity, a topic can name another that may be moved away.
fn depends_on_publisher(key: &Key) -> bool {
    let mut prefixes = key.prefixes().iter();
    key.definition.datastreams.is_some() || prefixes.any(|it| it.resource().contains('('))
}
