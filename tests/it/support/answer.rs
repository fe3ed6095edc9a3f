//! What a test's server answers to an HTTP request.

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Answer {
    pub(super) status: u16,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
    /// The answer is held back until this is cancelled.
    gate: Option<CancellationToken>,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn rewritten(self, change: impl FnOnce(&str) -> String) -> Self {
        let body = change(str::from_utf8(&self.body).unwrap());
        self.body(body)
    }

    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.body, text.as_bytes()).is_some()
    }

    /// Hangs until the token is cancelled.
    pub fn after(mut self, gate: &CancellationToken) -> Self {
        self.gate = Some(gate.clone());
        self
    }

    /// Waits for the gate, if there is one.
    pub(super) async fn into_response(self) -> Response {
        if let Some(gate) = self.gate {
            gate.cancelled().await;
        }
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        response.body(Body::from(self.body)).unwrap()
    }
}
