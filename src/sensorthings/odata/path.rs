//! A topic below its publisher's root, read as a SensorThings request.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::expression::join;
use super::options::{Options, WrittenOption};
use super::parser::{read_segments, written_options};
use crate::model::sensorthings::{EntityId, Version};
use crate::model::topic::{Root, TopicKey};

/// Such as `Datastreams(7)`, `Observations` or `name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    pub name: String,
    pub id: Option<EntityId>,
}

/// Such as `v1.1/Datastreams(7)/Observations`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub version: Version,
    /// Empty only for the landing page.
    pub segments: Vec<Segment>,
}

/// All its text is plain, with no escapes left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub resource: Resource,
    pub options: Options,
    /// The same options, as the topic spells them.
    pub written: Vec<WrittenOption>,
}

impl Path {
    /// `None` unless the topic starts with a version and an entity set, and goes on as a path does.
    pub fn of(root: &Root, topic: &TopicKey) -> Option<Self> {
        let below_root = root.below(topic)?;
        let (resource, query) = below_root.split_once('?').unwrap_or((below_root, ""));
        let (version, resource) = resource.split_once('/')?;
        let version = Version::parse(version)?;
        let segments = read_segments(&unescape(resource))?.into_iter();
        let segments: Vec<_> = segments.map(|(name, id)| Segment { name, id }).collect();
        if !segments[0].is_relation() {
            return None;
        }
        let written = written_options(&unescape(query));
        Some(Self {
            resource: Resource { version, segments },
            options: Options::of_written(written.clone()),
            written,
        })
    }

    pub fn version(&self) -> Version {
        self.resource.version
    }

    pub fn segments(&self) -> &[Segment] {
        &self.resource.segments
    }

    pub fn last(&self) -> &Segment {
        &self.segments()[self.segments().len() - 1]
    }

    /// Whether it names many entities. Sets and relations to many have plural names, and
    /// `FeaturesOfInterest` has its plural in the middle.
    pub fn is_collection(&self) -> bool {
        let last = self.last();
        let is_plural = last.name.ends_with('s') || last.name == "FeaturesOfInterest";
        last.id.is_none() && last.is_relation() && is_plural
    }

    pub fn is_observations(&self) -> bool {
        self.is_collection() && self.last().name == "Observations"
    }

    /// The value of an option, such as `$filter`, as the topic spells it.
    pub fn written_value(&self, name: &str) -> Option<&str> {
        let option = self.written.iter().find(|it| it.standard_name() == name)?;
        Some(&option.value)
    }

    /// With more options, given by their names and values.
    pub fn with_options(mut self, more: Vec<(&str, String)>) -> Self {
        if !more.is_empty() {
            let more = more.into_iter().map(|(name, value)| WrittenOption {
                name: name.to_owned(),
                value,
            });
            self.written.extend(more);
            self.options = Options::of_written(self.written.clone());
        }
        self
    }
}

impl Segment {
    /// Sets and relations have capitals, and properties do not.
    pub fn is_relation(&self) -> bool {
        self.name.starts_with(char::is_uppercase)
    }
}

impl Resource {
    pub fn landing_page(version: Version) -> Self {
        let segments = Vec::new();
        Self { version, segments }
    }

    /// An entity set, such as `Observations`.
    pub fn set(version: Version, name: &str) -> Self {
        let name = name.to_owned();
        let segments = vec![Segment { name, id: None }];
        Self { version, segments }
    }

    /// As in `Datastreams(7)/Observations`.
    pub fn below_version(&self) -> String {
        join(self.segments.iter(), "/").to_string()
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            Some(id) => write!(f, "{}({id})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.version.as_str())?;
        self.segments.iter().try_for_each(|it| write!(f, "/{it}"))
    }
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
