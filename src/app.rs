//! Wires the hub together, supervises its tasks, and stops it cleanly.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::catalogue::Catalogue;
use crate::cluster::{Cluster, Duty, Lease};
use crate::compute::Compute;
use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::journal::Journal;
use crate::keys::Keys;
use crate::line;
use crate::listener::Port;
use crate::log::{History, Log};
use crate::memory::Memory;
use crate::model::subscription::Subscription;
use crate::model::time::Backoff;
use crate::outbound::sensorthings::Budget;
use crate::outbound::{CallbackClient, PublisherClient};
use crate::reading::Views;
use crate::service::Services;
use crate::service::recovery::recover;
use crate::service::upkeep::Upkeep;
use crate::settings::Settings;
use crate::source::Sources;
use crate::store::{OpenError, Store, StoreError};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::warn_store_failed;

/// Compose and Kubernetes may start the hub before its database.
const WAIT_FOR_STORE: Duration = Duration::from_secs(60);
/// How long the journal gets to store its last incidents at a stop.
const JOURNAL_FLUSH: Duration = Duration::from_millis(500);
/// Short, since other nodes may reuse the lost positions until this one has recorded the loss.
const DRAIN_AFTER_REWIND: Duration = Duration::from_millis(250);

/// Runs a hub until `stop`. Without a `listener` it binds the address in the settings.
///
/// If the store turns out to have been rewound, all that the node holds in memory is suspect. So it
/// starts over as a new process would, and keeps only what it needs to tell what was lost.
pub async fn serve(
    settings: Settings,
    mut listener: Option<TcpListener>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let memory = Memory::new(settings.memory_budget, settings.tail_bytes);
    let process = Process {
        metrics: Arc::default(),
        compute: Compute::start(&memory)?,
        memory,
        settings,
        stop,
    };
    let mut before_rewind = None;
    loop {
        // Bound before joining, so that a second hub started by mistake takes nothing from the
        // first.
        let ports = Ports::bind(&process.settings, listener.take())?;
        let start = process.start(before_rewind.as_ref());
        let Some(started) = process.stop.run_until_cancelled(start).await else {
            return Ok(());
        };
        match started?.run(ports, &process.stop).await? {
            Ending::Stopped => break,
            Ending::Rewound(remembered) => before_rewind = Some(remembered),
        }
    }
    tracing::info!("stopped");
    Ok(())
}

/// What lasts as long as the process.
struct Process {
    settings: Settings,
    metrics: Arc<Metrics>,
    memory: Arc<Memory>,
    compute: Arc<Compute>,
    stop: CancellationToken,
}

/// What a node knew when it found the store rewound.
struct Remembered {
    commits: History,
    subscriptions: Vec<Subscription>,
}

enum Ending {
    Stopped,
    Rewound(Remembered),
}

/// A node that has joined, and is ready to take leases and requests.
struct Started {
    core: Arc<Core>,
    cluster: Cluster,
    background: JoinSet<anyhow::Error>,
    journal: AbortOnDropHandle<()>,
    stop_journal: CancellationToken,
}

impl Process {
    /// Waits a while for a store that is not there yet. After a rewind it waits for as long as it
    /// takes, since exiting would lose what the node remembers.
    async fn start(&self, before_rewind: Option<&Remembered>) -> anyhow::Result<Started> {
        let database = &self.settings.store.database;
        let began = Instant::now();
        let mut backoff = Backoff::quick();
        loop {
            let clients = Clients::new(&self.settings)?;
            let error = match self.try_start(clients, before_rewind).await {
                Ok(started) => return Ok(started),
                Err(error) => error,
            };
            let may_wait = match before_rewind {
                Some(_) => matches!(error, OpenError::Store(_)),
                None => error.is_transient() && began.elapsed() < WAIT_FOR_STORE,
            };
            if !may_wait {
                return Err(anyhow!("cannot open {database}: {error}"));
            }
            warn_store_failed(&format!("opening {database}; retrying"), &error);
            tokio::time::sleep(backoff.next_wait()).await;
        }
    }

    async fn try_start(
        &self,
        clients: Clients,
        before_rewind: Option<&Remembered>,
    ) -> Result<Started, OpenError> {
        let settings = &self.settings;
        let store = Arc::new(Store::open(&settings.store).await?);
        let mut lost_events = None;
        if let Some(remembered) = before_rewind {
            lost_events = remembered.commits.record_loss(&store).await?;
        }
        let cluster = Cluster::join(Arc::clone(&store), settings).await?;
        let signals = &cluster.signals;
        let (log, log_task) = Log::open(
            &store,
            signals,
            &self.metrics,
            &self.memory,
            settings.tail_bytes,
        )
        .await?;
        let stop_journal = CancellationToken::new();
        let (journal, journal_task) = Journal::new(
            Arc::clone(&store),
            Arc::clone(&self.metrics),
            stop_journal.clone(),
        );
        let journal = Arc::new(journal);
        let publishers = settings.publishers.iter();
        let budgets = publishers.map(|it| (it.id, Budget::new(it))).collect();
        let core = Arc::new(Core {
            settings: settings.clone(),
            hub_id: store.hub_id().await?,
            catalogue: Catalogue::load(&store, &self.compute).await?,
            keys: Keys::load(&store).await?,
            views: Views::new(&store, &self.compute, &self.memory, &journal),
            compute: Arc::clone(&self.compute),
            signals: Arc::clone(signals),
            metrics: Arc::clone(&self.metrics),
            memory: Arc::clone(&self.memory),
            store,
            log,
            journal,
            callbacks: clients.callbacks,
            publishers: clients.publishers,
            budgets,
        });

        let mut background = JoinSet::new();
        background.spawn(must_not_end(log_task));
        let journal = AbortOnDropHandle::new(tokio::spawn(journal_task));
        if let Some(remembered) = before_rewind {
            tokio::select! {
                () = recover(&core, lost_events, &remembered.subscriptions) => {}
                () = core.store.continuity().broken() => return Err(StoreError::Rewound.into()),
            }
        }
        Ok(Started {
            core,
            cluster,
            background,
            journal,
            stop_journal,
        })
    }
}

