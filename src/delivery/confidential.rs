//! What a subscription's deliveries must not show to whoever can read the network.

use crate::access::{Condition, Party, Use, Verdict, decide};
use crate::model::key::Admission;
use crate::model::subscription::Terms;
use crate::outbound::guard::Confidential;
use crate::settings::Settings;

/// `hub.secret` does not count, since only a signature is sent.
pub fn confidential_in_deliveries(settings: &Settings, terms: &Terms) -> Option<Confidential> {
    let events = (!has_public_events(settings, terms)).then_some(Confidential::Events);
    Confidential::among(&terms.credentials).or(events)
}

/// Whether anyone may read the topic's events, without a token.
fn has_public_events(settings: &Settings, terms: &Terms) -> bool {
    let verdict = decide(settings, Party::Stranger, Use::Read, &terms.topic);
    let Ok(Verdict::If(Condition::Offered(_))) = verdict else {
        return verdict.is_ok();
    };
    // Only a stranger's subscription shows that the publisher offers them.
    let publisher = settings.publishers.behind(&terms.topic);
    match terms.admission {
        Admission::Stranger => true,
        Admission::Declared => !publisher.is_some_and(|it| it.has_login()),
        Admission::Token(_) | Admission::Key(_) => false,
    }
}
