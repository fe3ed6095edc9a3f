//! The hub where operators run it: first settings, secrets, reloads, and neighbours as they are.

mod certificates;
mod check;
mod compose;
mod dashboard;
mod init;
mod neighbours;
mod node_subscriber;
mod primary;
mod reload;
mod secrets;
