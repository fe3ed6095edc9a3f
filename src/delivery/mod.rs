//! Sends each subscription its events.
//!
//! The `Dispatcher` runs a worker for each subscription in this node's shards. A worker is a pure
//! `machine`, which decides, and a thin driver in `worker`, which does the I/O. `target` makes one
//! POST, and `checkpoint` stores the cursors. An idle subscription is `dormant`, and has no worker.

mod announce;
mod batch;
mod checkpoint;
mod cloudevents;
mod confidential;
mod dispatcher;
mod dormant;
mod ending;
mod failure;
mod handle;
mod machine;
mod message;
mod packed;
mod replay;
pub mod signature;
pub mod successors;
mod target;
mod worker;

pub use announce::RESERVED_PATH;
pub use cloudevents::Envelope;
pub use confidential::confidential_in_deliveries;
pub use dispatcher::Dispatcher;
pub use message::json_array;
pub use replay::replay;
pub use target::send_test;
