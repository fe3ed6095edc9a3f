//! Connecting to the database.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use sqlx::postgres::PgSslMode;
use sqlx::sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Row};

use super::disk::RESERVE_FILE;
use super::error::{OpenError, Result, StoreError};
use super::keyring::Keyring;
use super::lane::{Dialect, Lanes, POSTGRES_SETTINGS};
use super::latest_commit::LatestCommit;
use super::pool::Target;
use super::{Store, primary, private_files, reseal};
use crate::settings::{Database, PostgresServers, Settings, StoreSettings};

pub const SQLITE_FILE: &str = "hub.sqlite";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

impl Store {
    /// Opens the store for a hub: takes SQLite's process lock, migrates, and checks the secret key.
    pub async fn open(settings: &Settings) -> Result<Self, OpenError> {
        let process_lock = match &settings.store.database {
            Database::Sqlite(folder) => Some(lock_folder(folder)?),
            Database::Postgres(_) => None,
        };
        let mut store = Self::connect(&settings.store).await?;
        store.process_lock = process_lock;
        store.schema().check_no_move_is_due(settings).await?;
        if let Some(disk) = store.disk() {
            disk.release_reserve_if_full();
        }
        // Before the migration, so that a start with the wrong key changes nothing.
        if store.schema().format().await? > 0 {
            store.check_key().await?;
        }
        store.schema().check_upgrade(settings).await?;
        store.schema().migrate(settings).await?;
        reseal::adopt_current_key(&store).await?;
        Ok(store)
    }

    /// Changes nothing, so it is safe beside a running hub.
    pub async fn connect(settings: &StoreSettings) -> Result<Self> {
        let (dialect, target) = match &settings.database {
            Database::Postgres(servers) => postgres_target_with_or_without_tls(servers).await?,
            Database::Sqlite(folder) => (Dialect::Sqlite, sqlite_target(folder)),
        };
        Ok(Self {
            dialect,
            keyring: Keyring::new(settings),
            lanes: Lanes::new(dialect, &target),
            target,
            latest_commit: LatestCommit::default(),
            heartbeat_failure: parking_lot::Mutex::default(),
            turn_to_report: tokio::sync::Mutex::default(),
            process_lock: None,
        })
    }

    /// Fails if the store was last used with a key that is not configured now.
    pub async fn check_key(&self) -> Result<()> {
        reseal::check_key(self).await
    }
}

/// As in libpq, `prefer` goes on without TLS if the handshake fails. sqlx would give up.
async fn postgres_target_with_or_without_tls(
    servers: &PostgresServers,
) -> Result<(Dialect, Target)> {
    let only_prefers_tls = matches!(servers.likeliest().get_ssl_mode(), PgSslMode::Prefer);
    match postgres_target(servers).await {
        Err(error) if only_prefers_tls && error.is_about_tls() => {
            tracing::warn!(
                "connecting to Postgres without TLS, which sslmode does not require: {error}"
            );
            postgres_target(&servers.with(|options| options.ssl_mode(PgSslMode::Disable))).await
        }
        outcome => outcome,
    }
}

/// Tells a direct connection from a pooled one: a pooler refuses or drops start-up options.
async fn postgres_target(servers: &PostgresServers) -> Result<(Dialect, Target)> {
    let plain =
        servers.with(|options| options.disable_statement_logging().extra_float_digits(None));
    let direct = plain.with(|options| {
        options.options(POSTGRES_SETTINGS).options([
            ("websub.direct", "on"),
            ("default_transaction_isolation", "read committed"),
        ])
    });
    let time_limit = CONNECT_TIMEOUT * servers.count() as u32;
    let probe = tokio::time::timeout(time_limit, options_arrive(&direct));
    let is_direct = match probe.await.map_err(|_| StoreError::Stalled)? {
        Ok(arrived) => arrived,
        Err(sqlx::Error::Database(error)) if error.message().contains("option") => false,
        Err(error) => return Err(error.into()),
    };
    if is_direct {
        return Ok((Dialect::Postgres, Target::Postgres(direct)));
    }
    let pooled = plain.with(|options| options.statement_cache_capacity(0));
    Ok((Dialect::PooledPostgres, Target::Postgres(pooled)))
}

async fn options_arrive(servers: &PostgresServers) -> sqlx::Result<bool> {
    let mut connection = primary::connect(servers).await?;
    let question = sqlx::raw_sql("SELECT current_setting('websub.direct', true) IS NOT NULL");
    let arrived = question.fetch_one(&mut connection).await?.try_get(0)?;
    connection.close().await?;
    Ok(arrived)
}

fn sqlite_target(folder: &Path) -> Target {
    let options = SqliteConnectOptions::new()
        .filename(folder.join(SQLITE_FILE))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .auto_vacuum(SqliteAutoVacuum::Incremental)
        .pragma("journal_size_limit", "4194304")
        .disable_statement_logging();
    Target::Sqlite(Box::new(options))
}

fn lock_folder(folder: &Path) -> Result<File, OpenError> {
    let unusable = |error| OpenError::Folder {
        folder: folder.to_owned(),
        error,
    };
    private_files::create_folder(folder).map_err(unusable)?;
    private_files::prepare_database(&folder.join(SQLITE_FILE)).map_err(unusable)?;
    private_files::restrict(&folder.join(RESERVE_FILE)).map_err(unusable)?;
    let file = private_files::open(&folder.join("hub.lock")).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}
