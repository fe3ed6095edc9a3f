//! A filter that is written for Datastreams, as it is put to MultiDatastreams too.

use crate::model::sensorthings::StreamKind;
use crate::sensorthings::odata::{Expression, Literal, Operator, Step};
use crate::sensorthings::reach::NamedStreams;

const OF_MULTI_DATASTREAMS_ONLY: [&str; 3] = [
    "ObservedProperties",
    "unitOfMeasurements",
    "multiObservationDataTypes",
];
const OF_DATASTREAMS_ONLY: [&str; 1] = ["unitOfMeasurement"];
/// The two sets count their ids apart, and one ObservedProperty would grant the whole result.
const MISLEADING_IN_A_GRANT: [&str; 3] = ["id", "@iot.id", "ObservedProperty"];

/// It selects the streams for which both parts hold.
#[derive(Clone, Default)]
pub struct StreamFilter {
    /// `None` for a reader that may have all.
    pub granted: Option<StreamGrant>,
    /// A feed's `datastreams`.
    pub wanted: Option<Expression>,
}

/// It has the streams that either part selects.
#[derive(Clone, Default)]
pub struct StreamGrant {
    /// A key's `datastreams`.
    pub filter: Option<Expression>,
    pub named: NamedStreams,
}

impl StreamFilter {
    pub fn selects_all(&self) -> bool {
        self.granted.is_none() && self.wanted.is_none()
    }

    pub fn for_kind(&self, kind: StreamKind) -> Option<Expression> {
        let granted = self.granted.as_ref().map(|it| it.for_kind(kind));
        let wanted = self.wanted.as_ref().map(|it| put_to(kind, it));
        Expression::all(granted.into_iter().flatten().chain(wanted))
    }
}

impl StreamGrant {
    /// Conditions that must all hold.
    fn for_kind(&self, kind: StreamKind) -> Vec<Expression> {
        let none = || Expression::compare("id", Operator::Eq, Literal::Null);
        let is_multi = kind == StreamKind::MultiDatastream;
        match (&self.filter, self.named.filter(kind)) {
            (None, None) => vec![none()],
            // The filter stays, so that the publisher still finds its mistakes.
            (Some(filter), None) if is_multi && is_meant_for_datastreams(filter) => {
                vec![put_to(kind, filter), none()]
            }
            (Some(filter), None) => vec![put_to(kind, filter)],
            (Some(filter), Some(named)) if applies_to(kind, filter) => {
                Vec::from_iter(Expression::any([put_to(kind, filter), named.clone()]))
            }
            // The publisher would refuse the filter, and the named ones with it.
            (_, Some(named)) => vec![named.clone()],
        }
    }
}

/// A MultiDatastream has several ObservedProperties, and is selected if any of them fits.
fn put_to(kind: StreamKind, filter: &Expression) -> Expression {
    let mut filter = filter.clone();
    if kind == StreamKind::MultiDatastream {
        filter.rewrite(&mut pluralise_observed_property);
    }
    filter
}

fn pluralise_observed_property(part: &mut Expression) {
    if let Expression::Member(member) = part
        && let [Step::Name(first), _, ..] = member.0.as_mut_slice()
        && first == "ObservedProperty"
    {
        "ObservedProperties".clone_into(first);
    }
}

fn applies_to(kind: StreamKind, filter: &Expression) -> bool {
    match kind {
        StreamKind::Datastream => !names_any(filter, &OF_MULTI_DATASTREAMS_ONLY),
        StreamKind::MultiDatastream => {
            !is_meant_for_datastreams(filter) && !names_any(filter, &OF_DATASTREAMS_ONLY)
        }
    }
}

fn is_meant_for_datastreams(filter: &Expression) -> bool {
    names_any(filter, &MISLEADING_IN_A_GRANT) && !names_any(filter, &OF_MULTI_DATASTREAMS_ONLY)
}

fn names_any(filter: &Expression, names: &[&str]) -> bool {
    filter.parts().into_iter().any(|part| match part {
        Expression::Member(member)
        | Expression::Any {
            collection: member, ..
        } => member
            .names()
            .next()
            .is_some_and(|first| names.contains(&first)),
        _ => false,
    })
}