impl Started {
    async fn run(mut self, ports: Ports, stop: &CancellationToken) -> anyhow::Result<Ending> {
        let stop = stop.child_token();
        let core = &self.core;
        let node = Node::new(core, &stop);
        node.spawn_background(&mut self.background);
        let mut servers = node.spawn_servers(ports, &stop)?;

        let ending = {
            // Dropping it ends the leases, and with them the workers.
            let work = self
                .cluster
                .run(|lease| node.start_duty(&lease), stop.clone());
            tokio::pin!(work);
            tokio::select! {
                outcome = &mut work => outcome.map(|()| Ending::Stopped),
                () = core.store.continuity().broken() => {
                    tracing::warn!("the database has been rewound; this node is joining anew");
                    Ok(Ending::Rewound(Remembered {
                        commits: core.log.history(),
                        subscriptions: node.dispatcher.subscriptions(),
                    }))
                }
                Some(ended) = self.background.join_next() => return Err(ended?),
            }
        };
        stop.cancel();
        if let Ok(Ending::Rewound(_)) = ending {
            // Senders that are waiting for a commit hear at once that it will not come.
            self.background.shutdown().await;
            let drained = async { while servers.join_next().await.is_some() {} };
            let _ = tokio::time::timeout(DRAIN_AFTER_REWIND, drained).await;
            servers.shutdown().await;
        }
        while let Some(ended) = servers.join_next().await {
            ended?;
        }
        // The journal outlasts the work, which records incidents until its very end.
        self.stop_journal.cancel();
        let _ = tokio::time::timeout(JOURNAL_FLUSH, self.journal).await;
        self.background.shutdown().await;
        core.store.close().await;
        Ok(ending?)
    }
}

struct Clients {
    callbacks: CallbackClient,
    publishers: Vec<Arc<PublisherClient>>,
}

impl Clients {
    fn new(settings: &Settings) -> anyhow::Result<Self> {
        let callbacks = CallbackClient::new(&settings.callbacks)?;
        let mut publishers = Vec::new();
        for publisher in settings.publishers.iter() {
            publishers.push(Arc::new(PublisherClient::new(publisher)?));
        }
        Ok(Self {
            callbacks,
            publishers,
        })
    }
}

struct Ports {
    http: Port,
    line: Option<Port>,
}

impl Ports {
    fn bind(settings: &Settings, listener: Option<TcpListener>) -> anyhow::Result<Self> {
        let bind = |address: SocketAddr, names: &str| {
            Port::bind(address).with_context(|| format!("cannot listen on {address} ({names})"))
        };
        let http = match listener {
            Some(listener) => Port::Listening(listener),
            None => bind(settings.listen, "HUB_BIND, HUB_PORT")?,
        };
        let line = match settings.line_listen {
            Some(address) => Some(bind(address, "HUB_LINE_BIND, HUB_LINE_PORT")?),
            None => None,
        };
        Ok(Self { http, line })
    }
}

/// The layers above the core, as one process runs them.
struct Node {
    core: Arc<Core>,
    sources: Arc<Sources>,
    dispatcher: Arc<Dispatcher>,
    services: Arc<Services>,
}

impl Node {
    fn new(core: &Arc<Core>, stop: &CancellationToken) -> Self {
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
    fn spawn_background(&self, tasks: &mut JoinSet<anyhow::Error>) {
        let core = Arc::clone(&self.core);
        tasks.spawn(must_not_end(async move {
            tokio::join!(
                core.signals.relay(),
                core.callbacks.tidy(),
                core.catalogue.follow(&core.signals),
                core.keys.follow(&core.signals)
            );
        }));
        tasks.spawn(must_not_end(Arc::clone(&self.dispatcher).run()));
        tasks.spawn(must_not_end(Arc::clone(&self.services).run()));
    }

    /// Each returns after `stop`, once its connections have drained.
    fn spawn_servers(&self, ports: Ports, stop: &CancellationToken) -> anyhow::Result<JoinSet<()>> {
        let mut servers = JoinSet::new();
        if let Some(port) = ports.line {
            let services = Arc::clone(&self.services);
            servers.spawn(line::serve(port.listen()?, services, stop.clone()));
        }
        let listener = ports.http.listen()?;
        log_start(&self.core.settings, listener.local_addr()?);
        if let Some(warning) = self.services.keys.open_hub_warning() {
            tracing::warn!("{warning}");
        }
        let services = Arc::clone(&self.services);
        servers.spawn(crate::http::serve(listener, services, stop.clone()));
        Ok(servers)
    }

    /// Starts the work that a newly taken lease is for.
    fn start_duty(&self, lease: &Arc<Lease>) {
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

async fn must_not_end(task: impl Future<Output = ()>) -> anyhow::Error {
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
