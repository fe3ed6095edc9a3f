//! A feed: one topic for a question about many of a publisher's Datastreams.

mod definition;
mod spelling;
mod stream;

pub use definition::Feed;
pub use spelling::replace_outside_quotes;
pub use stream::{Layout, Stream, StreamKind};
