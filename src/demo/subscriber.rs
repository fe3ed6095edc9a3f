//! The demo's callbacks. They print what arrives, and whether its signature is right.

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::get;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;

use super::output::print_line;
use crate::delivery::signature::is_signed;
use crate::model::credentials::Secret;
use crate::model::time::Timestamp;
use crate::outbound::{client_builder, tls};
use crate::settings::TlsFiles;

pub const SECRET: &str = "demo-secret";
/// The callback that is down for 8 seconds in every 30.
pub const FLAKY: &str = "flaky";

pub struct Subscribers {
    origin: String,
}

impl Subscribers {
    pub fn start(listener: TcpListener) -> std::io::Result<Self> {
        let origin = format!("http://{}", listener.local_addr()?);
        let router = Router::new().route("/{name}", get(verify).post(receive));
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { origin })
    }

    pub fn callback(&self, name: &str) -> String {
        format!("{}/{name}", self.origin)
    }

    pub async fn subscribe(&self, hub_url: &str, topic: &str, name: &str) -> anyhow::Result<()> {
        let tls_config = tls::client_config(&TlsFiles::default())?;
        let client = client_builder(tls_config)
            .timeout(Duration::from_secs(20))
            .build()?;
        let form = [
            ("hub.mode", "subscribe"),
            ("hub.topic", topic),
            ("hub.callback", &self.callback(name)),
            ("hub.secret", SECRET),
            ("hub.lease_seconds", "86400"),
        ];
        let response = client.post(hub_url).form(&form).send().await?;
        response.error_for_status()?;
        Ok(())
    }
}

async fn verify(Path(name): Path<String>, Query(query): Query<HashMap<String, String>>) -> String {
    let parameter = |key: &str| query.get(key).map_or("", String::as_str);
    let text = match parameter("hub.mode") {
        "denied" => format!("was denied: {}", parameter("hub.reason")),
        mode => format!("confirms: {mode} {}", parameter("hub.topic")),
    };
    print_line(&name, &text);
    parameter("hub.challenge").to_owned()
}

async fn receive(Path(name): Path<String>, headers: HeaderMap, body: Bytes) -> StatusCode {
    // A test event has no position in the log.
    let sequence = headers
        .get("x-hub-sequence")
        .and_then(|value| value.to_str().ok())
        .unwrap_or("test");
    if name == FLAKY && is_flaky_down() {
        let text = format!("#{sequence:<4} is down and answers 503; the hub will retry");
        print_line(&name, &text);
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    let verdict = signature_verdict(&headers, &body);
    let payload = String::from_utf8_lossy(&body);
    let mut text = format!("#{sequence:<4} {verdict}  {payload}");
    if headers.contains_key("x-hub-backfill") {
        text.push_str("  repaired (X-Hub-Backfill)");
    }
    print_line(&name, &text);
    StatusCode::NO_CONTENT
}

fn is_flaky_down() -> bool {
    let seconds = Timestamp::now().0 / 1000;
    seconds % 30 < 8
}

fn signature_verdict(headers: &HeaderMap, body: &[u8]) -> &'static str {
    let Some(signature) = headers.get("x-hub-signature") else {
        return "not signed";
    };
    let secret = Secret::from(SECRET.to_owned());
    if is_signed(body, &secret, signature.as_bytes()) {
        "signature ok"
    } else {
        "SIGNATURE WRONG"
    }
}
