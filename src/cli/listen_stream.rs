//! `listen` over the hub's stream, for a machine that the hub cannot reach.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use reqwest::{Client, Response};
use serde_json::Value;

use super::listen_output::{Description, print_event, print_gap};
use super::remote::successful;
use crate::model::incident::one_line;

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

pub struct Stream {
    pub client: Client,
    pub url: String,
    pub parameters: Vec<(&'static str, String)>,
    pub token: Option<String>,
    /// How many more events to print.
    pub remaining: usize,
    pub as_json: bool,
    pub last_id: Option<String>,
}

/// The fields of one Server-Sent Event. The lines of a repeated field are joined.
#[derive(Default)]
struct Fields(HashMap<String, String>);

impl Fields {
    fn add(&mut self, line: &str) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let known = self.0.entry(name.to_owned()).or_default();
        if !known.is_empty() {
            known.push('\n');
        }
        known.push_str(value.strip_prefix(' ').unwrap_or(value));
    }

    /// Empty if it is missing.
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl Stream {
    /// Returns when enough events have been printed. A stream that breaks is resumed.
    pub async fn follow(&mut self, topic: &str) -> anyhow::Result<()> {
        let first = self.open().await.context("cannot reach the hub")?;
        let mut response = successful(first).await?;
        eprintln!("Streaming {topic} from {}. Ctrl-C stops.", self.url);
        loop {
            self.read(response).await?;
            if self.remaining == 0 {
                return Ok(());
            }
            eprintln!("The stream broke, and is being resumed.");
            response = self.reopen().await?;
        }
    }

    async fn open(&self) -> reqwest::Result<Response> {
        let mut request = self.client.get(&self.url).query(&self.parameters);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        if let Some(id) = &self.last_id {
            request = request.header("last-event-id", id);
        }
        request.send().await
    }

    /// Tries until the hub accepts or refuses.
    async fn reopen(&self) -> anyhow::Result<Response> {
        loop {
            tokio::time::sleep(RECONNECT_AFTER).await;
            let Ok(response) = self.open().await else {
                continue;
            };
            let status = response.status();
            if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
                return successful(response).await;
            }
        }
    }

    /// Returns when the stream ends, or enough events have been printed.
    async fn read(&mut self, mut response: Response) -> anyhow::Result<()> {
        let mut line = Vec::new();
        let mut fields = Fields::default();
        while let Ok(Some(chunk)) = response.chunk().await {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                match line.strip_suffix(b"\n") {
                    None => continue,
                    Some([]) => self.take(&std::mem::take(&mut fields))?,
                    Some(text) => fields.add(&String::from_utf8_lossy(text)),
                }
                line.clear();
                if self.remaining == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, fields: &Fields) -> anyhow::Result<()> {
        if !fields.get("id").is_empty() {
            self.last_id = Some(fields.get("id").to_owned());
        }
        let data = fields.get("data");
        if data.is_empty() {
            return Ok(());
        }
        let kind = fields.get("event");
        if matches!(kind, "" | "message" | "delete") {
            self.print(fields, data.as_bytes());
            return Ok(());
        }
        let notice: Value = serde_json::from_str(data).unwrap_or_default();
        let text = |name: &str| notice[name].as_str().unwrap_or_default();
        match kind {
            "other" => self.print(fields, &BASE64_STANDARD.decode(text("data_base64"))?),
            "gap" => {
                let positions = format!("{}-{}", notice["first"], notice["last"]);
                print_gap(&positions, text("missed"));
            }
            "shortfall" => eprintln!("{}", one_line(text("message"), 2000)),
            "failed" => bail!(
                "the hub ended the stream: {}",
                one_line(text("error"), 2000)
            ),
            "denied" => bail!(
                "the hub denied the stream: {}",
                one_line(text("reason"), 2000)
            ),
            _ => {}
        }
        Ok(())
    }

    fn print(&mut self, fields: &Fields, body: &[u8]) {
        let description = Description {
            id: fields.get("id"),
            sequence: fields.get("id").parse().ok(),
            change: fields.get("change"),
            history: fields.get("history") == "true",
        };
        match print_event(description, body, self.as_json) {
            Ok(()) => self.remaining -= 1,
            // Nobody reads the output any more.
            Err(_) => self.remaining = 0,
        }
    }
}
