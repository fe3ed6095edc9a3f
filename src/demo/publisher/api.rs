//! The town's HTTP side: its API, and WebSub discovery.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::LINK;
use http::{StatusCode, Uri};
use parking_lot::RwLock;
use serde_json::json;

use super::archive::Archive;
use super::sensors::ALL_OBSERVATIONS;
use super::town::DATASTREAMS;
use crate::demo::frost::dialect::Refusal;
use crate::demo::frost::reading::unescaped;
use crate::model::topic::link_header;

pub const ROOT_PATH: &str = "/sta";
const MQTT_REQUIREMENT: &str =
    "http://www.opengis.net/spec/iot_sensing/1.1/req/receive-updates-via-mqtt/receive-updates";

pub struct Api {
    pub hub_url: String,
    pub broker: SocketAddr,
    pub archive: Arc<RwLock<Archive>>,
}

impl Api {
    pub fn into_router(self) -> Router {
        let api = Router::new()
            .route("/v1.1", get(answer))
            .route("/v1.1/", get(answer))
            .route("/v1.1/{*resource}", get(answer));
        Router::new()
            .nest(ROOT_PATH, api)
            .with_state(Arc::new(self))
    }
}

async fn answer(State(api): State<Arc<Api>>, uri: Uri) -> Response {
    let archive = api.archive.read();
    let path = uri.path().trim_matches('/');
    let mut body = match archive.get(&format!("{path}?{}", uri.query().unwrap_or_default())) {
        Ok(body) => body,
        Err(refusal) => return refuse(&refusal),
    };
    if let Some(settings) = body.get_mut("serverSettings") {
        settings[MQTT_REQUIREMENT] = json!({"endpoints": [format!("mqtt://{}", api.broker)]});
    }
    let topic = unescaped(path);
    if topic != ALL_OBSERVATIONS && DATASTREAMS.iter().all(|it| it.topic() != topic) {
        return Json(body).into_response();
    }
    // It offers no topic with query options, and says so as a real service would: by leaving them
    // out of `self`.
    let links = link_header(&format!("{}/{topic}", archive.root), &api.hub_url);
    ([(LINK, links)], Json(body)).into_response()
}

/// In the shape of FROST's errors. The hub passes on the first 200 characters of a message.
fn refuse(refusal: &Refusal) -> Response {
    let (status, message) = match refusal {
        Refusal::NotFound(text) => (StatusCode::NOT_FOUND, text.clone()),
        Refusal::BadRequest(text) => (
            StatusCode::BAD_REQUEST,
            format!(
                "the demo understands only comparisons of a property with a value, and, or and not. {text}"
            ),
        ),
    };
    let body = json!({"code": status.as_u16(), "type": "error", "message": message});
    (status, Json(body)).into_response()
}
