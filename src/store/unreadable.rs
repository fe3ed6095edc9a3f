//! Reporting rows that cannot be read.
//!
//! A statement that fails may work the next time. A row that came back and cannot be read never
//! will, so an error for it would stop, for good, all the work that reads it along with others.
//! Each table therefore goes on without the row or the value, and reports it here.

use super::Store;
use super::error::{Result, StoreError};
use super::sql::{Sql, sql};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::topic::TopicKey;

/// `outcome` says which row it is, and what the hub does about it.
pub(super) fn incident(topic: &TopicKey, outcome: &str, error: &StoreError) -> Incident {
    let detail = format!("{outcome}: {error}");
    Incident::new(IncidentKind::Unreadable, topic, &detail)
}

pub(super) fn log(incident: &Incident) {
    tracing::warn!(
        kind = incident.kind.as_str(),
        subscription = incident.subscription.map(|id| id.0),
        topic = incident.topic.as_str(),
        "{}",
        incident.detail
    );
}

fn insert_unless_known(incident: &Incident) -> Sql {
    sql(
        "INSERT INTO hub_incidents (happened_at, kind, topic, detail)
         SELECT $1, $2, $3, $4 WHERE NOT EXISTS (
             SELECT 1 FROM hub_incidents WHERE kind = $2 AND topic = $3 AND detail = $4)
         RETURNING id",
    )
    .bind(incident.at)
    .bind(incident.kind.as_str())
    .bind(&incident.topic)
    .bind(&incident.detail)
}

impl Store {
    /// Leaves one incident, however often the row is read. Nodes that first read it at the same
    /// moment may each leave one.
    pub async fn report_unreadable(
        &self,
        topic: &TopicKey,
        outcome: &str,
        error: &StoreError,
    ) -> Result<()> {
        let incident = incident(topic, outcome, error);
        let _turn = self.turn_to_report.lock().await;
        let added = self.lanes.write.run(insert_unless_known(&incident)).await?;
        if !added.is_empty() {
            log(&incident);
        }
        Ok(())
    }
}
