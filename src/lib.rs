//! A W3C WebSub hub for OGC SensorThings. It is a program, so its only public item is `main`.

mod access;
mod adapters;
mod app;
mod catalogue;
mod cli;
mod cluster;
mod core;
mod delivery;
#[cfg(feature = "demo")]
mod demo;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journal;
mod log;
mod memory;
mod model;
mod outbound;
mod publisher;
mod sensorthings;
mod service;
mod settings;
mod store;
mod telemetry;
mod view;
mod websub;

pub use cli::main;

/// Property tests try the same cases on every run, unless `PROPTEST_RNG_SEED` picks others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    let mut config = Config {
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(24_032);
    }
    config
}
