//! Which Observations a history is of, and in what shape. The rest of the module knows no topics,
//! so whatever can be said as a `Scope` can have a history.

use std::sync::Arc;

use crate::core::Core;
use crate::model::history::Wanted;
use crate::model::sensorthings::Version;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::sensorthings::odata::{Expression, Operator, Options, Path, Resource};

/// Each continues a sentence about the parameter.
#[derive(Debug, thiserror::Error)]
pub enum NoHistory {
    #[error(
        "is only for the Observations of a SensorThings publisher, such as \
         v1.1/Datastreams(1)/Observations"
    )]
    NotObservations,
    #[error(
        "can be latest only for all Observations, or those of one Datastream, MultiDatastream or \
         FeatureOfInterest"
    )]
    NoDatastreams,
    #[error("is not for a topic whose {0} is empty, repeated or malformed")]
    MalformedOption(String),
    #[error("is not for a feed with only silent, which carries no Observations")]
    OfSilence,
    #[error("can only be latest for a feed with alarm, edge or every")]
    OfRules,
    #[error("is turned off on this hub (HUB_MAX_HISTORY)")]
    TurnedOff,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datastreams {
    One,
    /// Each Datastream and MultiDatastream of the publisher may have some of the Observations.
    All {
        /// What picks those among a Datastream's Observations, as `resource` does among all.
        condition: Option<Expression>,
    },
}

#[derive(Clone)]
pub struct Scope {
    pub client: Arc<PublisherClient>,
    /// Such as `Datastreams(7)/Observations`.
    pub resource: Resource,
    pub datastreams: Datastreams,
    /// For `latest`: it picks the Datastreams to list.
    pub datastream_filter: Option<Expression>,
    /// Whether it has more Observations than the history, so that counting it says nothing.
    pub is_wider: bool,
    /// Only its filter, its selection and its expansions count.
    pub options: Options,
}

impl Scope {
    pub fn version(&self) -> Version {
        self.resource.version
    }

    /// Whether the topic can have such a history, as far as that shows without a request.
    pub fn check(core: &Core, topic: &TopicKey, wanted: Wanted) -> Result<(), NoHistory> {
        match core.feed_of(topic) {
            None => Self::of_topic(core, topic, wanted).map(drop),
            Some((_, feed)) if feed.silent.is_some() && feed.alarm.is_none() => {
                Err(NoHistory::OfSilence)
            }
            Some((_, feed)) if !feed.is_plain() && wanted != Wanted::Latest => {
                Err(NoHistory::OfRules)
            }
            Some(_) => Ok(()),
        }
    }

    pub(super) fn of_topic(
        core: &Core,
        topic: &TopicKey,
        wanted: Wanted,
    ) -> Result<Self, NoHistory> {
        let client = core.publisher_of(topic).ok_or(NoHistory::NotObservations)?;
        let path = client.publisher.path_of(topic);
        let Some(path) = path.filter(Path::is_observations) else {
            return Err(NoHistory::NotObservations);
        };
        let mut foreign = path.options.foreign.iter().map(|it| it.standard_name());
        let shapes_events =
            |name: &String| ["$filter", "$select", "$expand"].contains(&name.as_str());
        if let Some(name) = foreign.find(shapes_events) {
            return Err(NoHistory::MalformedOption(name));
        }
        let datastreams = match wanted {
            Wanted::Latest => datastreams_of(&path)?,
            Wanted::From(_) => Datastreams::All { condition: None },
        };
        Ok(Self {
            client: Arc::clone(client),
            resource: path.resource,
            datastreams,
            datastream_filter: None,
            is_wider: false,
            options: path.options,
        })
    }
}

fn datastreams_of(path: &Path) -> Result<Datastreams, NoHistory> {
    let [.., parent, _] = path.segments() else {
        return Ok(Datastreams::All { condition: None });
    };
    match (parent.name.as_str(), &parent.id) {
        ("Datastreams" | "MultiDatastreams", Some(_))
        | ("Datastream" | "MultiDatastream", None) => Ok(Datastreams::One),
        ("FeaturesOfInterest", Some(id)) => Ok(Datastreams::All {
            condition: Some(Expression::compare(
                "FeatureOfInterest/id",
                Operator::Eq,
                id,
            )),
        }),
        _ => Err(NoHistory::NoDatastreams),
    }
}
