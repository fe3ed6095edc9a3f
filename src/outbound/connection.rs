//! One HTTP/1.1 connection to a callback's server.
//!
//! hyper splits a connection in two: a sender that takes requests, and a driver that does the I/O
//! and must be polled for anything to happen. Its pooled clients spawn a task for each driver, so
//! that every request and reply passes between two tasks. Here the calling task polls the driver
//! itself, which is cheaper; docs/architecture.md has the figures. It also means that the socket
//! closes when its call gives up. A spawned driver would keep writing to a server that never reads,
//! and hold the socket and the body outside every limit. The price is that nothing watches an idle
//! connection: only the next request finds out that the server has closed it.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::bounded::Bounded;
use super::dial::Socket;
use crate::memory::SMALL;

/// Bounds a reply's headers.
const MAX_BUFFER: usize = 64 << 10;

type Driver = http1::Connection<TokioIo<Bounded>, Full<Bytes>>;

/// How a connection writes bodies. hyper fixes that when the connection is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    /// Into one buffer with the headers, which is cheaper for a small request. The buffer never
    /// shrinks, so this is for small bodies only.
    Copied,
    /// Straight from the body's bytes, which all calls with that body share.
    InPlace,
}

impl Writing {
    pub fn suited_to(body: Option<&Bytes>) -> Self {
        match body {
            Some(body) if body.len() > SMALL => Self::InPlace,
            _ => Self::Copied,
        }
    }
}

/// A body that shows for how long hyper holds it.
struct LentBody(Arc<Bytes>);

impl AsRef<[u8]> for LentBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub struct Connection {
    pub writing: Writing,
    /// The last body written in place. It lives until all of it is written.
    lent_body: Weak<Bytes>,
    sender: http1::SendRequest<Full<Bytes>>,
    /// Dropped when the connection ends, which fails whatever still waits on it.
    driver: Option<Driver>,
}

impl Connection {
    pub async fn over(socket: Box<dyn Socket>, writing: Writing) -> io::Result<Self> {
        // As lenient as browsers and curl, since a 200 with an odd header has still accepted the event.
        let (sender, driver) = http1::Builder::new()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_buf_size(MAX_BUFFER)
            .writev(writing == Writing::InPlace)
            .handshake(TokioIo::new(Bounded::new(socket)))
            .await
            .map_err(io::Error::other)?;
        Ok(Self {
            writing,
            lent_body: Weak::new(),
            sender,
            driver: Some(driver),
        })
    }

    /// False if the server has closed it, or the last exchange left it unusable.
    pub fn is_ready(&mut self) -> bool {
        if !self.sender.is_ready() {
            // The driver may not have seen yet that the last exchange is over.
            self.poll_driver(&mut Context::from_waker(Waker::noop()));
        }
        // A server can answer without reading the body, which an idle connection must not keep.
        let is_written = self.lent_body.strong_count() == 0;
        is_written && self.driver.is_some() && self.sender.is_ready()
    }

    /// Returns once the reply's headers have come.
    pub async fn send(&mut self, mut request: Request<Bytes>) -> hyper::Result<Response<Incoming>> {
        if self.writing == Writing::InPlace {
            let body = Arc::new(std::mem::take(request.body_mut()));
            self.lent_body = Arc::downgrade(&body);
            *request.body_mut() = Bytes::from_owner(LentBody(body));
        }
        let response = self.sender.send_request(request.map(Full::new));
        self.drive_until(response).await
    }

    /// `None` if the body breaks off or is longer than `limit`. The rest is then not read.
    pub async fn read_body(&mut self, mut body: Incoming, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while !body.is_end_stream() {
            let Some(frame) = self.drive_until(body.frame()).await else {
                break;
            };
            if let Some(data) = frame.ok()?.data_ref() {
                bytes.extend_from_slice(data);
            }
            if bytes.len() > limit {
                return None;
            }
        }
        Some(bytes)
    }

    /// Does the connection's I/O until `work`, which depends on it, is done.
    async fn drive_until<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.poll_driver(context);
            work.as_mut().poll(context)
        })
        .await
    }

    fn poll_driver(&mut self, context: &mut Context<'_>) {
        let Some(driver) = &mut self.driver else {
            return;
        };
        if Pin::new(driver).poll(context).is_ready() {
            self.driver = None;
        }
    }
}
