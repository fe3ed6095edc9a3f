//! Which collection and which view a topic belongs to.
//!
//! All topics of Observations share one ledger, and so do those that differ only in their parent or
//! in what they expand. So the work follows the publisher's events, and not the hub's topics. The ids
//! are stored, so a topic must always lead to the same ones.

use sha2::{Digest, Sha256};

use super::protocol::{CollectionSpec, Filter, ViewSpec};
use super::scope::Parent;
use crate::model::sensorthings::{EntityId, StreamKind, Version};
use crate::model::sent::{CollectionId, QueryId};
use crate::model::topic::Root;
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Expression, Member, Operator, Options, Path, Resource, Segment};

const OBSERVATIONS: &str = "Observations";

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
    #[error("it does not name SensorThings entities")]
    NoEntities,
    #[error("it has the option {0}")]
    Option(String),
    #[error("its messages leave out the id")]
    WithoutId,
}

/// What gives an entity its parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    ToAll,
    ByOwnId,
    /// The ids in this relation.
    ByParent(&'static str),
    /// An Observation's Datastream or MultiDatastream.
    ByStream,
}

/// What is asked of the publisher, but for the keys.
#[derive(Clone, Debug)]
pub struct Query {
    pub resource: Resource,
    pub options: Options,
    pub routing: Routing,
}

/// What the topics of one view share.
#[derive(Debug)]
pub struct Placement {
    pub view: ViewSpec,
    pub of_view: Query,
    pub collection: CollectionSpec,
    pub of_collection: Query,
    /// Why a message on its topics cannot be held against the API.
    pub opacity: Option<Unfollowable>,
}

impl Placement {
    /// Whether a forged message could be found out afterwards. That takes an id. And what is
    /// expanded may have changed by then, as the place of a bus does.
    pub fn can_confirm_messages(&self) -> bool {
        self.opacity.is_none() && !self.view.has_expansions
    }
}

impl Query {
    pub fn version(&self) -> Version {
        self.resource.version
    }

    /// As in `Observations`.
    pub fn set(&self) -> &str {
        self.resource.segments.last().map_or("", |last| &last.name)
    }

    pub fn is_observations(&self) -> bool {
        self.set() == OBSERVATIONS
    }
}

/// Also gives the parent by which the topic is routed.
pub fn place(root: &Root, path: Path) -> Result<(Placement, Option<Parent>), Unfollowable> {
    let paging = ["$orderby", "$count", "$skip", "$top"];
    if let Some(option) = paging
        .into_iter()
        .find(|it| path.written_value(it).is_some())
    {
        return Err(Unfollowable::Option(option.to_owned()));
    }
    let mut path = as_entities(path).ok_or(Unfollowable::NoEntities)?;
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
        return Err(Unfollowable::NoEntities);
    }
    let shows_stream = routing == Routing::ToAll && Layout::is_source(&path);
    let foreign = path.options.foreign.first().map(|it| it.standard_name());
    let mut view = ViewSpec {
        id: QueryId(query_id(root, &path, routing)),
        filter: if foreign.is_some() {
            Filter::Dependent
        } else {
            Filter::None
        },
        is_narrower: foreign.is_some(),
        has_expansions: !path.options.expand.is_empty() && !shows_stream,
        shows_stream,
        is_custom: (!path.options.is_empty() && !shows_stream) || path.segments().len() > 1,
    };
    let has_id = path.options.selects("id");
    let opacity = foreign
        .map(Unfollowable::Option)
        .or((!has_id).then_some(Unfollowable::WithoutId));
    let mut of_view = Query {
        resource: path.resource,
        options: path.options,
        routing: if shows_stream {
            Routing::ByStream
        } else {
            routing
        },
    };
    let mut parent = slot.map(|id| parent_by(routing, id));

    // Before a parent's condition is added, which the ledger can judge by itself.
    let filter = filter_of(of_view.options.filter.as_ref());
    let of_collection = match share_observations(&mut of_view, &mut parent) {
        Some(routing) => {
            view.is_narrower |= !of_view.options.select.is_empty();
            Query {
                resource: of_view.resource.clone(),
                options: Options::default(),
                routing,
            }
        }
        None => Query {
            options: Options {
                filter: of_view.options.filter.clone(),
                select: of_view.options.select.clone(),
                ..Options::default()
            },
            ..of_view.clone()
        },
    };
    if of_collection.options.filter.is_none() {
        view.filter = view.filter.max(filter);
    }
    let is_below_others = of_collection.resource.segments.len() > 1;
    let collection = CollectionSpec {
        id: collection_id(root, &of_collection),
        is_observations: of_collection.is_observations(),
        is_filtered: is_below_others || of_collection.options.filter.is_some(),
        is_custom: is_below_others || !of_collection.options.is_empty(),
    };
    Ok((
        Placement {
            view,
            of_view,
            collection,
            of_collection,
            opacity,
        },
        parent,
    ))
}

