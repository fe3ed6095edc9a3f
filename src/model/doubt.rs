//! Why a feed could not judge an Observation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sensorthings::Stream;
use super::word::word_enum;

/// Each is stored with every commit.
const MOST_NAMED: usize = 50;

word_enum! {
    Doubt {
        NoValue = "no_value",
        NotANumber = "not_a_number",
        NoComponent = "no_component",
        NoLimit = "no_limit",
        TooOld = "too_old",
        TooComplex = "too_complex",
    }
}

impl Doubt {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoValue => {
                "its result is null, empty or NaN, or lacks the part that the rule names"
            }
            Self::NotANumber => "its result is no number",
            Self::NoComponent => {
                "its result has several components, and datastreams does not select just one; name \
                 an index, as in result/0"
            }
            Self::NoLimit => "the path that it is compared with leads to nothing, or to no number",
            Self::TooOld => "its phenomenonTime is older than max_age",
            Self::TooComplex => "it is too large or too deep for the rule",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Unjudged {
    /// How many Observations could not be judged, for each reason.
    pub observations: BTreeMap<Doubt, u64>,
    /// Up to 50 of those whose latest value is among them, such as `Datastreams(7)`.
    #[schema(value_type = BTreeMap<String, Doubt>)]
    pub datastreams: BTreeMap<Stream, Doubt>,
}

impl Unjudged {
    pub fn count(&mut self, doubt: Doubt) {
        *self.observations.entry(doubt).or_default() += 1;
    }

    pub fn note_latest(&mut self, stream: &Stream, doubt: Option<Doubt>) {
        self.datastreams.remove(stream);
        if let Some(doubt) = doubt.filter(|_| self.datastreams.len() < MOST_NAMED) {
            self.datastreams.insert(stream.clone(), doubt);
        }
    }
}
