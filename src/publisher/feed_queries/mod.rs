//! What a feed asks of its publisher: which Datastreams answer its question, and what they are.
//!
//! Any node can ask, for a preview or a history. The live events are made in `publisher/feeds`.

mod access;
mod components;
mod condition;
mod header;
mod layout;
mod metadata;
mod moment;
mod sample;
mod selection;
mod series;
mod standing;
mod stream_filter;
mod watching;
mod whereabouts;

pub use access::FeedAccess;
pub use condition::{Condition, Judged, Rating, Rules as FeedRules};
pub use header::{Header, Undecided};
pub use layout::{find_layout, list_one};
pub use metadata::{Metadata, MetadataCache, described};
pub use sample::{Observed, Sample};
pub use selection::{Selection, is_refusal, list_ids};
pub use standing::standing_notices;
pub use stream_filter::StreamFilter;
pub use watching::{Beginning, Told, Watch};
