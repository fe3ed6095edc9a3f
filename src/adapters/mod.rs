//! The ways in for clients. Each parses a request, calls a use case in `service` and renders its outcome.

pub mod http;
pub mod line;
pub mod listener;
