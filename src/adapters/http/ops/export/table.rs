//! CSV for a spreadsheet: a row for each event, and a column for each field of an Observation.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{json_text, text_cell};
use crate::model::change::Change;
use crate::model::event::Event;
use crate::model::sensorthings::{Entity, Stream, StreamKind, Version};
use crate::service::output::Output;

/// Without it, Excel reads the file in the system's old code page.
const BYTE_ORDER_MARK: char = '\u{feff}';
/// The Observation's own, in the order of their columns.
const FIELDS: [&str; 6] = [
    "phenomenonTime",
    "result",
    "resultTime",
    "resultQuality",
    "validTime",
    "parameters",
];
/// What a feed or an `$expand` brings, with its path in the Datastream.
const OF_DATASTREAM: [(&str, &[&str]); 4] = [
    ("unit", &["unitOfMeasurement", "symbol"]),
    ("datastream_name", &["name"]),
    ("observed_property", &["ObservedProperty", "name"]),
    ("thing", &["Thing", "name"]),
];

pub fn head() -> String {
    let mut columns = vec!["id", "datastream"];
    columns.extend(FIELDS);
    columns.extend(OF_DATASTREAM.map(|(column, _)| column));
    columns.extend(["change", "received_at", "other"]);
    format!("{BYTE_ORDER_MARK}{}\r\n", columns.join(","))
}

pub fn write_row(output: &mut Output, event: &Event, topic_url: &str) {
    let version = if topic_url.contains("/v2.0/") {
        Version::V2_0
    } else {
        Version::V1_1
    };
    let entity = Entity::parse(version, &event.payload);
    let member = |name| entity.as_ref()?.member(name);
    let stream = entity.as_ref().and_then(Stream::of);
    let stream = stream.or_else(|| Stream::in_topic(topic_url));
    let datastream = StreamKind::ALL
        .into_iter()
        .find_map(|it| member(it.relation()));

    // An alarm's notice has its Observation as a member.
    let within = member("Observation").and_then(|it| Entity::parse(version, it.as_bytes()));
    let field = |name| within.as_ref().or(entity.as_ref())?.member(name);

    let mut cells = vec![shown(field(version.id_member()))];
    cells.push(stream.map(|it| it.to_string()).unwrap_or_default());
    cells.extend(FIELDS.map(|name| shown(field(name))));
    for (_, path) in OF_DATASTREAM {
        let found = datastream.and_then(|json| {
            path.iter().try_fold(json, |json, name| {
                Entity::parse(version, json.as_bytes())?.member(name)
            })
        });
        cells.push(shown(found));
    }
    cells.push(event.change.map_or("", Change::as_str).to_owned());
    cells.push(event.received_at.to_string());
    cells.push(match entity {
        Some(entity) => other_members(entity, version),
        None => match json_text(event) {
            Some(json) => shown(Some(json)),
            None => BASE64_STANDARD.encode(&event.payload),
        },
    });
    let cells = Vec::from_iter(cells.iter().map(|cell| text_cell(cell)));
    output.text(format!("{}\r\n", cells.join(",")));
}

/// A string without its quotes, and anything else as its JSON, so that numbers keep every digit.
fn shown(json: Option<&str>) -> String {
    match json {
        None | Some("null") => String::new(),
        Some(json) => {
            serde_json::from_str(json).unwrap_or_else(|_| json.replace(['\r', '\n'], " "))
        }
    }
}

/// What has no column, so that nothing is left out.
fn other_members(mut entity: Entity<'_>, version: Version) -> String {
    for name in FIELDS.into_iter().chain([version.id_member()]) {
        entity.remove(name);
    }
    let json = entity.to_json();
    shown(str::from_utf8(&json).ok().filter(|json| *json != "{}"))
}
