//! Which topics have had events, and when, without reading the events.

use super::Tables;
use crate::log::selector::{Selector, Span};
use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, sql, values};

impl Tables<'_> {
    /// For each selector, a position after which it has no event, stored or trimmed.
    pub async fn last_positions(self, selectors: &[&Selector]) -> Result<Vec<Position>> {
        self.last_positions_on(&self.0.lanes.catch_up, selectors)
            .await
    }

    pub async fn last_positions_to_show(self, selectors: &[&Selector]) -> Result<Vec<Position>> {
        self.last_positions_on(&self.0.lanes.report, selectors)
            .await
    }

    async fn last_positions_on(
        self,
        lane: &Lane,
        selectors: &[&Selector],
    ) -> Result<Vec<Position>> {
        let mut last_positions = vec![Position::START; selectors.len()];
        let mut topics = Vec::new();
        let mut prefixes = Vec::new();
        for (index, selector) in selectors.iter().enumerate() {
            match selector {
                Selector::Topic(topic) => topics.push(values![index, topic]),
                Selector::Prefix(prefix) => {
                    prefixes.push(values![index, prefix.as_str().trim_end_matches('/')]);
                }
            }
        }
        let is_below = super::selection::is_at_or_below("name");
        for (is_selected, rows) in [("topic = name", topics), (&is_below, prefixes)] {
            let statement = sql(self.last_positions_where(is_selected)).rows(rows);
            for row in lane.run(statement).await? {
                let last = &mut last_positions[row.count("number")?];
                for column in ["dropped", "archived", "stored"] {
                    *last = row.position(column)?.max(*last);
                }
            }
        }
        Ok(last_positions)
    }

    fn last_positions_where(self, is_selected: &str) -> String {
        let topics_of_each;
        let last_event;
        if self.0.is_shared() {
            // The offset keeps Postgres from joining by a walk through all topics.
            topics_of_each =
                format!("LATERAL (SELECT * FROM hub_log_topics WHERE {is_selected} OFFSET 0) AS t");
            last_event = "SELECT position FROM hub_events WHERE topic_id = ANY (ARRAY[t.id, t.id])
                 ORDER BY topic_id DESC, position DESC LIMIT 1";
        } else {
            topics_of_each = format!("hub_log_topics AS t ON {is_selected}");
            last_event = "SELECT max(position) FROM hub_events WHERE topic_id = t.id";
        }
        format!(
            "WITH wanted (number, name) AS ({{rows}})
             SELECT number, max(dropped_through) AS dropped, max(archived_through) AS archived,
                    COALESCE(max(({last_event})), 0) AS stored
             FROM wanted CROSS JOIN {topics_of_each} GROUP BY number"
        )
    }

    pub async fn topics_in(self, span: Span) -> Result<Vec<TopicKey>> {
        let statement = sql(
            "SELECT (SELECT topic FROM hub_log_topics WHERE id = topic_id) AS topic
             FROM (SELECT topic_id FROM hub_events WHERE position > $1 AND position <= $2
                   ORDER BY position LIMIT $2 - $1) AS events
             GROUP BY topic_id",
        )
        .bind(span.after)
        .bind(span.through);
        self.0.lanes.read.run(statement).await?.each(Row::topic)
    }
}
