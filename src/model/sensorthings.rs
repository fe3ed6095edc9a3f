//! The nouns of OGC SensorThings: versions, paths and entities.

mod digest;
mod entity;
mod id;
mod path;
mod text;
mod version;

pub use digest::Digests;
pub use entity::Entity;
pub use id::EntityId;
pub use path::{Path, Segment, split_outside_parentheses};
pub use version::Version;
