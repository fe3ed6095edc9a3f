//! The part of the migration to format 3 that SQL cannot do: converting rows of older shapes.
//!
//! It runs after the script and in its transaction, so a migration that is killed has changed
//! nothing. Each step reads a page at a time, which bounds its memory however large the store is.

mod admissions;
mod crossings;
mod keys;
mod ledgers;
mod sweeps;

use crate::model::incident::Incident;
use crate::settings::Settings;
use crate::store::error::Result;
use crate::store::incidents;
use crate::store::keyring::Keyring;
use crate::store::lane::Transaction;
use crate::store::sql::{Row, Sql};

const ROWS_AT_ONCE: usize = 5000;

pub struct Conversion<'c, 'l> {
    pub transaction: &'c mut Transaction<'l>,
    pub settings: &'c Settings,
    pub keyring: &'c Keyring,
}

impl Conversion<'_, '_> {
    pub async fn convert(mut self) -> Result<()> {
        // Before the keys change, since format 2 made its marks from them.
        admissions::record(&mut self).await?;
        keys::make_canonical(&mut self).await?;
        crossings::turn_into_alarms(&mut self).await?;
        sweeps::turn_into_starts(&mut self).await?;
        ledgers::begin(&mut self).await
    }

    /// The time limit is for each statement, since that of the whole grows with the store.
    async fn run(&mut self, statement: Sql) -> Result<Vec<Row>> {
        self.transaction.restart_time_limit();
        self.transaction.run(statement).await
    }

    async fn record(&mut self, incidents: &[Incident]) -> Result<()> {
        self.run(incidents::insert(incidents)).await?;
        Ok(())
    }
}
