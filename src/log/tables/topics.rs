//! The log's topics, with the marks that retention leaves on them.

use super::selection::bind_selector;
use super::selection::is_selected;
use super::{GIVE_WAY, Tables};
use crate::log::selector::{Selector, Span};
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Rows, sql};

const HAS_NO_EVENTS: &str =
    "(SELECT 1 FROM hub_events WHERE topic_id = hub_log_topics.id LIMIT 1) IS NULL";

pub struct EmptyTopic {
    pub id: i64,
    pub topic: TopicKey,
    pub dropped_through: Position,
}

/// The last positions that retention took from some topics, or the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrimMarks {
    pub dropped: Position,
    pub archived: Position,
}

impl TrimMarks {
    /// As far as they matter to a reader of the span.
    pub fn within(self, span: Span) -> Self {
        let clip = |mark: Position| {
            if mark > span.after {
                mark.min(span.through)
            } else {
                Position::START
            }
        };
        Self {
            dropped: clip(self.dropped),
            archived: clip(self.archived),
        }
    }
}

impl Tables<'_> {
    pub async fn trim_marks(self, selector: &Selector) -> Result<TrimMarks> {
        self.read_marks(selector, &self.0.lanes.catch_up).await
    }

    /// For people, who must not hold up the readers.
    pub async fn trim_marks_to_show(self, selector: &Selector) -> Result<TrimMarks> {
        self.read_marks(selector, &self.0.lanes.report).await
    }

    async fn read_marks(self, selector: &Selector, lane: &Lane) -> Result<TrimMarks> {
        let is_selected = is_selected(selector);
        let statement = sql(format!(
            "SELECT COALESCE(max(dropped_through), 0) AS dropped,
                    COALESCE(max(archived_through), 0) AS archived
             FROM hub_log_topics WHERE {is_selected}"
        ));
        let statement = bind_selector(statement, selector);
        let rows = lane.run(statement).await?;
        let row = rows.one()?;
        Ok(TrimMarks {
            dropped: row.position("dropped")?,
            archived: row.position("archived")?,
        })
    }

    /// Some of the topics that have had no event since a time, in the order of their ids.
    pub async fn empty_topics(
        self,
        trimmed_before: Timestamp,
        after_id: i64,
        limit: usize,
    ) -> Result<Vec<EmptyTopic>> {
        let find = sql(format!(
            "SELECT id, topic, dropped_through FROM hub_log_topics
             WHERE id > $1 AND trimmed_at < $2 AND archived_through = 0 AND {HAS_NO_EVENTS}
             ORDER BY id LIMIT $3"
        ))
        .bind(after_id)
        .bind(trimmed_before)
        .bind(limit);
        self.long_read_lane().run(find).await?.each(|row| {
            Ok(EmptyTopic {
                id: row.get("id")?,
                topic: row.topic()?,
                dropped_through: row.position("dropped_through")?,
            })
        })
    }

    /// An append that had just looked a topic up would file its events under an id that is gone.
    /// So the delete shuts appends out, and must be given only a few topics.
    pub async fn forget_topics(self, topics: &[EmptyTopic]) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let mut transaction = self.0.lanes.upkeep.begin().await?;
        if self.0.is_shared() {
            let lock = format!("{GIVE_WAY}; LOCK TABLE hub_log_topics IN EXCLUSIVE MODE");
            transaction.script(&lock).await?;
        }
        let delete = sql(format!(
            "DELETE FROM hub_log_topics WHERE id IN ({{rows}}) AND {HAS_NO_EVENTS}"
        ));
        transaction
            .run(delete.column(topics.iter().map(|topic| topic.id)))
            .await?;
        transaction.commit().await
    }

    /// SQLite's upkeep lane is its one writer, which a long read would keep from appending.
    pub(super) fn long_read_lane(&self) -> &Lane {
        if self.0.is_shared() {
            &self.0.lanes.upkeep
        } else {
            &self.0.lanes.report
        }
    }
}
