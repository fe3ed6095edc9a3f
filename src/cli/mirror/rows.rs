//! Turns a pull's items into rows.

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::sensorthings::{Entity, Stream, Version};
use crate::model::time::ExactTime;
use crate::store::mirror::{Changes, Datastream, Observation, State};

#[derive(Deserialize)]
struct Item<'j> {
    #[serde(rename = "type")]
    kind: &'j str,
    #[serde(borrow)]
    data: &'j RawValue,
}

/// Also notes in the state that a resync has begun, and tells of gaps.
pub fn changes_of(items: &[u8], state: &mut State) -> anyhow::Result<Changes> {
    let items: Vec<Item<'_>> =
        serde_json::from_slice(items).context("the topic's events are not JSON")?;
    let version = if state.topic.contains("/v2.0/") {
        Version::V2_0
    } else {
        Version::V1_1
    };
    let of_topic = Stream::in_topic(&state.topic);
    let is_of_feed = state.is_of_feed();
    let mut changes = Changes::default();
    for Item { kind, data } in items {
        let entity = Entity::parse(version, data.get().as_bytes());
        let mut entity = entity.context("the topic has an event that is no Observation")?;
        let kind = kind.rsplit('.').next().unwrap_or_default();
        match (kind, text(&entity, "resync").as_deref()) {
            ("resync", Some("begin")) => state.resync += 1,
            ("resync", _) => changes.ends_resync = true,
            ("gap", _) => tell_of_gap(&text(&entity, "missed").unwrap_or_default(), state),
            _ => {
                let id = entity
                    .id()
                    .context("the topic's events have no id; a $select must name it")?;
                let stream = Stream::of(&entity);
                if kind == "delete" {
                    changes.observations.insert(id, None);
                    continue;
                }
                if let Some(stream) = stream.as_ref().filter(|_| is_of_feed || state.adds_streams) {
                    let relation = stream.kind.relation();
                    let json = entity.member(relation).unwrap_or_default();
                    if is_of_feed
                        && changes
                            .datastreams
                            .get(stream)
                            .is_none_or(|it| it.data != json)
                    {
                        changes.datastreams.insert(stream.clone(), datastream(json));
                    }
                    entity.remove(relation);
                }
                changes
                    .observations
                    .insert(id, Some(observation(&entity, stream.or(of_topic.clone()))));
            }
        }
    }
    Ok(changes)
}

fn tell_of_gap(period: &str, state: &State) {
    if state.history == super::NO_HISTORY {
        eprintln!("The table may lack changes of {period}. With a --history, it would be mended.");
    }
}

fn text(entity: &Entity<'_>, member: &str) -> Option<String> {
    serde_json::from_str(entity.member(member)?).ok()
}

/// With a fixed number of digits, so that they sort as text.
fn in_utc(time: &str) -> Option<String> {
    let time: ExactTime = time.parse().ok()?;
    let text = format!("{time:.6}");
    // Postgres has no year 0, and would refuse the whole page.
    (!text.starts_with('-') && !text.starts_with("0000")).then_some(text)
}

fn observation(entity: &Entity<'_>, stream: Option<Stream>) -> Observation {
    let json = |member| {
        serde_json::from_str(entity.member(member).unwrap_or("null")).unwrap_or(Value::Null)
    };
    let phenomenon_time = json("phenomenonTime");
    let (start, end) = match phenomenon_time.as_str() {
        Some(text) => text
            .split_once('/')
            .map_or((Some(text), None), |(start, end)| (Some(start), Some(end))),
        None => (
            phenomenon_time["start"].as_str(),
            phenomenon_time["end"].as_str(),
        ),
    };
    // Loggers often store numbers as text.
    let result = entity
        .member("result")
        .and_then(|it| it.trim_matches('"').trim().parse::<f64>().ok());
    Observation {
        stream,
        start: start.and_then(in_utc),
        end: end.and_then(in_utc),
        result_time: text(entity, "resultTime").and_then(|it| in_utc(&it)),
        result: result.filter(|it| it.is_finite()),
        data: String::from_utf8_lossy(&entity.to_json()).into_owned(),
    }
}

fn datastream(json: &str) -> Datastream {
    let entity: Value = serde_json::from_str(json).unwrap_or_default();
    let text = |pointer| Some(entity.pointer(pointer)?.as_str()?.replace('\0', ""));
    Datastream {
        name: text("/name"),
        unit: text("/unitOfMeasurement/symbol"),
        observed_property: text("/ObservedProperty/name"),
        thing: text("/Thing/name"),
        data: json.to_owned(),
    }
}
