//! The publishers that the hub has had, with their roots.

use super::sql::{Rows, json, sql};
use super::{Result, Store};
use crate::model::topic::Root;
use crate::settings::{KnownPublisher, Settings};

impl Store {
    /// The settings, with each publisher under the root that its topics are stored under.
    pub async fn with_known_publishers(&self, settings: &Settings) -> Result<Settings> {
        Ok(self.recognise_publishers(settings).await?.0)
    }

    /// As [`Store::with_known_publishers`], and remembers their roots for the next start.
    pub async fn adopt_publishers(&self, settings: &Settings) -> Result<Settings> {
        let (settings, known) = self.recognise_publishers(settings).await?;
        let save = sql("INSERT INTO hub_meta VALUES ('publishers', $1)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value");
        self.lanes.write.execute(save.bind(json(&known))).await?;
        Ok(settings)
    }

    async fn recognise_publishers(
        &self,
        settings: &Settings,
    ) -> Result<(Settings, Vec<KnownPublisher>)> {
        let find = sql("SELECT value FROM hub_meta WHERE name = 'publishers'");
        let stored = self.lanes.read.run(find).await?;
        let stored: Vec<KnownPublisher> = stored
            .optional(|row| row.json("value"))?
            .unwrap_or_default();
        let mut known = Vec::new();
        for publisher in &stored {
            // A first try with a wrong URL leaves no trace.
            let has_stayed = settings.publishers.iter().any(|it| publisher.is_at(it));
            if has_stayed || self.mentions(&publisher.key_root).await? {
                known.push(publisher.clone());
            }
        }
        let mut settings = settings.clone();
        let known = settings.recognise_publishers(known);
        Ok((settings, known))
    }

    async fn mentions(&self, root: &Root) -> Result<bool> {
        let statement = sql("SELECT 1 FROM (
                 SELECT topic FROM hub_topics UNION ALL SELECT topic FROM hub_named_events
                 UNION ALL SELECT topic FROM hub_custom_events UNION ALL SELECT definition FROM hub_keys
             ) AS all_of_them WHERE replace(topic, $1, '') <> topic LIMIT 1");
        Ok(!self
            .lanes
            .control
            .run(statement.bind(root.as_str()))
            .await?
            .is_empty())
    }
}
