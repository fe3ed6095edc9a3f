//! Connections that the hub opens.
//!
//! Anyone may choose a callback's address, so [`CallbackClient`] connects only where the [`guard`]
//! allows. Operators choose the addresses of publishers, brokers and the proxy, which are not
//! guarded.

mod authentication;
mod bounded;
mod call_error;
mod callbacks;
mod connection;
mod connector;
pub mod dial;
pub mod guard;
mod http_client;
pub mod links;
mod oauth2;
mod origin;
mod pool;
mod priority;
mod proxy;
mod publisher;
mod reply;
pub mod sensorthings;
mod shares;
mod shortage;
mod slots;
mod special_addresses;
pub mod threads;
pub mod tls;

pub use authentication::{Authentication, Pass};
pub use call_error::CallError;
pub use callbacks::{Call, CallbackClient, Endpoint};
pub use http_client::{client_builder, root_cause, status_text};
pub use priority::{ByPriority, Priority};
pub use publisher::{Account, Fetched, PublisherClient, Unreachable};
pub use reply::Reply;
pub use slots::CallClass;
