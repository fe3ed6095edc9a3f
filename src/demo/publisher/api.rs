//! The town's HTTP side: its landing page, its collections, and WebSub discovery.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{self, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::LINK;
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::archive::Archive;
use super::entity::{Entity, Kind};
use super::query::Query;
use super::refusal::Refusal;
use super::town::{DATASTREAMS, Datastream};
use crate::model::topic::link_header;

const ROOT_PATH: &str = "/sta";
const MQTT_REQUIREMENT: &str =
    "http://www.opengis.net/spec/iot_sensing/1.1/req/receive-updates-via-mqtt/receive-updates";

pub struct Api {
    /// As in `http://127.0.0.1:8080`.
    pub origin: String,
    pub hub_url: String,
    pub broker: SocketAddr,
    pub archive: Arc<RwLock<Archive>>,
}

impl Api {
    pub fn root(&self) -> String {
        format!("{}{ROOT_PATH}", self.origin)
    }

    pub fn into_router(self) -> Router {
        Router::new()
            .route(&format!("{ROOT_PATH}/v1.1"), get(landing_page))
            .route(&format!("{ROOT_PATH}/v1.1/{{*resource}}"), get(list))
            .fallback(async || Refusal::NotFound)
            .with_state(Arc::new(self))
    }
}

#[derive(Clone, Copy)]
enum Collection {
    Datastreams,
    Observations,
    ObservationsOf(&'static Datastream),
}

impl Collection {
    fn parse(resource: &str) -> Option<Self> {
        match resource {
            "Datastreams" => Some(Self::Datastreams),
            "Observations" => Some(Self::Observations),
            _ => {
                let topic = format!("v1.1/{resource}");
                let datastream = DATASTREAMS.iter().find(|it| it.topic() == topic)?;
                Some(Self::ObservationsOf(datastream))
            }
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Datastreams => Kind::Datastream,
            Self::Observations | Self::ObservationsOf(_) => Kind::Observation,
        }
    }

    fn entities(self, archive: &Archive) -> Vec<Entity> {
        match self {
            Self::Datastreams => DATASTREAMS.iter().map(Entity::Datastream).collect(),
            Self::Observations => {
                let observations = archive.observations().copied();
                observations.map(Entity::Observation).collect()
            }
            Self::ObservationsOf(datastream) => {
                Entity::Datastream(datastream).related(Kind::Observation, archive)
            }
        }
    }
}

async fn landing_page(State(api): State<Arc<Api>>) -> Json<Value> {
    let set = |name: &str| json!({"name": name, "url": format!("{}/v1.1/{name}", api.root())});
    Json(json!({
        "value": [set("Datastreams"), set("Observations")],
        "serverSettings": {
            "conformance": [MQTT_REQUIREMENT],
            MQTT_REQUIREMENT: {"endpoints": [format!("mqtt://{}", api.broker)]},
        },
    }))
}

async fn list(
    State(api): State<Arc<Api>>,
    Path(resource): Path<String>,
    extract::Query(options): extract::Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let collection = Collection::parse(&resource).ok_or(Refusal::NotFound)?;
    let query = Query::parse(collection.kind(), options)?;
    let body = {
        let archive = api.archive.read();
        Json(query.answer(collection.entities(&archive), &archive))
    };
    // Datastreams never change, so they are no topic.
    if collection.kind() == Kind::Datastream {
        return Ok(body.into_response());
    }
    // It offers no topic with query options, and says so as a real service would: by leaving them
    // out of `self`.
    let topic = format!("{}/v1.1/{resource}", api.root());
    let links = link_header(&topic, &api.hub_url);
    Ok(([(LINK, links)], body).into_response())
}
