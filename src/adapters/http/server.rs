//! Serves HTTP connections, with a time limit on headers and a graceful stop.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::router::router;
use crate::adapters::listener::{Socket, accept};
use crate::service::Services;

/// Bounds a request's line and headers, and what is queued for a client that does not read.
const MAX_BUFFER: usize = 64 << 10;

pub async fn serve(listener: TcpListener, services: Arc<Services>, stop: CancellationToken) {
    let router = router(&services);
    let limits = &services.settings().limits;
    accept(
        listener,
        limits.connections,
        limits.stall_timeout(),
        &stop,
        |socket, peer| {
            serve_connection(
                socket,
                peer,
                router.clone(),
                limits.request_timeout,
                stop.clone(),
            )
        },
    )
    .await;
}

async fn serve_connection(
    socket: Socket,
    peer: SocketAddr,
    router: Router,
    header_timeout: Duration,
    stop: CancellationToken,
) {
    let routes = TowerToHyperService::new(router);
    let activity = socket.activity();
    let service = service_fn(move |mut request: http::Request<_>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        let serving = activity.serve();
        routes.call(request).map_ok(|response| {
            // The closure keeps `serving` until the body ends. `map_frame` would hide its length.
            let keep_serving = move |error| {
                let _serving = &serving;
                error
            };
            response.map(|body| body.map_err(keep_serving))
        })
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(socket), service)
    );
    let ended = stop.run_until_cancelled(connection.as_mut()).await;
    if ended.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
