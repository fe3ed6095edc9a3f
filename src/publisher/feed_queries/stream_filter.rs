//! A filter that is written for Datastreams, as it is put to MultiDatastreams too.

use crate::model::sensorthings::StreamKind;
use crate::sensorthings::odata::{Expression, Literal, Operator, Step};

const OF_MULTI_DATASTREAMS_ONLY: [&str; 3] = [
    "ObservedProperties",
    "unitOfMeasurements",
    "multiObservationDataTypes",
];
/// The two sets count their ids apart, and one ObservedProperty would grant the whole result.
const MISLEADING_IN_A_GRANT: [&str; 3] = ["id", "@iot.id", "ObservedProperty"];

/// It selects the streams for which both parts hold.
#[derive(Clone, Default)]
pub struct StreamFilter {
    /// A key's `datastreams`.
    pub granted: Option<Expression>,
    /// A feed's `datastreams`.
    pub wanted: Option<Expression>,
}

impl StreamFilter {
    pub fn selects_all(&self) -> bool {
        self.granted.is_none() && self.wanted.is_none()
    }

    /// A MultiDatastream has several ObservedProperties, and is wanted if any of them fits.
    pub fn for_kind(&self, kind: StreamKind) -> Option<Expression> {
        let mut parts: Vec<_> = self.granted.iter().chain(&self.wanted).cloned().collect();
        if kind == StreamKind::MultiDatastream {
            for part in &mut parts {
                part.rewrite(&mut pluralise_observed_property);
            }
            if self.granted.as_ref().is_some_and(is_meant_for_datastreams) {
                // The other parts stay, so that the publisher still finds their mistakes.
                parts.push(Expression::compare("id", Operator::Eq, Literal::Null));
            }
        }
        Expression::all(parts)
    }
}

fn pluralise_observed_property(part: &mut Expression) {
    if let Expression::Member(member) = part
        && let [Step::Name(first), _, ..] = member.0.as_mut_slice()
        && first == "ObservedProperty"
    {
        "ObservedProperties".clone_into(first);
    }
}

fn is_meant_for_datastreams(filter: &Expression) -> bool {
    let names_any = |names: [&str; 3]| {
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
    };
    names_any(MISLEADING_IN_A_GRANT) && !names_any(OF_MULTI_DATASTREAMS_ONLY)
}
