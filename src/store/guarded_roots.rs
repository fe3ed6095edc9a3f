//! The publishers' roots that have been seen to refuse strangers.

use super::sql::sql;
use super::{Result, Store};
use crate::model::topic::Root;

#[derive(Clone, Copy)]
pub struct GuardedRoots<'s>(pub(super) &'s Store);

fn name_of(root: &Root) -> String {
    format!("refuses_strangers {root}")
}

impl GuardedRoots<'_> {
    pub async fn add(self, root: &Root) -> Result<()> {
        let statement = sql("INSERT INTO hub_meta VALUES ($1, '') ON CONFLICT (name) DO NOTHING");
        self.0
            .lanes
            .write
            .run(statement.bind(name_of(root)))
            .await?;
        Ok(())
    }

    pub async fn has(self, root: &Root) -> Result<bool> {
        let statement = sql("SELECT 1 FROM hub_meta WHERE name = $1").bind(name_of(root));
        Ok(!self.0.lanes.read.run(statement).await?.is_empty())
    }
}
