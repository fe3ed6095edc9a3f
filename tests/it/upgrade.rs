//! Stores that other releases wrote: an earlier format is upgraded, and a later one is read only
//! if it says that it may be.

mod fixture;
mod format_2;
mod interrupted;
mod later_formats;
mod old_node;
mod opens_whole;
mod spellings;
mod sweeps;
