//! What a feed asks of its publisher: which Datastreams answer its question, and what they are.
//!
//! Any node can ask, for a preview or a history. The live events are made in `source/feeds`.

mod condition;
mod header;
mod layout;
mod metadata;
mod selection;
mod stream_filter;
mod viewpoint;

pub use condition::Condition;
pub use header::{Header, Undecided};
pub use layout::{find_layout, list_one};
pub use metadata::{Metadata, MetadataCache, described};
pub use selection::{Selection, is_refusal, list_ids};
pub use stream_filter::StreamFilter;
pub use viewpoint::Viewpoint;
