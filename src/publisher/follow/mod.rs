//! The I/O around a publisher's [`Follower`](crate::sensorthings::follow::Follower).
//!
//! The `driver` owns the follower, and carries out its actions: the `pager` asks the API, and the log
//! has the ledger. The sources reach it through a `handle`, which also reads the broker's `messages`
//! by what the `landing` page says of it. Other nodes see its work in its `records`, as `coverage`.

pub mod coverage;
mod driver;
mod handle;
mod incidents;
pub mod inventory;
mod landing;
mod link;
mod messages;
mod offering;
mod pager;
mod records;
mod shared;
mod shown;
pub mod verify;

pub use handle::{Checked, Following};
pub use incidents::possible_gap;
pub use messages::Sighted;
pub use offering::deletion;
pub use pager::Pager;
pub use records::Summary;
