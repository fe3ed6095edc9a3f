//! Reads from a publisher's SensorThings API what its broker has not brought.
//!
//! There is one `reconciler` for each publisher. It sorts the topics into a `group` for each
//! `query`, and each group runs three jobs:
//!
//! | Job | What it does | With |
//! |---|---|---|
//! | `starting` | notes what the publisher has when a topic is subscribed | `start` |
//! | `fetching` | brings the new Observations among the ids that the `frontier` has found | `fetch` |
//! | `comparing` | finds corrections, deletions, and new entities of other kinds | `comparison` |
//!
//! All three read a `listing`, and give its pages to the `mender`, which holds them against the
//! log's ledger. The log drops what it already has, so any of this work can be done twice, and
//! progress need not be committed together with events.
//!
//! Where the landing page shows that anyone can publish (`senders`), a message that does not look
//! like the server's own is dropped (`sighting`). The others are `claims` until the API has shown
//! them, and `confirming` has the false ones retracted.
//!
//! Each job boxes its steps, so that a group that is only waiting stays small.

mod abilities;
mod attempts;
mod claims;
mod comparing;
mod comparison;
mod confirming;
mod context;
pub mod coverage;
mod fetch;
mod fetching;
mod frontier;
mod group;
mod holes;
mod ids;
mod incidents;
mod listing;
mod loading;
mod members;
mod mender;
mod progress;
mod query;
mod ranges;
mod reconciler;
mod recounting;
mod repairs;
mod saving;
mod senders;
mod sighting;
mod start;
mod starting;
pub mod verify;

pub use comparison::Period;
pub use incidents::possible_gap;
pub use mender::Tally;
pub use progress::{Compared, ServedBy, Summary};
pub use reconciler::{Beginning, Checked, Reconciler};
pub use sighting::Sighted;
