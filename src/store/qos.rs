//! The topics whose messages come at QoS 0.

use std::collections::HashMap;

use super::error::Result;
use super::sql::{Rows, sql, values};
use super::topics::Topics;
use crate::model::topic::TopicKey;
use crate::model::word::word_enum;

word_enum! {
    Qos0Cause {
        /// The broker grants no more.
        Granted = "granted",
        /// The broker would, but the messages are published so.
        Received = "received",
    }
}

impl Topics<'_> {
    pub async fn at_qos_0(self) -> Result<Vec<(TopicKey, Qos0Cause)>> {
        let statement = sql("SELECT topic, qos_0 FROM hub_topics WHERE qos_0 IS NOT NULL");
        self.0.lanes.control.run(statement).await?.each(|row| {
            let cause = row.word("qos_0").unwrap_or(Qos0Cause::Received);
            Ok((row.topic()?, cause))
        })
    }

    /// `None` is for a topic that comes at QoS 1 again.
    pub async fn set_qos_0(self, changes: &HashMap<TopicKey, Option<Qos0Cause>>) -> Result<()> {
        let rows = changes
            .iter()
            .map(|(topic, cause)| values![topic.hash64(), cause.map(Qos0Cause::as_str)]);
        let statement = sql("WITH changed (hash, cause) AS ({rows})
             UPDATE hub_topics SET qos_0 = changed.cause FROM changed
             WHERE topic_hash = changed.hash");
        self.0.lanes.write.execute(statement.rows(rows)).await
    }
}
