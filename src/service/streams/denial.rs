//! Ends the streams that their keys no longer cover.

use futures_util::future::join_all;

use super::Streams;
use crate::access::Refusal;
use crate::model::key::{Admission, KeyId};
use crate::model::time::Timestamp;
use crate::service::access::{Depth, Due};

impl Streams {
    /// It never returns.
    pub(in crate::service) async fn end_uncovered(&self) {
        tokio::join!(
            self.check_when_due(Depth::Key),
            self.check_when_due(Depth::Publisher)
        );
    }

    async fn check_when_due(&self, depth: Depth) {
        let mut due = Due::new(&self.core, depth);
        loop {
            let owners = due.next().await;
            join_all(owners.into_iter().map(|owner| self.check(owner, depth))).await;
        }
    }

    pub(super) async fn check(&self, owner: KeyId, depth: Depth) {
        let streams = self.open.of(owner);
        let keys = self.core.keys.table();
        for stream in &streams {
            if let (Some(key), Some(token)) = (keys.get(owner), stream.who.token())
                && !key.has_token(token, Timestamp::now())
            {
                stream.deny(Refusal::Rotated);
            }
        }
        let mut topics: Vec<_> = streams.iter().map(|it| it.topic.clone()).collect();
        topics.sort();
        topics.dedup();
        let uncovered = self
            .grants
            .uncovered(Admission::Key(owner), topics, depth)
            .await;
        for stream in streams {
            if let Some(refusal) = uncovered.get(&stream.topic) {
                stream.deny(refusal.clone());
            }
        }
    }
}
