//! An operator's word that what has vanished at a publisher is gone for good.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Health;
use crate::publisher::follow::coverage;
use crate::sensorthings::follow::Note;
use crate::service::access::Administrator;
use crate::service::recovery::resync_all;
use crate::store::StoreError;

/// So that the reply, and the page after it, no longer show the deletes as held.
const WAIT_FOR_RELEASE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum LossError {
    #[error("there is no publisher named {0}")]
    UnknownPublisher(String),
    #[error("the hub is holding back no deletes of {0}")]
    NothingHeld(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Health {
    /// The deletes follow within seconds, from the node that has the publisher.
    pub async fn accept_loss(&self, by: &Administrator, name: &str) -> Result<(), LossError> {
        let core = &self.core;
        let mut publishers = core.settings.publishers.iter().enumerate();
        let (index, publisher) = publishers
            .find(|(_, publisher)| publisher.name == name)
            .ok_or_else(|| LossError::UnknownPublisher(name.to_owned()))?;
        let is_held = || async {
            Ok::<_, StoreError>(coverage::summaries(core).await?[index].hold.is_some())
        };
        // It must not stand for a later loss, which nobody has looked at.
        if !is_held().await? {
            return Err(LossError::NothingHeld(name.to_owned()));
        }
        let following = core.store.following();
        following
            .leave_note(&publisher.root, &Note::AcceptLoss)
            .await?;
        let publishers = &core.settings.publishers;
        resync_all(core, |topic| {
            publishers
                .behind(topic)
                .is_some_and(|it| it.id == publisher.id)
        })
        .await?;
        let line = format!("an operator accepted the loss of entities at the publisher {name}");
        core.journal.note_of_hub(&by.sign(&line));
        let released = async {
            while let Ok(true) = is_held().await {
                sleep(LOOK_EVERY).await;
            }
        };
        let _ = timeout(WAIT_FOR_RELEASE, released).await;
        Ok(())
    }
}
