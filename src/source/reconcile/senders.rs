//! Learns from a publisher's landing page whether clients can publish on its topics.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

use super::context::Context;
use crate::model::sensorthings::Version;
use crate::model::time::Backoff;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::settings::RawMessages;
use crate::source::landing_page::LandingPage;
use crate::store::retry_transient;
use crate::store::senders::Senders;

/// A server's settings change with a restart, and that is noticed. This covers one behind a proxy.
const READ_EVERY: Duration = Duration::from_secs(600);
/// While messages may be waiting for the answer.
const RETRY_WITHIN: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    Unread,
    /// The hub has tried, and has never had an answer.
    Unreadable,
    Known(Senders),
}

/// For the versions that have had a topic.
#[derive(Default)]
pub struct SendersByVersion(watch::Sender<HashMap<Version, Knowledge>>);

impl SendersByVersion {
    /// The first call for a version has its landing page read.
    pub fn ask(&self, version: Version) -> Knowledge {
        if let Some(knowledge) = self.0.borrow().get(&version) {
            return *knowledge;
        }
        self.0.send_modify(|all| {
            all.entry(version).or_insert(Knowledge::Unread);
        });
        Knowledge::Unread
    }

    pub fn changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    fn set(&self, version: Version, knowledge: Knowledge) {
        self.0.send_modify(|all| {
            all.insert(version, knowledge);
        });
    }

    /// Runs for as long as there may be more to learn.
    pub async fn learn(&self, context: &Context, version: Version) {
        let publisher = context.publisher();
        if publisher.broker.is_none() || publisher.following.raw_messages == RawMessages::Keep {
            return self.set(version, Knowledge::Known(Senders::Server));
        }
        let _ = (self
            .0
            .subscribe()
            .wait_for(|all| all.contains_key(&version)))
        .await;
        let store = context.core.store.senders();
        let load = || store.get(&publisher.root, version);
        let mut known = retry_transient("reading who can publish", load).await;
        if let Some(senders) = known {
            self.set(version, Knowledge::Known(senders));
        }

        let mut resumed = context.resumed.subscribe();
        let mut backoff = Backoff::new(FIRST_RETRY, READ_EVERY);
        let mut purpose = Purpose::Begin;
        loop {
            let page = Box::pin(LandingPage::read(context.api(purpose), version)).await;
            let shown = page.map(|page| shown_by(&page));
            let concluded = conclude(known, &shown);
            if let Some(senders) = concluded.filter(|_| concluded != known) {
                self.set(version, Knowledge::Known(senders));
                let save = || store.set(&publisher.root, version, senders);
                retry_transient("noting who can publish", save).await;
            }
            known = concluded;

            let wait;
            (wait, purpose) = match shown {
                Ok(_) => {
                    backoff.reset();
                    (READ_EVERY, Purpose::Refresh)
                }
                Err(_) if known.is_some() => (backoff.next_wait(), Purpose::Retry),
                Err(error) => {
                    self.note_unreadable(context, version, &error);
                    (backoff.next_wait().min(RETRY_WITHIN), Purpose::Retry)
                }
            };
            let _ = tokio::time::timeout(wait, resumed.changed()).await;
        }
    }

    fn note_unreadable(&self, context: &Context, version: Version, error: &ApiError) {
        if self.ask(version) == Knowledge::Unread {
            tracing::warn!(
                publisher = context.publisher().name,
                "cannot read the landing page of {}; until then, messages that do not look like the \
                 server's own are not passed on: {error}",
                version.as_str()
            );
        }
        self.set(version, Knowledge::Unreadable);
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
fn conclude(known: Option<Senders>, shown: &Result<Senders, ApiError>) -> Option<Senders> {
    match shown {
        Ok(senders) => Some(*senders),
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
        let refused = |status| {
            Err(ApiError::Refused {
                status,
                reason: None,
            })
        };
        let away = Err(ApiError::Unavailable(StatusCode::BAD_GATEWAY));
        assert_eq!(conclude(None, &away), None);
        assert_eq!(conclude(None, &refused(StatusCode::FORBIDDEN)), None);
        let absent = refused(StatusCode::NOT_FOUND);
        assert_eq!(conclude(None, &absent), Some(Server));
        assert_eq!(conclude(Some(Anyone), &absent), Some(Anyone));
        assert_eq!(conclude(Some(Anyone), &Ok(Server)), Some(Server));
    }
}
