//! A selector, as parts of statements.

use crate::log::selector::{Selector, Span};
use crate::store::sql::Sql;

/// Binds what `is_selected` needs, which are a statement's first values.
pub fn bind_selector(statement: Sql, selector: &Selector) -> Sql {
    statement.bind(selector.stem())
}

/// Binds `$1` to `$3`.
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

/// The segment that has the position after this one. Postgres skips partitions by it.
pub fn segment_after(position: &str) -> String {
    format!("(SELECT COALESCE(max(id), 0) FROM hub_segments WHERE after_position <= {position})")
}
