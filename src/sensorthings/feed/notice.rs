//! What a feed with `alarm` or `silent` carries.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::json;
use crate::model::reference::attach;
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::model::subject::NoticeKind;
use crate::model::time::Timestamp;

const LONGEST_NAME: usize = 100;
/// Chats read these as mentions, links or emphasis. Each has a twin of full width.
const MARKUP: &str = "<>@#[]*~`|\\";
const TO_FULL_WIDTH: u32 = 0xFEE0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub since: Timestamp,
    /// As JSON, without its Datastream.
    pub observation: Option<String>,
    /// Of a MultiDatastream's result, if one is meant.
    pub component: Option<usize>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Present,
    /// Its episode was over when it came to light, or belongs before a notice that has been sent.
    Late,
    Correction,
}

#[derive(Serialize)]
struct Written<'n> {
    event: NoticeKind,
    since: Timestamp,
    text: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    late: bool,
    #[serde(rename = "Observation", skip_serializing_if = "Option::is_none")]
    observation: Option<&'n RawValue>,
}

impl Notice {
    pub fn new(kind: NoticeKind, since: Timestamp) -> Self {
        Self {
            kind,
            since,
            observation: None,
            component: None,
            cause: Cause::Present,
        }
    }

    /// Which Observation an event tells of, if it is a notice with one.
    pub fn observation_in(json: &[u8]) -> Option<EntityId> {
        let observation = Entity::parse(Version::V1_1, json)?.member("Observation")?;
        Entity::parse(Version::V1_1, observation.as_bytes())?.id()
    }

    /// `metadata` is the Datastream with its name, as it stands in an event.
    pub fn to_json(&self, metadata: &[u8]) -> Option<Bytes> {
        let described = json::parse(&[b"{", metadata, b"}"].concat())?;
        let stream = described.as_object()?.values().next()?;
        let is_of_alarm = matches!(self.kind, NoticeKind::Raised | NoticeKind::Cleared);
        let observation = self.observation.as_deref().filter(|_| is_of_alarm);
        let written = Written {
            event: self.kind,
            since: self.since,
            text: self.text(stream),
            late: self.cause == Cause::Late,
            observation: observation.and_then(|it| serde_json::from_str(it).ok()),
        };
        attach(&serde_json::to_vec(&written).ok()?, metadata)
    }

    /// It starts with a word of its own, since a line's first character can be markup too.
    fn text(&self, stream: &Value) -> String {
        let names = [
            &stream["Thing"]["name"],
            &stream["name"],
            &stream["@iot.id"],
        ];
        let station = names
            .into_iter()
            .map(plain)
            .find(|it| !it.is_empty())
            .unwrap_or_default();
        let observation = self
            .observation
            .as_ref()
            .and_then(|it| json::parse(it.as_bytes()));
        let values = self.values(stream, observation.as_ref().map(|it| &it["result"]));
        let since = self.since.readable();
        match (self.kind, self.cause) {
            (NoticeKind::Raised, Cause::Late) => {
                format!("Earlier alarm at {station}: {values}, from {since}.")
            }
            (NoticeKind::Cleared, Cause::Late) => {
                format!("Earlier alarm at {station} was over by {since}: {values}.")
            }
            (NoticeKind::Raised, _) => format!("Alarm at {station}: {values}, since {since}."),
            (NoticeKind::Cleared, Cause::Correction)
                if observation.as_ref().is_none_or(Value::is_null) =>
            {
                format!("Alarm withdrawn at {station} after a correction. No value is left.")
            }
            (NoticeKind::Cleared, Cause::Correction) => {
                format!(
                    "Alarm withdrawn at {station} after a correction. The latest value is {values}."
                )
            }
            (NoticeKind::Cleared, _) => format!("All clear at {station}: {values}, since {since}."),
            (NoticeKind::Silent, _) if observation.is_none() => {
                format!("Silence at {station}: no {values} since {since}.")
            }
            (NoticeKind::Silent, _) => {
                format!("Silence at {station} since {since}, after {values}.")
            }
            (NoticeKind::Resumed, _) => {
                format!("Values again at {station}: {values}, after none since {since}.")
            }
        }
    }

    /// Such as `water level 3.1 m`.
    fn values(&self, stream: &Value, result: Option<&Value>) -> String {
        let describe = |property: &Value, unit: &Value, value: Option<&Value>| {
            let unit = value.map(|_| {
                [&unit["symbol"], &unit["name"]]
                    .map(plain)
                    .into_iter()
                    .find(|it| !it.is_empty())
            });
            let words = [
                Some(plain(&property["name"])),
                value.map(plain),
                unit.flatten(),
            ];
            let words: Vec<_> = words
                .into_iter()
                .flatten()
                .filter(|it| !it.is_empty())
                .collect();
            words.join(" ")
        };
        let Some(properties) = stream["ObservedProperties"].as_array() else {
            return describe(
                &stream["ObservedProperty"],
                &stream["unitOfMeasurement"],
                result,
            );
        };
        let meant = properties
            .iter()
            .enumerate()
            .filter(|(index, _)| self.component.is_none_or(|it| it == *index));
        let each = meant.map(|(index, it)| {
            describe(
                it,
                &stream["unitOfMeasurements"][index],
                result.map(|it| &it[index]),
            )
        });
        each.collect::<Vec<_>>().join(", ")
    }
}

/// On one line, and with nothing that a chat would act on.
fn plain(value: &Value) -> String {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let is_gap = |it: char| {
        it.is_whitespace()
            || it.is_control()
            || matches!(it, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    let words: Vec<_> = text.split(is_gap).filter(|it| !it.is_empty()).collect();
    let characters: Vec<_> = words.join(" ").chars().take(LONGEST_NAME).collect();
    let is_letter = |index: Option<usize>| {
        index
            .and_then(|it| characters.get(it))
            .is_some_and(|it| it.is_alphanumeric())
    };
    let defused = characters.iter().enumerate().map(|(index, &character)| {
        let is_markup = match character {
            '_' => !(is_letter(index.checked_sub(1)) && is_letter(Some(index + 1))),
            ':' => characters.get(index + 1) == Some(&'/'),
            '.' => matches!(characters[..index], [.., 'w' | 'W', 'w' | 'W', 'w' | 'W']),
            _ => MARKUP.contains(character),
        };
        char::from_u32(character as u32 + TO_FULL_WIDTH)
            .filter(|_| is_markup)
            .unwrap_or(character)
    });
    defused.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text(stream: Value, result: Value, component: Option<usize>) -> String {
        let notice = Notice {
            observation: Some(json!({"result": result}).to_string()),
            component,
            ..Notice::new(NoticeKind::Raised, Timestamp(0))
        };
        notice.text(&stream)
    }

    #[test]
    fn the_text_has_the_station_and_the_component_with_its_unit() {
        let stream = json!({
            "Thing": {"name": "Old Bridge"},
            "ObservedProperties": [{"name": "battery"}, {"name": "water level"}],
            "unitOfMeasurements": [{"symbol": "V"}, {"symbol": null, "name": "metre"}],
        });
        assert_eq!(
            text(stream, json!([12.6, "3.1"]), Some(1)),
            "Alarm at Old Bridge: water level 3.1 metre, since 1970-01-01 00:00:00 UTC."
        );
    }

    #[test]
    fn names_stay_text_in_a_chat() {
        let stream = json!({"Thing": {"name": "<!channel> @all\n[a](http://b) _c_ gauge_7"}});
        let expected = "Alarm at ＜!channel＞ ＠all ［a］(http：//b) ＿c＿ gauge_7: 4,";
        assert!(text(stream, json!(4), None).starts_with(expected));
    }
}
