//! How the store can fail, and waiting for it to come back.

use std::io;
use std::path::PathBuf;

use crate::model::certificate::CertificateProblem;
use crate::model::time::Backoff;
use crate::telemetry::warn_store_failed;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}", describe(.0))]
    Database(sqlx::Error),
    #[error("the database did not answer in time")]
    Stalled,
    #[error("the disk is full")]
    DiskFull,
    #[error("the database holds a value in `{0}` that this version cannot read")]
    Unreadable(&'static str),
    #[error(
        "stored secrets are encrypted with another key; set HUB_SECRET_KEY to that key, \
         or add it to HUB_SECRET_KEY_PREVIOUS"
    )]
    UnknownKey,
    #[error("the database has been rewound, as by a failover or a restore")]
    Rewound,
    #[error("the database is a standby, and lacks commits that this node has seen")]
    StandbyBehind,
    #[error(
        "millions of events are waiting to be indexed; see the log of the node that does upkeep"
    )]
    NotIndexed,
}

fn describe(error: &sqlx::Error) -> String {
    if let Some(problem) = CertificateProblem::behind(error) {
        return problem.to_string();
    }
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl StoreError {
    /// Postgres's code for it. SQLite's codes are shorter.
    pub fn sqlstate(&self) -> Option<String> {
        let Self::Database(sqlx::Error::Database(error)) = self else {
            return None;
        };
        let code = error.code()?.into_owned();
        (code.len() == 5).then_some(code)
    }

    /// Whether the statement gave way to another transaction, by a deadlock or a lock's timeout.
    pub fn is_lock_conflict(&self) -> bool {
        matches!(self.sqlstate().as_deref(), Some("40P01" | "55P03"))
    }

    /// Whether the database finds fault with the values, so that sending them again cannot help.
    pub fn is_refusal(&self) -> bool {
        let Self::Database(sqlx::Error::Database(error)) = self else {
            return false;
        };
        match self.sqlstate() {
            // Data, a constraint, a limit of the program, and an exception that a trigger raises.
            Some(code) => matches!(&code[..2], "22" | "23" | "54" | "P0"),
            None => {
                let code = error.code().and_then(|code| code.parse::<u32>().ok());
                // TOOBIG, CONSTRAINT and MISMATCH, in the low byte of an extended code.
                code.is_some_and(|code| matches!(code & 0xff, 18..=20))
            }
        }
    }

    pub fn is_about_tls(&self) -> bool {
        match self {
            Self::Database(sqlx::Error::Tls(_)) => true,
            Self::Database(sqlx::Error::Io(error)) => error
                .get_ref()
                .is_some_and(|cause| cause.is::<rustls::Error>()),
            _ => false,
        }
    }

    /// Whether the database is out of reach, short of resources, starting or stopping.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Stalled | Self::Database(sqlx::Error::Io(_)) => !self.is_about_tls(),
            _ => self
                .sqlstate()
                .is_some_and(|code| matches!(&code[..2], "08" | "53" | "57")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use the folder {} (HUB_DATA_DIR): {error}", .folder.display())]
    Folder { folder: PathBuf, error: io::Error },
    #[error("another hub is using {} (HUB_DATA_DIR); several nodes need Postgres", .0.display())]
    InUse(PathBuf),
    #[error(
        "the database was last used by a newer version of the hub (schema {format}); \
         upgrade this one to {oldest_reader} or later"
    )]
    NewerSchema { format: i64, oldest_reader: String },
    #[error(
        "the database got schema {0} from another migration than this binary has, so its checksum \
         differs; use a released version of the hub, and a database that only those have used"
    )]
    Checksum(i64),
    #[error(
        "{0} may subscribe to only some topics, but the hub would be open, so the store has not \
         been upgraded; set HUB_SUBSCRIBE_TOKEN or HUB_PUBLIC_TOPICS, or revoke such keys with 0.2.0"
    )]
    OpenWithLimitedKey(String),
    #[error(
        "it is empty, while {} has this hub's data; stop the hub and run `websub-hub move-store --to \
         URL`, or move that file away to start empty",
        .0.display()
    )]
    EmptyBesideFile(PathBuf),
    #[error("a move to it has not finished; run `websub-hub move-store` again")]
    MoveUnfinished,
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl OpenError {
    /// Whether waiting could help, as it does while Postgres is still starting.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_outage())
    }
}

/// Writes items together, and halves them while the database refuses some. Returns the places of those
/// that it refuses alone, so that one party's row costs no other's.
pub async fn write_or_single_out<'i, T, F>(
    items: &'i [T],
    write: impl Fn(&'i [T]) -> F,
) -> Result<Vec<(usize, StoreError)>>
where
    F: Future<Output = Result<()>>,
{
    let mut refused = Vec::new();
    let mut parts = vec![(0, items)];
    while let Some((start, part)) = parts.pop() {
        match write(part).await {
            Ok(()) => {}
            Err(error) if !error.is_refusal() => return Err(error),
            Err(error) if part.len() < 2 => refused.push((start, error)),
            Err(_) => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([(start + first.len(), second), (start, first)]);
            }
        }
    }
    Ok(refused)
}

/// The same, for records that the hub can do without. It logs those that are refused.
pub async fn write_or_drop<'i, T, F>(
    what: &str,
    items: &'i [T],
    write: impl Fn(&'i [T]) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    for (_, error) in write_or_single_out(items, write).await? {
        warn_store_failed(what, &error);
    }
    Ok(())
}

/// Tries a store operation until it works, for work that has nothing better to do during an outage.
/// If the operation writes rows of several parties, it must single out those that are refused.
pub async fn retry_transient<T, F>(what: &'static str, mut operation: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T>>,
{
    let mut backoff = Backoff::quick();
    loop {
        match operation().await {
            Ok(value) => return value,
            Err(error) => warn_store_failed(what, &error),
        }
        tokio::time::sleep(backoff.next_wait()).await;
    }
}
