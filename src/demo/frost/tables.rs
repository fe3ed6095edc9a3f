//! The stored entities, and the links between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde_json::{Map, Value};

use super::entity::{Entity, Id};
use super::kind::Kind;

pub type Properties = Map<String, Value>;

static NO_IDS: BTreeSet<Id> = BTreeSet::new();

/// The entities of one kind: all of them, or those that are linked to a parent.
#[derive(Clone, Debug)]
pub struct Collection {
    pub kind: Kind,
    pub parent: Option<Entity>,
}

/// Both ends are included.
#[derive(Default)]
pub struct IdRange {
    pub lowest: Option<Id>,
    pub highest: Option<Id>,
}

#[derive(Default)]
pub struct Tables {
    properties: BTreeMap<Entity, Properties>,
    ids: BTreeMap<Kind, BTreeSet<Id>>,
    /// Each link is held from both of its ends.
    links: BTreeMap<Entity, BTreeMap<Kind, BTreeSet<Id>>>,
}

impl Tables {
    pub fn contains(&self, entity: &Entity) -> bool {
        self.properties.contains_key(entity)
    }

    pub fn property(&self, entity: &Entity, name: &str) -> Option<&Value> {
        self.properties.get(entity)?.get(name)
    }

    pub fn insert(&mut self, entity: &Entity) {
        assert!(!self.contains(entity), "{entity} exists already");
        self.properties.insert(entity.clone(), Properties::new());
        let ids = self.ids.entry(entity.kind).or_default();
        ids.insert(entity.id.clone());
    }

    /// A null removes the property.
    pub fn set(&mut self, entity: &Entity, name: &str, value: Value) {
        let properties = self.properties.get_mut(entity).unwrap();
        if value.is_null() {
            properties.remove(name);
        } else {
            properties.insert(name.to_owned(), value);
        }
    }

    /// Also removes its links, and the entities that cannot exist without it.
    pub fn remove(&mut self, entity: &Entity) {
        for relation in entity.kind.relations() {
            for other in self.linked(entity, relation.target()) {
                self.unlink(entity, &other);
                if other.kind.depends_on(entity.kind) {
                    self.remove(&other);
                }
            }
        }
        self.links.remove(entity);
        self.properties.remove(entity);
        self.ids.entry(entity.kind).or_default().remove(&entity.id);
    }

    pub fn link(&mut self, one: &Entity, other: &Entity) {
        self.links_mut(one, other.kind).insert(other.id.clone());
        self.links_mut(other, one.kind).insert(one.id.clone());
    }

    pub fn unlink(&mut self, one: &Entity, other: &Entity) {
        self.links_mut(one, other.kind).remove(&other.id);
        self.links_mut(other, one.kind).remove(&one.id);
    }

    fn links_mut(&mut self, from: &Entity, to: Kind) -> &mut BTreeSet<Id> {
        let links = self.links.entry(from.clone()).or_default();
        links.entry(to).or_default()
    }

    fn linked_ids(&self, from: &Entity, to: Kind) -> &BTreeSet<Id> {
        let ids = self.links.get(from).and_then(|links| links.get(&to));
        ids.unwrap_or(&NO_IDS)
    }

    pub fn linked(&self, from: &Entity, to: Kind) -> Vec<Entity> {
        let ids = self.linked_ids(from, to);
        ids.iter().map(|id| Entity::new(to, id)).collect()
    }

    pub fn first_linked(&self, from: &Entity, to: Kind) -> Option<Entity> {
        let id = self.linked_ids(from, to).first()?;
        Some(Entity::new(to, id))
    }

    pub fn ids_of(&self, collection: &Collection) -> &BTreeSet<Id> {
        match &collection.parent {
            Some(parent) => self.linked_ids(parent, collection.kind),
            None => self.ids.get(&collection.kind).unwrap_or(&NO_IDS),
        }
    }

    /// In the order of their ids.
    pub fn members(
        &self,
        collection: &Collection,
        range: IdRange,
    ) -> impl DoubleEndedIterator<Item = Entity> {
        let kind = collection.kind;
        let ids = match (&range.lowest, &range.highest) {
            (Some(lowest), Some(highest)) if lowest > highest => NO_IDS.range::<Id, _>(..),
            _ => {
                let lowest = range.lowest.map_or(Bound::Unbounded, Bound::Included);
                let highest = range.highest.map_or(Bound::Unbounded, Bound::Included);
                self.ids_of(collection).range((lowest, highest))
            }
        };
        ids.map(move |id| Entity::new(kind, id))
    }
}
