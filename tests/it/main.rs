//! Tests of the real binary, against real Postgres, Mosquitto and sockets. Run them with `scripts/test`.

#[macro_use]
mod support;

mod delivery;
mod demo;
mod discovery;
mod ingest;
mod startup;
mod subscribing;
