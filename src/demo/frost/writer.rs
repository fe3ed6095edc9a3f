//! Writes entities, pages and the landing page as JSON.

use serde_json::{Map, Value, json};

use super::database::Database;
use super::dialect::Dialect;
use super::entity::Entity;
use super::kind::{Kind, Relation};
use super::page::Page;
use super::period::Period;
use super::query::Query;
use super::tables::Collection;

const STANDARD: &str = "http://www.opengis.net/spec/iot_sensing/1.1/req";
const EXTENSIONS: &str = "https://fraunhoferiosb.github.io/FROST-Server/extensions";

/// An entity inside an `$expand` has navigation links only if they are selected.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Top,
    Expanded,
}

pub struct Writer<'w> {
    pub database: &'w Database,
    pub dialect: &'w Dialect,
}

impl Writer<'_> {
    pub fn landing_page(&self) -> Value {
        let root = &self.dialect.root;
        let mut sets = Vec::new();
        for kind in self.dialect.kinds() {
            let name = kind.plural();
            sets.push(json!({"name": name, "url": format!("{root}/{name}")}));
        }
        if root.ends_with("v1.0") {
            return json!({"value": sets});
        }
        let mut conformance = vec![
            format!("{STANDARD}/datamodel"),
            format!("{STANDARD}/receive-updates-via-mqtt/receive-updates"),
            format!("{STANDARD}/request-data"),
            format!("{EXTENSIONS}/MqttExpand.html"),
        ];
        if self.database.options.mqtt_creation && !self.dialect.is_version_2 {
            let creation = "create-observations-via-mqtt/observations-creation";
            conformance.push(format!("{STANDARD}/{creation}"));
        }
        if self.database.options.mqtt_filter {
            conformance.push(format!("{EXTENSIONS}/MqttFilter.html"));
        }
        json!({"value": sets, "serverSettings": {"conformance": conformance}})
    }

    pub fn page(&self, collection: &Collection, query: &Query) -> Value {
        let mut object = Map::new();
        self.add_page(&mut object, collection, query, Level::Top);
        Value::Object(object)
    }

    fn add_page(
        &self,
        object: &mut Map<String, Value>,
        collection: &Collection,
        query: &Query,
        level: Level,
    ) {
        let set = collection.kind.plural();
        let subject = if level == Level::Top { "" } else { set };
        let key = if level == Level::Top { "value" } else { set };
        let page = Page::of(collection, query, self.database);
        if let Some(count) = page.count {
            object.insert(self.dialect.annotation(subject, "count"), json!(count));
        }
        let entities = page.entities.iter().map(|it| self.entity(it, query, level));
        object.insert(key.to_owned(), entities.collect());
        if let Some(next_query) = page.next_query {
            let root = &self.dialect.root;
            let link = match &collection.parent {
                Some(parent) => format!("{root}/{parent}/{set}?{next_query}"),
                None => format!("{root}/{set}?{next_query}"),
            };
            object.insert(self.dialect.annotation(subject, "nextLink"), json!(link));
        }
    }

    pub fn entity(&self, entity: &Entity, query: &Query, level: Level) -> Value {
        let dialect = self.dialect;
        let url = format!("{}/{entity}", dialect.root);
        let mut object = Map::new();
        if query.selects(dialect.self_link()) {
            object.insert(dialect.self_link().to_owned(), json!(url));
        }
        if query.selects("id") {
            object.insert(dialect.id().to_owned(), entity.id.json());
        }
        for name in entity.kind.properties().filter(|name| query.selects(name)) {
            let value = self.property(entity, name);
            let is_mandatory =
                entity.kind == Kind::Observation && matches!(name, "resultTime" | "result");
            if is_mandatory || !value.is_null() {
                object.insert(name.to_owned(), value);
            }
        }
        for expansion in &query.expand {
            self.add_expansion(&mut object, entity, expansion.relation, &expansion.query);
        }
        if level == Level::Top || !query.select.is_empty() {
            for relation in dialect.relations(entity.kind) {
                let name = relation.name();
                if query.selects(name) && self.has_link(entity, relation) {
                    let key = dialect.annotation(name, "navigationLink");
                    object.insert(key, json!(format!("{url}/{name}")));
                }
            }
        }
        Value::Object(object)
    }

    fn has_link(&self, entity: &Entity, relation: Relation) -> bool {
        match relation {
            Relation::One(kind) => self.database.tables.first_linked(entity, kind).is_some(),
            Relation::Many(_) => true,
        }
    }

    fn add_expansion(
        &self,
        object: &mut Map<String, Value>,
        entity: &Entity,
        relation: Relation,
        query: &Query,
    ) {
        match relation {
            Relation::One(kind) => {
                let linked = match self.database.tables.first_linked(entity, kind) {
                    Some(linked) => self.entity(&linked, query, Level::Expanded),
                    // Neither a null nor an absence, as one would expect.
                    None => json!({}),
                };
                object.insert(relation.name().to_owned(), linked);
            }
            Relation::Many(kind) => {
                let parent = Some(entity.clone());
                self.add_page(object, &Collection { kind, parent }, query, Level::Expanded);
            }
        }
    }

    pub fn property(&self, entity: &Entity, name: &str) -> Value {
        let Some(value) = self.database.tables.property(entity, name) else {
            return Value::Null;
        };
        if !self.dialect.is_version_2 || !matches!(name, "phenomenonTime" | "validTime") {
            return value.clone();
        }
        let period = value.as_str().and_then(Period::parse).unwrap();
        let mut time = json!({"start": Period::instant(period.start).to_string()});
        if period.end != period.start {
            time["end"] = json!(Period::instant(period.end).to_string());
        }
        time
    }
}
