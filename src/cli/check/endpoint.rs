//! Whether `HUB_URL` leads to the hub's endpoint.
//!
//! It sends an empty form there, which the endpoint refuses in its own words. If no hub is running,
//! it answers on the hub's port itself for that moment, so that a proxy in front is tried too.

use std::io::ErrorKind;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio_util::task::AbortOnDropHandle;

use super::finding::Finding;
use crate::adapters::listener::Port;
use crate::outbound::tls::client_config;
use crate::outbound::{client_builder, root_cause, status_text};
use crate::settings::{HUB_PATH, Settings, TlsFiles};

const PART: &str = "endpoint";
const TIMEOUT: Duration = Duration::from_secs(5);
/// What the endpoint's refusals of an empty form mention: for its mode, its token and its rate.
const SIGNS_OF_THE_HUB: [&str; 3] = ["hub.mode", "hub.token", "HUB_RATE_LIMIT"];

pub async fn examine(settings: &Settings) -> Finding {
    let listen = settings.listen;
    let _stand_in = match Port::bind(listen).and_then(Port::listen) {
        Ok(listener) => {
            // A real subscriber that comes just now is to try again.
            let refuse = async || (StatusCode::SERVICE_UNAVAILABLE, "no hub.mode is served yet");
            let router = Router::new().route(HUB_PATH, post(refuse));
            Some(AbortOnDropHandle::new(tokio::spawn(
                axum::serve(listener, router).into_future(),
            )))
        }
        Err(error) if error.kind() == ErrorKind::AddrInUse => None,
        Err(error) => {
            let remedy =
                "Set HUB_BIND to an address of this machine, and HUB_PORT to a port above 1023.";
            return Finding::failed(
                PART,
                format!("the hub cannot listen on {listen}: {error}"),
                remedy,
            );
        }
    };

    let url = settings.hub_url.to_string();
    let has_usual_path = url.ends_with(HUB_PATH);
    let remedy = if has_usual_path {
        format!("Correct HUB_URL, or have the proxy there pass it on to {listen}.")
    } else {
        format!("End HUB_URL with {HUB_PATH}, or have the proxy pass it on to that path.")
    };
    let obstacle = match ask(&url).await {
        Ok((_, text)) if SIGNS_OF_THE_HUB.iter().any(|sign| text.contains(sign)) => {
            return Finding::ok(PART, format!("{url} leads to the endpoint"));
        }
        Ok((status, _)) if matches!(status.as_u16(), 502..=504) => {
            format!("a proxy answers {}", status_text(status))
        }
        Ok((status, _)) => {
            let detail = format!(
                "HUB_URL does not lead to the endpoint: {url} answers {}",
                status_text(status)
            );
            return Finding::failed(PART, detail, remedy);
        }
        Err(error) => root_cause(&error),
    };
    // From inside a container, or behind NAT, a right URL can be out of reach.
    let detail = format!("{url} cannot be tried from here: {obstacle}");
    if has_usual_path {
        return Finding::warning(PART, detail, remedy);
    }
    Finding::failed(PART, detail, remedy)
}

async fn ask(url: &str) -> reqwest::Result<(StatusCode, String)> {
    let tls = client_config(&TlsFiles::default()).expect("it reads no file");
    let client = client_builder(tls).timeout(TIMEOUT).build()?;
    let request = client
        .post(url)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let mut response = request.body("&").send().await?;
    let beginning = response.chunk().await?.unwrap_or_default();
    Ok((
        response.status(),
        String::from_utf8_lossy(&beginning).into_owned(),
    ))
}
