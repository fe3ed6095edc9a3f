//! The hub where operators run it: first settings, secrets, reloads, and neighbours as they are.

mod certificates;
mod check;
mod dashboard;
mod init;
mod neighbours;
mod node_subscriber;
mod reload;
mod secrets;
