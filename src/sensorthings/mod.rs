//! What the hub knows of SensorThings, with no I/O, clock or lock.

pub mod feed;
pub mod follow;
pub mod odata;
pub mod reach;
