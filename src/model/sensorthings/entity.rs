//! An entity's JSON, taken apart only as far as its members.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::digest::Digests;
use super::id::EntityId;
use super::text::Text;
use super::version::Version;
use crate::model::phenomenon_time::PhenomenonTime;
use crate::model::time::Timestamp;

const USUAL_MEMBERS: usize = 12;

pub struct Entity<'j> {
    version: Version,
    /// In the order of the text.
    members: Vec<Member<'j>>,
}

struct Member<'j> {
    name: Cow<'j, str>,
    json: &'j str,
}

impl<'j> Entity<'j> {
    /// `None` unless it is a JSON object.
    pub fn parse(version: Version, json: &'j [u8]) -> Option<Self> {
        let Members(members) = serde_json::from_str(str::from_utf8(json).ok()?).ok()?;
        Some(Self { version, members })
    }

    /// As JSON.
    pub fn member(&self, name: &str) -> Option<&'j str> {
        let member = self.members.iter().find(|member| member.name == name)?;
        Some(member.json)
    }

    pub fn id(&self) -> Option<EntityId> {
        EntityId::from_json(self.member(self.version.id_member())?)
    }

    /// Whether it has a value besides its id, its links and what is expanded.
    pub fn has_properties(&self) -> bool {
        self.members.iter().any(|Member { name, json }| {
            let is_own = name.starts_with(char::is_lowercase) && !name.contains('@');
            is_own && name != self.version.id_member() && *json != "null"
        })
    }

    /// When its phenomenon time starts.
    pub fn phenomenon_time(&self) -> Option<Timestamp> {
        let mut json = self.member("phenomenonTime")?;
        if json.starts_with('{') {
            json = Self::parse(self.version, json.as_bytes())?.member("start")?;
        }
        let Text(text) = serde_json::from_str(json).ok()?;
        text.split('/').next()?.parse().ok()
    }

    /// Unlike `phenomenon_time`, with its end.
    pub fn period(&self) -> Option<PhenomenonTime> {
        serde_json::from_str(self.member("phenomenonTime")?).ok()
    }

    /// The ids in an expanded relation, whether to one entity or to many.
    pub fn related_ids(&self, relation: &str) -> Vec<EntityId> {
        let Some(json) = self.member(relation) else {
            return Vec::new();
        };
        let id_of = |json: &str| Entity::parse(self.version, json.as_bytes())?.id();
        if !json.starts_with('[') {
            return id_of(json).into_iter().collect();
        }
        let many: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
        many.iter().filter_map(|one| id_of(one.get())).collect()
    }

    pub fn keep_only(&mut self, names: &[&str]) {
        self.members.retain(|it| names.contains(&it.name.as_ref()));
    }

    /// Also takes out the member's own count and next link, which only an expanded one has.
    pub fn remove(&mut self, name: &str) {
        self.members.retain(|member| {
            let is_paging = |rest: &str| rest.ends_with("count") || rest.ends_with("nextLink");
            match member.name.strip_prefix(name) {
                Some("") => false,
                Some(rest) => !(rest.starts_with('@') && is_paging(rest)),
                None => true,
            }
        });
    }

    /// `set` is as in `Observations`.
    pub fn digests(&self, set: &str) -> Digests {
        let members = self.members.iter();
        Digests::of(set, members.map(|it| (it.name.as_ref(), it.json)))
    }

    /// Each value keeps its bytes.
    pub fn to_json(&self) -> Bytes {
        let members = self.members.iter();
        let sizes = members.map(|it| it.name.len() + it.json.len() + r#""":,"#.len());
        let mut json = Vec::with_capacity(sizes.sum::<usize>() + 1);
        json.push(b'{');
        for (index, member) in self.members.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            serde_json::to_writer(&mut json, &member.name).expect("a vector takes every write");
            json.push(b':');
            json.extend_from_slice(member.json.as_bytes());
        }
        json.push(b'}');
        json.into()
    }
}

struct Members<'j>(Vec<Member<'j>>);

impl<'j> Deserialize<'j> for Members<'j> {
    fn deserialize<D: Deserializer<'j>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(USUAL_MEMBERS)))
    }
}

impl<'j> Visitor<'j> for Members<'j> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            let json = value.get();
            self.0.push(Member { name, json });
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_out_a_relation_leaves_its_link_and_the_bytes_of_the_rest() {
        let json = r#"{"@iot.id":"a","result":1.50,"Things":[{"@iot.id":1},{"@iot.id":2}],
            "Things@iot.nextLink":"n","Things@iot.navigationLink":"l"}"#;
        let mut entity = Entity::parse(Version::V1_1, json.as_bytes()).unwrap();
        assert_eq!(entity.related_ids("Things"), [1, 2].map(EntityId::Number));
        entity.remove("Things");
        let rest = r#"{"@iot.id":"a","result":1.50,"Things@iot.navigationLink":"l"}"#;
        assert_eq!(entity.to_json(), rest);
    }

    #[test]
    fn a_period_counts_from_its_start_in_either_spelling() {
        for period in [
            r#""1970-01-01T00:00:01Z/1970-01-02T00:00:00Z""#,
            r#"{"start":"1970-01-01T01:00:01+01:00"}"#,
        ] {
            let json = format!(r#"{{"phenomenonTime":{period}}}"#);
            let entity = Entity::parse(Version::V2_0, json.as_bytes()).unwrap();
            assert_eq!(entity.phenomenon_time(), Some(Timestamp(1000)));
        }
    }
}
