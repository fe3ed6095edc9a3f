//! A lane is the connections and the time limit for one kind of work, so that no kind can starve
//! another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Row as _};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::continuity::Continuity;
use super::error::{Result, StoreError};
use super::pool::{Borrowed, Breakages, Connection, Pool, Target};
use super::sql::{Row, Sql};
use super::together::{Answer, Cells, RunAll, Together};

/// Set for each Postgres session, or behind a pooler for each transaction.
pub const POSTGRES_SETTINGS: [(&str, &str); 3] = [
    // A prepared statement keeps its plan until the table is next analysed. One that was planned for
    // a table of a few rows would scan it, and go on doing so after it has grown a thousandfold.
    ("enable_seqscan", "off"),
    // Ruling scans out makes the planner's costs huge where it has no choice, which sets off its JIT.
    ("jit", "off"),
    // Or the kernel gathers written pages, and commits stall while it flushes them all at once.
    ("backend_flush_after", "256kB"),
];

/// The timeout frees the locks of a node that froze halfway.
const BEGIN_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = 3000";

const TIME_TO_HEAR_OF_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// Behind a pooler such as PgBouncer, where only a transaction keeps to one server connection.
    PooledPostgres,
    Sqlite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

pub struct Lanes {
    /// Commits of events.
    pub append: Lane,
    /// The node's leases.
    pub heartbeat: Lane,
    /// Short writes.
    pub write: Lane,
    /// Short reads.
    pub read: Lane,
    /// Longer reads that the node needs to do its work: topics, and the subscriptions of a shard.
    pub control: Lane,
    /// Readiness, which must be quick whatever else is going on.
    pub health: Lane,
    /// The log, for readers that are behind.
    pub catch_up: Lane,
    /// Lists and counts for people, which can be long and must not hold up deliveries.
    pub report: Lane,
    /// Migrations, retention and pruning.
    pub upkeep: Lane,
    pub(super) continuity: Arc<Continuity>,
}

impl Lanes {
    pub(super) fn new(dialect: Dialect, target: &Target) -> Self {
        let breakages = Breakages::default();
        // SQLite has one writer, so its writing lanes share one connection.
        let sqlite_writer = Pool::new(target.clone(), 1, &breakages);
        let continuity = Arc::new(Continuity::default());
        let lane_with = |access, connections, seconds, mut settings: LaneSettings| {
            let time_limit = Duration::from_secs(seconds);
            // Postgres does not notice that a client has given up, and would finish its statement.
            settings.push(("statement_timeout", time_limit.as_millis().to_string()));
            let target = with_settings(dialect, target, &settings);
            Lane {
                pool: match (dialect, access) {
                    (Dialect::Sqlite, Access::Write) => Arc::clone(&sqlite_writer),
                    _ => Pool::new(target, connections, &breakages),
                },
                dialect,
                access,
                time_limit,
                settings,
                breakages: breakages.clone(),
                continuity: Arc::clone(&continuity),
                together: Together::default(),
            }
        };
        let lane =
            |access, connections, seconds| lane_with(access, connections, seconds, Vec::new());
        // A plan that is made without its values takes any span of positions for a short one. It
        // would walk that span and sort, instead of reading a topic's index in order.
        let without_sorts = vec![("enable_sort", "off".to_owned())];
        // A bitmap scan reads all that its index has, though one row may be enough. It also never
        // marks dead entries, so a table that serves as a queue gets slower until its next vacuum.
        // The other lanes need it to look up a set of topics in a hash index.
        let without_bitmaps = || vec![("enable_bitmapscan", "off".to_owned())];
        // Or Postgres plans each commit anew for its arrays' lengths, which costs more than running it.
        let planned_once = vec![("plan_cache_mode", "force_generic_plan".to_owned())];
        Self {
            append: lane_with(Access::Write, 1, 10, planned_once),
            heartbeat: lane(Access::Write, 1, 3),
            write: lane_with(Access::Write, 4, 5, without_bitmaps()),
            read: lane_with(Access::Read, 3, 5, without_bitmaps()),
            control: lane_with(Access::Read, 2, 30, without_bitmaps()),
            health: lane(Access::Read, 2, 3),
            catch_up: lane_with(Access::Read, 3, 30, without_sorts),
            report: lane(Access::Read, 2, 30),
            upkeep: lane_with(Access::Write, 1, 300, without_bitmaps()),
            continuity,
        }
    }

