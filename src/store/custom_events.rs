//! Custom events. One lasts while a subscription names it or something holds it.

use std::time::Duration;

use super::Store;
use super::error::Result;
use super::sql::{Rows, json, sql};
use crate::model::custom::CustomEvent;
use crate::model::topic::TopicKey;

pub struct StoredCustomEvent {
    pub source: TopicKey,
    pub definition: CustomEvent,
}

#[derive(Clone, Copy)]
pub struct CustomEvents<'s>(pub(super) &'s Store);

impl CustomEvents<'_> {
    /// Stores it unless its name is taken, keeps it for `hold`, and returns what has that name.
    /// It replaces a definition that cannot be read.
    pub async fn add(
        self,
        event: &CustomEvent,
        source: &TopicKey,
        hold: Duration,
    ) -> Result<CustomEvent> {
        let statement = sql(
            "INSERT INTO hub_custom_events (name, topic, definition, held_until)
             VALUES ($1, $2, $3, {now} + $4)
             ON CONFLICT (name) DO UPDATE SET held_until = excluded.held_until
             RETURNING definition",
        )
        .bind(event.name())
        .bind(source)
        .bind(json(event))
        .bind(hold);
        let rows = self.0.lanes.write.run(statement).await?;
        if let Ok(stored) = rows.one()?.json("definition") {
            return Ok(stored);
        }
        let mend = sql("UPDATE hub_custom_events SET topic = $2, definition = $3 WHERE name = $1")
            .bind(event.name())
            .bind(source)
            .bind(json(event));
        self.0.lanes.write.execute(mend).await?;
        Ok(event.clone())
    }

    /// One that cannot be read counts as missing.
    pub async fn get(self, name: &str) -> Result<Option<StoredCustomEvent>> {
        let statement = sql("SELECT topic, definition FROM hub_custom_events WHERE name = $1");
        let rows = self.0.lanes.read.run(statement.bind(name)).await?;
        let Some(row) = rows.first() else {
            return Ok(None);
        };
        let source = row.topic()?;
        match row.json("definition") {
            Ok(definition) => Ok(Some(StoredCustomEvent { source, definition })),
            Err(error) => {
                let outcome = format!("the custom event {name} has to be created again");
                self.0.report_unreadable(&source, &outcome, &error).await?;
                Ok(None)
            }
        }
    }

    pub async fn hold(self, names: &[String], hold: Duration) -> Result<()> {
        let statement =
            sql("UPDATE hub_custom_events SET held_until = {now} + $1 WHERE name IN ({rows})")
                .bind(hold)
                .column(names);
        self.0.lanes.write.execute(statement).await
    }

    pub async fn names(self) -> Result<Vec<String>> {
        let statement = sql("SELECT name FROM hub_custom_events");
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| row.get("name"))
    }

    pub async fn count(self) -> Result<usize> {
        let statement = sql("SELECT count(*) AS events FROM hub_custom_events");
        let rows = self.0.lanes.read.run(statement).await?;
        rows.one()?.count("events")
    }

    /// Holds those that have a subscriber for `linger` more, and ends those that nothing has held.
    pub async fn prune(self, linger: Duration) -> Result<()> {
        let hold = sql(
            "UPDATE hub_custom_events SET held_until = {now} + $1 WHERE name IN (
             SELECT custom_event FROM hub_subscriptions WHERE custom_event IS NOT NULL)",
        );
        self.0.lanes.upkeep.execute(hold.bind(linger)).await?;
        let delete = sql("DELETE FROM hub_custom_events WHERE held_until < {now}");
        self.0.lanes.upkeep.execute(delete).await
    }
}
