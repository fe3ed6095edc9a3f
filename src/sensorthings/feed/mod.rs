//! A feed: one topic for a question about many of a publisher's Datastreams.

mod definition;
mod layout;
mod spelling;

pub use definition::Feed;
pub use layout::Layout;
