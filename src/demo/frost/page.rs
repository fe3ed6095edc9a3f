//! Picks the entities of one page of a collection.

use std::cmp::Ordering;

use url::form_urlencoded::byte_serialize;

use super::database::Database;
use super::entity::Entity;
use super::filter::Filter;
use super::kind::Kind;
use super::operand::{PropertyPath, Scalar};
use super::query::{Query, SortKey};
use super::tables::{Collection, Tables};

pub struct Page {
    pub entities: Vec<Entity>,
    /// Only if the query asks for it.
    pub count: Option<usize>,
    /// The escaped query of the next page, if there is one.
    pub next_query: Option<String>,
}

impl Page {
    pub fn of(collection: &Collection, query: &Query, database: &Database) -> Self {
        let tables = &database.tables;
        let options = &database.options;
        let top = query
            .top
            .unwrap_or(options.default_top)
            .min(options.max_top);
        let skip = match query.skip_filter {
            Some(_) => 0,
            None => query.skip,
        };

        let mut page = Self {
            entities: Vec::new(),
            count: None,
            next_query: None,
        };
        if query.count {
            let filter = Filter::All(query.filter.iter().cloned().collect());
            page.count = Some(matching(collection, filter, tables).count());
        }
        if top == 0 {
            return page;
        }
        let mut rest = in_order(collection, query, tables).skip(skip);
        page.entities = rest.by_ref().take(top).collect();
        if rest.next().is_some() {
            page.next_query = Some(next_query(query, &page.entities));
        }
        page
    }
}

fn matching(
    collection: &Collection,
    filter: Filter,
    tables: &Tables,
) -> impl DoubleEndedIterator<Item = Entity> {
    let candidates = tables.members(collection, filter.id_range());
    candidates.filter(move |entity| filter.passes(entity, tables))
}

fn in_order<'t>(
    collection: &'t Collection,
    query: &Query,
    tables: &'t Tables,
) -> Box<dyn Iterator<Item = Entity> + 't> {
    let filters = query.filter.iter().chain(&query.skip_filter);
    let by_id = matching(collection, Filter::All(filters.cloned().collect()), tables);
    if let Some(first) = query.order.first()
        && first.path.is_own_id()
    {
        if first.is_descending {
            return Box::new(by_id.rev());
        }
        return Box::new(by_id);
    }

    // Unless the order names the id, FROST breaks ties between Observations by their time.
    let by_time = SortKey {
        path: PropertyPath::own("phenomenonTime"),
        is_descending: false,
    };
    let mut keys: Vec<&SortKey> = query.order.iter().collect();
    if collection.kind == Kind::Observation && !keys.iter().any(|key| key.path.is_own_id()) {
        keys.push(&by_time);
    }
    let mut rows = Vec::new();
    for entity in by_id {
        let value_of = |key: &&SortKey| key.path.values(&entity, tables).remove(0);
        let values = keys.iter().map(value_of).collect();
        rows.push(Row { entity, values });
    }
    // The sort is stable, so that the id breaks the ties that are left.
    rows.sort_by(|one, other| one.compare(other, &keys));
    Box::new(rows.into_iter().map(|row| row.entity))
}

struct Row {
    entity: Entity,
    /// One for each sort key.
    values: Vec<Scalar>,
}

impl Row {
    fn compare(&self, other: &Self, keys: &[&SortKey]) -> Ordering {
        for (index, key) in keys.iter().enumerate() {
            let mut order = self.values[index].sort_order(&other.values[index]);
            if key.is_descending {
                order = order.reverse();
            }
            if order.is_ne() {
                return order;
            }
        }
        Ordering::Equal
    }
}

/// Only an order by id continues after the last entity. Any other counts from the start, so that
/// a write between two pages shifts the second.
fn next_query(query: &Query, entities: &[Entity]) -> String {
    let mut options = Vec::new();
    if query.top.is_some() {
        options.push(format!("$top={}", entities.len()));
    }
    options.push(format!("$skip={}", query.skip + entities.len()));
    options.extend(query.repeated.iter().cloned());
    if let Some(first) = query.order.first()
        && first.path.is_own_id()
        && let Some(last) = entities.last()
    {
        let operator = if first.is_descending { "lt" } else { "gt" };
        options.push(format!("$skipFilter=(id {operator} {})", last.id));
    }

    let mut escaped = Vec::new();
    for option in &options {
        let (name, value) = option.split_once('=').unwrap();
        let value: String = byte_serialize(value.as_bytes()).collect();
        escaped.push(format!("{name}={value}"));
    }
    escaped.join("&")
}
