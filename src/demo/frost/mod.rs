//! A stand-in for FROST-Server: its answers and its MQTT messages, from tables in memory. The demo,
//! the tests and the benchmark share it. It uses nothing of the hub, so that it repeats no mistake.
//!
//! It serves v1.0, v1.1 and v2.0, each in its own spelling. `tests/it/stand_in.rs` compares its
//! v1.1 with a real FROST's. Its v2.0 is the same data model under the names of that standard.
//! It differs from FROST 2.4 in these ways:
//!
//! - Filters have no arithmetic, and no functions but `st_within` and `st_intersects` of a point and
//!   a polygon, and `substringof(text,tolower(property))`.
//! - No HistoricalLocation is made for a Thing.
//! - Expanding an absent Datastream or MultiDatastream always gives `{}`. FROST gives that for
//!   `$select=id`, and otherwise an entity without an id, whose self link ends in `('null')`.
//! - Next links skip nothing. In an order by `phenomenonTime`, FROST's can: after a page that
//!   ends with an interval, they leave out an instant at the start of that interval.

pub mod database;
pub mod dialect;
pub mod entity;
pub mod filter;
mod filter_parser;
pub mod kind;
pub mod operand;
pub mod options;
mod page;
pub mod period;
mod polygon;
pub mod query;
pub mod reading;
mod resource;
mod tables;
mod writer;
