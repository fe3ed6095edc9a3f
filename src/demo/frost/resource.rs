//! Finds what a path names.

use super::dialect::{Dialect, Refusal};
use super::entity::{Entity, Id};
use super::kind::{Kind, Relation};
use super::query::split_outside_brackets;
use super::tables::{Collection, Tables};

pub enum Resource {
    Collection(Collection),
    Entity(Entity),
    Property { entity: Entity, name: &'static str },
}

impl Resource {
    /// `path` is what follows the version, without escapes.
    pub fn find(path: &str, dialect: &Dialect, tables: &Tables) -> Result<Self, Refusal> {
        let mut found = None;
        for segment in split_outside_brackets(path, '/') {
            let (name, key) = segment.split_once('(').unwrap_or((segment, ""));
            let (name, key) = (name.trim(), key.trim());
            let mut resource = match found {
                None => Self::set_named(name, dialect)?,
                Some(Self::Entity(entity)) => Self::below(entity, name, dialect, tables)?,
                Some(_) => return Err(Refusal::not_found()),
            };
            if !key.is_empty() {
                resource = resource
                    .member(key, tables)
                    .ok_or_else(Refusal::not_found)?;
            }
            found = Some(resource);
        }
        found.ok_or_else(Refusal::not_found)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Collection(collection) => collection.kind,
            Self::Entity(entity) | Self::Property { entity, .. } => entity.kind,
        }
    }

    fn set_named(name: &str, dialect: &Dialect) -> Result<Self, Refusal> {
        match dialect.kinds().find(|kind| kind.plural() == name) {
            Some(kind) => Ok(Self::Collection(Collection { kind, parent: None })),
            None => Err(Refusal::NotFound(format!("Unknown EntityType: '{name}'"))),
        }
    }

    fn below(
        entity: Entity,
        name: &str,
        dialect: &Dialect,
        tables: &Tables,
    ) -> Result<Self, Refusal> {
        if let Some(name) = entity.kind.properties().find(|known| *known == name) {
            return Ok(Self::Property { entity, name });
        }
        match dialect.relation(entity.kind, name) {
            Some(Relation::One(kind)) => {
                let linked = tables.first_linked(&entity, kind);
                linked.map(Self::Entity).ok_or_else(Refusal::not_found)
            }
            Some(Relation::Many(kind)) => Ok(Self::Collection(Collection {
                kind,
                parent: Some(entity),
            })),
            None => {
                let kind = entity.kind.singular();
                let message = format!("EntityType {kind} does not have a property: {name}");
                Err(Refusal::NotFound(message))
            }
        }
    }

    /// `key` is an id with its closing parenthesis.
    fn member(&self, key: &str, tables: &Tables) -> Option<Self> {
        let Self::Collection(collection) = self else {
            return None;
        };
        let id = Id::from_literal(key.strip_suffix(')')?)?;
        let id = tables.ids_of(collection).get(&id)?;
        Some(Self::Entity(Entity::new(collection.kind, id)))
    }
}
