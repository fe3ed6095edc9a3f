//! Entries on their way into the store, by themselves or as parts of a commit's one statement.

use super::buckets::{BucketKey, CHANGE_COLUMNS, change_values, insert_changes, share_bucket};
use super::entries::Entry;
use super::rows::{ENTRY_COLUMNS, entry_values, has_none_of, store_entries_from};
use crate::model::event::Position;
use crate::model::sent::Sent;
use crate::store::compression::Effort;
use crate::store::sql::{Sql, Value, sql};

/// Their positions count from a base, which a commit knows only once it has advanced the head.
pub struct NewEntries {
    /// For the ids that are numbers.
    changes: Vec<Vec<Value>>,
    named: Vec<Vec<Value>>,
}

impl NewEntries {
    /// Their keys must differ. Each comes with the position of its event, if it has one.
    pub fn of<'e>(entries: impl Iterator<Item = (&'e Sent, Option<Position>)>) -> Self {
        let mut numbered = Vec::new();
        let mut named = Vec::new();
        for (sent, position) in entries {
            if sent.key.entity.number().is_some() {
                let sent = Sent {
                    position,
                    ..sent.clone()
                };
                let earlier = Vec::new();
                numbered.push(Entry { sent, earlier });
            } else {
                let mut row = entry_values(sent);
                row.push(position.into());
                named.push(row);
            }
        }
        numbered.sort_unstable_by_key(|entry| (entry.sent.key.query, entry.number()));
        let buckets = numbered.chunk_by(share_bucket);
        let changes = buckets.map(|it| change_values(BucketKey::of(&it[0]), it, Effort::Least));
        Self {
            changes: changes.collect(),
            named,
        }
    }

    pub fn statements(self, base: Position) -> [Sql; 2] {
        let add_changes = insert_changes("changes", "$1");
        let add_changes = format!("WITH changes ({CHANGE_COLUMNS}) AS ({{rows}}) {add_changes}");
        let store_named = store_entries_from("named", "$1 + position");
        let store_named =
            format!("WITH named ({ENTRY_COLUMNS}, position) AS ({{rows}}) {store_named}");
        [
            sql(add_changes).bind(base).rows(self.changes),
            sql(store_named).bind(base).rows(self.named),
        ]
    }

    /// The tables that the other parts name, for a `WITH` that has begun.
    pub fn as_tables(&self) -> String {
        self.for_those_given(
            format!(", changes ({CHANGE_COLUMNS}) AS ({{changes}})"),
            format!(", named ({ENTRY_COLUMNS}, position) AS ({{named}})"),
        )
    }

    /// Likewise the inserts, which run if `table` has a row. That has the column `base`.
    pub fn stored_after(&self, table: &str, base: &str) -> String {
        let add_changes = insert_changes(&format!("{table}, changes"), base);
        let position = format!("{base} + position");
        let store_named = store_entries_from(&format!("{table}, named"), &position);
        self.for_those_given(
            format!(", added AS ({add_changes})"),
            format!(", stored AS ({store_named})"),
        )
    }

    /// A condition: none of the entities has been sent. It also fails for a new id among older ones.
    pub fn are_new(&self) -> String {
        let overlaps = |table| {
            format!(
                "(SELECT TRUE FROM {table} AS e
                  WHERE e.query_id = c.query_id AND e.bucket = c.bucket
                    AND e.last_number >= c.first_number AND e.first_number <= c.last_number LIMIT 1)"
            )
        };
        let has_rows = "(SELECT TRUE FROM hub_entities AS e WHERE e.query_id = c.query_id
             AND entity_number BETWEEN c.first_number AND c.last_number LIMIT 1)";
        let numbers_are_new = format!(
            " AND NOT EXISTS (SELECT 1 FROM changes AS c WHERE {} OR {} OR {has_rows})",
            overlaps("hub_sent_changes"),
            overlaps("hub_sent")
        );
        let names_are_new = format!(" AND {}", has_none_of("named"));
        format!(
            "TRUE{}",
            self.for_those_given(numbers_are_new, names_are_new)
        )
    }

    pub fn bind_to(self, mut statement: Sql) -> Sql {
        for (placeholder, rows) in [("{changes}", self.changes), ("{named}", self.named)] {
            if !rows.is_empty() {
                statement = statement.further_rows(placeholder, rows);
            }
        }
        statement
    }

    fn for_those_given(&self, for_changes: String, for_named: String) -> String {
        let parts = [(&self.changes, for_changes), (&self.named, for_named)];
        let given = parts.into_iter().filter(|(rows, _)| !rows.is_empty());
        given.map(|(_, part)| part).collect()
    }
}
