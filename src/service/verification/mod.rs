//! Verifies pending requests. `queue` finds them, `verifier` brings each to its end, and `steps`
//! says what that takes, and why in that order.

mod attempt;
mod queue;
mod renewal;
mod steps;
mod verifier;

pub use queue::Queue;
pub(super) use steps::{StepServices, Steps};
pub(super) use verifier::Verifier;
