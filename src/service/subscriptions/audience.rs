//! Who reads a diagnosis.

use super::facts::Facts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// It has only its status URL.
    Subscriber,
    /// A subscriber with a key.
    Owner,
    Operator,
    /// An operator who may not act on this subscription.
    Onlooker,
}

impl Audience {
    pub fn may_act(self) -> bool {
        matches!(self, Self::Owner | Self::Operator)
    }

    pub fn is_subscriber(self) -> bool {
        matches!(self, Self::Subscriber | Self::Owner)
    }

    /// An operator's pause is not the owner's to end.
    pub fn may_resume(self, facts: &Facts) -> bool {
        let is_held = facts.is_paused && !facts.is_paused_by_owner;
        self == Self::Operator || (self == Self::Owner && !is_held)
    }
}
