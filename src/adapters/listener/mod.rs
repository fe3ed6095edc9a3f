//! The accept loop of every port: a bounded number of connections, and a draining stop.
//!
//! A port that is full goes on accepting, and closes another connection for each new one. If it
//! stopped, whoever filled it would keep health checks and renewals out.

mod activity;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use activity::Connections;
pub use activity::{Activity, Serving};
pub use socket::Socket;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::telemetry::Throttle;

const BACKLOG: u32 = 4096;
/// How long open connections get to finish at a stop.
const DRAIN: Duration = Duration::from_secs(5);
/// An accept fails mostly for want of file descriptors, which a retry at once would not find.
const WAIT_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long a full port waits for a connection to end by itself. It is also the time that a new
/// client has for sending its request before it counts as idle.
const GRACE: Duration = Duration::from_millis(100);

/// A port that this process has, but that may not take connections yet.
pub enum Port {
    Bound(TcpSocket),
    Listening(TcpListener),
}

impl Port {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self::Bound(socket))
    }

    pub fn listen(self) -> io::Result<TcpListener> {
        match self {
            Self::Bound(socket) => socket.listen(BACKLOG),
            Self::Listening(listener) => Ok(listener),
        }
    }

    /// While this lives, connections wait in the port's queue after the listener has closed.
    pub fn beside(listener: &TcpListener) -> io::Result<Self> {
        let duplicate = socket2::SockRef::from(listener).try_clone()?;
        Ok(Self::Listening(TcpListener::from_std(duplicate.into())?))
    }
}

/// Gives each connection to `handle` until `stop`, then waits a little for those still open.
pub async fn accept<F>(
    listener: TcpListener,
    max_connections: usize,
    stall_timeout: Duration,
    stop: &CancellationToken,
    handle: impl Fn(Socket, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(max_connections));
    let connections = Arc::new(Connections::default());
    let tasks = TaskTracker::new();
    let failures = Throttle::new(1, Duration::from_secs(10));
    let accepting = async {
        for number in 0.. {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    if failures.allows() {
                        tracing::warn!(%error, "cannot accept a connection");
                    }
                    if let Some(idle) = connections.idle_for(GRACE) {
                        idle.close.cancel();
                    }
                    tokio::time::sleep(WAIT_AFTER_FAILURE).await;
                    continue;
                }
            };
            let slot = take_slot(&slots, &connections).await;
            let listed = connections.add(number);
            let socket = Socket::new(stream, Arc::clone(&listed.activity), stall_timeout);
            // Boxed, or the task would have room for it several times over.
            let serving = Box::pin(handle(socket, peer));
            tasks.spawn(async move {
                listed.activity.close.run_until_cancelled(serving).await;
                drop(listed);
                drop(slot);
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    tasks.close();
    let _ = timeout(DRAIN, tasks.wait()).await;
}

/// Closes another connection if no slot is free.
async fn take_slot(slots: &Arc<Semaphore>, connections: &Connections) -> OwnedSemaphorePermit {
    if let Ok(slot) = Arc::clone(slots).try_acquire_owned() {
        return slot;
    }
    let mut to_close = connections.idle_for(GRACE);
    loop {
        if let Some(activity) = to_close {
            activity.close.cancel();
        }
        if let Ok(slot) = timeout(GRACE, Arc::clone(slots).acquire_owned()).await {
            return slot.expect("the semaphore is never closed");
        }
        to_close = connections.least_needed();
    }
}
