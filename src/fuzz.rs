//! What the fuzz targets in `.fuzz/` call: each parser that the project wrote, with what must hold
//! for any input.

use std::sync::LazyLock;

use http::HeaderMap;
use http::header::LINK;
use serde_json::Value;

use crate::adapters::line::command;
use crate::model::callback::Callback;
use crate::model::custom::CustomEvent;
use crate::model::event::{NewEvent, Position};
use crate::model::json;
use crate::model::subscription::Options;
use crate::model::topic::{TopicKey, link_header};
use crate::outbound::links::Links;
use crate::publisher::mqtt::wire::{Incoming, Version, Wire};
use crate::sensorthings::odata;
use crate::sensorthings::reach::{self, Relations};
use crate::settings::{Settings, dotenv};
use crate::view::{Shown, Steps, View, rql, typing};
use crate::websub;
use crate::websub::form::Form;

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| Settings::from_values(&[("STA_ROOT_URL", "http://a")]).unwrap());

/// A subscription request, with its topic and its callback.
pub fn request(data: &[u8]) {
    let _ = websub::request::parse(&Form::parse(data), &SETTINGS);

    let text = String::from_utf8_lossy(data);
    let url = format!("http://a/{text}");
    if let Ok(key) = TopicKey::of_url(&url) {
        assert!(!key.as_str().contains(['+', '#', '\0']));
        assert_eq!(TopicKey::of_url(&key.to_url()).as_ref(), Ok(&key));
        let mut headers = HeaderMap::new();
        headers.insert(LINK, link_header(&url, "http://hub/").parse().unwrap());
        assert_eq!(Links::read(&headers, &url).of("hub"), ["http://hub/"]);
    }
    if let Ok((callback, _)) = Callback::parse(&format!("http://{text}")) {
        let url = callback.as_str();
        assert!(url.bytes().all(|byte| byte.is_ascii_graphic()));
    }
}

/// A topic below a version. What is printed from its tree reads as the same tree, and any text gets
/// a verdict on how far it reaches.
pub fn odata(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Some(tidy) = odata::tidy(&text) {
        assert_eq!(odata::tidy(&tidy).as_ref(), Some(&tidy));
    }
    let root = "http://a".parse().unwrap();
    let topic = TopicKey::of_url(&format!("http://a/v1.1/{text}")).ok();
    let Some(path) = topic.and_then(|topic| odata::Path::of(&root, &topic)) else {
        return;
    };
    let _ = reach::check_segments(path.segments());
    let _ = reach::check_options(&path.options, Relations::Describing);
    let mut options = path.options;
    // The hub sends none of these.
    options.foreign.clear();
    let printed = options.to_string();
    assert_eq!(odata::Options::read(&printed).to_string(), printed);
    let nested = odata::Options::default().expanding("Things", options);
    let read = odata::Options::read(&nested.to_string());
    assert_eq!(
        (read.written().len(), read.expand.len()),
        (1, 1),
        "{nested}"
    );
}

/// Bytes from a broker. How they are cut into reads must make no difference.
pub fn mqtt(data: &[u8]) {
    for version in [Version::V5, Version::V311] {
        let byte_by_byte = read_packets(data, version, 1);
        let all_at_once = read_packets(data, version, usize::MAX);
        assert_eq!(byte_by_byte, all_at_once);
    }
}

/// The packets up to the first malformed one.
fn read_packets(data: &[u8], version: Version, bytes_per_read: usize) -> Vec<Incoming> {
    let mut wire = Wire::new(version, 16);
    let mut packets = Vec::new();
    for chunk in data.chunks(bytes_per_read) {
        wire.inbox.extend_from_slice(chunk);
        loop {
            match wire.next() {
                Ok(Some(packet)) => packets.push(packet),
                Ok(None) => break,
                Err(_) => return packets,
            }
        }
    }
    packets
}

/// A line of the line protocol, and a `.env` file.
pub fn lines(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Err(refusal) = command::parse(&text) {
        assert!(!refusal.to_string().contains('\n'));
    }
    let _ = dotenv::parse(&text);
}

/// A filter, then after a line break an event for it.
pub fn filter(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (filter, json) = text.split_once('\n').unwrap_or((&text, "{}"));
    if let Err(error) = rql::parse(filter) {
        assert!(error.position <= filter.chars().count());
        return;
    }
    let topic = TopicKey::from_stored("/a");
    let filter = Some(filter.to_owned());
    let only_on_change = true;
    let custom = CustomEvent::new("a", &topic, filter, Vec::new(), only_on_change);
    let options = Options {
        custom: Some(Box::new(custom)),
        ..Options::default()
    };
    let view = View::of(&options).unwrap();
    let event = NewEvent::new(topic, json.to_owned().into());
    let event = event.committed_at(Position(1));
    let parsed = json::parse(&event.payload);
    assert_eq!(parsed.is_some(), json::check(&event.payload).is_ok());
    let Some(parsed) = parsed else { return };
    let mut steps = Steps::for_view(event.payload.len());
    match view.apply(&event, &parsed, Some(&parsed), &mut steps) {
        Ok(Shown::Nothing) | Err(_) => {}
        Ok(_) => panic!("an event differs from itself"),
    }
}

/// A service, then after a NUL a type for it.
pub fn service(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (service, kind) = text.split_once('\0').unwrap_or((&text, "{}"));
    let service = typing::service::parse(service).unwrap_or_default();
    let kind: Value = serde_json::from_str(kind).unwrap_or_default();
    let _ = typing::accepts(&service, &kind);
    let _ = typing::message::frames(&kind);
}

#[test]
fn every_target_takes_its_seeds() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/seeds");
    let run_on_prefixes = |name: &str, target: fn(&[u8])| {
        let seed = std::fs::read(seeds.join(name).join("seed")).unwrap();
        for length in 0..=seed.len() {
            target(&seed[..length]);
        }
    };
    run_on_prefixes("request", request);
    run_on_prefixes("odata", odata);
    run_on_prefixes("mqtt", mqtt);
    run_on_prefixes("lines", lines);
    run_on_prefixes("filter", filter);
    run_on_prefixes("service", service);
}
