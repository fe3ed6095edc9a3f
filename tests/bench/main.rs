//! The benchmark. `scripts/bench` runs it, and docs/performance.md explains it.

mod bench;
mod city;
mod disk;
mod history;
mod idle;
mod latency;
mod ledger;
mod node;
mod observation;
mod publisher;
mod repair;
mod replay;
mod request;
mod restart;
mod rig;
mod scale;
mod sink;
mod sources;
mod throughput;
mod usage;
mod wrk;

/// The tests' servers, of which the benchmark needs a part.
#[allow(dead_code)]
#[path = "../it/support"]
mod support {
    pub mod blocks;
    pub mod broker;
    pub mod bulk;
    pub mod certificates;
    pub mod database;
    pub mod frost {
        #[path = "../../../../src/demo/frost/mod.rs"]
        pub mod model;
    }
    pub mod postgres;
    pub mod process;
    pub mod sensor;
    pub mod wait;
}

use clap::{Parser, ValueEnum};

use bench::{Bench, Store};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// 1 topic, 100 subscribers
    FanOut,
    /// 500 topics, 1 subscriber each
    Topics,
    /// 100 events/s to 10 subscribers, alone and beside 10 that hang
    Latency,
    /// fan-out with HTTPS callbacks
    Https,
    /// fan-out, topics and latency on SQLite
    Sqlite,
    /// hub.max_in_flight and hub.batch_size against a sink with 50 ms of delay
    Slow,
    /// Ingest through a window of 10 messages, over 1 and 8 connections
    Window,
    /// 100,000 subscriptions on 10,000 topics
    Many,
    /// Draining a million events beside live subscribers
    Backlog,
    /// Replaying one topic from a log of a million events
    Replay,
    /// Ten times the events, topics and subscribers
    Growth,
    /// 1, 2 and 4 nodes
    Nodes,
    /// POST /send
    Send,
    /// 10,000 live streams
    Streams,
    /// 1,000 different filters on one topic
    Filters,
    /// A restart with 50,000 idle topics and a log of 2 million events
    Restart,
    /// 5,000 Observations/s, of which the broker drops some or all
    Repair,
    /// topics, with and without the ledger of entities
    Ledger,
    /// 100,000 Datastreams, 5,000 Observations/s, 1,000 feeds and 20,000 subscriptions
    City,
    /// A tenth of the city, with 100 feeds and with 1,000
    Feeds,
    /// Subscribing 50,000 topics, and then idling
    Subscribe,
    /// A million idle subscriptions
    Million,
    /// A history of a million Observations
    History,
}

/// Drives a hub through real Mosquitto and Postgres into an HTTP sink, and checks that nothing is
/// lost.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// The default is all of them
    scenarios: Vec<Scenario>,
    /// A shell command that starts another hub. It gets the Node hub's variables and an empty
    /// database
    #[arg(long, value_name = "COMMAND")]
    hub: Option<String>,
    /// Multiplies the number of events, for a slower or a faster hub
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments = Arguments::parse();
    rlimit::increase_nofile_limit(1 << 20).unwrap();
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .unwrap();
    let bench = Bench::new(arguments.hub, arguments.scale);
    let scenarios = if arguments.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &arguments.scenarios
    };
    for scenario in scenarios {
        match scenario {
            Scenario::FanOut => throughput::fan_out(&bench, Store::Postgres).await,
            Scenario::Topics => throughput::topics(&bench, Store::Postgres).await,
            Scenario::Latency => latency::steady(&bench, Store::Postgres).await,
            Scenario::Https => throughput::https(&bench).await,
            Scenario::Sqlite => {
                throughput::fan_out(&bench, Store::Sqlite).await;
                throughput::topics(&bench, Store::Sqlite).await;
                latency::steady(&bench, Store::Sqlite).await;
            }
            Scenario::Slow => throughput::slow_subscriber(&bench).await,
            Scenario::Window => throughput::small_window(&bench).await,
            Scenario::Many => scale::many(&bench).await,
            Scenario::Backlog => latency::backlog(&bench).await,
            Scenario::Replay => replay::replay(&bench).await,
            Scenario::Growth => scale::growth(&bench).await,
            Scenario::Send => sources::send(&bench).await,
            Scenario::Streams => sources::streams(&bench).await,
            Scenario::Filters => sources::filters(&bench).await,
            Scenario::Restart => restart::restart(&bench).await,
            Scenario::Repair => repair::repair(&bench).await,
            Scenario::Ledger => throughput::ledger(&bench).await,
            Scenario::City => city::city(&bench).await,
            Scenario::Feeds => city::feeds(&bench).await,
            Scenario::Subscribe => idle::subscribe(&bench).await,
            Scenario::Million => idle::million(&bench).await,
            Scenario::History => history::history(&bench).await,
            Scenario::Nodes => scale::nodes(&bench).await,
        }
    }
}