pub fn parent_by(routing: Routing, id: EntityId) -> Parent {
    match routing {
        Routing::ByParent("MultiDatastream") => Parent::MultiDatastream(id),
        _ => Parent::Of(id),
    }
}

/// The set that a relation leads to.
pub fn set_of(relation: &str) -> String {
    match relation.strip_suffix('y') {
        _ if relation == "FeatureOfInterest" => "FeaturesOfInterest".to_owned(),
        _ if relation.ends_with('s') => relation.to_owned(),
        Some(stem) => format!("{stem}ies"),
        None => format!("{relation}s"),
    }
}

/// Says a property as a `$select`, and a relation to one entity as a `$filter`.
fn as_entities(mut path: Path) -> Option<Path> {
    let mut added = Vec::new();
    let segments = &mut path.resource.segments;
    segments.pop_if(|last| last.name == "$value");
    if let Some(property) = segments.pop_if(|last| !last.is_relation()) {
        let name = if property.name == "$ref" {
            "@iot.selfLink"
        } else {
            &property.name
        };
        added.push(("$select", name.to_owned()));
    }
    if !path.last().is_relation() || (!added.is_empty() && !path.written.is_empty()) {
        return None;
    }
    if !path.is_collection() && path.last().id.is_none() {
        let start = path.segments().iter().rposition(|it| it.id.is_some())?;
        let (last, before) = path.segments()[start..].split_last()?;
        let back: Vec<_> = before.iter().rev().map(|it| set_of(&it.name)).collect();
        let id = before.first()?.id.as_ref()?;
        let condition = Expression::compare(&format!("{}/id", back.join("/")), Operator::Eq, id);
        added.push(("$filter", condition.to_string()));
        path.resource = Resource::set(path.version(), &set_of(&last.name));
    }
    Some(path.with_options(added))
}

fn relation_to_parent(path: &Path) -> Option<&'static str> {
    let [parent, set] = path.segments() else {
        return None;
    };
    let relation = relation_between(parent, set)?;
    // A relation can be expanded only once, so the topic's own expansion has to show the id.
    let mut own = path.options.expansions_of(relation);
    own.all(shows_ids).then_some(relation)
}

fn relation_between(parent: &Segment, set: &Segment) -> Option<&'static str> {
    let is_this = |it: &&(&str, &str, &str)| it.0 == parent.name && it.1 == set.name;
    Some(
        PARENTS
            .iter()
            .find(is_this)
            .filter(|_| parent.id.is_some())?
            .2,
    )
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

/// Makes it a query of the set of all Observations if it can be one, and says how that is routed. Like
/// a broker, it goes by the last id in the path.
fn share_observations(query: &mut Query, parent: &mut Option<Parent>) -> Option<Routing> {
    if !query.is_observations() {
        return None;
    }
    let mut routing = query.routing;
    if let [.., above, set] = &query.resource.segments[..] {
        if routing == Routing::ToAll {
            let relation = relation_between(above, set)?;
            let id = above.id.clone()?;
            let condition = Expression::compare(&format!("{relation}/id"), Operator::Eq, &id);
            query.options = query.options.clone().filtered([condition]);
            routing = Routing::ByParent(relation);
            *parent = Some(parent_by(routing, id));
        }
        query.resource = Resource::set(query.version(), OBSERVATIONS);
    }
    Some(match routing {
        Routing::ToAll | Routing::ByParent("Datastream" | "MultiDatastream") => Routing::ByStream,
        other => other,
    })
}

fn filter_of(filter: Option<&Expression>) -> Filter {
    let Some(filter) = filter else {
        return Filter::None;
    };
    let streams = StreamKind::ALL.map(StreamKind::relation);
    let is_own = |part: &Expression| match part {
        Expression::Member(member) => match Vec::from_iter(member.names())[..] {
            [relation, "id" | "@iot.id"] if streams.contains(&relation) => true,
            [first, ..] => !first.starts_with(char::is_uppercase),
            [] => true,
        },
        Expression::Call(name, _) => name != "now",
        Expression::Any { .. } | Expression::Foreign(_) => false,
        _ => true,
    };
    if filter.parts().into_iter().all(is_own) {
        Filter::Own
    } else {
        Filter::Dependent
    }
}

