//! The options of a request or of an expansion, and what they make of some entities.

use serde_json::{Value, json};

use super::archive::Archive;
use super::entity::{Entity, ID, Kind};
use super::filter::Filter;
use super::refusal::Refusal;

/// As deep as `Thing($expand=Locations)`.
const MAX_EXPANSION_DEPTH: usize = 2;

pub struct Query {
    kind: Kind,
    /// How many expansions it lies within.
    depth: usize,
    filter: Option<Filter>,
    is_descending: bool,
    skip: usize,
    /// The demo has no page size of its own, and so needs no next links.
    top: usize,
    wants_count: bool,
    /// The names of JSON members. `None` for all.
    select: Option<Vec<String>>,
    expansions: Vec<Expansion>,
}

struct Expansion {
    relation: String,
    query: Query,
}

impl Query {
    pub fn parse(kind: Kind, options: &[(String, String)]) -> Result<Self, Refusal> {
        let mut query = Self::without_options(kind, 0);
        for (name, value) in options {
            query.set(name, value)?;
        }
        Ok(query)
    }

    fn without_options(kind: Kind, depth: usize) -> Self {
        Self {
            kind,
            depth,
            filter: None,
            is_descending: false,
            skip: 0,
            top: usize::MAX,
            wants_count: false,
            select: None,
            expansions: Vec::new(),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let refusal = || Refusal::option(name, value);
        match name {
            "$filter" => {
                let refusal = match self.kind {
                    Kind::Datastream => Refusal::DatastreamFilter,
                    Kind::Observation => Refusal::ObservationFilter,
                    _ => refusal(),
                };
                self.filter = Some(Filter::parse(self.kind, value).ok_or(refusal)?);
            }
            "$orderby" => self.is_descending = is_descending(value).ok_or_else(refusal)?,
            "$skip" => self.skip = value.parse().map_err(|_| refusal())?,
            "$top" => self.top = value.parse().map_err(|_| refusal())?,
            "$count" => self.wants_count = value.parse().map_err(|_| refusal())?,
            "$select" => self.select = Some(value.split(',').map(member_name).collect()),
            "$expand" => {
                for item in split_outside_parentheses(value, ',') {
                    self.add_expansion(item.trim())?;
                }
            }
            _ => return Err(refusal()),
        }
        Ok(())
    }

    /// `item` is as in `Thing` or `Observations($top=1;$select=id)`.
    fn add_expansion(&mut self, item: &str) -> Result<(), Refusal> {
        let refusal = || Refusal::option("$expand", item);
        let (relation, options) = match item.split_once('(') {
            Some((relation, rest)) => (relation, rest.strip_suffix(')').ok_or_else(refusal)?),
            None => (item, ""),
        };
        let kind = self.kind.related(relation).ok_or_else(refusal)?;
        // The Observations of each Observation's Datastream would be millions.
        let is_too_large = kind == Kind::Observation && self.depth > 0;
        if is_too_large || self.depth == MAX_EXPANSION_DEPTH {
            return Err(refusal());
        }
        let mut query = Self::without_options(kind, self.depth + 1);
        for option in split_outside_parentheses(options, ';') {
            let (name, value) = option.split_once('=').ok_or_else(refusal)?;
            query.set(name.trim(), value)?;
        }
        let relation = relation.to_owned();
        self.expansions.push(Expansion { relation, query });
        Ok(())
    }

    /// The body of a reply. The entities come in the order of their ids.
    pub fn answer(&self, entities: Vec<Entity>, archive: &Archive) -> Value {
        let matching = self.matching(entities);
        let mut body = json!({});
        if self.wants_count {
            body["@iot.count"] = matching.len().into();
        }
        body["value"] = self.page(&matching, archive).into();
        body
    }

    fn matching(&self, mut entities: Vec<Entity>) -> Vec<Entity> {
        if let Some(filter) = &self.filter {
            entities.retain(|entity| filter.holds_for(*entity));
        }
        if self.is_descending {
            entities.reverse();
        }
        entities
    }

    fn page(&self, matching: &[Entity], archive: &Archive) -> Vec<Value> {
        let shown = matching.iter().skip(self.skip).take(self.top);
        shown.map(|entity| self.show(*entity, archive)).collect()
    }

    fn show(&self, entity: Entity, archive: &Archive) -> Value {
        let mut json = entity.to_json();
        if let Some(select) = &self.select
            && let Some(members) = json.as_object_mut()
        {
            members.retain(|name, _| select.contains(name));
        }
        for Expansion { relation, query } in &self.expansions {
            let matching = query.matching(entity.related(query.kind, archive));
            let mut page = query.page(&matching, archive);
            let is_to_many = relation.ends_with('s');
            json[relation] = if is_to_many {
                page.into()
            } else {
                page.pop().unwrap_or_default()
            };
        }
        json
    }
}

/// Ids and phenomenon times rise together, so these orders differ only in their direction. `None`
/// for any other.
fn is_descending(order: &str) -> Option<bool> {
    let keys: Vec<_> = order.split(',').map(str::trim).collect();
    match keys[..] {
        ["id" | "id asc" | "phenomenonTime" | "phenomenonTime asc"]
        | ["phenomenonTime asc", "id asc"] => Some(false),
        ["id desc" | "phenomenonTime desc"] | ["phenomenonTime desc", "id desc"] => Some(true),
        _ => None,
    }
}

fn member_name(property: &str) -> String {
    match property.trim() {
        "id" => ID.to_owned(),
        other => other.to_owned(),
    }
}

/// Leaves out empty parts.
fn split_outside_parentheses(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let parts = text.split(move |character| {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        depth == 0 && character == separator
    });
    parts.filter(|part| !part.is_empty())
}
