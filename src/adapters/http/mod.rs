//! The hub's HTTP routes. A handler parses, calls one use case in `service`, and renders.

mod body;
mod caller;
mod catalogue;
mod console;
mod custom;
mod endpoint;
mod feeds;
mod front;
mod health;
mod hosted;
mod openapi;
mod operations;
pub mod ops;
mod pages;
mod payload;
mod problem;
pub mod pulls;
mod router;
mod send;
mod server;
mod status;
mod stream;

pub use server::serve;
