//! An operator's word that what has vanished at a publisher is gone for good.

use super::Health;
use crate::publisher::follow::coverage;
use crate::sensorthings::follow::Note;
use crate::service::access::Administrator;
use crate::service::recovery::resync_all;
use crate::store::StoreError;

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
        let summaries = coverage::summaries(core).await?;
        let mut publishers = core.settings.publishers.iter().zip(summaries);
        let (publisher, summary) = publishers
            .find(|(publisher, _)| publisher.name == name)
            .ok_or_else(|| LossError::UnknownPublisher(name.to_owned()))?;
        // It must not stand for a later loss, which nobody has looked at.
        if summary.hold.is_none() {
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
        Ok(())
    }
}