    /// Readers first, since SQLite folds its WAL into the file when its last connection closes.
    pub(super) fn all(&self) -> [&Lane; 9] {
        [
            &self.read,
            &self.control,
            &self.health,
            &self.catch_up,
            &self.report,
            &self.append,
            &self.heartbeat,
            &self.upkeep,
            &self.write,
        ]
    }
}

/// Postgres's settings for one lane, besides [`POSTGRES_SETTINGS`].
type LaneSettings = Vec<(&'static str, String)>;

fn with_settings(dialect: Dialect, target: &Target, settings: &LaneSettings) -> Target {
    match (dialect, target.clone()) {
        (Dialect::Postgres, Target::Postgres(servers)) => {
            Target::Postgres(servers.with(|options| options.options(settings.clone())))
        }
        (_, target) => target,
    }
}

#[derive(Clone)]
pub struct Lane {
    pool: Arc<Pool>,
    dialect: Dialect,
    access: Access,
    /// For one statement or one transaction, the wait for a connection included.
    time_limit: Duration,
    settings: LaneSettings,
    breakages: Breakages,
    continuity: Arc<Continuity>,
    together: Together,
}

/// Rolls back when dropped, by closing its connection.
pub struct Transaction<'l> {
    lane: &'l Lane,
    borrowed: Borrowed<'l>,
    deadline: Instant,
}

impl Lane {
    /// Boxed, as are the other ways in. The compiler would otherwise go through all of sqlx's
    /// futures for each caller's.
    pub fn run(&self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        Box::pin(async move {
            if statement.has_nothing_to_do() {
                return Ok(Vec::new());
            }
            match self.access {
                Access::Read => self.run_to_its_end(statement).await,
                Access::Write => self.run_on(self.borrow().await?, statement).await,
            }
        })
    }

    /// Runs a statement for one row of its `{rows}`, together with those of other callers. It must
    /// take no other values, and return each row's key as `asked_for`.
    pub fn run_together(&self, statement: Sql, row: Cells) -> BoxFuture<'_, Result<Answer>> {
        Box::pin(async move {
            let run_all = |rows| self.run(statement.clone().rows(rows));
            self.share(statement.text(), row, &run_all).await
        })
    }

    /// The same for work of several statements, which has a name.
    pub(super) async fn share(&self, name: &str, row: Cells, work: RunAll<'_>) -> Result<Answer> {
        let time_limit = self.time_limit + TIME_TO_HEAR_OF_TIMEOUT;
        let outcome = timeout(time_limit, self.together.run(name, row, work)).await;
        outcome.unwrap_or(Err(StoreError::Stalled))
    }

    /// Reads are made for clients, who may hang up. Dropping a read that has begun would free its
    /// place in the pool while the database is still at it, and there would be no bound on how
    /// many it works on. So it runs in a task of its own, which gives up only while it is waiting.
    /// For the same reason that task outlasts the caller's time limit, until Postgres's own.
    async fn run_to_its_end(&self, statement: Sql) -> Result<Vec<Row>> {
        let (mut reply, outcome) = oneshot::channel();
        let lane = self.clone();
        tokio::spawn(async move {
            let borrowed = tokio::select! {
                borrowed = lane.borrow_unchecked() => borrowed,
                () = reply.closed() => return,
            };
            let outcome = async {
                let mut transaction = borrowed?;
                transaction.deadline = Instant::now() + lane.time_limit + TIME_TO_HEAR_OF_TIMEOUT;
                transaction.check_continuity().await?;
                lane.run_on(transaction, statement).await
            };
            let _ = reply.send(outcome.await);
        });
        let Ok(Ok(outcome)) = timeout(self.time_limit, outcome).await else {
            self.breakages.note();
            return Err(StoreError::Stalled);
        };
        outcome
    }

    async fn run_on(&self, mut transaction: Transaction<'_>, statement: Sql) -> Result<Vec<Row>> {
        let needs_transaction = match self.dialect {
            Dialect::Postgres => false,
            Dialect::PooledPostgres => true,
            Dialect::Sqlite => statement.takes_rows(),
        };
        if needs_transaction {
            transaction.begin().await?;
        }
        let rows = transaction.run(statement).await?;
        if needs_transaction {
            transaction.commit().await?;
        } else {
            transaction.borrowed.give_back();
        }
        Ok(rows)
    }

    /// For a statement that returns nothing.
    pub async fn execute(&self, statement: Sql) -> Result<()> {
        self.run(statement).await?;
        Ok(())
    }

    /// For a command that no transaction may hold. It takes no values.
    pub async fn command(&self, text: &str) -> Result<()> {
        let mut outside = self.borrow().await?;
        outside.script(text).await?;
        outside.borrowed.give_back();
        Ok(())
    }

    pub fn begin(&self) -> BoxFuture<'_, Result<Transaction<'_>>> {
        Box::pin(async move {
            let mut transaction = self.borrow().await?;
            transaction.begin().await?;
            Ok(transaction)
        })
    }

    pub(super) async fn close(&self) {
        self.pool.close().await;
    }

    async fn borrow(&self) -> Result<Transaction<'_>> {
        let mut transaction = self.borrow_unchecked().await?;
        transaction.check_continuity().await?;
        Ok(transaction)
    }

    /// Runs no statement, and so is safe to give up.
    async fn borrow_unchecked(&self) -> Result<Transaction<'_>> {
        self.continuity.ensure_unbroken()?;
        let deadline = Instant::now() + self.time_limit;
        // Boxed, since connecting takes a large future and is rare.
        let borrowed = timeout_at(deadline, Box::pin(self.pool.borrow()))
            .await
            .map_err(|_| StoreError::Stalled)??;
        Ok(Transaction {
            lane: self,
            borrowed,
            deadline,
        })
    }

    /// A pooler keeps no settings, and may have moved to another server since the last transaction.
    async fn begin_behind_pooler(&self, connection: &mut Connection) -> Result<()> {
        let Connection::Postgres(postgres) = connection else {
            unreachable!("only Postgres has a pooler");
        };
        let own = self
            .settings
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        let mut begin = format!("{BEGIN_POSTGRES};");
        for (name, value) in POSTGRES_SETTINGS.into_iter().chain(own) {
            begin += &format!("SET LOCAL {name} = '{value}';");
        }
        begin += "SELECT CAST(pg_postmaster_start_time() AS TEXT)";
        let rows = sqlx::raw_sql(AssertSqlSafe(begin))
            .fetch_all(postgres)
            .await?;
        let started_at = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        self.continuity
            .check_if_other_server(started_at, connection)
            .await
    }

    async fn within<T, E: Into<StoreError>>(
        &self,
        deadline: Instant,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let error = match timeout_at(deadline, work).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.into(),
            Err(_) => StoreError::Stalled,
        };
        self.breakages.note();
        Err(error)
    }
}

