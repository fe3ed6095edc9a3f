//! What `listen` prints, whether events come to its callback or over a stream.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::output;
use crate::model::incident::one_line;

/// What the hub says about an event.
#[derive(Serialize)]
pub struct Description<'e> {
    pub id: &'e str,
    pub sequence: Option<i64>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub change: &'e str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub history: bool,
}

#[derive(Serialize)]
struct JsonLine<'e> {
    #[serde(flatten)]
    description: Description<'e>,
    data: Box<RawValue>,
}

pub fn print_event(description: Description, body: &[u8], as_json: bool) -> std::io::Result<()> {
    // JSON has line breaks only between its tokens, so a space does as well.
    let text = one_line(String::from_utf8_lossy(body).trim(), usize::MAX);
    if !as_json {
        return output::line(text);
    }
    let data = match RawValue::from_string(text.clone()) {
        Ok(json) => json,
        // Any other payload becomes a JSON string.
        Err(_) => to_raw_value(&text)?,
    };
    output::json(&JsonLine { description, data })
}

/// `missed` is the period in which events may not have reached the hub, or empty.
pub fn print_gap(positions: &str, missed: &str) {
    if !missed.is_empty() {
        eprintln!(
            "Events in the period {missed} may not have reached the hub (positions {positions})."
        );
    } else if !positions.is_empty() {
        eprintln!(
            "Events among positions {positions} were trimmed before they could be delivered."
        );
    }
}
