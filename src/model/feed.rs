//! A feed: one topic for a question about many of a publisher's Datastreams.

mod definition;
mod spelling;
mod stream;

pub use definition::Feed;
pub use spelling::{Language, replace_outside_quotes, tidy};
pub use stream::{Layout, Stream, StreamKind};
