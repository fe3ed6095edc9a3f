//! What all scenarios share.

use tempfile::TempDir;

use crate::observation::{WARM_UP, observation};
use crate::sink::{CallbackKind, Sink};
use crate::support::certificates::Certificates;
use crate::support::postgres::Postgres;
use crate::{usage, wrk};

/// Names with their values: settings or form fields.
pub type Pairs<'p> = &'p [(&'p str, &'p str)];

/// Serves as the ops token and as the publish token.
pub const TOKEN: &str = "benchmark-token";

#[derive(Clone, Copy)]
pub enum Store {
    Postgres,
    Sqlite,
}

impl Store {
    /// A rig's settings name a Postgres database. For SQLite, these unset them.
    pub fn settings(self) -> Pairs<'static> {
        match self {
            Self::Postgres => &[],
            Self::Sqlite => &[
                ("POSTGRES_HOST", ""),
                ("POSTGRES_PORT", ""),
                ("POSTGRES_USER", ""),
                ("POSTGRES_DB", ""),
            ],
        }
    }

    pub fn title_suffix(self) -> &'static str {
        match self {
            Self::Postgres => "",
            Self::Sqlite => ", SQLite",
        }
    }
}

pub struct Bench {
    pub postgres: Postgres,
    pub sink: Sink,
    /// POSTs a second that wrk gets from the sink.
    pub ceiling: f64,
    pub client: reqwest::Client,
    /// A shell command that starts the hub to be measured, if that is not this one.
    pub other_hub: Option<String>,
    /// The authority behind the sink's certificate.
    pub ca_file: String,
    scale: f64,
    _folder: TempDir,
}

impl Bench {
    pub fn new(other_hub: Option<String>, scale: f64) -> Self {
        let folder = TempDir::new().unwrap();
        let certificates = Certificates::new(folder.path());
        let postgres = Postgres::new();
        let sink = Sink::start(certificates.acceptor);
        let ceiling = measure_ceiling(&sink);
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self {
            postgres,
            sink,
            ceiling,
            client: client.build().unwrap(),
            other_hub,
            ca_file: certificates.ca_file,
            scale,
            _folder: folder,
        }
    }

    pub fn postgres_cpu_seconds(&self) -> f64 {
        let pid_file = self.postgres.folder.path().join("data/postmaster.pid");
        let text = std::fs::read_to_string(pid_file).unwrap();
        let first_line = text.lines().next().unwrap();
        usage::cpu_seconds(first_line.parse().unwrap())
    }

    pub fn scaled(&self, events: usize) -> usize {
        let scaled = events as f64 * self.scale;
        (scaled as usize).max(1)
    }
}

fn measure_ceiling(sink: &Sink) -> f64 {
    let callback = sink.callback(CallbackKind::Fast, 0);
    let ceiling = wrk::posts_per_second(&callback, TOKEN, &observation(WARM_UP));
    let bytes = observation(1000).len();
    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "ceiling: {ceiling:.0} POSTs/s of {bytes} bytes, by wrk over 100 connections, \
         on {cores} cores"
    );
    ceiling
}
