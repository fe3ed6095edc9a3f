//! Follows a publisher: finds what its broker has not brought, and says what has been made sure of.
//!
//! [`Follower::decide`] takes one input and the time, and gives actions. It has no I/O, no clock and
//! no lock, so `simulation` can put it through years of faults. docs/architecture.md follows one
//! repair through it.
//!
//! | Word | Meaning |
//! |---|---|
//! | collection | One listing at the publisher, such as all Observations. It has one ledger. |
//! | key | An entity's place in its collection: its id, or else its time. |
//! | view | The topics that one query serves. It passes the ledger's changes on to them. |
//! | sent | The version of an entity that a topic had last. The log keeps those. |

mod audit;
mod collection;
mod excerpt;
mod follower;
mod keys;
mod ledger;
mod merge;
mod pace;
mod packing;
mod placement;
mod progress;
mod protocol;
mod review;
mod scope;
#[cfg(test)]
mod simulation;
mod status;
mod view;

pub use audit::{Audit, Audited, AuditedView, Period};
pub use follower::Follower;
pub use keys::{Key, KeyRange, KeyRanges, Keying};
pub use ledger::{Block, Directory, Entry, Summary};
pub use pace::{Config, Sizes};
pub use packing::{pack, unpack};
pub use placement::{Placement, Query, Routing, Unfollowable, parent_by, place, set_of};
pub use progress::*;
pub use protocol::*;
pub use review::{Route, Routes, Wanted};
pub use scope::Parent;
pub use status::{Beginning, Knowledge, Started, ViewStatus};
pub use view::batch_of;
