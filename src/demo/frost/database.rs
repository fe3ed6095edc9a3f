//! Writes, with what FROST and its triggers do beside them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use uuid::Uuid;

use super::entity::{Entity, Id};
use super::kind::{Kind, Relation, is_time};
use super::options::{Ids, Options};
use super::period::Period;
use super::tables::Tables;

#[derive(Default)]
pub struct Database {
    pub options: Options,
    pub tables: Tables,
    /// The entities that have been patched since they were created.
    pub patched: BTreeSet<Entity>,
    last_numbers: BTreeMap<Kind, i64>,
    /// For a Location, the FeatureOfInterest that was made from it.
    generated_features: BTreeMap<Entity, Entity>,
}

impl Database {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn reserve(&mut self, kind: Kind) -> Entity {
        let id = match self.options.ids {
            Ids::Numbers => {
                let last = self.last_numbers.entry(kind).or_default();
                *last += 1;
                Id::Number(*last)
            }
            Ids::Uuids => Id::Text(Uuid::new_v4().to_string()),
            Ids::Text => Id::Text(format!("urn:o'{}", Uuid::new_v4().simple())),
        };
        Entity { kind, id }
    }

    pub fn create(&mut self, kind: Kind, body: &Value) -> Entity {
        let entity = match Id::from_json(&body["@iot.id"]) {
            Some(id) => Entity { kind, id },
            None => self.reserve(kind),
        };
        self.commit(&entity, body);
        entity
    }

    pub fn commit(&mut self, entity: &Entity, body: &Value) {
        self.tables.insert(entity);
        self.write(entity, body);
        if entity.kind == Kind::Observation {
            self.complete_observation(entity);
        }
    }

    pub fn patch(&mut self, entity: &Entity, body: &Value) {
        assert!(self.tables.contains(entity), "there is no {entity}");
        let former_stream = self.stream_of(entity);
        self.write(entity, body);
        self.patched.insert(entity.clone());
        let stream = self.stream_of(entity);
        if stream != former_stream || body.get("phenomenonTime").is_some() {
            for stream in [former_stream, stream].iter().flatten() {
                self.summarise(stream);
            }
        }
    }

    pub fn delete(&mut self, entities: &[Entity]) {
        let streams: BTreeSet<_> = entities
            .iter()
            .filter_map(|it| self.stream_of(it))
            .collect();
        for entity in entities {
            assert!(self.tables.contains(entity), "there is no {entity}");
            self.tables.remove(entity);
        }
        for stream in &streams {
            self.summarise(stream);
        }
    }

    fn write(&mut self, entity: &Entity, body: &Value) {
        for (name, value) in body.as_object().expect("an entity is an object") {
            let relations = entity.kind.relations();
            if let Some(relation) = relations.iter().find(|it| it.name() == name) {
                self.relate(entity, *relation, value);
            } else if is_time(name) && !value.is_null() {
                let period = value.as_str().and_then(Period::parse);
                let period = period.unwrap_or_else(|| panic!("{value} is not a time"));
                self.tables.set(entity, name, json!(period.to_string()));
            } else if name != "@iot.id" {
                let is_known = entity.kind.properties().any(|known| known == name);
                assert!(is_known, "{entity} has no property {name}");
                self.tables.set(entity, name, value.clone());
            }
        }
    }

    /// Replaces the relation's links. What is more than a reference is created first.
    fn relate(&mut self, entity: &Entity, relation: Relation, value: &Value) {
        let kind = relation.target();
        for former in self.tables.linked(entity, kind) {
            self.tables.unlink(entity, &former);
        }
        let bodies = match value {
            Value::Array(bodies) => bodies.as_slice(),
            body => std::slice::from_ref(body),
        };
        for body in bodies {
            let other = match Id::from_json(&body["@iot.id"]) {
                Some(id) => Entity { kind, id },
                None => self.create(kind, body),
            };
            assert!(self.tables.contains(&other), "there is no {other}");
            self.tables.link(entity, &other);
        }
    }

    /// The Datastream or MultiDatastream of an Observation.
    fn stream_of(&self, entity: &Entity) -> Option<Entity> {
        if entity.kind != Kind::Observation {
            return None;
        }
        let datastream = self.tables.first_linked(entity, Kind::Datastream);
        datastream.or_else(|| self.tables.first_linked(entity, Kind::MultiDatastream))
    }

    fn period_of(&self, entity: &Entity) -> Option<Period> {
        Period::parse(self.tables.property(entity, "phenomenonTime")?.as_str()?)
    }

    fn complete_observation(&mut self, observation: &Entity) {
        let stream = self.stream_of(observation);
        let stream = stream.expect("an Observation has a Datastream or a MultiDatastream");
        let period = self.period_of(observation).unwrap_or_else(Period::now);
        let time = json!(period.to_string());
        self.tables.set(observation, "phenomenonTime", time);

        let span = period.spanning(self.period_of(&stream).unwrap_or(period));
        let span = json!(span.as_interval());
        self.tables.set(&stream, "phenomenonTime", span);

        let given = self
            .tables
            .first_linked(observation, Kind::FeatureOfInterest);
        let feature = given.unwrap_or_else(|| self.feature_for(&stream));
        self.tables.link(observation, &feature);
        if self.tables.property(&stream, "observedArea").is_none() {
            let area = self.tables.property(&feature, "feature").cloned();
            self.tables.set(&stream, "observedArea", area.into());
        }
    }

    /// The FeatureOfInterest that stands for the place of the stream's Thing.
    fn feature_for(&mut self, stream: &Entity) -> Entity {
        let thing = self.tables.first_linked(stream, Kind::Thing);
        let location = thing.and_then(|thing| self.tables.first_linked(&thing, Kind::Location));
        let location = location.expect("an Observation has a FeatureOfInterest or a Location");
        if let Some(feature) = self.generated_features.get(&location)
            && self.tables.contains(feature)
        {
            return feature.clone();
        }
        let body = json!({
            "name": self.tables.property(&location, "name"),
            "description": self.tables.property(&location, "description"),
            "encodingType": self.tables.property(&location, "encodingType"),
            "feature": self.tables.property(&location, "location"),
        });
        let feature = self.create(Kind::FeatureOfInterest, &body);
        self.generated_features.insert(location, feature.clone());
        feature
    }

    /// Makes the stream's `phenomenonTime` span those of its Observations.
    fn summarise(&mut self, stream: &Entity) {
        let observations = self.tables.linked(stream, Kind::Observation);
        let periods = observations.iter().filter_map(|it| self.period_of(it));
        let span = periods.reduce(Period::spanning).map(Period::as_interval);
        self.tables.set(stream, "phenomenonTime", json!(span));
    }
}
