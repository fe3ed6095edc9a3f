//! The Datastreams and MultiDatastreams that a key's prefixes name.

use crate::model::sensorthings::StreamKind;
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::odata::{Expression, MAX_ID_CONDITION_BYTES, Operator, Path, Segment};

/// For each kind, a filter that selects just those whose Observations the prefixes cover.
#[derive(Clone, Default)]
pub struct NamedStreams {
    datastreams: Option<Expression>,
    multi_datastreams: Option<Expression>,
}

impl NamedStreams {
    pub fn of(prefixes: &[TopicKey], publisher: &Root) -> Self {
        let whole = prefixes.iter().filter(|it| it.resource() == it.as_str());
        let paths: Vec<_> = whole.filter_map(|it| Path::of(publisher, it)).collect();
        let filter = |kind| Expression::any(paths.iter().filter_map(|it| condition(it, kind)));
        Self {
            datastreams: filter(StreamKind::Datastream),
            multi_datastreams: filter(StreamKind::MultiDatastream),
        }
    }

    /// `None` if they name none of that kind.
    pub fn filter(&self, kind: StreamKind) -> Option<&Expression> {
        match kind {
            StreamKind::Datastream => self.datastreams.as_ref(),
            StreamKind::MultiDatastream => self.multi_datastreams.as_ref(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.datastreams.is_none() && self.multi_datastreams.is_none()
    }

    pub fn fit_in_a_request(&self) -> bool {
        let mut filters = self.datastreams.iter().chain(&self.multi_datastreams);
        filters.all(|it| it.to_string().len() <= MAX_ID_CONDITION_BYTES)
    }
}

/// For a path to a Thing, or to a stream or its Observations, which may lead through a Thing.
fn condition(path: &Path, kind: StreamKind) -> Option<Expression> {
    let has_id = |segment: &Segment, set: &str, member: &str| {
        let id = segment.id.as_ref().filter(|_| segment.name == set)?;
        Some(Expression::compare(member, Operator::Eq, id))
    };
    let of_thing = |segment| has_id(segment, "Things", "Thing/id");
    let of_stream = |segment| has_id(segment, kind.set(), "id");
    let is_observations = |it: &Segment| it.name == "Observations" && it.id.is_none();
    match path.segments() {
        [stream, last] if is_observations(last) => of_stream(stream),
        [entity] => of_thing(entity).or_else(|| of_stream(entity)),
        [thing, stream, rest @ ..] if rest.iter().all(is_observations) && rest.len() <= 1 => {
            Expression::all([of_thing(thing)?, of_stream(stream)?])
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root() -> Root {
        "http://a.example/sta".parse().unwrap()
    }

    #[test]
    fn only_whole_things_and_streams_of_the_publisher_count() {
        let mut prefixes = [
            "v1.1/Things(7)",
            "v1.1/Datastreams(3)/Observations",
            "v1.1/MultiDatastreams(2)",
            "v1.1/Things(8)/Datastreams(5)",
            "v1.1/Things(8)/Locations",
            "v1.1/Things(8)/Datastreams",
            "v1.1/Datastreams(4)/Observations?$select=result",
            "v1.1/Datastreams(6)/Observations(1)",
        ]
        .map(|path| root().join(path))
        .to_vec();
        let other: Root = "http://b.example/sta".parse().unwrap();
        prefixes.push(other.join("v1.1/Things(9)"));
        let named = NamedStreams::of(&prefixes, &root());
        assert_eq!(
            StreamKind::ALL.map(|kind| named.filter(kind).unwrap().to_string()),
            [
                "Thing/id eq 7 or id eq 3 or Thing/id eq 8 and id eq 5",
                "Thing/id eq 7 or id eq 2"
            ]
        );
        assert!(NamedStreams::of(&prefixes[4..], &root()).is_empty());
    }

    #[test]
    fn hundreds_of_things_do_not_fit_in_a_request() {
        let thing = |id| root().join(&format!("v1.1/Things({id})"));
        let things = Vec::from_iter((1000..1200).map(thing));
        assert!(NamedStreams::of(&things[..80], &root()).fit_in_a_request());
        assert!(!NamedStreams::of(&things, &root()).fit_in_a_request());
    }
}
