//! What the reader of a diagnosis can do about a subscription.

use super::audience::Audience;
use super::diagnosis::Concern;
use super::facts::Facts;
use super::retry::RetryRisk;
use crate::model::state::Standing;
use crate::model::word::word_enum;

word_enum! {
    /// An action, by the name of its route.
    Offer {
        Pause = "pause",
        Resume = "resume",
        Test = "test",
        Skip = "skip",
        Retry = "set-aside/retry",
        Acknowledge = "acknowledge",
        Replay = "replay",
        Resync = "resync",
        Remove = "remove",
    }
}

pub fn offers(facts: &Facts, concerns: &[Concern], audience: Audience) -> Vec<Offer> {
    let has_any = |wanted: &[Concern]| wanted.iter().any(|it| concerns.contains(it));
    let is_failing = has_any(&[Concern::Retrying, Concern::Disabled]);
    let is_expired = facts.state == Standing::Expired;
    let has_effect = |offer: &Offer| match offer {
        Offer::Pause => !facts.is_paused && !is_expired,
        Offer::Resume => audience.may_resume(facts) && (facts.is_paused || is_failing),
        Offer::Test => !facts.is_pull,
        Offer::Skip => (is_failing || has_any(&[Concern::Stuck])) && facts.can_skip(),
        Offer::Retry => facts.set_aside > 0 && facts.retry_risk != Some(RetryRisk::EndedAlarm),
        Offer::Acknowledge => has_any(&[Concern::Lost, Concern::Rejected, Concern::Retracted]),
        Offer::Replay | Offer::Resync | Offer::Remove => true,
    };
    let all = Offer::ALL.iter().copied().filter(|_| audience.may_act());
    all.filter(has_effect).collect()
}