fn query_id(root: &Root, path: &Path, routing: Routing) -> i64 {
    let mut parts = vec![
        Some(root.as_str().to_owned()),
        Some(path.version().as_str().to_owned()),
        Some(path.resource.below_version()),
        Some(name_of(routing).to_owned()),
    ];
    let shape = ["$filter", "$select", "$expand"];
    parts.extend(shape.map(|name| path.written_value(name).map(str::to_owned)));
    let foreign = path.options.foreign.iter();
    parts.extend(foreign.map(|it| Some(format!("{}={}", it.name, it.value))));
    id_of(&serde_json::json!(parts))
}

fn collection_id(root: &Root, query: &Query) -> CollectionId {
    let (resource, options) = (query.resource.to_string(), query.options.to_string());
    CollectionId(id_of(&serde_json::json!([
        root.as_str(),
        resource,
        options,
        name_of(query.routing)
    ])))
}

fn name_of(routing: Routing) -> &'static str {
    match routing {
        Routing::ToAll => "",
        Routing::ByOwnId => "id",
        Routing::ByParent(relation) => relation,
        Routing::ByStream => "stream",
    }
}

fn id_of(parts: &serde_json::Value) -> i64 {
    let digest = Sha256::digest(parts.to_string());
    let mut first_bytes = [0; 8];
    first_bytes.copy_from_slice(&digest[..8]);
    i64::from_be_bytes(first_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::topic::TopicKey;

    fn try_placing(below_version: &str) -> Result<Placement, Unfollowable> {
        let root: Root = "http://a.example/sta".parse().unwrap();
        let topic = TopicKey::of_url(&format!("{root}/v1.1/{below_version}")).unwrap();
        Ok(place(&root, Path::of(&root, &topic).unwrap())?.0)
    }

    fn placed(below_version: &str) -> Placement {
        try_placing(below_version).unwrap()
    }

    #[test]
    fn topics_that_differ_only_in_their_parent_share_a_view() {
        let id = |topic| placed(topic).view.id;
        let first = id("Datastreams(1)/Observations?$select=id&$filter=result gt 1");
        let second = id("Datastreams('b')/Observations?$filter=result gt 1&$select=id");
        assert_eq!(first, second);
        assert_ne!(first, id("Datastreams(1)/Observations?$select=id"));
        assert_ne!(id("Observations"), id("Datastreams(1)/Observations"));
        assert_eq!(id("Things(1)"), id("Things(2)"));
        assert_ne!(id("Things(1)"), id("Things"));
    }

    #[test]
    fn no_option_gives_observations_a_ledger_of_their_own() {
        for (topic, filter) in [
            (
                "MultiDatastreams(1)/Observations?$select=result",
                Filter::None,
            ),
            (
                "Observations?$filter=result gt 1 and Datastream/id eq 2",
                Filter::Own,
            ),
            ("Things(1)/Datastreams(2)/Observations", Filter::None),
            (
                "Datastreams(1)/Observations?$expand=Datastream($select=name)",
                Filter::None,
            ),
            (
                "Observations?$filter=Datastream/name eq 'a'",
                Filter::Dependent,
            ),
            (
                "Observations?$filter=phenomenonTime lt now()",
                Filter::Dependent,
            ),
            ("Observations?$resultMetadata=none", Filter::Dependent),
        ] {
            assert_eq!(
                placed(topic).collection,
                placed("Observations").collection,
                "{topic}"
            );
            assert_eq!(placed(topic).view.filter, filter, "{topic}");
        }
    }

    #[test]
    fn a_property_and_a_single_relation_are_asked_for_as_entities() {
        for (topic, query) in [
            ("Things(1)/name/$value", "v1.1/Things?$select=name"),
            (
                "Datastreams(1)/ObservedProperty",
                "v1.1/ObservedProperties?$filter=Datastreams/id eq 1",
            ),
            (
                "Observations(5)/Datastream/Thing/name",
                "v1.1/Things?$filter=Datastreams/Observations/id eq 5&$select=name",
            ),
        ] {
            let Query {
                resource, options, ..
            } = placed(topic).of_view;
            assert_eq!(format!("{resource}?{options}"), query);
        }
        let part = try_placing("Things(1)/properties/owner");
        assert_eq!(part.err(), Some(Unfollowable::NoEntities));
    }
}
