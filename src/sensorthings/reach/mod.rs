//! Keeps a caller with limits from learning of data that it is not granted.
//!
//! From one Datastream a query can go up to its Thing, and down again to all the others. An
//! `$expand` would show them, and a `$filter` would answer questions about them. So only the
//! relations that describe an Observation may be followed. What is not understood is refused, since
//! the publisher may understand it.

mod geometry;
mod infallible;
mod named;

pub use named::NamedStreams;

use super::odata::{Expansion, Expression, Field, Literal, Member, Options, Segment};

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
const IN_FEEDS: [&str; 4] = ["Things", "Datastreams", "MultiDatastreams", "Observations"];
/// What follows one of these in a path is a member of its value, and no relation.
const STRUCTURED: [&str; 15] = [
    "properties",
    "parameters",
    "result",
    "resultQuality",
    "unitOfMeasurement",
    "unitOfMeasurements",
    "multiObservationDataTypes",
    "location",
    "feature",
    "observedArea",
    "metadata",
    "taskingParameters",
    "phenomenonTime",
    "resultTime",
    "validTime",
];

/// The relations that a caller may follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relations {
    OnlyDatastream,
    Describing,
    /// For a caller that has all of a publisher's feeds.
    OfAllFeeds,
    /// For a request with the caller's own account, where the publisher decides.
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overreach {
    #[error("it follows {0:?}")]
    Relation(String),
    #[error("it has the option {0:?}, which is unknown, repeated or malformed")]
    Option(String),
    #[error("the hub does not understand {0:?}")]
    Foreign(String),
    #[error("the hub cannot tell where its path leads")]
    UnknownPath,
    #[error("{part:?} could fail on others' data, and so tell of it; {remedy}")]
    Fallible { part: String, remedy: &'static str },
}

impl Relations {
    fn has(self, name: &str) -> bool {
        let is_describing = DESCRIBING.contains(&name);
        OF_OBSERVATION.contains(&name)
            || match self {
                Self::OnlyDatastream => false,
                Self::Describing => is_describing,
                Self::OfAllFeeds => is_describing || IN_FEEDS.contains(&name),
                Self::Any => true,
            }
    }

    fn check(self, name: &str) -> Result<(), Overreach> {
        if !self.has(name) {
            return Err(Overreach::Relation(name.to_owned()));
        }
        Ok(())
    }

    /// For a path that ends with a property, or with a member of one.
    fn check_property(self, names: &[&str]) -> Result<(), Overreach> {
        // FROST can follow a link in a value, such as `properties/owner.Thing/name`.
        let is_link = |name: &&&str| {
            let mut suffixes = name.split('.').skip(1);
            suffixes.any(|it| it.starts_with(char::is_uppercase))
        };
        if let Some(link) = names.iter().find(is_link) {
            self.check(link)?;
        }
        let outside_values = names.iter().take_while(|name| !STRUCTURED.contains(name));
        for (index, name) in outside_values.enumerate() {
            if index + 1 < names.len() || could_be_relation(name) {
                self.check(name)?;
            }
        }
        Ok(())
    }
}

/// Some servers ignore the case of letters.
fn could_be_relation(name: &str) -> bool {
    name.starts_with(char::is_uppercase) || DOWNWARD.iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// For the segments below a granted prefix. They may lead down, and then up, but not down again.
pub fn check_segments(segments: &[Segment]) -> Result<(), Overreach> {
    let mut rest = segments;
    while let [first, after @ ..] = rest
        && DOWNWARD.contains(&first.name.as_str())
    {
        rest = after;
    }
    while let [first, after @ ..] = rest
        && Relations::Describing.has(&first.name)
    {
        rest = after;
    }
    if let Some(entity) = rest.iter().find(|segment| segment.id.is_some()) {
        return Err(Overreach::Relation(entity.name.clone()));
    }
    let mut names: Vec<_> = rest.iter().map(|segment| segment.name.as_str()).collect();
    names.pop_if(|last| ["$value", "$ref"].contains(last));
    Relations::Describing.check_property(&names)
}

pub fn check_options(options: &Options, allowed: Relations) -> Result<(), Overreach> {
    if let Some(option) = options.foreign.first() {
        return Err(Overreach::Option(option.name.clone()));
    }
    let orderings = options.order_by.iter().map(|ordering| &ordering.by);
    for expression in options.filter.iter().chain(orderings) {
        check_expression(expression, &|names| allowed.check_property(names))?;
    }
    for field in &options.select {
        match field {
            Field::All => {}
            // A relation by itself gives only a link.
            Field::Member(Member(steps)) if steps.len() == 1 => {}
            Field::Member(member) => allowed.check_property(&Vec::from_iter(member.names()))?,
            Field::Foreign(text) => return Err(Overreach::Foreign(text.clone())),
        }
    }
    for expansion in &options.expand {
        match expansion {
            Expansion::Relation(path, options) => {
                path.names().try_for_each(|name| allowed.check(name))?;
                check_options(options, allowed)?;
            }
            Expansion::Foreign(text) => return Err(Overreach::Foreign(text.clone())),
        }
    }
    Ok(())
}

/// For a feed's filter, which may also ask about a Datastream's own Observations.
pub fn check_datastream_filter(filter: &Expression, allowed: Relations) -> Result<(), Overreach> {
    check_expression(filter, &|names| match names {
        ["Observations", of_observation @ ..] => allowed.check_property(of_observation),
        _ => allowed.check_property(names),
    })
}

type PropertyCheck<'c> = dyn Fn(&[&str]) -> Result<(), Overreach> + 'c;

fn check_expression(whole: &Expression, check_property: &PropertyCheck) -> Result<(), Overreach> {
    for part in whole.parts() {
        match part {
            Expression::Member(member) => check_property(&Vec::from_iter(member.names()))?,
            Expression::Literal(literal) => check_literal(literal)?,
            Expression::List(literals) => literals.iter().try_for_each(check_literal)?,
            // Its variable could have the name of a structured property.
            Expression::Any { collection, .. } => {
                check_property(&["any", &collection.to_string()])?
            }
            Expression::Foreign(text) => return Err(Overreach::Foreign(text.clone())),
            _ => {}
        }
    }
    infallible::check(whole)
}

/// Other servers than FROST may see a string end early: where they split a query before they read
/// its values, or take a backslash for an escape.
fn check_literal(literal: &Literal) -> Result<(), Overreach> {
    let written = literal.to_string();
    if written.replace(' ', "").contains("&$") || written.contains("\\'") {
        return Err(Overreach::Foreign(written));
    }
    Ok(())
}
