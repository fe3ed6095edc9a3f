//! What a GET is answered with, and what the broker sends on a topic.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::database::Database;
use super::dialect::{Dialect, Refusal};
use super::entity::Entity;
use super::kind::Relation;
use super::query::Query;
use super::resource::Resource;
use super::writer::{Level, Writer};

/// A request's target below the service's root, or a topic, taken apart and unescaped.
struct Target {
    dialect: Dialect,
    /// What follows the version.
    path: String,
    options: Vec<String>,
}

impl Target {
    fn parse(database: &Database, root: &str, text: &str) -> Result<Self, Refusal> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let (version, path) = path.split_once('/').unwrap_or((path, ""));
        let options = query.split('&').filter(|option| !option.is_empty());
        Ok(Self {
            dialect: Dialect::new(root, version, &database.options)?,
            path: unescaped(path.trim_end_matches('/')),
            options: options.map(unescaped).collect(),
        })
    }
}

pub fn unescaped(text: &str) -> String {
    let with_spaces = text.replace('+', " ");
    let decoded = percent_decode_str(&with_spaces).decode_utf8_lossy();
    decoded.into_owned()
}

/// `target` is as in `v1.1/Things?$top=1`.
pub fn get(database: &Database, root: &str, target: &str) -> Result<Value, Refusal> {
    let target = Target::parse(database, root, target)?;
    let dialect = &target.dialect;
    let writer = Writer { database, dialect };
    if target.path.is_empty() {
        return Ok(writer.landing_page());
    }
    let resource = Resource::find(&target.path, dialect, &database.tables)?;
    let query = Query::parse(&target.options, resource.kind(), dialect)?;
    Ok(match resource {
        Resource::Collection(collection) => writer.page(&collection, &query),
        Resource::Entity(entity) => writer.entity(&entity, &query, Level::Top),
        Resource::Property { entity, name } => json!({name: writer.property(&entity, name)}),
    })
}

/// `None` if a write of the entity causes no message on the topic.
pub fn message(
    database: &Database,
    root: &str,
    entity: &Entity,
    topic: &str,
) -> Result<Option<Value>, Refusal> {
    let tables = &database.tables;
    // A message has the links of the version through which the entity was written.
    let topic = topic.replacen("v1.0/", "v1.1/", 1);
    let target = Target::parse(database, root, &topic)?;
    let dialect = &target.dialect;
    let resource = Resource::find(&target.path, dialect, tables)?;
    let query = Query::parse(&target.options, resource.kind(), dialect)?;
    if resource.kind() != entity.kind {
        return Ok(None);
    }

    let is_on_topic = match &resource {
        Resource::Collection(collection) => tables.ids_of(collection).contains(&entity.id),
        Resource::Entity(named) | Resource::Property { entity: named, .. } => {
            named == entity && (dialect.is_version_2 || target.options.is_empty())
        }
    };
    let passes = match &query.filter {
        Some(filter) => database.options.mqtt_filter && filter.passes(entity, tables),
        None => true,
    };
    let is_paged = query.top.is_some() || query.skip > 0 || query.count || !query.order.is_empty();
    if !is_on_topic || !passes || is_paged {
        return Ok(None);
    }
    let writer = Writer { database, dialect };
    Ok(Some(match resource {
        Resource::Property { name, .. } => json!({name: writer.property(entity, name)}),
        _ => entity_in_message(&writer, entity, &query),
    }))
}

/// With an `$expand`, a message lacks the links to those single entities that are not expanded.
fn entity_in_message(writer: &Writer, entity: &Entity, query: &Query) -> Value {
    let mut message = writer.entity(entity, query, Level::Top);
    if query.expand.is_empty() {
        return message;
    }
    let members = message.as_object_mut().unwrap();
    for relation in entity.kind.relations() {
        if matches!(relation, Relation::One(_)) && !members.contains_key(relation.name()) {
            members.shift_remove(&writer.dialect.annotation(relation.name(), "navigationLink"));
        }
    }
    message
}
