//! The hub's nouns. Nothing here does I/O.

pub mod attempt;
pub mod callback;
pub mod certificate;
pub mod change;
pub mod credentials;
pub mod custom;
pub mod event;
pub mod history;
pub mod incident;
pub mod json;
pub mod key;
pub mod moment;
pub mod outcome;
pub mod phenomenon_time;
mod position;
pub mod received;
pub mod reference;
pub mod request;
pub mod sensorthings;
pub mod sent;
pub mod shortfall;
pub mod state;
pub mod subscription;
pub mod time;
pub mod topic;
pub mod upload;
pub mod word;
