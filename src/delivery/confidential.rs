//! What a subscription's deliveries must not show to whoever can read the network.

use crate::keys::{self, Party, Use};
use crate::model::subscription::Terms;
use crate::model::topic::TopicKey;
use crate::outbound::guard::Confidential;
use crate::settings::Settings;

/// `hub.secret` does not count, since only a signature is sent.
pub fn confidential_in_deliveries(settings: &Settings, terms: &Terms) -> Option<Confidential> {
    let events = (!has_public_events(settings, &terms.topic)).then_some(Confidential::Events);
    Confidential::among(&terms.credentials).or(events)
}

/// Whether anyone may read the topic's events, without a token.
fn has_public_events(settings: &Settings, topic: &TopicKey) -> bool {
    settings.is_open() || keys::decide(settings, Party::Public, Use::Read, topic).is_ok()
}
