//! Who is signed in to the console.

use super::Store;
use super::error::Result;
use super::sql::{Rows, sql};
use crate::model::key::{KeyId, TokenDigest};
use crate::model::time::Timestamp;

pub struct StoredSession {
    pub proof: TokenDigest,
    /// `None` for the ops token.
    pub owner: Option<KeyId>,
    pub ends_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Sessions<'s>(pub(super) &'s Store);

impl Sessions<'_> {
    pub async fn add(self, ticket: TokenDigest, session: &StoredSession) -> Result<()> {
        let statement =
            sql("INSERT INTO hub_sessions (ticket, proof, owner, ends_at) VALUES ($1, $2, $3, $4)")
                .bind(ticket)
                .bind(session.proof)
                .bind(session.owner)
                .bind(session.ends_at);
        self.0.lanes.write.execute(statement).await
    }

    pub async fn get(self, ticket: TokenDigest) -> Result<Option<StoredSession>> {
        let statement = sql("SELECT * FROM hub_sessions WHERE ticket = $1").bind(ticket);
        self.0.lanes.read.run(statement).await?.optional(|row| {
            Ok(StoredSession {
                proof: TokenDigest(row.array("proof")?),
                owner: row.owner()?,
                ends_at: row.time("ends_at")?,
            })
        })
    }

    /// False if this very form was the session's last.
    pub async fn note_form(self, ticket: TokenDigest, form: TokenDigest) -> Result<bool> {
        let statement = sql("UPDATE hub_sessions SET last_form = $2
             WHERE ticket = $1 AND (last_form IS NULL OR last_form <> $2) RETURNING ends_at");
        Ok(!self
            .0
            .lanes
            .write
            .run(statement.bind(ticket).bind(form))
            .await?
            .is_empty())
    }

    pub async fn remove(self, ticket: TokenDigest) -> Result<()> {
        let statement = sql("DELETE FROM hub_sessions WHERE ticket = $1").bind(ticket);
        self.0.lanes.write.execute(statement).await
    }

    pub async fn prune(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_sessions WHERE ends_at < $1").bind(Timestamp::now());
        self.0.lanes.upkeep.execute(statement).await
    }
}
