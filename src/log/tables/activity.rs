//! Which topics have had events, and when, without reading the events.

use std::collections::HashSet;

use super::Tables;
use super::postings::UNKNOWN_TOPIC;
use crate::log::selector::{Selector, Span};
use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{sql, values};

impl Tables<'_> {
    /// For each selector, a position after which it has no event, stored or trimmed.
    pub async fn last_positions(self, selectors: &[&Selector]) -> Result<Vec<Position>> {
        self.last_positions_on(&self.store.lanes.catch_up, selectors)
            .await
    }

    pub async fn last_positions_to_show(self, selectors: &[&Selector]) -> Result<Vec<Position>> {
        self.last_positions_on(&self.store.lanes.report, selectors)
            .await
    }

    async fn last_positions_on(
        self,
        lane: &Lane,
        selectors: &[&Selector],
    ) -> Result<Vec<Position>> {
        let unindexed = self.unindexed(Position::END).await?;
        let newest = |selector: &&Selector| unindexed.last(selector, Span::after(Position::START));
        let newest: Vec<_> = selectors.iter().map(newest).collect();
        drop(unindexed);

        let mut topics = Vec::new();
        let mut prefixes = Vec::new();
        for (index, selector) in selectors.iter().enumerate() {
            match selector {
                _ if newest[index].is_some() => {}
                Selector::Topic(topic) => topics.push(values![index, topic]),
                Selector::Prefix(_) => prefixes.push(values![index, selector.stem()]),
            }
        }
        let mut last_positions = Vec::from_iter(newest.into_iter().map(Option::unwrap_or_default));
        if topics.is_empty() && prefixes.is_empty() {
            return Ok(last_positions);
        }
        let of_unknown_topics = sql(format!(
            "SELECT COALESCE(max(last_position), 0) AS position FROM hub_postings
             WHERE topic_id = {UNKNOWN_TOPIC}"
        ));
        let rows = lane.run(of_unknown_topics).await?;
        let of_unknown_topics = rows[0].position("position")?;
        for last in &mut last_positions {
            *last = of_unknown_topics.max(*last);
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
        let last_old;
        if self.store.is_shared() {
            // The offset keeps Postgres from joining by a walk through all topics.
            topics_of_each =
                format!("LATERAL (SELECT * FROM hub_log_topics WHERE {is_selected} OFFSET 0) AS t");
            last_old =
                "SELECT position FROM hub_old_events WHERE topic_id = ANY (ARRAY[t.id, t.id])
                 ORDER BY topic_id DESC, position DESC LIMIT 1";
        } else {
            topics_of_each = format!("hub_log_topics AS t ON {is_selected}");
            last_old = "SELECT max(position) FROM hub_old_events WHERE topic_id = t.id";
        }
        let last_posted = "SELECT last_position FROM hub_postings WHERE topic_id = t.id
             ORDER BY last_position DESC LIMIT 1";
        format!(
            "WITH wanted (number, name) AS ({{rows}})
             SELECT number, max(dropped_through) AS dropped, max(archived_through) AS archived,
                    max(COALESCE(({last_posted}), ({last_old}), 0)) AS stored
             FROM wanted CROSS JOIN {topics_of_each} GROUP BY number"
        )
    }

    /// Those of the first blocks, if the span has very many.
    pub async fn topics_in(self, span: Span) -> Result<Vec<TopicKey>> {
        let lane = &self.store.lanes.read;
        let (blocks, _) = self.outlines(span, lane).await?;
        let events = blocks.iter().flat_map(|block| block.topics());
        let in_span = events.filter(|(position, _)| span.contains(*position));
        let topics: HashSet<_> = in_span.filter_map(|(_, topic)| topic).collect();
        let names = self.names(topics.clone(), lane).await?;
        let keys: HashSet<_> = topics.into_iter().filter_map(|it| names.of(it)).collect();
        Ok(keys.into_iter().cloned().collect())
    }
}
