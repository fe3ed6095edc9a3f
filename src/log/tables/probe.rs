//! Finding out whether the store would commit events, without changing anything.

use crate::store::sql::{Rows, sql};
use crate::store::{Result, Store, StoreError};

/// These match no row, and so lock none. Postgres still checks for each the role's privileges, and
/// that the table has the replica identity which a publication needs.
const WRITE_NOTHING: &str = "UPDATE hub_log SET head = head WHERE FALSE;
    INSERT INTO hub_events SELECT * FROM hub_events WHERE FALSE;
    INSERT INTO hub_sent_changes (query_id) SELECT 0 WHERE FALSE;
    UPDATE hub_leases SET holder = holder WHERE FALSE";

/// Why a store that answers commits no events.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("the database is a standby, which is read-only")]
    Standby,
    #[error("the database is read-only")]
    ReadOnly,
    #[error("the hub lacks a privilege in the database: {0}")]
    NoPrivilege(String),
    #[error("the database's disk is full")]
    DiskFull,
    #[error("commits to the database are failing: {0}")]
    Failing(String),
}

/// What can be told of a store whatever its format, and before it has any tables.
pub async fn probe_database(store: &Store) -> Result<Option<Unwritable>> {
    if let Some(disk) = store.disk() {
        if disk.has_room_for(0) {
            return Ok(None);
        }
        return Ok(Some(Unwritable::DiskFull));
    }
    let statement = sql("SELECT pg_is_in_recovery() AS standby,
             current_setting('transaction_read_only') = 'on' AS read_only");
    let rows = store.lanes.health.run(statement).await?;
    let row = rows.one()?;
    if row.get("standby")? {
        return Ok(Some(Unwritable::Standby));
    }
    if row.get("read_only")? {
        return Ok(Some(Unwritable::ReadOnly));
    }
    Ok(None)
}

/// For a store of the current format. `None` if nothing stands in the way of a commit.
pub async fn probe_commits(store: &Store) -> Result<Option<Unwritable>> {
    let found = probe_database(store).await?;
    if found.is_some() || !store.is_shared() {
        return Ok(found);
    }
    let Err(error) = write_nothing(store).await else {
        return Ok(None);
    };
    cause_of(error).map(Some)
}

fn cause_of(error: StoreError) -> Result<Unwritable> {
    match error.sqlstate().as_deref() {
        Some("42501") => Ok(Unwritable::NoPrivilege(error.to_string())),
        Some(_) => Ok(Unwritable::Failing(error.to_string())),
        None => Err(error),
    }
}

async fn write_nothing(store: &Store) -> Result<()> {
    let mut transaction = store.lanes.health.begin().await?;
    transaction.script(WRITE_NOTHING).await?;
    transaction.roll_back().await
}
