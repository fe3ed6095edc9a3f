//! Everything around a hub, on loopback.
//!
//! A test starts from a [`World`]. Its methods are spread over the files by subject: `world` has
//! the surroundings, `hub` the processes, `websub` a subscriber's requests, and so on.

pub mod answer;
pub mod blocks;
pub mod broker;
pub mod browser;
pub mod bulk;
pub mod certificates;
pub mod checks;
pub mod crowd;
pub mod database;
pub mod frost;
mod hub;
pub mod keys;
pub mod line;
pub mod nginx;
mod operator;
pub mod pgbouncer;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod received;
pub mod replica;
pub mod reply;
pub mod send;
pub mod sensor;
pub mod server;
pub mod shell;
pub mod sql;
pub mod stream;
pub mod subscriber;
pub mod wait;
mod webdriver;
mod websub;
pub mod world;

pub use answer::Answer;
pub use sensor::numbered;
pub use serde_json::{Value, json};
pub use subscriber::Subscriber;
pub use wait::{observing_until, until};
pub use world::{Store, World};

pub const TOPIC: &str = "v1.1/Datastreams(1)/Observations";

/// Runs each function as two tests, one on each store. Its `world` is mutable.
///
/// Call it with parentheses, since rustfmt leaves a macro in braces alone.
macro_rules! on_both_stores {
    ($(async fn $name:ident($world:ident: World $(,)?) $body:block)+) => {$(
        mod $name {
            use super::*;

            #[allow(unused_mut)]
            async fn run(mut $world: World) $body

            #[tokio::test]
            async fn postgres() {
                run(World::new(Store::Postgres).await).await
            }

            #[tokio::test]
            async fn sqlite() {
                run(World::new(Store::Sqlite).await).await
            }
        }
    )+};
}
