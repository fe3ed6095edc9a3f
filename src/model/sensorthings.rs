//! The nouns of OGC SensorThings: versions, paths and ids.

mod id;
mod path;
mod version;

pub use id::EntityId;
pub use path::{Path, Segment};
pub use version::Version;
