//! The Datastreams that a key's prefixes name.

use crate::model::sensorthings::EntityId;
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::odata::{Expression, Path, id_batches};

/// A filter that selects no Datastream whose Observations the prefixes do not cover. `None` if they
/// name none at this publisher, or more than one request can.
pub fn datastreams_below(prefixes: &[TopicKey], publisher: &Root) -> Option<Expression> {
    let whole = prefixes.iter().filter(|it| it.resource() == it.as_str());
    let paths: Vec<_> = whole.filter_map(|it| Path::of(publisher, it)).collect();
    let mut conditions = Vec::new();
    for (set, below, member) in [
        ("Things", "Datastreams", "Thing/id"),
        ("Datastreams", "Observations", "id"),
    ] {
        let ids = paths.iter().filter_map(|path| named(path, set, below));
        let mut batches = id_batches(member, ids);
        conditions.extend(batches.next().map(|batch| batch.condition));
        if batches.next().is_some() {
            return None;
        }
    }
    Expression::any(conditions)
}

/// The id in `set(id)` or `set(id)/below`.
fn named<'p>(path: &'p Path, set: &str, below: &str) -> Option<&'p EntityId> {
    let entity = match path.segments() {
        [entity] => entity,
        [entity, rest] if rest.name == below && rest.id.is_none() => entity,
        _ => return None,
    };
    entity.id.as_ref().filter(|_| entity.name == set)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_things_and_datastreams_of_the_publisher_count() {
        let root: Root = "http://a.example/sta".parse().unwrap();
        let mut prefixes = [
            "v1.1/Things(7)",
            "v1.1/Datastreams(3)/Observations",
            "v1.1/Things(8)/Locations",
            "v1.1/Things(8)/Datastreams(5)",
            "v1.1/Datastreams(4)/Observations?$select=result",
            "v1.1/Datastreams(6)/Observations(1)",
        ]
        .map(|path| root.join(path))
        .to_vec();
        let other: Root = "http://b.example/sta".parse().unwrap();
        prefixes.push(other.join("v1.1/Things(9)"));
        let filter = datastreams_below(&prefixes, &root).unwrap();
        assert_eq!(filter.to_string(), "Thing/id eq 7 or id eq 3");
        assert_eq!(datastreams_below(&prefixes[2..], &root), None);
    }
}
