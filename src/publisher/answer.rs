//! Waits, on any node, for the holder of a publisher's lease to take up a topic.

use std::time::Duration;

use crate::cluster::Signal;
use crate::core::Core;
use crate::store;
use crate::store::topics::{TopicRow, TopicStatus};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub enum Answer {
    Subscribed,
    Refused(String),
    /// None has come in time.
    Missing,
}

pub async fn wait_for(core: &Core, row: &TopicRow) -> store::Result<Answer> {
    let answer = tokio::time::timeout(ANSWER_WITHIN, poll(core, row.clone()));
    answer.await.unwrap_or(Ok(Answer::Missing))
}

async fn poll(core: &Core, mut row: TopicRow) -> store::Result<Answer> {
    let mut answers = core.signals.listen(Signal::TopicsAnswered);
    if row.status == TopicStatus::Wanted {
        core.signals.raise(Signal::TopicsWanted);
    }
    while row.status == TopicStatus::Wanted {
        let Some(stored) = core.store.topics().get(&row.topic).await? else {
            return Ok(Answer::Missing);
        };
        row = stored;
        if row.status == TopicStatus::Wanted {
            answers.wait().await;
        }
    }
    Ok(match row.status {
        TopicStatus::Subscribed => Answer::Subscribed,
        _ => Answer::Refused(row.refusal.unwrap_or_default()),
    })
}
