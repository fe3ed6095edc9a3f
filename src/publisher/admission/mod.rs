//! Settles what `access::decide` leaves to the publisher, and keeps it settled while a reader reads.
//!
//! Nothing announces that a Datastream has left a grant. Asking now and then would let through
//! whatever comes in between. So an event that depends on the publisher's word goes out only after
//! an answer that was asked for when the event was already in the log.

mod members;
mod offering;
mod pass;
mod strangers;

use std::sync::Arc;
use std::time::Duration;

pub use members::{Evidence, GrantedStreams, members_among};
pub use offering::{Offering, ask_as_stranger};
pub use pass::Pass;
pub use strangers::{is_guarded, keep_offers_fresh};

use crate::access::{Collection, Condition, Refusal, Withheld};
use crate::core::Core;
use crate::model::key::Key;
use crate::model::sensorthings::EntityId;
use crate::model::topic::TopicKey;

/// A reader that has waited this long for an answer says so, well before a diagnosis would suspect its
/// callback.
pub const SLOW_ANSWER: Duration = Duration::from_secs(2);

/// Whether a verdict's condition holds.
pub async fn confirm(
    core: &Core,
    key: Option<&Arc<Key>>,
    topic: &TopicKey,
    condition: &Condition,
    evidence: Evidence,
) -> Result<(), Withheld> {
    match condition {
        Condition::Offered(url) => return strangers::confirm(core, topic, url, evidence).await,
        Condition::Configured => {
            let reason = "it is not set up for this topic's publisher";
            return Err(Withheld::Undecidable(reason.to_owned()));
        }
        Condition::Granted(..) | Condition::Linked(_) => {}
    }
    let (collection, id) = membership_in(core, key, topic, condition).ok_or(Refusal::NotGranted)?;
    let members = members_among(core, &collection, vec![id.clone()], evidence).await?;
    if !members.contains(&id) {
        return Err(condition.refusal().into());
    }
    Ok(())
}

/// The entity that must be in a collection, for a condition that is about one.
pub fn membership_in(
    core: &Core,
    key: Option<&Arc<Key>>,
    topic: &TopicKey,
    condition: &Condition,
) -> Option<(Collection, EntityId)> {
    let publisher = core.settings.publishers.behind(topic)?;
    match condition {
        Condition::Granted(version, stream) => {
            let granted = GrantedStreams::of_key(publisher, *version, key?);
            Some((granted.collection(stream.kind), stream.id.clone()))
        }
        Condition::Linked(link) => {
            let mut resource = link.clone();
            let id = resource.segments.last_mut()?.id.take()?;
            let collection = Collection {
                publisher: publisher.id,
                resource,
                filter: None,
                account: None,
            };
            Some((collection, id))
        }
        Condition::Offered(_) | Condition::Configured => None,
    }
}
