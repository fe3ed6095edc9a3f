//! A topic below its publisher's root, read as a SensorThings request.

use percent_encoding::percent_decode_str;

use super::id::EntityId;
use super::version::Version;
use crate::model::topic::{Root, TopicKey};

/// Such as `Datastreams(7)`, `Observations` or `name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub name: String,
    pub id: Option<EntityId>,
}

/// All its text is plain, with no escapes left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub version: Version,
    /// Never empty.
    pub segments: Vec<Segment>,
    pub filter: Option<String>,
    pub select: Option<String>,
    pub expand: Option<String>,
    /// The names of its other options, in lower case.
    pub other_options: Vec<String>,
}

impl Path {
    /// `None` unless the topic starts with a version and an entity set.
    pub fn of(root: &Root, topic: &TopicKey) -> Option<Self> {
        let below_root = root.below(topic)?;
        let resource = below_root.split('?').next()?;
        let (version, resource) = resource.split_once('/')?;
        if !resource.starts_with(char::is_uppercase) {
            return None;
        }
        let mut path = Self {
            version: Version::parse(version)?,
            segments: read_segments(&unescape(resource))?,
            filter: None,
            select: None,
            expand: None,
            other_options: Vec::new(),
        };
        for (name, value) in topic.options() {
            let name = name.trim().to_lowercase();
            match name.as_str() {
                "$filter" => path.filter = Some(unescape(value)),
                "$select" => path.select = Some(unescape(value)),
                "$expand" => path.expand = Some(unescape(value)),
                _ => path.other_options.push(name),
            }
        }
        Some(path)
    }

    pub fn last(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    /// Whether it names many entities. Sets and relations to many have plural names with capitals,
    /// and `FeaturesOfInterest` has its plural in the middle.
    pub fn is_collection(&self) -> bool {
        let Segment { name, id } = self.last();
        let is_plural = name.ends_with('s') || name == "FeaturesOfInterest";
        id.is_none() && name.starts_with(char::is_uppercase) && is_plural
    }

    pub fn is_observations(&self) -> bool {
        self.is_collection() && self.last().name == "Observations"
    }

    /// Without the version and the query, as in `Datastreams(7)/Observations`.
    pub fn resource(&self) -> String {
        let written = self.segments.iter().map(|segment| match &segment.id {
            Some(id) => format!("{}({id})", segment.name),
            None => segment.name.clone(),
        });
        written.collect::<Vec<_>>().join("/")
    }
}

/// For the lists in an `$expand`.
pub fn split_outside_parentheses(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let mut in_quotes = false;
    text.split(move |character| {
        match character {
            '\'' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => return depth == 0 && character == separator,
        }
        false
    })
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A slash inside a quoted id does not end a segment.
fn read_segments(resource: &str) -> Option<Vec<Segment>> {
    let mut in_quotes = false;
    let ends_segment = |character| {
        if character == '\'' {
            in_quotes = !in_quotes;
        }
        character == '/' && !in_quotes
    };
    resource.split(ends_segment).map(read_segment).collect()
}

fn read_segment(text: &str) -> Option<Segment> {
    let (name, id) = match text.split_once('(') {
        Some((name, rest)) => (name, Some(EntityId::from_literal(rest.strip_suffix(')')?)?)),
        None => (text, None),
    };
    if name.is_empty() {
        return None;
    }
    let name = name.to_owned();
    Some(Segment { name, id })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(below_root: &str) -> Option<Path> {
        let root: Root = "http://a.example/sta".parse().unwrap();
        let topic = TopicKey::of_url(&format!("{root}/{below_root}")).unwrap();
        Path::of(&root, &topic)
    }

    #[test]
    fn a_text_id_may_hold_what_would_end_it() {
        let path = path("v2.0/Datastreams('a/b''c%2B)')/Observations?$Filter=x eq '%2B'").unwrap();
        assert_eq!(path.segments[0].id, Some(EntityId::Text("a/b'c+)".into())));
        assert_eq!(path.resource(), "Datastreams('a/b''c+)')/Observations");
        assert_eq!(path.filter.as_deref(), Some("x eq '+'"));
        assert!(path.is_observations());
    }

    #[test]
    fn only_sets_and_relations_to_many_are_collections() {
        for many in ["Things", "FeaturesOfInterest", "Things(1)/Locations"] {
            assert!(path(&format!("v1.1/{many}")).unwrap().is_collection());
        }
        for one in ["Things(1)", "Datastreams(1)/Thing", "Things(1)/properties"] {
            assert!(!path(&format!("v1.1/{one}")).unwrap().is_collection());
        }
        for other in ["plant/line1", "v1.1", "v1.1/", "v2.0/$request", "v3/Things"] {
            assert_eq!(path(other), None, "{other}");
        }
    }
}
