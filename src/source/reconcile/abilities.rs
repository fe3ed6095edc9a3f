//! Whether the broker publishes a query's topics, or the hub has to poll for them.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::progress::ServedBy;
use super::query::Query;
use crate::model::sensorthings::Version;
use crate::outbound::sensorthings::Api;
use crate::source::landing_page::{self, BrokerAbilities, Support};

/// A server's settings change with a restart, and that is noticed. This covers one behind a proxy.
const KEPT_FOR: Duration = Duration::from_secs(600);
const UNREADABLE_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Abilities(Mutex<HashMap<Version, Known>>);

struct Known {
    /// `None` if the landing page has never been read.
    abilities: Option<BrokerAbilities>,
    until: Instant,
}

impl Abilities {
    pub async fn served_by(&self, api: Api<'_>, query: &Query, so_far: ServedBy) -> ServedBy {
        if api.client.publisher.broker.is_none() {
            return ServedBy::Polling;
        }
        if !query.has_options() {
            return ServedBy::Mqtt;
        }
        let abilities = self.read(api, query.path.version()).await;
        // A guess could take what only polling brings for something that the broker has sent.
        if abilities.is_none() && so_far == ServedBy::Polling {
            return so_far;
        }
        let abilities = abilities.unwrap_or_default();
        // Should the broker filter after all, the ledger knows its messages by their ids.
        let may_not_filter = query.path.options.filter.is_some()
            && abilities.filter == Support::Unknown
            && query.selects("id");
        if may_not_filter || landing_page::stays_silent(abilities, &query.path) {
            ServedBy::Polling
        } else {
            ServedBy::Mqtt
        }
    }

    async fn read(&self, api: Api<'_>, version: Version) -> Option<BrokerAbilities> {
        let mut by_version = self.0.lock().await;
        let earlier = by_version.get(&version);
        if let Some(known) = earlier.filter(|known| Instant::now() < known.until) {
            return known.abilities;
        }
        let earlier = earlier.and_then(|known| known.abilities);
        let (abilities, kept_for) = match landing_page::read(api, version).await {
            Ok(abilities) => (Some(abilities), KEPT_FOR),
            Err(_) => (earlier, UNREADABLE_FOR),
        };
        let until = Instant::now() + kept_for;
        by_version.insert(version, Known { abilities, until });
        abilities
    }

    pub async fn doubt(&self) {
        for known in self.0.lock().await.values_mut() {
            known.until = Instant::now();
        }
    }
}
