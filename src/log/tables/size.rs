//! What grows with events besides the log.

use super::{ROW_BYTES, Tables};
use crate::store::Result;
use crate::store::sql::{Rows, sql};

/// Each with the column that has most of its bytes.
const PACKED_TABLES: [(&str, &str); 3] = [
    ("hub_sent", "entries"),
    ("hub_ledger", "entries"),
    ("hub_attempts", "spans"),
];
/// Each with what a row takes up, indexes included.
const TABLES_OF_ROWS: [(&str, u64); 4] = [
    ("hub_entities", 250),
    ("hub_ledger_ids", 100),
    ("hub_claims", 250),
    ("hub_overtaken", 180),
];

impl Tables<'_> {
    /// It goes by the rows and not by the files, which keep the room of what was deleted.
    pub async fn measure_bytes_beside(self) -> Result<u64> {
        let lane = self.long_read_lane();
        let mut bytes = 0;
        for (table, column) in PACKED_TABLES {
            let measure = sql(format!(
                "SELECT COALESCE(sum(length({column}) + {ROW_BYTES}), 0) AS bytes FROM {table}"
            ));
            bytes += lane.run(measure).await?.one()?.size("bytes")?;
        }
        for (table, row_bytes) in TABLES_OF_ROWS {
            // Counting millions of rows each minute would cost more than writing them.
            let count = if self.store.is_shared() {
                sql("SELECT CAST(reltuples AS BIGINT) AS count FROM pg_class
                     WHERE oid = to_regclass($1)")
                .bind(table)
            } else {
                sql(format!("SELECT count(*) AS count FROM {table}"))
            };
            bytes += lane.run(count).await?.one()?.size("count")? * row_bytes;
        }
        let note = sql("UPDATE hub_packing SET bytes_beside = $1 WHERE bytes_beside <> $1");
        self.store
            .lanes
            .upkeep
            .execute(note.bind(bytes as usize))
            .await?;
        Ok(bytes)
    }

    /// As it was last measured.
    pub async fn bytes_beside(self) -> Result<u64> {
        let statement = sql("SELECT bytes_beside FROM hub_packing");
        let rows = self.store.lanes.read.run(statement).await?;
        rows.one()?.size("bytes_beside")
    }
}
