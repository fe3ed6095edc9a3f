//! A stand-in for FROST-Server: its HTTP API over tables in memory, and its MQTT messages.
//!
//! ```ignore
//! let frost = world.frost(Options::with_pages_of(3));
//! let gauge = frost.datastream("gauge");
//! let topic = format!("v1.1/{gauge}/Observations");
//! frost.observe(&gauge, 1); // Only the API shows it.
//! frost.announce(&frost.observe(&gauge, 2), &[&topic]).await;
//! ```
//!
//! It serves v1.0, v1.1 and v2.0, each in its own spelling. `tests/it/stand_in.rs` compares its
//! v1.1 with a real FROST's. Its v2.0 is the same data model under the names of that standard.
//! It differs from FROST 2.4 in these ways:
//!
//! - Filters have no arithmetic, and no functions but `st_within` of a point and a polygon, and
//!   `substringof(text,tolower(property))`.
//! - No HistoricalLocation is made for a Thing.
//! - Expanding an absent Datastream or MultiDatastream always gives `{}`. FROST gives that for
//!   `$select=id`, and otherwise an entity without an id, whose self link ends in `('null')`.
//! - Next links skip nothing. In an order by `phenomenonTime`, FROST's can: after a page that
//!   ends with an interval, they leave out an instant at the start of that interval.

mod announcer;
pub mod bodies;
mod database;
mod dialect;
mod entity;
mod filter;
mod filter_parser;
mod kind;
mod operand;
mod options;
mod page;
mod period;
mod polygon;
mod query;
mod reading;
mod resource;
mod stand_in;
mod tables;
mod writer;

pub use entity::{Entity, Id};
pub use kind::Kind;
pub use options::{Ids, Options};
pub use stand_in::{Frost, Station};