impl Transaction<'_> {
    async fn check_continuity(&mut self) -> Result<()> {
        let lane = self.lane;
        if self.borrowed.is_new && lane.dialect == Dialect::Postgres {
            let check = lane.continuity.check(&mut self.borrowed.connection);
            lane.within(self.deadline, check).await?;
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        let lane = self.lane;
        match (lane.dialect, lane.access) {
            (Dialect::Postgres, _) => self.script(BEGIN_POSTGRES).await,
            (Dialect::PooledPostgres, _) => {
                let begin = lane.begin_behind_pooler(&mut self.borrowed.connection);
                lane.within(self.deadline, begin).await
            }
            (Dialect::Sqlite, Access::Write) => self.script("BEGIN IMMEDIATE").await,
            (Dialect::Sqlite, Access::Read) => self.script("BEGIN").await,
        }
    }

    pub fn run(&mut self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        Box::pin(async move {
            let running = statement.run(&mut self.borrowed.connection);
            self.lane.within(self.deadline, running).await
        })
    }

    /// Runs statements that take no values. `text` must be built from literals and numbers only.
    pub fn script<'s>(&'s mut self, text: &'s str) -> BoxFuture<'s, Result<()>> {
        Box::pin(async move {
            let script = sqlx::raw_sql(AssertSqlSafe(text));
            match &mut self.borrowed.connection {
                Connection::Postgres(connection) => {
                    let running = script.execute(connection);
                    self.lane.within(self.deadline, running).await?;
                }
                Connection::Sqlite(connection) => {
                    let running = script.execute(connection);
                    self.lane.within(self.deadline, running).await?;
                }
            }
            Ok(())
        })
    }

    /// For work whose length grows with the store.
    pub(super) fn restart_time_limit(&mut self) {
        self.deadline = Instant::now() + self.lane.time_limit;
    }

    pub async fn commit(self) -> Result<()> {
        self.end_with("COMMIT").await
    }

    /// Unlike dropping it, this keeps the connection.
    pub async fn roll_back(self) -> Result<()> {
        self.end_with("ROLLBACK").await
    }

    async fn end_with(mut self, command: &str) -> Result<()> {
        self.script(command).await?;
        self.borrowed.give_back();
        Ok(())
    }
}
