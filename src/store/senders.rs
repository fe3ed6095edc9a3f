//! Who can publish on a publisher's topics, kept for a start at which its landing page is away.

use super::Store;
use super::error::Result;
use super::sql::sql;
use crate::model::sensorthings::Version;
use crate::model::topic::Root;
use crate::model::word::word_enum;

word_enum! {
    Senders {
        Server = "server",
        /// The server takes entities over MQTT, and its broker passes on whatever a client sends,
        /// whether or not the server then stores it.
        Anyone = "anyone",
    }
}

#[derive(Clone, Copy)]
pub struct StoredSenders<'s>(pub(super) &'s Store);

impl StoredSenders<'_> {
    pub async fn get(self, publisher: &Root, version: Version) -> Result<Option<Senders>> {
        let statement =
            sql("SELECT senders FROM hub_senders WHERE publisher = $1 AND version = $2")
                .bind(publisher.as_str())
                .bind(version.as_str());
        let rows = self.0.lanes.read.run(statement).await?;
        Ok(rows.first().and_then(|row| row.word("senders").ok()))
    }

    pub async fn set(self, publisher: &Root, version: Version, senders: Senders) -> Result<()> {
        let statement = sql("INSERT INTO hub_senders VALUES ($1, $2, $3)
             ON CONFLICT (publisher, version) DO UPDATE SET senders = excluded.senders")
        .bind(publisher.as_str())
        .bind(version.as_str())
        .bind(senders.as_str());
        self.0.lanes.write.execute(statement).await
    }
}
