//! One listing at the publisher, and the topics that it serves.
//!
//! `Datastreams(1)/Observations` and `Datastreams(2)/Observations` are both read from
//! `Observations`, with each one's Datastream expanded. So the work follows the number of different
//! queries, and not that of topics. A query's id is stored with every entry of the ledger, so a
//! topic must always lead to the same one.

use sha2::{Digest, Sha256};

use crate::model::ledger::QueryId;
use crate::model::sensorthings::{Entity, EntityId, Stream};
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Member, Options, Path, Segment};
use crate::settings::Publisher;

/// The parent's set, the set below it, and the relation that leads back.
const PARENTS: [(&str, &str, &str); 12] = [
    ("Datastreams", "Observations", "Datastream"),
    ("MultiDatastreams", "Observations", "MultiDatastream"),
    ("FeaturesOfInterest", "Observations", "FeatureOfInterest"),
    ("Things", "Datastreams", "Thing"),
    ("Things", "MultiDatastreams", "Thing"),
    ("Things", "HistoricalLocations", "Thing"),
    ("Things", "Locations", "Things"),
    ("Locations", "Things", "Locations"),
    ("Sensors", "Datastreams", "Sensor"),
    ("Sensors", "MultiDatastreams", "Sensor"),
    ("Things", "TaskingCapabilities", "Thing"),
    ("TaskingCapabilities", "Tasks", "TaskingCapability"),
];

/// Why a topic cannot be read from the publisher's API.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfollowable {
    #[error("it is turned off")]
    TurnedOff,
    #[error("it is not a SensorThings collection, nor an entity with its id")]
    NotACollection,
    #[error("it has the option {0}")]
    Option(String),
    #[error("its $select leaves out the id")]
    WithoutId,
}

/// How an entity in the listing finds its topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    ToAll,
    ByOwnId,
    /// By the ids in this relation.
    ByParent(&'static str),
}

#[derive(Clone, Debug)]
pub struct Query {
    pub id: QueryId,
    /// What is listed.
    pub path: Path,
    pub routing: Routing,
}

pub struct Placement {
    pub query: Query,
    /// The id by which the topic is routed.
    pub slot: Option<EntityId>,
}

impl Placement {
    pub fn of(publisher: &Publisher, topic: &TopicKey) -> Result<Self, Unfollowable> {
        let path = publisher.path_of(topic);
        Self::of_path(&publisher.root, path.ok_or(Unfollowable::NotACollection)?)
    }

    fn of_path(root: &Root, mut path: Path) -> Result<Self, Unfollowable> {
        if let Some(option) = path.other_option() {
            return Err(Unfollowable::Option(option));
        }
        let mut routing = Routing::ToAll;
        let mut slot = path
            .resource
            .segments
            .last_mut()
            .and_then(|last| last.id.take());
        if slot.is_some() {
            routing = Routing::ByOwnId;
        } else if let Some(relation) = relation_to_parent(&path) {
            routing = Routing::ByParent(relation);
            slot = path.resource.segments.remove(0).id;
        }
        if !path.is_collection() {
            return Err(Unfollowable::NotACollection);
        }
        let id = query_id(root, &path, routing);
        let query = Query { id, path, routing };
        Ok(Self { query, slot })
    }
}

fn relation_to_parent(path: &Path) -> Option<&'static str> {
    let [Segment { name, id: Some(_) }, set] = path.segments() else {
        return None;
    };
    let is_this = |it: &&(&str, &str, &str)| it.0 == name && it.1 == set.name;
    let (_, _, relation) = PARENTS.iter().find(is_this)?;
    // A relation can be expanded only once, so the topic's own expansion has to show the id.
    let mut own = path.options.expansions_of(relation);
    own.all(shows_ids).then_some(relation)
}

fn shows_ids((path, options): (&Member, &Options)) -> bool {
    let shape = Options {
        select: options.select.clone(),
        expand: options.expand.clone(),
        ..Options::default()
    };
    let options_are_of_a_later_relation = path.0.len() > 1;
    options_are_of_a_later_relation || (*options == shape && options.selects("id"))
}

fn query_id(root: &Root, path: &Path, routing: Routing) -> QueryId {
    let routing = match routing {
        Routing::ToAll => "",
        Routing::ByOwnId => "id",
        Routing::ByParent(relation) => relation,
    };
    let parts = serde_json::json!([
        root.as_str(),
        path.version().as_str(),
        path.resource.below_version(),
        routing,
        path.written_value("$filter"),
        path.written_value("$select"),
        path.written_value("$expand"),
    ]);
    let digest = Sha256::digest(parts.to_string());
    let mut first_bytes = [0; 8];
    first_bytes.copy_from_slice(&digest[..8]);
    QueryId(i64::from_be_bytes(first_bytes))
}

impl Query {
    /// As in `Observations`.
    pub fn set(&self) -> &str {
        &self.path.last().name
    }

    pub fn selects(&self, property: &str) -> bool {
        self.path.options.selects(property)
    }

    pub fn expands(&self, relation: &str) -> bool {
        self.path.options.expansions_of(relation).next().is_some()
    }

    /// Whose Observation it is, if this is the query that feeds read.
    pub fn stream_of(&self, entity: &Entity<'_>) -> Option<Stream> {
        self.is_source_of_feeds().then(|| Stream::of(entity))?
    }

    fn is_source_of_feeds(&self) -> bool {
        self.routing == Routing::ToAll && Layout::is_source(&self.path)
    }

    /// Whether it has options that a subscriber chose.
    pub fn is_made_up(&self) -> bool {
        self.has_options() && !self.is_source_of_feeds()
    }

    pub fn has_options(&self) -> bool {
        !self.path.options.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(below_version: &str) -> Result<Placement, Unfollowable> {
        let root: Root = "http://a.example/sta".parse().unwrap();
        let topic = TopicKey::of_url(&format!("{root}/v1.1/{below_version}")).unwrap();
        Placement::of_path(&root, Path::of(&root, &topic).unwrap())
    }

    fn id(below_version: &str) -> QueryId {
        place(below_version).unwrap().query.id
    }

    #[test]
    fn topics_that_differ_only_in_their_parent_share_a_query() {
        let first = id("Datastreams(1)/Observations?$select=id&$filter=result gt 1");
        let second = id("Datastreams('b')/Observations?$filter=result gt 1&$select=id");
        assert_eq!(first, second);
        assert_ne!(first, id("Datastreams(1)/Observations?$select=id"));
        assert_ne!(id("Observations"), id("Datastreams(1)/Observations"));
        assert_eq!(id("Things(1)"), id("Things(2)"));
        assert_ne!(id("Things(1)"), id("Things"));
    }

    #[test]
    fn a_topic_whose_expansion_hides_its_parent_is_listed_by_itself() {
        let routing = |expand: &str| {
            let topic = format!("Datastreams(1)/Observations?$expand={expand}");
            place(&topic).unwrap().query.routing
        };
        for shown in [
            "Datastream/Thing",
            "Datastream($select=name,id;$expand=Thing($select=name))",
            "FeatureOfInterest($select=name)",
        ] {
            assert_eq!(routing(shown), Routing::ByParent("Datastream"), "{shown}");
        }
        assert_eq!(routing("Datastream($select=name)"), Routing::ToAll);
    }

    #[test]
    fn a_property_or_a_single_relation_cannot_be_listed() {
        for topic in ["Things(1)/name", "Datastreams(1)/Thing"] {
            assert_eq!(place(topic).err(), Some(Unfollowable::NotACollection));
        }
    }
}
