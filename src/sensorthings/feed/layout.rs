//! The topic from which feeds learn whose an Observation is.

use serde::{Deserialize, Serialize};

use crate::model::sensorthings::{StreamKind, Version};
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::odata::{Options, Path};

/// What a publisher's API has, as far as feeds need to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub version: Version,
    /// They are an extension, and a server without it refuses every query that names them.
    pub has_multi_datastreams: bool,
    /// Whether its Observations come with their FeatureOfInterest.
    #[serde(default)]
    pub has_features: bool,
}

impl Layout {
    /// The newer first. Version 2.0 has another data model.
    pub const VERSIONS: [Version; 2] = [Version::V1_1, Version::V1_0];

    pub fn all() -> impl Iterator<Item = Self> {
        let extras = [(false, false), (false, true), (true, false), (true, true)];
        Self::VERSIONS.into_iter().flat_map(move |version| {
            extras.map(|(has_multi_datastreams, has_features)| Self {
                version,
                has_multi_datastreams,
                has_features,
            })
        })
    }

    pub fn kinds(self) -> &'static [StreamKind] {
        if self.has_multi_datastreams {
            &StreamKind::ALL
        } else {
            &[StreamKind::Datastream]
        }
    }

    /// The options with which an Observation says whose it is, and where it was made.
    pub fn options(self) -> Options {
        let expand = |options: Options, kind: &StreamKind| {
            options.expanding(kind.relation(), Options::only_ids())
        };
        let options = self.kinds().iter().fold(Options::default(), expand);
        if !self.has_features {
            return options;
        }
        let place = Options::default().selecting(["id", "name", "encodingType", "feature"]);
        options.expanding("FeatureOfInterest", place)
    }

    /// The one topic that all of a publisher's feeds read. A default FROST publishes on it.
    pub fn source(self, publisher: &Root) -> TopicKey {
        let version = self.version.as_str();
        publisher.join(&format!("{version}/Observations?{}", self.options()))
    }

    pub fn is_source(path: &Path) -> bool {
        path.segments().len() == 1
            && path.is_observations()
            && !path.options.expand.is_empty()
            && Self::all().any(|layout| layout.options() == path.options)
    }
}
