//! A feed: one topic for a question about many of a publisher's Datastreams.

pub mod alarm;
mod definition;
mod layout;
pub mod limits;
pub mod notice;
pub mod rules;
mod spelling;

pub use definition::Feed;
pub use layout::Layout;
