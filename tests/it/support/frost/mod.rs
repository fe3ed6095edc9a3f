//! The stand-in for FROST-Server, on the test's server and broker.
//!
//! ```ignore
//! let frost = world.frost(Options::with_pages_of(3));
//! let gauge = frost.datastream("gauge");
//! let topic = format!("v1.1/{gauge}/Observations");
//! frost.observe(&gauge, 1); // Only the API shows it.
//! frost.announce(&frost.observe(&gauge, 2), &[&topic]).await;
//! ```

mod announcer;
pub mod bodies;
#[path = "../../../../src/demo/frost/mod.rs"]
pub mod model;
mod stand_in;

pub use model::entity::{Entity, Id};
pub use model::kind::Kind;
pub use model::options::{Ids, Options};
pub use stand_in::{Frost, Station};
