//! The two ways to find a selector's events, as parts of statements.
//!
//! Each is written so that the planner has no choice. Left to itself it may walk the positions of
//! every other topic in search of a quiet one's events, which takes as long as the log is large.

use super::Tables;
use crate::log::selector::{Selector, Span};
use crate::store::sql::Sql;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Log,
    Archive,
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Log => "hub_events",
            Self::Archive => "hub_archive",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl Order {
    fn keyword(self) -> &'static str {
        match self {
            Self::OldestFirst => "ASC",
            Self::NewestFirst => "DESC",
        }
    }
}

/// Binds what `is_selected` needs, which are a statement's first values.
pub fn bind_selector(statement: Sql, selector: &Selector) -> Sql {
    match selector {
        Selector::Topic(topic) => statement.bind(topic),
        Selector::Prefix(prefix) => statement.bind(prefix.as_str().trim_end_matches('/')),
    }
}

/// Binds `$1` to `$3`, for a statement over `by_topic` or `by_position`.
pub fn bind_selection(statement: Sql, selector: &Selector, span: Span) -> Sql {
    bind_selector(statement, selector)
        .bind(span.after)
        .bind(span.through)
}

/// A condition on a column `topic`. `prefix` is an expression for one without a slash at its end.
pub fn is_at_or_below(prefix: &str) -> String {
    // The range is for the index, and "0" is the character after "/".
    format!(
        "substr(topic, 1, 600) BETWEEN substr({prefix}, 1, 600) AND substr({prefix} || '0', 1, 600)
         AND substr(topic || '/', 1, length({prefix}) + 1) = {prefix} || '/'"
    )
}

/// A condition on a column `topic`, over `$1`.
pub fn is_selected(selector: &Selector) -> String {
    match selector {
        Selector::Topic(_) => "topic = $1".to_owned(),
        Selector::Prefix(_) => is_at_or_below("$1"),
    }
}

impl Tables<'_> {
    /// The first `limit` events, by looking up each selected topic in the index. The cost follows
    /// the number of topics, whatever else the log holds.
    pub(super) fn by_topic(
        self,
        table: Table,
        selector: &Selector,
        order: Order,
        limit: usize,
    ) -> String {
        let name = table.name();
        let in_span = self.is_in_span(table);
        let is_selected = is_selected(selector);
        let order = order.keyword();
        let events_of_each = if self.0.is_shared() {
            // With a plain "topic_id = t.id" the index on positions would give the same order.
            format!(
                "LATERAL (SELECT * FROM {name}
                          WHERE topic_id = ANY (ARRAY[t.id, t.id]) AND {in_span}
                          ORDER BY topic_id {order}, position {order} LIMIT {limit}) AS e"
            )
        } else {
            format!(
                "{name} AS e ON e.position IN (
                     SELECT position FROM {name} INDEXED BY {name}_topic
                     WHERE topic_id = t.id AND {in_span} ORDER BY position {order} LIMIT {limit})"
            )
        };
        format!(
            "SELECT e.*, t.topic FROM hub_log_topics AS t CROSS JOIN {events_of_each}
             WHERE {is_selected} ORDER BY e.position {order} LIMIT {limit}"
        )
    }

    /// Any `limit` of the events, from the index alone, which is all that counting needs.
    pub(super) fn positions_by_topic(
        self,
        table: Table,
        selector: &Selector,
        limit: usize,
    ) -> String {
        let name = table.name();
        let is_selected = is_selected(selector);
        // The sum hides the span, which Postgres would take for short and walk by position.
        let in_span = "position > $2 AND position + 0 <= $3";
        let events_of_each = if self.0.is_shared() {
            format!(
                "LATERAL (SELECT position FROM {name}
                          WHERE topic_id = ANY (ARRAY[t.id, t.id]) AND {in_span}
                          ORDER BY topic_id, position LIMIT {limit}) AS e"
            )
        } else {
            format!("{name} AS e INDEXED BY {name}_topic ON topic_id = t.id AND {in_span}")
        };
        format!(
            "SELECT position FROM hub_log_topics AS t CROSS JOIN {events_of_each}
             WHERE {is_selected} LIMIT {limit}"
        )
    }

    /// The first `limit` events, by going through every position. The cost follows the span.
    pub(super) fn by_position(
        self,
        table: Table,
        selector: Option<&Selector>,
        order: Order,
        limit: usize,
    ) -> String {
        let name = table.name();
        let in_span = self.is_in_span(table);
        let is_selected = selector.map_or("TRUE".to_owned(), is_selected);
        let order = order.keyword();
        format!(
            "SELECT e.*, (SELECT topic FROM hub_log_topics WHERE id = e.topic_id) AS topic
             FROM {name} AS e
             WHERE {in_span} AND (SELECT {is_selected} FROM hub_log_topics WHERE id = e.topic_id)
             ORDER BY position {order} LIMIT {limit}"
        )
    }

    fn is_in_span(self, table: Table) -> &'static str {
        if table == Table::Log && self.0.is_shared() {
            // Lets Postgres skip the partitions before the span.
            "position > $2 AND position <= $3
             AND segment >= (SELECT COALESCE(max(id), 0) FROM hub_segments
                             WHERE after_position <= $2)"
        } else {
            "position > $2 AND position <= $3"
        }
    }
}
