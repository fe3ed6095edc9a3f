//! Where the hub keeps its data, and for how long.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hex::FromHex;
use sqlx::postgres::PgConnectOptions;

use super::error::SettingsError;
use super::parse::{self, ValueError};
use super::postgres::PostgresServers;
use super::raw::RawSettings;

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub database: Database,
    /// Where SQLite has its file, or had it before a move.
    pub data_folder: PathBuf,
    /// Seals subscribers' secrets. Without it they are stored unencrypted.
    pub secret_key: Option<SecretKey>,
    /// These only open what was sealed before the key was changed.
    pub previous_keys: Vec<SecretKey>,
}

impl StoreSettings {
    pub(super) fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        let data_folder: PathBuf = raw.value_or("HUB_DATA_DIR", "data", str::parse)?;
        Ok(Self {
            database: Database::read(raw, data_folder.clone())?,
            data_folder,
            secret_key: raw.optional("HUB_SECRET_KEY", str::parse)?,
            previous_keys: raw.list("HUB_SECRET_KEY_PREVIOUS", ',', str::parse)?,
        })
    }
}

#[derive(Clone)]
pub enum Database {
    Postgres(PostgresServers),
    /// The folder that holds the file.
    Sqlite(PathBuf),
}

impl Database {
    /// `DATABASE_URL` beats the `POSTGRES_*` settings, and any of those beats SQLite.
    fn read(raw: &RawSettings, folder: PathBuf) -> Result<Self, SettingsError> {
        let from_parts = read_postgres_parts(raw)?;
        let from_url = raw.optional("DATABASE_URL", str::parse)?;
        let Some(servers) = from_url.or(from_parts.map(PostgresServers::from)) else {
            return Ok(Self::Sqlite(folder));
        };
        let servers = servers.with(|options| options.application_name("websub-hub"));
        Ok(Self::Postgres(servers))
    }
}

/// `None` if no `POSTGRES_*` setting is given.
fn read_postgres_parts(raw: &RawSettings) -> Result<Option<PgConnectOptions>, SettingsError> {
    let host: String = raw.value_or("POSTGRES_HOST", "localhost", str::parse)?;
    let port = raw.value_or("POSTGRES_PORT", "5432", parse::port)?;
    let database: String = raw.value_or("POSTGRES_DB", "websub", str::parse)?;
    let user: String = raw.value_or("POSTGRES_USER", "websub", str::parse)?;
    let password: String = raw.value_or("POSTGRES_PASSWORD", "changeme", str::parse)?;
    let any_given = ["HOST", "PORT", "DB", "USER", "PASSWORD"]
        .iter()
        .any(|part| raw.has(&format!("POSTGRES_{part}")));
    if !any_given {
        return Ok(None);
    }
    let options = PgConnectOptions::new_without_pgpass()
        .host(&host)
        .port(port)
        .database(&database)
        .username(&user)
        .password(&password);
    Ok(Some(options))
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(servers) => servers.fmt(f),
            Self::Sqlite(folder) => write!(f, "SQLite in {}", folder.display()),
        }
    }
}

/// Leaves the password out.
impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for SecretKey {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bytes = FromHex::from_hex(text).map_err(|_| ValueError::SecretKey)?;
        Ok(Self(bytes))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The log's oldest events are trimmed once either limit is passed.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Retention {
    pub(super) fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        Ok(Self {
            age: raw.value_or("HUB_RETENTION_AGE", "7d", parse::nonzero_duration)?,
            bytes: raw.value_or("HUB_RETENTION_SIZE", "10GB", parse::size)?,
        })
    }
}
