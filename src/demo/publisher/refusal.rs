//! Why the town's API does not answer a request.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

/// The hub passes on the first 200 characters of a message.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("try /sta/v1.1/Datastreams, or /sta/v1.1/Datastreams(1)/Observations")]
    NotFound,
    #[error(
        "the demo understands only eq, ne, gt, ge, lt, le, and, or, not, st_within and substringof, \
         on a Datastream's id, name, Thing/name, ObservedProperty/name and properties/district"
    )]
    DatastreamFilter,
    #[error(
        "the demo understands only eq, ne, gt, ge, lt and le, joined by and, or and not, on an \
         Observation's id, phenomenonTime, result and Datastream/id"
    )]
    ObservationFilter,
    #[error("the demo does not understand {name}={value}")]
    Option { name: String, value: String },
}

impl Refusal {
    pub fn option(name: &str, value: &str) -> Self {
        Self::Option {
            name: name.to_owned(),
            value: value.to_owned(),
        }
    }
}

/// In the shape of FROST's errors.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_REQUEST,
        };
        let body = json!({"code": status.as_u16(), "type": "error", "message": self.to_string()});
        (status, Json(body)).into_response()
    }
}
