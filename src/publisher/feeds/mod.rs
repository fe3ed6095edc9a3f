//! Makes the events of a publisher's feeds, on the node that holds its lease.
//!
//! All feeds read one topic, on which each Observation says whose it is. The broker and the
//! follower fill that like any other. Each feed has an `evaluator` that reads it after a cursor,
//! and appends to the feed's own topic a reference for each Observation that passes. Its cursor and
//! what its rules remember go into the same commit, so a restart neither repeats nor skips an
//! alarm. From there on a feed is an ordinary topic.
//!
//! The `manager` starts and ends evaluators. They share a `directory` of the publisher's
//! Datastreams, and a `router` that spares each the events of the others. A feed whose filter is slow or fails holds up no other.

mod attempts;
mod directory;
mod evaluator;
mod manager;
mod members;
mod refresh;
mod router;
mod silence;
mod snapshot;

pub use manager::start;
