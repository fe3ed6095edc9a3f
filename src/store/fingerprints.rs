//! Short digests of what each history has sent, kept for as long as the log may bring it again.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use super::Store;
use super::error::Result;
use super::sql::{Rows, sql};
use crate::model::history::HistoryId;
use crate::model::time::Timestamp;
use crate::model::word::word_enum;

const PRUNED_AT_ONCE: usize = 5000;

pub type Fingerprint = [u8; 8];

word_enum! {
    Kind {
        /// Versions of Observations. The range is that of their ranks.
        Sent = "sent",
        /// Ids that the log has deleted since. The range is that of the deletes' positions.
        Deleted = "deleted",
    }
}

/// The fingerprints of one page.
pub struct Group {
    pub kind: Kind,
    pub range: RangeInclusive<i64>,
    pub fingerprints: Vec<Fingerprint>,
}

/// Beyond these, nothing that a history has sent can be found.
#[derive(Clone, Copy)]
pub struct Extent {
    pub highest_rank: i64,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Fingerprints<'s>(pub(super) &'s Store);

impl Fingerprints<'_> {
    /// A group that is added twice is stored once.
    pub async fn add(self, history: HistoryId, group: &Group, expires_at: Timestamp) -> Result<()> {
        let bytes = group.fingerprints.concat();
        let digest: [u8; 32] = Sha256::digest(&bytes).into();
        let statement = sql("INSERT INTO hub_fingerprints
                 (history, digest, kind, low, high, expires_at, fingerprints)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (history, digest) DO UPDATE SET expires_at = excluded.expires_at")
        .bind(history.0)
        .bind(digest)
        .bind(group.kind.as_str())
        .bind(*group.range.start())
        .bind(*group.range.end())
        .bind(expires_at)
        .bind(bytes);
        self.0.lanes.write.execute(statement).await
    }

    /// `None` if nothing is stored of what the history has sent.
    pub async fn extent(self, history: HistoryId) -> Result<Option<Extent>> {
        let statement = sql("SELECT max(high) AS high, max(expires_at) AS expires_at
             FROM hub_fingerprints WHERE history = $1 AND kind = 'sent'");
        let rows = self.0.lanes.catch_up.run(statement.bind(history.0)).await?;
        let row = rows.one()?;
        let Some(expires_at) = row.optional_time("expires_at")? else {
            return Ok(None);
        };
        Ok(Some(Extent {
            highest_rank: row.get("high")?,
            expires_at,
        }))
    }

    /// Those of the wanted fingerprints that are in a stored group whose range meets theirs.
    pub async fn find(self, history: HistoryId, wanted: &Group) -> Result<HashSet<Fingerprint>> {
        let statement = sql("SELECT fingerprints FROM hub_fingerprints
             WHERE history = $1 AND kind = $2 AND high >= $3 AND low <= $4")
        .bind(history.0)
        .bind(wanted.kind.as_str())
        .bind(*wanted.range.start())
        .bind(*wanted.range.end());
        let mut wanted = wanted.fingerprints.clone();
        wanted.sort_unstable();
        let mut found = HashSet::new();
        for row in self.0.lanes.catch_up.run(statement).await? {
            let (stored, _) = row.get::<&[u8]>("fingerprints")?.as_chunks();
            found.extend(stored.iter().filter(|it| wanted.binary_search(it).is_ok()));
        }
        Ok(found)
    }

    pub async fn prune(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_fingerprints WHERE (history, digest) IN (
             SELECT history, digest FROM hub_fingerprints WHERE expires_at < $1 LIMIT $2)")
        .bind(Timestamp::now())
        .bind(PRUNED_AT_ONCE);
        self.0.lanes.upkeep.execute(statement).await
    }
}
