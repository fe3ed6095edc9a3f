//! The use cases. Each owns its authorisation, its write, its signal and its history line.
//!
//! `http` and `line` parse, call one of these and render. A use case that is not open to everyone
//! takes a proof from `access`, so no route can reach it without the check.

pub mod access;
pub mod archive;
mod callback_view;
pub mod catalogue;
pub mod count;
pub mod custom_events;
pub mod declared;
pub mod export;
pub mod feeds;
mod halted;
pub mod health;
pub mod import;
pub mod incidents;
pub mod keys;
pub mod obstacle;
pub mod output;
pub mod paging;
pub mod preview;
pub mod publishing;
pub mod pulls;
mod quotas;
mod rate_limit;
pub mod reader;
pub mod recovery;
mod renewals;
pub mod requests;
mod search;
pub mod streams;
pub mod subscriptions;
mod survey;
pub mod topics;
pub mod trace;
pub mod upkeep;
pub mod verification;
pub mod verify;

use std::sync::Arc;

use access::{Access, Grants};
use archive::Archives;
use catalogue::NamedEvents;
use custom_events::CustomEvents;
use declared::Declared;
use export::Exports;
use health::Health;
use incidents::Incidents;
use keys::{Enforcement, Keys};
use publishing::Publishing;
use pulls::Pulls;
use quotas::Quotas;
use requests::Requests;
use streams::Streams;
use subscriptions::Subscriptions;
use tokio_util::sync::CancellationToken;
use topics::Topics;
use trace::Traces;
use verification::{Queue, StepServices, Steps, Verifier};
use verify::Comparisons;

use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::memory::Memory;
use crate::publisher::Sources;
use crate::settings::Settings;
pub use crate::store::StoreError;
use crate::websub::servers::ServerLimiter;

pub struct Services {
    core: Arc<Core>,
    pub access: Access,
    pub archives: Archives,
    pub catalogue: Arc<NamedEvents>,
    pub custom_events: Arc<CustomEvents>,
    pub declared: Declared,
    pub enforcement: Arc<Enforcement>,
    pub exports: Exports,
    pub health: Health,
    pub incidents: Incidents,
    pub keys: Keys,
    pub publishing: Publishing,
    pub pulls: Pulls,
    pub requests: Requests,
    pub streams: Arc<Streams>,
    pub subscriptions: Arc<Subscriptions>,
    pub topics: Arc<Topics>,
    pub traces: Traces,
    pub verification: Arc<Queue>,
    pub comparisons: Comparisons,
}

impl Services {
    /// `stop` ends the streams, which would never end by themselves.
    pub fn new(
        core: &Arc<Core>,
        sources: &Arc<Sources>,
        dispatcher: &Arc<Dispatcher>,
        stop: &CancellationToken,
    ) -> Self {
        let quotas = Arc::new(Quotas::new(core));
        let servers = Arc::new(ServerLimiter::new(&core.settings.limits));
        let grants = Arc::new(Grants::new(core));
        let enforcement = Arc::new(Enforcement::new(core, &grants));
        let catalogue = Arc::new(NamedEvents::new(core, &grants));
        let topics = Arc::new(Topics::new(core, sources, &quotas, &grants));
        let custom_events = Arc::new(CustomEvents::new(core, &quotas, &topics, &grants));
        let subscriptions = Arc::new(Subscriptions::new(core, sources, &grants));
        let streams = Arc::new(Streams::new(
            core,
            sources,
            &topics,
            &custom_events,
            &grants,
            stop,
        ));
        let for_steps = StepServices {
            quotas: Arc::clone(&quotas),
            catalogue: Arc::clone(&catalogue),
            topics: Arc::clone(&topics),
            servers: Arc::clone(&servers),
            grants: Arc::clone(&grants),
            enforcement: Arc::clone(&enforcement),
        };
        let verifier = Verifier::new(core, Steps::new(core, for_steps), &servers);
        Self {
            core: Arc::clone(core),
            access: Access::new(core),
            archives: Archives::new(core, &grants),
            declared: Declared::new(core, &catalogue, &topics, &custom_events),
            exports: Exports::new(core, &custom_events),
            health: Health::new(core, sources, dispatcher),
            incidents: Incidents::new(core, &grants),
            keys: Keys::new(core, &grants, &enforcement),
            publishing: Publishing::new(core, &grants),
            requests: Requests::new(
                core,
                &quotas,
                &servers,
                &custom_events,
                &subscriptions,
                &grants,
            ),
            pulls: Pulls {
                core: Arc::clone(core),
                grants: Arc::clone(&grants),
                quotas: Arc::clone(&quotas),
                topics: Arc::clone(&topics),
                custom_events: Arc::clone(&custom_events),
                streams: Arc::clone(&streams),
            },
            streams,
            traces: Traces::new(core, &grants),
            enforcement,
            verification: Arc::new(Queue::new(core, verifier)),
            comparisons: Comparisons::new(core),
            catalogue,
            custom_events,
            subscriptions,
            topics,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.core.settings
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.core.memory
    }

    /// The work that every node does in the background. It never returns.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.verification.run(),
            self.streams.keep_topics(),
            self.streams.end_uncovered(),
            renewals::request_when_due(&self.core),
            self.health.record_samples()
        );
    }
}
