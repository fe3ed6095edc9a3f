//! For each set-aside event, the last later version that retention has taken from the log.

use super::Store;
use super::error::Result;
use super::event_columns::{EVENT_COLUMNS, event_values};
use super::sql::{Rows, sql, values};
use crate::model::change::Change;
use crate::model::event::{Event, Position};
use crate::model::subject::Subject;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;

/// A set-aside event, without its content.
#[derive(Clone, Debug)]
pub struct Earlier {
    pub subscription: SubscriptionId,
    pub position: Position,
    pub received_at: Timestamp,
    /// How far the log has been searched for later versions.
    pub compared_through: Option<Position>,
    /// It is stored with the first search.
    pub subject: Option<Subject>,
    pub successor: Option<Position>,
    /// That of its successor, or else its own.
    pub last_change: Option<Change>,
}

#[derive(Clone, Copy)]
pub struct Successors<'s>(pub(super) &'s Store);

impl Successors<'_> {
    /// Those with set-aside events.
    pub async fn subscriptions(self) -> Result<Vec<SubscriptionId>> {
        let statement = sql("SELECT DISTINCT subscription_id FROM hub_set_aside");
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| row.get("subscription_id").map(SubscriptionId))
    }

    /// Oldest first.
    pub async fn earlier_of(self, id: SubscriptionId) -> Result<Vec<Earlier>> {
        let statement = sql(
            "SELECT own.position, own.received_at, compared_through, subject,
                 later.position AS successor,
                 CASE WHEN later.position IS NULL THEN own.change ELSE later.change END AS change
             FROM hub_set_aside AS own LEFT JOIN hub_successors AS later
                 ON later.subscription_id = own.subscription_id AND earlier = own.position
             WHERE own.subscription_id = $1 ORDER BY own.position",
        );
        let rows = self.0.lanes.report.run(statement.bind(id)).await?;
        rows.each(|row| {
            let number = |column| row.get::<Option<i64>>(column);
            let change: Option<&str> = row.get("change")?;
            Ok(Earlier {
                subscription: id,
                position: row.position("position")?,
                received_at: row.time("received_at")?,
                compared_through: number("compared_through")?.map(Position),
                subject: number("subject")?.map(Subject),
                successor: number("successor")?.map(Position),
                last_change: change.and_then(|word| word.parse().ok()),
            })
        })
    }

    /// For a row of a history, whose own position says nothing of the log.
    pub async fn note_start(
        self,
        id: SubscriptionId,
        row: Position,
        through: Position,
    ) -> Result<()> {
        let statement = sql("UPDATE hub_set_aside SET compared_through = $3
             WHERE subscription_id = $1 AND position = $2 AND compared_through IS NULL");
        let statement = statement.bind(id).bind(row).bind(through);
        self.0.lanes.write.execute(statement).await
    }

    /// In place of the one before. Nothing is kept for an event that is no longer set aside.
    pub async fn keep(self, earlier: &Earlier, successor: &Event) -> Result<()> {
        let mut row = Vec::from(event_values(successor));
        row.extend(values![successor.position]);
        let forget = sql("DELETE FROM hub_successors WHERE subscription_id = $1 AND earlier = $2");
        let insert = sql(format!(
            "WITH later ({EVENT_COLUMNS}, position) AS ({{rows}})
             INSERT INTO hub_successors (subscription_id, earlier, {EVENT_COLUMNS}, position)
             SELECT $1, $2, later.* FROM later
             WHERE EXISTS (SELECT 1 FROM hub_set_aside WHERE subscription_id = $1 AND position = $2)"
        ));
        let mut transaction = self.0.lanes.write.begin().await?;
        for statement in [forget, insert.rows([row])] {
            let statement = statement.bind(earlier.subscription).bind(earlier.position);
            transaction.run(statement).await?;
        }
        transaction.commit().await
    }

    /// Call it once their successors up to the position are kept.
    pub async fn note_compared(self, events: &[&Earlier], through: Position) -> Result<()> {
        let rows = events
            .iter()
            .map(|it| values![it.subscription, it.position, it.subject.map(|it| it.0)]);
        let statement = sql("WITH compared (id, position, subject) AS ({rows})
             UPDATE hub_set_aside SET compared_through = $1, subject = compared.subject
             FROM compared
             WHERE subscription_id = compared.id AND hub_set_aside.position = compared.position");
        let statement = statement.bind(through).rows(rows);
        self.0.lanes.write.execute(statement).await
    }
}
