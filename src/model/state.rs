//! The states of a subscription, as subscribers and operators know them.

use std::str::FromStr;
use std::time::Duration;

use super::time::Timestamp;
use super::word::word_enum;

word_enum! {
    State {
        Active = "active",
        /// Renewed, and nothing has been sent since.
        Updated = "updated",
        /// The last POST failed, and the hub is retrying.
        Inactive = "inactive",
        /// Retries ran out, and the cursor is kept. Only one that the hub keeps is still tried.
        Disabled = "disabled",
    }
}

word_enum! {
    /// A state as people see it: being paused or expired hides the state beneath.
    Standing {
        Active = "active",
        Updated = "updated",
        Inactive = "inactive",
        Disabled = "disabled",
        Paused = "paused",
        Expired = "expired",
    }
}

/// How long a failing subscription is retried before it is disabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryFor {
    Duration(Duration),
    UntilExpiry,
}

impl FromStr for RetryFor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("lease") {
            return Ok(Self::UntilExpiry);
        }
        let duration = super::time::parse_duration(text);
        duration
            .map(Self::Duration)
            .map_err(|_| "expected a duration such as 1h, or 0, or lease")
    }
}

/// How a POST ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Delivered,
    Failed(Timestamp, RetryFor),
}

/// A state, with the start of the run of failures that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health {
    pub state: State,
    pub failing_since: Option<Timestamp>,
}

impl Health {
    pub const ACTIVE: Self = Self {
        state: State::Active,
        failing_since: None,
    };

    /// What the store sets at a renewal, from any state.
    pub const RENEWED: Self = Self {
        state: State::Updated,
        failing_since: None,
    };

    /// Every transition but a renewal and a removal.
    pub fn after(self, cause: Cause) -> Self {
        match (self.state, cause) {
            (_, Cause::Delivered) => Self::ACTIVE,
            (State::Disabled, _) => self,
            (State::Active | State::Updated, Cause::Failed(now, _)) => Self {
                state: State::Inactive,
                failing_since: Some(now),
            },
            (State::Inactive, Cause::Failed(now, retry_for)) => {
                match (retry_for, self.failing_since) {
                    (RetryFor::Duration(limit), Some(first)) if now.since(first) >= limit => Self {
                        state: State::Disabled,
                        ..self
                    },
                    _ => self,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn states(causes: &[Cause]) -> Vec<State> {
        let step = |health: &mut Health, cause: &Cause| {
            *health = health.after(*cause);
            Some(health.state)
        };
        causes.iter().scan(Health::ACTIVE, step).collect()
    }

    #[test]
    fn a_subscription_is_disabled_an_hour_after_its_first_failure() {
        use {Cause::*, State::*};
        let failed = |seconds: i64| Failed(Timestamp(seconds * 1000), "1h".parse().unwrap());
        let causes = [
            failed(0),
            Delivered,
            failed(20),
            failed(3619),
            failed(3620),
            Delivered,
        ];
        assert_eq!(
            states(&causes),
            [Inactive, Active, Inactive, Inactive, Disabled, Active]
        );
    }

    fn causes(retry_for: &str) -> impl Strategy<Value = Vec<Cause>> {
        let retry_for = retry_for.parse().unwrap();
        let failed = (0..1_i64 << 40).prop_map(move |at| Cause::Failed(Timestamp(at), retry_for));
        prop::collection::vec(prop_oneof![1 => Just(Cause::Delivered), 2 => failed], 1..40)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn retrying_for_the_lease_never_disables(causes in causes("lease")) {
            prop_assert!(!states(&causes).contains(&State::Disabled));
        }

        #[test]
        fn retrying_for_zero_disables_at_exactly_two_failures(causes in causes("0")) {
            let mut failures = 0;
            for (cause, state) in causes.iter().zip(states(&causes)) {
                failures = match cause {
                    Cause::Failed(..) => failures + 1,
                    _ => 0,
                };
                prop_assert_eq!(state == State::Disabled, failures >= 2);
            }
        }
    }
}
