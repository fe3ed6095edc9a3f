//! Reads the options of a request, or those inside an `$expand`.

use std::str::FromStr;

use super::dialect::{Dialect, Refusal};
use super::filter::Filter;
use super::filter_parser::parse_filter;
use super::kind::{Kind, Relation};
use super::operand::PropertyPath;

pub struct SortKey {
    pub path: PropertyPath,
    pub is_descending: bool,
}

pub struct Expansion {
    pub relation: Relation,
    pub query: Query,
}

#[derive(Default)]
pub struct Query {
    pub filter: Option<Filter>,
    /// A next link has it. It takes the place of `skip`, and does not narrow the count.
    pub skip_filter: Option<Filter>,
    pub order: Vec<SortKey>,
    pub top: Option<usize>,
    pub skip: usize,
    pub count: bool,
    /// The id is spelled `id`. Empty if there is no `$select`.
    pub select: Vec<String>,
    pub expand: Vec<Expansion>,
    /// The options that a next link repeats, as `name=value` without escapes.
    pub repeated: Vec<String>,
}

impl Query {
    /// Each option is `name=value`, without escapes.
    pub fn parse(
        options: impl IntoIterator<Item: AsRef<str>>,
        kind: Kind,
        dialect: &Dialect,
    ) -> Result<Self, Refusal> {
        let mut query = Self::default();
        for option in options {
            query.add(option.as_ref(), kind, dialect)?;
        }
        Ok(query)
    }

    fn add(&mut self, option: &str, kind: Kind, dialect: &Dialect) -> Result<(), Refusal> {
        let Some((name, value)) = option.split_once('=') else {
            return Err(Refusal::invalid_query(option));
        };
        match name {
            "$filter" => self.filter = Some(parse_filter(value, kind, dialect)?),
            "$skipFilter" => self.skip_filter = Some(parse_filter(value, kind, dialect)?),
            "$top" => self.top = Some(parse_plain(value)?),
            "$skip" => self.skip = parse_plain(value)?,
            "$count" => self.count = parse_plain(value)?,
            "$orderby" => {
                for key in split_outside_brackets(value, ',') {
                    self.order.push(parse_sort_key(key, kind, dialect)?);
                }
            }
            "$select" => {
                for name in split_outside_brackets(value, ',') {
                    self.select.push(parse_selected(name, kind, dialect)?);
                }
            }
            "$expand" => {
                for expansion in split_outside_brackets(value, ',') {
                    self.add_expansion(expansion, kind, dialect)?;
                }
            }
            _ => return Err(Refusal::invalid_query(name)),
        }
        if !matches!(name, "$top" | "$skip" | "$skipFilter") {
            self.repeated.push(option.to_owned());
        }
        Ok(())
    }

    /// `A/B(options)` means `A($expand=B(options))`, and two expansions of `A` are one.
    fn add_expansion(&mut self, text: &str, kind: Kind, dialect: &Dialect) -> Result<(), Refusal> {
        let (name, rest) = text.split_at(text.find(['/', '(']).unwrap_or(text.len()));
        let Some(relation) = dialect.relation(kind, name) else {
            let kind = kind.singular();
            let message = format!("Unknown path '{name}' in expand on entity type {kind}");
            return Err(Refusal::BadRequest(message));
        };
        let known = self.expand.iter().position(|it| it.relation == relation);
        let index = known.unwrap_or(self.expand.len());
        if known.is_none() {
            let query = Self::default();
            self.expand.push(Expansion { relation, query });
        }

        let inner = &mut self.expand[index].query;
        if let Some(deeper) = rest.strip_prefix('/') {
            inner.add(&format!("$expand={deeper}"), relation.target(), dialect)?;
        } else if let Some(options) = rest.strip_prefix('(') {
            let options = options.strip_suffix(')');
            let options = options.ok_or_else(|| Refusal::invalid_query(text))?;
            for option in split_outside_brackets(options, ';') {
                inner.add(option, relation.target(), dialect)?;
            }
        }
        Ok(())
    }

    pub fn selects(&self, name: &str) -> bool {
        self.select.is_empty() || self.select.iter().any(|selected| selected == name)
    }
}

fn parse_plain<T: FromStr>(value: &str) -> Result<T, Refusal> {
    value.parse().map_err(|_| Refusal::invalid_query(value))
}

fn parse_sort_key(text: &str, kind: Kind, dialect: &Dialect) -> Result<SortKey, Refusal> {
    let (path, direction) = text.split_once(' ').unwrap_or((text, "asc"));
    if !matches!(direction, "asc" | "desc") {
        return Err(Refusal::invalid_query(direction));
    }
    Ok(SortKey {
        path: PropertyPath::parse(path, kind, dialect)?,
        is_descending: direction == "desc",
    })
}

fn parse_selected(name: &str, kind: Kind, dialect: &Dialect) -> Result<String, Refusal> {
    if dialect.is_id(name) {
        return Ok("id".to_owned());
    }
    // Of `Datastream/id`, FROST gives only the link to the Datastream.
    let (first, _) = name.split_once('/').unwrap_or((name, ""));
    if dialect.relation(kind, first).is_some() {
        return Ok(first.to_owned());
    }
    if name == dialect.self_link() || kind.properties().any(|known| known == name) {
        return Ok(name.to_owned());
    }
    let kind = kind.singular();
    let message = format!("Invalid property '{name}' found in select, for entity type {kind}");
    Err(Refusal::BadRequest(message))
}

/// A separator between parentheses or quotes does not count. The parts are trimmed.
pub fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut is_quoted = false;
    for (index, character) in text.char_indices() {
        match character {
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            _ if character == separator && depth == 0 => {
                parts.push(text[start..index].trim());
                start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}
