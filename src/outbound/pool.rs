//! Connections that are kept open between calls.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep_until};

use super::connection::{Connection, Writing};
use super::guard::Reach;

const KEEP_IDLE_FOR: Duration = Duration::from_secs(30);

/// A connection, with what one call on it leaves to the next.
///
/// It is large and moves with every call, so it stays in one box.
pub struct Pooled {
    pub connection: Connection,
    /// Whether it is known to stay inside the allowed private networks.
    pub is_private: bool,
    /// Empty, and kept so that the next call need not allocate a map.
    pub spare_headers: HeaderMap,
    /// Ends a call that takes too long. Putting a timer off is cheaper than starting one.
    pub timer: Pin<Box<Sleep>>,
    /// Taken when the connection is first kept, and held until it closes.
    idle_permit: Option<OwnedSemaphorePermit>,
}

impl Pooled {
    pub fn new(connection: Connection, deadline: Instant) -> Box<Self> {
        Box::new(Self {
            connection,
            is_private: false,
            spare_headers: HeaderMap::new(),
            timer: Box::pin(sleep_until(deadline)),
            idle_permit: None,
        })
    }
}

struct Idle {
    pooled: Box<Pooled>,
    since: Instant,
}

/// The idle connections to one origin.
pub struct Pool {
    /// The most recently used is the last.
    idle: Mutex<Vec<Idle>>,
    /// Shared by all pools, to bound the node's connections that outlive their call.
    idle_permits: Arc<Semaphore>,
}

impl Pool {
    pub fn new(idle_permits: Arc<Semaphore>) -> Self {
        Self {
            idle: Mutex::default(),
            idle_permits,
        }
    }

    /// The most recently used, which the server is the least likely to have closed.
    /// One that writes in place can carry any body.
    pub fn take(&self, writing: Writing, reach: Reach) -> Option<Box<Pooled>> {
        let mut idle = self.idle.lock();
        let is_suited = |idle: &Idle| {
            let pooled = &idle.pooled;
            let can_write =
                writing == Writing::Copied || pooled.connection.writing == Writing::InPlace;
            can_write && (reach == Reach::Anywhere || pooled.is_private)
        };
        let index = idle.iter().rposition(is_suited)?;
        Some(idle.remove(index).pooled)
    }

    /// Closes the connection instead if it is unusable, or the node keeps too many.
    pub fn put_back(&self, mut pooled: Box<Pooled>) {
        if !pooled.connection.is_ready() {
            return;
        }
        if pooled.idle_permit.is_none() {
            let Ok(permit) = Arc::clone(&self.idle_permits).try_acquire_owned() else {
                return;
            };
            pooled.idle_permit = Some(permit);
        }
        let since = Instant::now();
        self.idle.lock().push(Idle { pooled, since });
    }

    pub fn close_stale(&self) {
        let mut connections = self.idle.lock();
        connections.retain(|idle| idle.since.elapsed() < KEEP_IDLE_FOR);
    }

    pub fn close_all(&self) {
        self.idle.lock().clear();
    }

    pub fn is_empty(&self) -> bool {
        self.idle.lock().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outbound::guard::Confidential;

    #[tokio::test]
    async fn a_confined_call_takes_no_connection_that_may_leave_the_private_networks() {
        let confined = Reach::PrivateNetworks(Confidential::Credentials);
        for is_private in [true, false] {
            let (socket, _server) = tokio::io::duplex(64);
            let connection = Connection::over(Box::new(socket), Writing::Copied).await;
            let mut pooled = Pooled::new(connection.unwrap(), Instant::now());
            pooled.is_private = is_private;
            let pool = Pool::new(Arc::new(Semaphore::new(1)));
            let since = Instant::now();
            pool.idle.lock().push(Idle { pooled, since });

            assert_eq!(pool.take(Writing::Copied, confined).is_some(), is_private);
            assert_eq!(
                pool.take(Writing::Copied, Reach::Anywhere).is_some(),
                !is_private
            );
        }
    }
}
