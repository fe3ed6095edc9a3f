//! The nouns of OGC SensorThings: versions, ids and entities.

mod digest;
mod entity;
mod id;
mod stream;
mod text;
mod version;

pub use digest::Digests;
pub use entity::Entity;
pub use id::EntityId;
pub use stream::{Stream, StreamKind};
pub use version::Version;
