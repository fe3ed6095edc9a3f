//! A bounded set of connections to either kind of database.
//!
//! sqlx's own pool pings a connection each time it comes back. That is one more round trip for every
//! commit, and on a stalled network the ping holds its slot for ever. Here a connection comes back
//! only after a completed statement, and is closed otherwise.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, PgConnection, SqliteConnection};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::primary;
use crate::settings::PostgresServers;

/// Firewalls forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Target {
    Postgres(PostgresServers),
    Sqlite(Box<SqliteConnectOptions>),
}

pub enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// Shared by a store's pools: when one finds a broken connection, all distrust their idle ones.
#[derive(Clone, Default)]
pub struct Breakages(Arc<AtomicU64>);

impl Breakages {
    pub fn note(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

struct Idle {
    connection: Connection,
    since: Instant,
    breakages: u64,
}

pub struct Pool {
    target: Target,
    slots: Semaphore,
    idle: Mutex<Vec<Idle>>,
    breakages: Breakages,
}

pub struct Borrowed<'p> {
    pub connection: Connection,
    /// Whether it was opened for this use.
    pub is_new: bool,
    pool: &'p Pool,
    _slot: SemaphorePermit<'p>,
}

impl Pool {
    pub fn new(target: Target, size: usize, breakages: &Breakages) -> Arc<Self> {
        Arc::new(Self {
            target,
            slots: Semaphore::new(size),
            idle: Mutex::default(),
            breakages: breakages.clone(),
        })
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>, sqlx::Error> {
        let slot = self
            .slots
            .acquire()
            .await
            .map_err(|_| sqlx::Error::PoolClosed)?;
        let idle = self.take_idle();
        let is_new = idle.is_none();
        let connection = match (idle, &self.target) {
            (Some(connection), _) => connection,
            (None, Target::Postgres(servers)) => {
                Connection::Postgres(primary::connect(servers).await?)
            }
            (None, Target::Sqlite(options)) => Connection::Sqlite(options.connect().await?),
        };
        Ok(Borrowed {
            connection,
            is_new,
            pool: self,
            _slot: slot,
        })
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|idle| {
            idle.breakages == self.breakages.count() && idle.since.elapsed() < MAX_IDLE
        });
        idle.pop().map(|idle| idle.connection)
    }

    /// Says goodbye on the idle connections. SQLite folds its WAL into the file on the last one.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for Idle { connection, .. } in idle {
            let _ = match connection {
                Connection::Postgres(connection) => sqlx::Connection::close(connection).await,
                Connection::Sqlite(connection) => sqlx::Connection::close(connection).await,
            };
        }
    }
}

impl Borrowed<'_> {
    pub fn give_back(self) {
        let breakages = self.pool.breakages.count();
        self.pool.idle.lock().push(Idle {
            connection: self.connection,
            since: Instant::now(),
            breakages,
        });
    }
}
