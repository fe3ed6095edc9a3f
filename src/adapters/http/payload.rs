//! An event as the body of a reply.

use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};

use crate::model::event::Event;

pub fn reply_with(event: &Event) -> Response {
    let headers = [
        (CONTENT_TYPE, event.content_type()),
        // The payload is a stranger's, and must not run as a page of the console's origin.
        (CONTENT_SECURITY_POLICY, "sandbox"),
        (CACHE_CONTROL, "no-cache"),
    ];
    let sequence = [("x-hub-sequence", event.position.to_string())];
    (headers, sequence, event.payload.clone()).into_response()
}
