//! Tells one version of an entity from another, whether MQTT or HTTP brought it.
//!
//! The two ways differ in links, in nulls, in spacing, and perhaps in the order of members and the
//! spelling of numbers, so none of those counts. Digests are stored: computing them in another way
//! would report every entity as updated.

use std::fmt;
use std::hash::Hasher;

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use siphasher::sip::SipHasher13;

use super::text::Text;

/// FROST derives these from a Datastream's Observations, and publishes nothing when they change.
const DERIVED: [&str; 3] = ["phenomenonTime", "resultTime", "observedArea"];
const NULL: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    /// Of the entity's own properties. A comparison goes by this, since renaming a Thing is no
    /// update of the Observations that it is expanded in.
    pub own: i64,
    /// Also of what is derived or expanded. A message is a repeat only if this is the same.
    pub whole: i64,
}

impl Digests {
    /// From the name of an entity's set, and the names and the JSON of its members.
    pub(super) fn of<'j>(set: &str, members: impl Iterator<Item = (&'j str, &'j str)>) -> Self {
        let is_datastream = Shape::of_member(set) == Shape::Datastreams;
        let mut own: u64 = 0;
        let mut rest: u64 = 0;
        for (name, json) in members {
            if is_link(name) || json == "null" {
                continue;
            }
            let shape = Shape::of_member(name);
            let mut text = serde_json::Deserializer::from_str(json);
            // Such as a number beyond any float, or nesting beyond any stack.
            let as_written = |_| hash(b'?', json.as_bytes());
            let member = pair(
                name,
                shape.deserialize(&mut text).unwrap_or_else(as_written),
            );
            if shape == Shape::Data && !(is_datastream && DERIVED.contains(&name)) {
                own = own.wrapping_add(member);
            } else {
                rest = rest.wrapping_add(member);
            }
        }
        Self {
            own: own.cast_signed(),
            whole: own.wrapping_add(rest).cast_signed(),
        }
    }
}

fn is_link(name: &str) -> bool {
    name.contains('@') && name != "@iot.id"
}

fn hash(kind: u8, bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new_with_keys(kind.into(), 0);
    hasher.write(bytes);
    hasher.finish()
}

/// An object is the sum of these, so the order of its members does not count.
fn pair(name: &str, value: u64) -> u64 {
    let mut hasher = SipHasher13::new_with_keys(b':'.into(), value);
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// What a value is, which decides the members that count in it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// All of it counts.
    Data,
    /// One expanded entity, or a list of them.
    Entities,
    Datastreams,
}

impl Shape {
    /// Relations have capitals.
    fn of_member(name: &str) -> Self {
        if name.contains("Datastream") {
            Self::Datastreams
        } else if name.starts_with(char::is_uppercase) {
            Self::Entities
        } else {
            Self::Data
        }
    }

    /// `None` for a member that does not count.
    fn inside(self, name: &str) -> Option<Self> {
        match self {
            // FROST adds it to a custom link over HTTP, and not over MQTT.
            Self::Data if name.ends_with("@iot.navigationLink") => None,
            Self::Data => Some(Self::Data),
            Self::Datastreams if DERIVED.contains(&name) => None,
            _ if is_link(name) => None,
            _ => Some(Self::of_member(name)),
        }
    }
}

impl<'j> DeserializeSeed<'j> for Shape {
    type Value = u64;

    fn deserialize<D: Deserializer<'j>>(self, deserializer: D) -> Result<u64, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'j> Visitor<'j> for Shape {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(NULL)
    }

    fn visit_bool<E>(self, value: bool) -> Result<u64, E> {
        Ok(hash(b'b', &[value.into()]))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(whole_number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(whole_number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<u64, E> {
        if value.fract() == 0.0 && value.abs() < 1e19 {
            return Ok(whole_number(value as i128));
        }
        Ok(hash(b'f', &value.to_le_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<u64, E> {
        Ok(hash(b's', value.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'j>>(self, mut items: A) -> Result<u64, A::Error> {
        let mut hasher = SipHasher13::new_with_keys(b'['.into(), 0);
        while let Some(item) = items.next_element_seed(self)? {
            hasher.write(&item.to_le_bytes());
        }
        Ok(hasher.finish())
    }

    fn visit_map<A: MapAccess<'j>>(self, mut members: A) -> Result<u64, A::Error> {
        let mut sum: u64 = 0;
        while let Some(Text(name)) = members.next_key()? {
            let Some(shape) = self.inside(&name) else {
                members.next_value::<IgnoredAny>()?;
                continue;
            };
            let value = members.next_value_seed(shape)?;
            if value != NULL || self == Self::Data {
                sum = sum.wrapping_add(pair(&name, value));
            }
        }
        Ok(hash(b'{', &sum.to_le_bytes()))
    }
}

fn whole_number(value: i128) -> u64 {
    hash(b'i', &value.to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observation(members: &[(&str, &str)]) -> Digests {
        Digests::of("Observations", members.iter().copied())
    }

    #[test]
    fn spelling_links_and_nulls_do_not_count() {
        let by_mqtt = observation(&[("result", r#"{"a":1.0,"b":[2]}"#), ("@iot.id", "1")]);
        let by_http = observation(&[
            ("@iot.id", "1"),
            ("@iot.selfLink", r#""x""#),
            ("resultTime", "null"),
            ("result", r#"{ "b": [ 2e0 ], "\u0061": 1 }"#),
        ]);
        assert_eq!(by_mqtt, by_http);
    }

    #[test]
    fn a_custom_link_counts_only_by_its_id() {
        let with = |link: &str| {
            observation(&[("parameters", &format!(r#"{{"by.Thing@iot.id":{link}}}"#))])
        };
        assert_eq!(with("1"), with(r#"1,"by.Thing@iot.navigationLink":"x""#));
        assert_ne!(with("1"), with("2"));
    }

    #[test]
    fn every_change_of_data_counts() {
        let results = [
            "0",
            "1",
            "1.5",
            "1e999",
            "2e999",
            "9007199254740993",
            "9007199254740992",
            r#""1""#,
            "true",
            "[]",
            "{}",
            "[1,2]",
            "[2,1]",
            r#"{"a":null}"#,
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            r#"{"a@b":1}"#,
        ];
        let digests = results.map(|result| observation(&[("result", result)]).own);
        let distinct: std::collections::HashSet<_> = digests.iter().collect();
        assert_eq!(distinct.len(), results.len());
    }

    #[test]
    fn what_is_expanded_or_derived_is_not_an_entitys_own() {
        let with = |datastream| observation(&[("result", "1"), ("Datastream", datastream)]);
        let plain = with(r#"{"name":"a"}"#);
        assert_eq!(plain, with(r#"{"name":"a","phenomenonTime":"t"}"#));
        assert_eq!(plain.own, with(r#"{"name":"b"}"#).own);
        assert_ne!(plain.whole, with(r#"{"name":"b"}"#).whole);

        let at = |set, time| Digests::of(set, [("phenomenonTime", time)].into_iter()).own;
        assert_eq!(at("Datastreams", "1"), at("Datastreams", "2"));
        assert_ne!(at("Observations", "1"), at("Observations", "2"));
    }
}
