//! The options of a request or of an expansion, and what they make of some entities.

use serde_json::{Value, json};

use super::archive::Archive;
use super::entity::{Entity, ID, Kind};
use super::filter::Filter;
use super::refusal::Refusal;
use crate::sensorthings::odata::{self, Direction, Field, Options, Ordering, WrittenOption};

/// As deep as `Thing($expand=Locations)`.
const MAX_EXPANSION_DEPTH: usize = 2;

pub struct Query {
    kind: Kind,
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

impl Expansion {
    fn of(parent: Kind, expansion: &odata::Expansion, depth: usize) -> Result<Self, Refusal> {
        let refusal = || Refusal::option("$expand", &expansion.to_string());
        let odata::Expansion::Relation(path, options) = expansion else {
            return Err(refusal());
        };
        let relation = path.to_string();
        let kind = parent.related(&relation).ok_or_else(refusal)?;
        // The Observations of each Observation's Datastream would be millions.
        let is_too_large = kind == Kind::Observation && depth > 0;
        if is_too_large || depth == MAX_EXPANSION_DEPTH {
            return Err(refusal());
        }
        let query = Query::of(kind, options, depth + 1)?;
        Ok(Self { relation, query })
    }
}

impl Query {
    pub fn parse(kind: Kind, options: Vec<(String, String)>) -> Result<Self, Refusal> {
        let written = options
            .into_iter()
            .map(|(name, value)| WrittenOption { name, value });
        Self::of(kind, &Options::of_written(written.collect()), 0)
    }

    /// `depth` is how many expansions it lies within.
    fn of(kind: Kind, options: &Options, depth: usize) -> Result<Self, Refusal> {
        if let Some(option) = options.foreign.first() {
            return Err(Refusal::option(&option.name, &option.value));
        }
        let filter = options.filter.as_ref().map(|filter| {
            Filter::of(kind, filter).ok_or_else(|| match kind {
                Kind::Datastream => Refusal::DatastreamFilter,
                Kind::Observation => Refusal::ObservationFilter,
                _ => Refusal::option("$filter", &filter.to_string()),
            })
        });
        let names: Vec<_> = options.select.iter().map(member_name).collect();
        let expansions = options
            .expand
            .iter()
            .map(|it| Expansion::of(kind, it, depth));
        Ok(Self {
            kind,
            filter: filter.transpose()?,
            is_descending: is_descending(&options.order_by)?,
            skip: options.skip.unwrap_or(0),
            top: options.top.unwrap_or(usize::MAX),
            wants_count: options.count == Some(true),
            select: (!names.is_empty()).then_some(names),
            expansions: expansions.collect::<Result<_, _>>()?,
        })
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

/// Ids and phenomenon times rise together, so the orders by them differ only in their direction.
fn is_descending(order: &[Ordering]) -> Result<bool, Refusal> {
    let is_known = |it: &&Ordering| ["id", "phenomenonTime"].contains(&it.by.to_string().as_str());
    if let Some(other) = order.iter().find(|it| !is_known(it)) {
        return Err(Refusal::option("$orderby", &other.to_string()));
    }
    Ok(order
        .first()
        .is_some_and(|it| it.direction == Direction::Descending))
}

fn member_name(field: &Field) -> String {
    match field.to_string() {
        name if name == "id" => ID.to_owned(),
        name => name,
    }
}
