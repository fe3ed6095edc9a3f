//! Keeps a topic from following relations to data that is not granted.
//!
//! From one Datastream a query can go up to its Thing, and down again to all the others. An
//! `$expand` would show them, and a `$filter` would answer questions about them. So only the
//! relations that describe an Observation may be followed. What is not understood is refused, since
//! the publisher may understand it.

use percent_encoding::percent_decode_str;

use crate::model::sensorthings::{Segment, split_outside_parentheses};
use crate::model::topic::TopicKey;

const OF_OBSERVATION: [&str; 2] = ["Datastream", "MultiDatastream"];
const DESCRIBING: [&str; 6] = [
    "Thing",
    "Locations",
    "Sensor",
    "ObservedProperty",
    "ObservedProperties",
    "FeatureOfInterest",
];
/// These lead from an entity to what belongs to it. A plugin's relation, such as `Projects`, need not.
const DOWNWARD: [&str; 7] = [
    "Things",
    "Datastreams",
    "MultiDatastreams",
    "Observations",
    "HistoricalLocations",
    "TaskingCapabilities",
    "Tasks",
];
/// What follows one of these in a path is a member of its value, and no relation.
const STRUCTURED: [&str; 12] = [
    "properties",
    "parameters",
    "result",
    "resultQuality",
    "unitOfMeasurement",
    "unitOfMeasurements",
    "location",
    "feature",
    "metadata",
    "phenomenonTime",
    "resultTime",
    "validTime",
];
const PLAIN_OPTIONS: [&str; 4] = ["$select", "$top", "$skip", "$count"];
const MAX_DEPTH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relations {
    Describing,
    OnlyDatastream,
}

impl Relations {
    fn has(self, name: &str) -> bool {
        OF_OBSERVATION.contains(&name) || (self == Self::Describing && DESCRIBING.contains(&name))
    }

    fn check(self, name: &str) -> Result<(), Overreach> {
        if !self.has(name) {
            return Err(Overreach::Relation(name.to_owned()));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overreach {
    #[error("it follows {0:?}")]
    Relation(String),
    #[error("it has the option {0:?}")]
    Option(String),
    #[error("the hub cannot tell which relations it follows")]
    Unreadable,
}

/// For the segments below a granted prefix. They may lead down, and then up, but not down again.
pub fn check_path(segments: &[Segment]) -> Result<(), Overreach> {
    let mut has_led_up = false;
    for Segment { name, .. } in segments {
        if Relations::Describing.has(name) {
            has_led_up = true;
            continue;
        }
        let leads_down = !has_led_up && DOWNWARD.contains(&name.as_str());
        if !leads_down && name.starts_with(char::is_uppercase) {
            return Err(Overreach::Relation(name.clone()));
        }
    }
    Ok(())
}

pub fn check_options(topic: &TopicKey, allowed: Relations) -> Result<(), Overreach> {
    for (name, value) in topic.options() {
        let value = percent_decode_str(value).decode_utf8_lossy();
        check_option(name, &value, allowed, 0)?;
    }
    Ok(())
}

/// For a feed's filter, which may also ask about a Datastream's own Observations.
pub fn check_datastream_filter(filter: &str) -> Result<(), Overreach> {
    for path in property_paths(filter)? {
        let path = path.strip_prefix("Observations/").unwrap_or(&path);
        check_property_path(path, Relations::Describing)?;
    }
    Ok(())
}

fn check_option(
    name: &str,
    value: &str,
    allowed: Relations,
    depth: usize,
) -> Result<(), Overreach> {
    // A server that splits the query before it reads the values would see another option here.
    if value.replace(' ', "").contains("&$") || depth > MAX_DEPTH {
        return Err(Overreach::Unreadable);
    }
    match name.trim().to_lowercase().as_str() {
        "$expand" => {
            let mut items = split_outside_parentheses(value, ',');
            items.try_for_each(|item| check_expansion(item.trim(), allowed, depth))
        }
        "$filter" | "$orderby" => {
            let paths = property_paths(value)?;
            paths
                .iter()
                .try_for_each(|it| check_property_path(it, allowed))
        }
        plain if PLAIN_OPTIONS.contains(&plain) && !value.contains(['(', ')', '\'']) => Ok(()),
        _ => Err(Overreach::Option(name.to_owned())),
    }
}

fn check_expansion(item: &str, allowed: Relations, depth: usize) -> Result<(), Overreach> {
    let (relations, options) = item.split_once('(').unwrap_or((item, ")"));
    for relation in relations.split('/') {
        allowed.check(relation.trim())?;
    }
    let options = options.strip_suffix(')').ok_or(Overreach::Unreadable)?;
    for option in split_outside_parentheses(options, ';').filter(|it| !it.trim().is_empty()) {
        let (name, value) = option.split_once('=').ok_or(Overreach::Unreadable)?;
        check_option(name, value, allowed, depth + 1)?;
    }
    Ok(())
}

/// The names and paths in an expression, such as `Thing/name`, without its strings and numbers.
fn property_paths(expression: &str) -> Result<Vec<String>, Overreach> {
    let outside_quotes: Vec<_> = expression.split('\'').step_by(2).collect();
    let code = outside_quotes.join(" 0 ");
    let is_balanced = code.matches('(').count() == code.matches(')').count()
        && expression.matches('\'').count().is_multiple_of(2);
    if !is_balanced || expression.contains("\\'") || code.contains(['"', '\\', '%', '&', ';', '='])
    {
        return Err(Overreach::Unreadable);
    }
    let joined = code.split('/').map(str::trim).collect::<Vec<_>>().join("/");
    let is_in_path = |it: char| it.is_alphanumeric() || "/_.@$".contains(it);
    let mut paths = Vec::new();
    for word in joined.split(|it| !is_in_path(it)) {
        let is_literal = word.starts_with(|it: char| it.is_ascii_digit()) && !word.contains('/');
        if !word.is_empty() && !is_literal {
            paths.push(word.to_owned());
        }
    }
    Ok(paths)
}

fn check_property_path(path: &str, allowed: Relations) -> Result<(), Overreach> {
    let names: Vec<_> = path.split('/').collect();
    let last_index = names.len() - 1;
    let mut is_in_value = false;
    for (index, name) in names.into_iter().enumerate() {
        // FROST can follow a link in a value, such as `properties/owner.Thing/name`.
        let is_link = name
            .split('.')
            .skip(1)
            .any(|it| it.starts_with(char::is_uppercase));
        // A lambda's variable could have the name of a structured property.
        let is_lambda = index > 0 && ["any", "all"].contains(&name.to_lowercase().as_str());
        if is_link || is_lambda {
            return Err(Overreach::Relation(name.to_owned()));
        }
        let is_property = index == last_index && !name.starts_with(char::is_uppercase);
        is_in_value |= STRUCTURED.contains(&name);
        if !is_in_value && !is_property {
            allowed.check(name)?;
        }
    }
    Ok(())
}
