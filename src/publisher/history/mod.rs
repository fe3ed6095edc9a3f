//! What lies before the log: a publisher's own Observations, read for one subscription or stream.
//!
//! A history is not appended, since the topic's other readers never asked for it. Its reader gives
//! pages like the log's, at positions before the log's first, so the code that delivers them is the
//! same.
//!
//! There is no gap, because of the order at the beginning. The topic's events flow into the log,
//! then the reader's position is taken, and only then is the publisher asked for its newest
//! Observation, the *horizon*. What was stored before the position was taken is within the horizon,
//! and so in the history. What is stored later is in the log after the position.
//!
//! Some Observations are in both: one stored between those two moments, one that the log gets late
//! as a repair, one with a low id that commits late. No rule on ids or times can tell whether the
//! listing had such a one. So each page leaves fingerprints in the store, and `Repeats` keeps the
//! events that match one from the reader.
//!
//! A reader's [`Course`] leads through its history and then the log. Where the log cannot give a
//! subscription what it is owed, the course takes a `detour` through another history.

mod begin;
mod changed;
mod confirming;
mod course;
pub mod detour;
mod error;
mod fetch;
mod listing;
mod noting;
mod observation;
mod of_feed;
pub mod overtaken;
mod reader;
mod repeats;
mod scope;
mod shortfall;

pub use begin::begin;
pub use course::{Course, Next};
pub use error::HistoryError;
pub use reader::{HistoryPage, Interruption};
pub use repeats::ReaderKind;
pub use scope::{NoHistory, Scope};
pub use shortfall::{not_collected, shortfall};
