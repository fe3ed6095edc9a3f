//! Learns from a publisher's landing page what its broker serves, and whether clients can publish there.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

use crate::core::Core;
use crate::model::sensorthings::Version;
use crate::model::time::Backoff;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::publisher::landing_page::{self, BrokerAbilities, LandingPage, Support};
use crate::sensorthings::follow::{Placement, ServedBy};
use crate::sensorthings::odata::Path;
use crate::settings::{Publisher, RawMessages};
use crate::store::retry_transient;
use crate::store::senders::Senders;

/// A server's settings change with a restart, and that is noticed. This covers one behind a proxy.
const READ_EVERY: Duration = Duration::from_secs(600);
/// While messages may be waiting for the answer.
const RETRY_WITHIN: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);

/// What is known of one version's page.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Landing {
    /// Whether the hub has tried to read it.
    pub is_tried: bool,
    pub senders: Option<Senders>,
    abilities: Option<BrokerAbilities>,
}

/// For the versions that have been asked about.
#[derive(Default)]
pub struct Landings(watch::Sender<HashMap<Version, Landing>>);

fn trusts_broker(publisher: &Publisher) -> bool {
    publisher.broker.is_none() || publisher.following.raw_messages == RawMessages::Keep
}

impl Landings {
    /// The first call for a version has its page read.
    fn ask(&self, version: Version) -> Landing {
        if let Some(landing) = self.0.borrow().get(&version) {
            return *landing;
        }
        self.0.send_modify(|all| {
            all.entry(version).or_default();
        });
        Landing::default()
    }

    pub fn of_senders(&self, publisher: &Publisher, version: Version) -> Landing {
        if !trusts_broker(publisher) {
            return self.ask(version);
        }
        Landing {
            is_tried: true,
            senders: Some(Senders::Server),
            abilities: None,
        }
    }

    /// `None` until the page has been tried. `so_far` stands while it cannot be read, since a guess
    /// could take what only polling brings for something that the broker has sent.
    pub fn served_by(
        &self,
        publisher: &Publisher,
        path: &Path,
        placement: &Placement,
        so_far: Option<ServedBy>,
    ) -> Option<ServedBy> {
        if publisher.broker.is_none() {
            return Some(ServedBy::Polling);
        }
        // Where anyone can publish, only the API is then believed.
        if !placement.can_confirm_messages() {
            let landing = self.of_senders(publisher, path.version());
            match landing.senders {
                Some(Senders::Server) => {}
                None if !landing.is_tried => return so_far,
                _ => return Some(ServedBy::Polling),
            }
        }
        if path.written.is_empty() {
            return Some(ServedBy::Mqtt);
        }
        let landing = self.ask(path.version());
        let abilities = match landing.abilities {
            None if !landing.is_tried || so_far == Some(ServedBy::Polling) => return so_far,
            abilities => abilities.unwrap_or_default(),
        };
        // Should the broker filter after all, its messages are known by their ids.
        let may_not_filter = path.options.filter.is_some()
            && abilities.filter == Support::Unknown
            && placement.opacity.is_none();
        let is_silent = may_not_filter || landing_page::stays_silent(abilities, path);
        Some(if is_silent {
            ServedBy::Polling
        } else {
            ServedBy::Mqtt
        })
    }

    pub fn changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    fn set(&self, version: Version, landing: Landing) {
        self.0
            .send_if_modified(|all| all.insert(version, landing) != Some(landing));
    }

    /// It never returns. `resumed` changes when the server may have been restarted.
    pub async fn learn(
        &self,
        core: &Core,
        client: &PublisherClient,
        version: Version,
        mut resumed: watch::Receiver<()>,
    ) {
        let _ = self
            .0
            .subscribe()
            .wait_for(|all| all.contains_key(&version))
            .await;
        let (store, root) = (core.store.senders(), &client.publisher.root);
        let mut landing = Landing {
            senders: retry_transient("reading who can publish", || store.get(root, version)).await,
            ..Landing::default()
        };
        self.set(version, landing);

        let mut backoff = Backoff::new(FIRST_RETRY, READ_EVERY);
        let mut purpose = Purpose::Begin;
        loop {
            resumed.mark_unchanged();
            let page = Box::pin(LandingPage::read_with_senders(
                core.api(client, purpose),
                version,
            ))
            .await;
            let senders = conclude(landing.senders, page.as_ref().map(shown_by));
            if let Some(senders) = senders.filter(|_| senders != landing.senders) {
                retry_transient("noting who can publish", || {
                    store.set(root, version, senders)
                })
                .await;
            }
            if let Err(error) = &page
                && senders.is_none()
                && !landing.is_tried
            {
                tracing::warn!(
                    publisher = client.publisher.name,
                    "cannot read the landing page of {}; until then, messages that do not look like the \
                     server's own are not passed on: {error}",
                    version.as_str()
                );
            }
            let abilities = page
                .as_ref()
                .ok()
                .map(|page| page.abilities)
                .or(landing.abilities);
            landing = Landing {
                is_tried: true,
                senders,
                abilities,
            };
            self.set(version, landing);

            let wait;
            (wait, purpose) = match page {
                Ok(_) => {
                    backoff.reset();
                    (READ_EVERY, Purpose::Refresh)
                }
                Err(_) if senders.is_some() => (backoff.next_wait(), Purpose::Retry),
                Err(_) => (backoff.next_wait().min(RETRY_WITHIN), Purpose::Retry),
            };
            let _ = tokio::time::timeout(wait, resumed.changed()).await;
        }
    }
}

fn shown_by(page: &LandingPage) -> Senders {
    if page.creates_over_mqtt {
        Senders::Anyone
    } else {
        Senders::Server
    }
}

/// A failure never overrules an earlier answer.
fn conclude(known: Option<Senders>, shown: Result<Senders, &ApiError>) -> Option<Senders> {
    match shown {
        Ok(senders) => Some(senders),
        Err(error) if error.is_transient() || error.is_unauthorized() => known,
        // The server has no landing page.
        Err(_) => known.or(Some(Senders::Server)),
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::Senders::{Anyone, Server};
    use super::*;

    #[test]
    fn only_an_answer_of_the_server_decides() {
        let refused = |status| ApiError::Refused {
            status,
            reason: None,
        };
        let away = ApiError::Unavailable(StatusCode::BAD_GATEWAY);
        assert_eq!(conclude(None, Err(&away)), None);
        assert_eq!(conclude(None, Err(&refused(StatusCode::FORBIDDEN))), None);
        let absent = refused(StatusCode::NOT_FOUND);
        assert_eq!(conclude(None, Err(&absent)), Some(Server));
        assert_eq!(conclude(Some(Anyone), Err(&absent)), Some(Anyone));
        assert_eq!(conclude(Some(Anyone), Ok(Server)), Some(Server));
    }
}
