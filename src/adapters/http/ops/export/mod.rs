//! A topic's stored events, the archived ones included, as JSON Lines or CSV.

mod table;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::filters;
use crate::adapters::http::problem::Reply;
use crate::model::change::{Change, Changes};
use crate::model::event::Event;
use crate::model::word::word_enum;
use crate::service::Services;
use crate::service::access::Observer;
use crate::service::export::{BrokenOff, Collected, Export, Range};
use crate::service::output::{Encoding, Output};

pub const COLLECTED_SINCE: &str = "x-hub-collected-since";
pub const NOT_COLLECTED: &str = "none";

const BASE64: Encoding = Encoding::Base64 { padding: '=' };
const CSV_COLUMNS: &str = "id,sequence,time,topic,content_type,data,data_base64";

word_enum! {
    Format { JsonLines = "jsonl", Csv = "csv", Table = "table" }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// The topic's URL. A hosted one takes in those below it.
    topic: String,
    /// After this position, or from this RFC 3339 time.
    since: Option<String>,
    /// Up to and including this position, or before this time.
    until: Option<String>,
    /// Which of create, update and delete to take; the first two by default. CSV has a column
    /// `change` if this is given.
    changes: Option<String>,
    /// `table` is CSV for a spreadsheet, with a column for each field of an Observation.
    #[param(value_type = Option<Format>)]
    format: Option<String>,
}

/// A topic's stored events in log order. `X-Hub-Gap` says if retention or a restore has taken some.
///
/// A publisher's topic is stored only while it has a reader. `X-Hub-Collected-Since` is `none` if it has
/// none now, and otherwise says from when it has had one, if that is later than `since`.
#[utoipa::path(
    get,
    path = "/ops/export",
    params(Selection),
    responses((status = 200, content_type = "application/jsonl"), (status = 400)),
)]
pub async fn export(
    observer: Observer,
    State(services): State<Arc<Services>>,
    Query(selection): Query<Selection>,
) -> Reply {
    let format = filters::parse("format", selection.format.as_deref())?;
    let format = format.unwrap_or(Format::JsonLines);
    let source = services.exports.source(&observer, &selection.topic).await?;
    let range = Range {
        since: filters::parse("since", selection.since.as_deref())?,
        until: filters::parse("until", selection.until.as_deref())?,
    };
    let changes: Option<Changes> = filters::parse("changes", selection.changes.as_deref())?;
    let export = services
        .exports
        .start(&observer, &source, range, changes.unwrap_or_default())
        .await?;

    let content_type = [(CONTENT_TYPE, format.content_type())];
    let gap = export.gap.map(|gap| [("x-hub-gap", gap.to_string())]);
    let collected_since = match export.collected {
        Collected::AsAsked => None,
        Collected::Since(time) => Some(time.to_string()),
        Collected::NotNow => Some(NOT_COLLECTED.to_owned()),
    };
    let collected_since = collected_since.map(|value| [(COLLECTED_SINCE, value)]);
    let encoder = Encoder {
        services,
        export,
        format,
        has_change_column: changes.is_some(),
    };
    Ok((content_type, gap, collected_since, encoder.into_body()).into_response())
}

/// Turns an export into the chunks of a reply.
struct Encoder {
    services: Arc<Services>,
    export: Export,
    format: Format,
    /// Only on request, since a further column breaks a load into an existing table.
    has_change_column: bool,
}

impl Encoder {
    /// An error breaks the reply off, so that the client cannot take a part for the whole.
    fn into_body(self) -> Body {
        let head = stream::iter([Ok(Bytes::from(self.head()))]);
        let chunks = stream::try_unfold(self, async |mut encoder: Self| {
            let chunk = encoder.next_chunk().await;
            chunk.map(|chunk| Some((chunk?, encoder)))
        });
        Body::from_stream(head.chain(chunks))
    }

    fn head(&self) -> String {
        match self.format {
            Format::JsonLines => String::new(),
            Format::Csv if self.has_change_column => format!("{CSV_COLUMNS},change\r\n"),
            Format::Csv => format!("{CSV_COLUMNS}\r\n"),
            Format::Table => table::head(),
        }
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, BrokenOff> {
        loop {
            if let Some(chunk) = self.export.output.next_chunk() {
                return Ok(Some(chunk));
            }
            let Some(events) = self.export.next_events().await? else {
                return Ok(None);
            };
            let output = &mut self.export.output;
            for event in events {
                let topic_url = self.services.settings().url_of(&event.topic);
                match self.format {
                    Format::JsonLines => write_json_line(output, &event, &topic_url),
                    Format::Table => table::write_row(output, &event, &topic_url),
                    Format::Csv => {
                        write_csv_cells(output, &event, &topic_url);
                        if self.has_change_column {
                            output.text(format!(",{}", event.change.map_or("", Change::as_str)));
                        }
                        output.text("\r\n");
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }
}

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Self::JsonLines => "application/jsonl",
            Self::Csv | Self::Table => "text/csv; charset=utf-8",
        }
    }
}

/// `None` if the payload has to go in base64. In JSON a line break is only spacing, and is replaced.
/// Nothing else is touched, so numbers keep every digit.
fn json_text(event: &Event) -> Option<&str> {
    if !event.is_json() {
        return None;
    }
    str::from_utf8(&event.payload).ok().map(str::trim)
}

fn write_json_line(output: &mut Output, event: &Event, topic_url: &str) {
    let members = [
        format!(r#""id":"{}""#, event.id),
        format!(r#""sequence":{}"#, event.position),
        format!(r#""time":"{}""#, event.received_at),
        format!(r#""topic":{}"#, json!(topic_url)),
        format!(r#""content_type":{}"#, json!(event.content_type())),
    ];
    output.text(format!("{{{},", members.join(",")));
    if let Some(change) = event.change {
        output.text(format!(r#""change":"{change}","#));
    }
    if let Some(text) = json_text(event) {
        output.text(r#""data":"#);
        output.payload(event.payload.slice_ref(text.as_bytes()), Encoding::OneLine);
        output.text("}\n");
    } else {
        output.text(r#""data_base64":""#);
        output.payload(event.payload.clone(), BASE64);
        output.text("\"}\n");
    }
}

fn write_csv_cells(output: &mut Output, event: &Event, topic_url: &str) {
    let cells = [
        event.id.to_string(),
        event.position.to_string(),
        event.received_at.to_string(),
        text_cell(topic_url),
        text_cell(event.content_type()),
    ];
    let cells = cells.join(",");
    if let Some(text) = json_text(event) {
        output.text(format!("{cells},\"{}", formula_guard(text)));
        output.payload(event.payload.slice_ref(text.as_bytes()), Encoding::CsvCell);
        output.text("\",\"\"");
    } else {
        let start = BASE64_STANDARD.encode(event.payload.get(..1).unwrap_or_default());
        output.text(format!("{cells},\"\",\"{}", formula_guard(&start)));
        output.payload(event.payload.clone(), BASE64);
        output.text("\"");
    }
}

fn text_cell(text: &str) -> String {
    format!("\"{}{}\"", formula_guard(text), text.replace('"', "\"\""))
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn formula_guard(text: &str) -> &'static str {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@'])
        && serde_json::from_str::<serde_json::Number>(text).is_err();
    if is_formula { "'" } else { "" }
}
