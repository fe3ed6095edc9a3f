//! The tasks and servers of one node.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::anyhow;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::ports::Ports;
use crate::adapters::line;
use crate::adapters::listener::Port;
use crate::cluster::{Duty, Lease};
use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::publisher::Sources;
use crate::publisher::admission;
use crate::service::Services;
use crate::service::upkeep::Upkeep;
use crate::settings::Settings;

/// The layers above the core, as one process runs them.
pub struct Node {
    core: Arc<Core>,
    sources: Arc<Sources>,
    pub dispatcher: Arc<Dispatcher>,
    services: Arc<Services>,
}

impl Node {
    pub fn new(core: &Arc<Core>, stop: &CancellationToken) -> Self {
        let sources = Arc::new(Sources::new(core));
        let dispatcher = Dispatcher::new(core);
        let services = Arc::new(Services::new(core, &sources, &dispatcher, stop));
        Self {
            core: Arc::clone(core),
            sources,
            dispatcher,
            services,
        }
    }

    /// The tasks that run whatever leases the node holds. If one ends, the hub fails with its
    /// error, since it would otherwise look alive and do only part of its work.
    pub fn spawn_background(&self, tasks: &mut JoinSet<anyhow::Error>) {
        let core = Arc::clone(&self.core);
        tasks.spawn(must_not_end(async move {
            tokio::join!(
                core.signals.relay(),
                core.callbacks.tidy(),
                core.catalogue.follow(&core.signals),
                core.keys.follow(&core.signals),
                admission::keep_offers_fresh(&core)
            );
        }));
        tasks.spawn(must_not_end(Arc::clone(&self.dispatcher).run()));
        tasks.spawn(must_not_end(Arc::clone(&self.services).run()));
    }

    /// Each server returns after `stop`, once its connections have drained. The ports stay open for as
    /// long as those that come with them live.
    pub fn spawn_servers(
        &self,
        ports: Ports,
        stop: &CancellationToken,
    ) -> anyhow::Result<(JoinSet<()>, Ports)> {
        let mut servers = JoinSet::new();
        let mut line = None;
        if let Some(port) = ports.line {
            let listener = port.listen()?;
            line = Some(Port::beside(&listener)?);
            let services = Arc::clone(&self.services);
            servers.spawn(line::serve(listener, services, stop.clone()));
        }
        let listener = ports.http.listen()?;
        let http = Port::beside(&listener)?;
        log_start(&self.core.settings, listener.local_addr()?);
        let services = Arc::clone(&self.services);
        servers.spawn(crate::adapters::http::serve(
            listener,
            services,
            stop.clone(),
        ));
        Ok((servers, Ports { http, line }))
    }

    /// Starts the work that a newly taken lease is for.
    pub fn start_duty(&self, lease: &Arc<Lease>) {
        match &lease.duty {
            Duty::Shard(shard) => {
                self.dispatcher.hold(*shard, lease);
                self.services.verification.hold(*shard, lease);
            }
            Duty::Publisher(publisher) => self.sources.of_publisher(publisher.id).start(lease),
            Duty::Upkeep => {
                lease.spawn_until_resigning(Upkeep::new(&self.core).run());
                lease.spawn_until_resigning(Arc::clone(&self.services.enforcement).run());
            }
        }
    }
}

pub async fn must_not_end(task: impl Future<Output = ()>) -> anyhow::Error {
    task.await;
    anyhow!("a task that the hub needs has ended")
}

fn log_start(settings: &Settings, address: SocketAddr) {
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(
        %address,
        hub_url = %settings.hub_url,
        store = %settings.store.database,
        "websub-hub {version} is listening"
    );
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    if settings.store.secret_key.is_none() {
        tracing::warn!("HUB_SECRET_KEY is not set, so subscribers' secrets are stored unencrypted");
    }
}
