//! A subscriber's copy stays equal through outages, restores and moves, and can be read by pull.

mod catching_up;
mod filters;
mod late_retries;
mod mirror;
mod moves;
mod older_versions;
mod pulls;
mod resync;

use std::collections::BTreeMap;

use crate::following::frost;
use crate::support::frost::{Frost, Options};
use crate::support::*;

const ALL: &str = "v1.1/Observations";
const MIRROR: &[(&str, &str)] = &[
    ("hub.changes", "create,update,delete,resync"),
    ("hub.history", "2000-01-01T00:00:00Z"),
];

/// The result under each id.
type Table = BTreeMap<String, Value>;

fn table_of(frost: &Frost, path: &str) -> Table {
    let page = frost.get(path);
    let row = |it: &Value| (it["@iot.id"].to_string(), it["result"].clone());
    page["value"].as_array().unwrap().iter().map(row).collect()
}

fn copy(subscriber: &Subscriber) -> Table {
    let (mut copy, mut unconfirmed) = (Table::new(), Table::new());
    for post in subscriber.accepted() {
        let body = post.json();
        let id = body["@iot.id"].to_string();
        unconfirmed.remove(&id);
        match (post.header("x-hub-change"), body["resync"].as_str()) {
            ("resync", Some("begin")) => unconfirmed = copy.clone(),
            ("resync", _) => copy.retain(|id, _| !unconfirmed.contains_key(id)),
            ("delete", _) => copy.retain(|other, _| *other != id),
            _ => copy.extend([(id, body["result"].clone())]),
        }
    }
    copy
}

async fn until_equal(subscriber: &Subscriber, frost: &Frost, path: &str) {
    let expected = table_of(frost, path);
    let what = format!("the copy is {expected:?}");
    until(&what, async || copy(subscriber) == expected).await;
}

fn marks(subscriber: &Subscriber) -> Vec<String> {
    let word = |body: Value| Some(body["resync"].as_str()?.to_owned());
    subscriber
        .accepted()
        .iter()
        .filter_map(|it| word(it.json()))
        .collect()
}
