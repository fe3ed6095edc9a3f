//! The log's topics, with the marks that retention leaves on them.

use std::collections::{HashMap, HashSet};

use super::selection::bind_selector;
use super::selection::is_selected;
use super::{GIVE_WAY, Tables};
use crate::log::selector::{Selector, Span};
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::lane::{Lane, Transaction};
use crate::store::sql::{Rows, sql, values};

/// It does not see the events that have no postings yet.
const HAS_NO_EVENTS: &str = "COALESCE(
    (SELECT 1 FROM hub_postings WHERE topic_id = hub_log_topics.id LIMIT 1),
    (SELECT 1 FROM hub_old_events WHERE topic_id = hub_log_topics.id LIMIT 1),
    (SELECT 1 FROM hub_archive WHERE topic_id = hub_log_topics.id LIMIT 1)) IS NULL";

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
    /// The ids of topics, which are added if need be. None is forgotten before the transaction ends.
    pub(super) async fn number_topics<'k>(
        self,
        transaction: &mut Transaction<'_>,
        topics: HashSet<&'k TopicKey>,
    ) -> Result<HashMap<&'k TopicKey, i64>> {
        let mut ids = HashMap::new();
        let mut unknown = Vec::from_iter(topics);
        // Two transactions that add the same ones would otherwise wait for each other.
        unknown.sort_unstable();
        if self.store.is_shared() && !unknown.is_empty() {
            let keep = "LOCK TABLE hub_log_topics IN ROW SHARE MODE";
            transaction.script(keep).await?;
        }
        while !unknown.is_empty() {
            let find = sql("WITH w (number, name) AS ({rows})
                 SELECT number, (SELECT id FROM hub_log_topics WHERE topic = name) AS id FROM w");
            let wanted = unknown.iter().enumerate();
            let find = find.rows(wanted.map(|(number, topic)| values![number, *topic]));
            for row in transaction.run(find).await? {
                let topic = unknown[row.count("number")?];
                ids.extend(row.get::<Option<i64>>("id")?.map(|id| (topic, id)));
            }
            unknown.retain(|topic| !ids.contains_key(topic));
            let add = sql("WITH w (name) AS ({rows})
                 INSERT INTO hub_log_topics (topic) SELECT name FROM w WHERE TRUE ON CONFLICT DO NOTHING");
            transaction.run(add.column(unknown.clone())).await?;
        }
        Ok(ids)
    }

    pub async fn trim_marks(self, selector: &Selector) -> Result<TrimMarks> {
        self.read_marks(selector, &self.store.lanes.catch_up).await
    }

    /// For people, who must not hold up the readers.
    pub async fn trim_marks_to_show(self, selector: &Selector) -> Result<TrimMarks> {
        self.read_marks(selector, &self.store.lanes.report).await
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

    /// Packing that had just looked a topic up would file its events under an id that is gone.
    /// So the delete shuts packing out, and must be given only a few topics.
    pub async fn forget_topics(self, topics: &[EmptyTopic]) -> Result<()> {
        let head = self.head().await?;
        let unindexed = self.unindexed(head).await?;
        let is_empty = |it: &&EmptyTopic| {
            let whole_log = Span::after(Position::START);
            let selector = Selector::Topic(it.topic.clone());
            unindexed.last(&selector, whole_log).is_none()
        };
        let ids = Vec::from_iter(topics.iter().filter(is_empty).map(|it| it.id));
        drop(unindexed);
        if ids.is_empty() {
            return Ok(());
        }
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        if self.store.is_shared() {
            let lock = format!("{GIVE_WAY}; LOCK TABLE hub_log_topics IN EXCLUSIVE MODE");
            transaction.script(&lock).await?;
        }
        let delete = sql(format!(
            "DELETE FROM hub_log_topics WHERE id IN ({{rows}}) AND {HAS_NO_EVENTS}
             AND (SELECT packed_through FROM hub_packing) <= $1"
        ));
        transaction.run(delete.bind(head).column(ids)).await?;
        transaction.commit().await
    }

    /// SQLite's upkeep lane is its one writer, which a long read would keep from appending.
    pub(super) fn long_read_lane(&self) -> &Lane {
        if self.store.is_shared() {
            &self.store.lanes.upkeep
        } else {
            &self.store.lanes.report
        }
    }
}
