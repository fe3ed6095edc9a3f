//! The topics that a publisher's API answers for and its broker grants, and that are still of no
//! use: nothing would be published on them, or the publisher has ruled them out.

use crate::model::sensorthings::Version;
use crate::model::topic::TopicKey;
use crate::publisher::landing_page::{BrokerAbilities, LandingPage, Silence, silence};
use crate::sensorthings::follow::place;
use crate::sensorthings::odata::{Path, written_options};
use crate::settings::Publisher;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("the broker publishes nothing for a topic with {0}; leave that option out")]
    DeniedOption(String),
    #[error("the broker publishes nothing for a single entity with a query; leave the query out")]
    QueryOnEntity,
    #[error(
        "the broker publishes nothing for a single entity or a property with a query; leave the \
         query out"
    )]
    QueryOnRelationOrProperty,
    #[error("the broker publishes nothing for a part of a property; subscribe to the whole of it")]
    PartOfProperty,
    #[error(
        "the broker publishes nothing for a topic with {0}, as the publisher's landing page \
         shows; leave that option out"
    )]
    UnsupportedOption(&'static str),
    #[error("the topic is for writing to the publisher, not for subscribing")]
    ForWriting,
    #[error("the publisher's landing page lists {0} in topics_denied")]
    TopicDeniedByPublisher(String),
    #[error("the publisher's landing page lists {0} in odata_denied; leave that option out")]
    OptionDeniedByPublisher(String),
}

/// What can be told without asking the publisher.
pub fn check_name(publisher: &Publisher, topic: &TopicKey) -> Result<(), Unusable> {
    let Some(name) = publisher.mqtt_topic(topic) else {
        return Ok(());
    };
    let resource = name.split('?').next().unwrap_or_default();
    let levels: Vec<_> = resource.trim_end_matches('/').split('/').collect();
    let is_2_0 = levels[0] == Version::V2_0.as_str();
    if is_2_0 && is_for_writing(&levels[1..]) {
        return Err(Unusable::ForWriting);
    }

    let denied = &publisher.denied_options;
    if denied.is_empty() {
        return Ok(());
    }
    let options = written_options(topic.query());
    if let Some(option) = options
        .iter()
        .find(|it| denied.contains(&it.standard_name()))
    {
        return Err(Unusable::DeniedOption(option.name.clone()));
    }
    let has_odata_option = options.iter().any(|it| it.name.starts_with('$'));
    if resource.ends_with(')') && has_odata_option && !is_2_0 {
        return Err(Unusable::QueryOnEntity);
    }
    match publisher.path_of(topic) {
        Some(path) => check_silence(publisher, &path, BrokerAbilities::default()),
        None => Ok(()),
    }
}

/// `levels` are those after the version. Below a property, `create` would be one of its members.
fn is_for_writing(levels: &[&str]) -> bool {
    match levels {
        ["$request", ..] => true,
        [.., parent, "create"] => !parent.starts_with(char::is_lowercase),
        _ => false,
    }
}

pub fn check_landing_page(
    publisher: &Publisher,
    path: &Path,
    page: &LandingPage,
) -> Result<(), Unusable> {
    let resource = path.resource.to_string();
    let mut topics_denied = page.topics_denied.iter();
    if topics_denied.any(|denied| denied.eq_ignore_ascii_case(&resource)) {
        return Err(Unusable::TopicDeniedByPublisher(resource));
    }
    if publisher.denied_options.is_empty() {
        return Ok(());
    }
    let mut odata_denied = page.odata_denied.iter();
    if let Some(option) = odata_denied.find(|option| path.written_value(option).is_some()) {
        return Err(Unusable::OptionDeniedByPublisher(option.clone()));
    }
    if publisher.broker.is_none() {
        return Ok(());
    }
    check_silence(publisher, path, page.abilities)
}

fn check_silence(
    publisher: &Publisher,
    path: &Path,
    abilities: BrokerAbilities,
) -> Result<(), Unusable> {
    match silence(abilities, path) {
        // Which of the paging options are denied is for the operator to say.
        None | Some(Silence::PagingOption(_)) => Ok(()),
        Some(Silence::QueryOnEntity) => Err(Unusable::QueryOnEntity),
        Some(Silence::QueryOnRelationOrProperty) => Err(Unusable::QueryOnRelationOrProperty),
        Some(Silence::PartOfProperty) => Err(Unusable::PartOfProperty),
        Some(Silence::UnsupportedOption(_)) if can_be_polled(publisher, path) => Ok(()),
        Some(Silence::UnsupportedOption(option)) => Err(Unusable::UnsupportedOption(option)),
    }
}

/// Whether the hub can serve the topic from the publisher's API alone.
fn can_be_polled(publisher: &Publisher, path: &Path) -> bool {
    let names_entities = path.is_collection() || path.last().id.is_some();
    publisher.backfill && names_entities && place(&publisher.root, path.clone()).is_ok()
}
