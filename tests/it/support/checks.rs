//! Helpers for assertions on JSON and text.

use super::reply::Reply;

use serde_json::Value;

/// One field of each item, as a JSON array.
pub fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// Some fields of one item, as a JSON array.
pub fn fields(item: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| item[name].clone()).collect()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text}");
}

/// Text that compresses to that many bytes.
pub fn noise(bytes: usize) -> String {
    hex::encode(Vec::from_iter(rand::random_iter::<u8>().take(bytes)))
}

#[track_caller]
pub fn assert_refused(reply: &Reply, status: u16, reason: &str) {
    assert_eq!(reply.status, status, "{reply:?}");
    assert_mentions(&reply.text, reason);
}
