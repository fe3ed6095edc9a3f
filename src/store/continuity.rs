//! Notices when the database has gone back in time, as after a failover to a replica that lagged.
//!
//! A node's memory is then ahead of the store. Were it to go on, it would store cursors beyond the
//! head, and skip the new events that are given those positions again. Comparing heads is not
//! enough, since another node may have appended past the old head by the time this one looks.
//!
//! So the node keeps *witnesses*: statements whose rows show whether a commit that it has seen is
//! missing. Commits are lost only from the end, so the latest stands for all before it. No
//! connection survives a change of server, and each new one is put to the witnesses before its
//! first use. Once one has spoken, every statement fails, and the node has to join anew.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::error::{Result, StoreError};
use super::pool::Connection;
use super::sql::{Row, Sql, sql};

/// What a witness speaks for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Events,
    Subscriptions,
}

pub trait Witness: Send + Sync {
    fn statement(&self) -> Sql;
    fn finds_loss(&self, rows: &[Row]) -> Result<bool>;
}

/// It returns a row if the commit is missing.
impl Witness for Sql {
    fn statement(&self) -> Sql {
        self.clone()
    }

    fn finds_loss(&self, rows: &[Row]) -> Result<bool> {
        Ok(!rows.is_empty())
    }
}

#[derive(Default)]
pub struct Continuity {
    witnesses: Mutex<HashMap<Subject, Arc<dyn Witness>>>,
    /// Behind a pooler: when the server started that the witnesses were last asked on.
    checked_server: Mutex<String>,
    broken: CancellationToken,
}

impl Continuity {
    /// Call it before acting on the commit that the witness is for.
    pub fn set_witness(&self, subject: Subject, witness: impl Witness + 'static) {
        self.witnesses.lock().insert(subject, Arc::new(witness));
    }

    /// For a caller that has found a commit missing in its own way.
    pub fn declare_broken(&self) {
        self.broken.cancel();
    }

    pub async fn broken(&self) {
        self.broken.cancelled().await;
    }

    pub(super) fn ensure_unbroken(&self) -> Result<()> {
        if self.broken.is_cancelled() {
            return Err(StoreError::Rewound);
        }
        Ok(())
    }

    pub(super) async fn check(&self, connection: &mut Connection) -> Result<()> {
        let witnesses: Vec<_> = self.witnesses.lock().values().cloned().collect();
        for witness in witnesses {
            let rows = witness.statement().run(connection).await?;
            if !witness.finds_loss(&rows)? {
                continue;
            }
            // A standby may yet catch up before it is promoted.
            let is_standby = sql("SELECT 1 WHERE pg_is_in_recovery()");
            if !is_standby.run(connection).await?.is_empty() {
                return Err(StoreError::StandbyBehind);
            }
            self.declare_broken();
        }
        self.ensure_unbroken()
    }

    /// A pooler's connections do survive a change of server, so there each transaction looks.
    pub(super) async fn check_if_other_server(
        &self,
        started_at: String,
        connection: &mut Connection,
    ) -> Result<()> {
        if *self.checked_server.lock() != started_at {
            self.check(connection).await?;
            *self.checked_server.lock() = started_at;
        }
        Ok(())
    }
}
