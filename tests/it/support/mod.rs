//! Everything around a hub, on loopback.

pub mod broker;
pub mod browser;
pub mod certificates;
pub mod operator;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod server;
pub mod sources;
pub mod world;

pub use broker::numbered;
pub use process::until;
pub use serde_json::{Value, json};
pub use server::{Answer, Subscriber};
pub use world::{Store, World};

pub const TOPIC: &str = "v1.1/Datastreams(1)/Observations";

/// Runs each function as two tests, one on each store.
macro_rules! on_both_stores {
    ($(async fn $name:ident($world:ident) $body:block)+) => {$(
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
