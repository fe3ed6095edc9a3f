//! Wires the hub together, supervises its tasks, and stops it cleanly.

mod node;
mod ports;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use node::{Node, must_not_end};
use ports::Ports;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::access::{Answers, Keys};
use crate::catalogue::Catalogue;
use crate::cluster::{Cluster, Signal};
use crate::core::Core;
use crate::journal::Journal;
use crate::log::reading::Views;
use crate::log::{Log, SeenCommits, skip_to_present};
use crate::memory::Memory;
use crate::model::subscription::Subscription;
use crate::model::time::Backoff;
use crate::outbound::sensorthings::Budget;
use crate::outbound::{CallbackClient, PublisherClient};
use crate::service::keys::check_stored_keys;
use crate::service::recovery::{note_restore, recover};
use crate::settings::Settings;
use crate::store::lineage::Descent;
use crate::store::{OpenError, Store, StoreError};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::{set_log_level, warn_store_failed};
use crate::view::compute::Compute;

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
///
/// It starts over for each of the `reloads` too, so that every part has the same settings. That is
/// a clean stop and start, except that the ports stay open.
pub async fn serve(
    settings: Settings,
    mut listener: Option<TcpListener>,
    stop: CancellationToken,
    mut reloads: mpsc::Receiver<Settings>,
) -> anyhow::Result<()> {
    let memory = Memory::new(settings.memory_budget, settings.tail_bytes);
    let mut process = Process {
        metrics: Arc::default(),
        compute: Compute::start(&memory)?,
        memory,
        settings,
    };
    let mut before_rewind = None;
    let mut before_reload = None;
    let mut open_ports = None;
    loop {
        // Bound before joining, so that a second hub started by mistake takes nothing from the
        // first.
        let ports = match open_ports.take() {
            Some(ports) => ports,
            None => Ports::bind(&process.settings, listener.take())?,
        };
        let start = process.start(before_rewind.as_ref());
        let Some(started) = stop.run_until_cancelled(start).await else {
            return Ok(());
        };
        let started = match (started, before_reload.take()) {
            (Ok(started), None) => started,
            (Ok(started), Some(_)) => {
                tracing::info!("reloaded the settings");
                set_log_level(process.settings.log_level);
                started
            }
            (Err(error), None) => return Err(error),
            (Err(error), Some(old_settings)) => {
                refuse_reload(&error);
                process.settings = old_settings;
                open_ports = Some(ports);
                continue;
            }
        };
        before_rewind = None;
        match started.run(ports, &stop, &mut reloads).await? {
            Ending::Stopped => break,
            Ending::Rewound(remembered) => before_rewind = Some(remembered),
            Ending::Reloading(mut settings, ports) => {
                settings.keep_fixed_ones(&process.settings);
                before_reload = Some(std::mem::replace(&mut process.settings, *settings));
                open_ports = Some(ports);
            }
        }
    }
    tracing::info!("stopped");
    Ok(())
}

/// Tries new settings as far as that is possible beside the running node.
pub async fn try_out(settings: &Settings) -> anyhow::Result<()> {
    Clients::new(settings)?;
    let database = &settings.store.database;
    let unusable = |error| anyhow!("cannot open {database}: {error}");
    let store = Store::connect(&settings.store).await.map_err(unusable)?;
    if store.schema().format().await.map_err(unusable)? == 0 {
        return Err(anyhow!(
            "{database} has no tables of the hub; moving there takes a restart"
        ));
    }
    store.check_key().await?;
    store.close().await;
    Ok(())
}

pub fn refuse_reload(error: &anyhow::Error) {
    tracing::error!("the old settings stay, since the new ones are wrong: {error}");
}

/// Passes over settings that would open a closed hub, as those of a file that was emptied or lost
/// would.
async fn next_reload(
    reloads: &mut mpsc::Receiver<Settings>,
    running: &Settings,
) -> Option<Settings> {
    loop {
        let settings = reloads.recv().await?;
        if running.is_open() || !settings.is_open() {
            return Some(settings);
        }
        refuse_reload(&anyhow!(
            "without HUB_SUBSCRIBE_TOKEN or HUB_PUBLIC_TOPICS the hub would be open to all, and \
             opening it takes a restart"
        ));
    }
}

/// What lasts as long as the process.
struct Process {
    settings: Settings,
    metrics: Arc<Metrics>,
    memory: Arc<Memory>,
    compute: Arc<Compute>,
}

/// What a node knew when it found the store rewound.
struct Remembered {
    commits: SeenCommits,
    subscriptions: Vec<Subscription>,
}

enum Ending {
    Stopped,
    Rewound(Remembered),
    Reloading(Box<Settings>, Ports),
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
            // A mistake in them must not wait for the store.
            Clients::new(&self.settings)?;
            let error = match self.try_start(before_rewind).await {
                Ok(started) => {
                    check_stored_keys(&started.core).await?;
                    return Ok(started);
                }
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

    async fn try_start(&self, before_rewind: Option<&Remembered>) -> Result<Started, OpenError> {
        let store = Arc::new(Store::open(&self.settings).await?);
        let settings = &store.adopt_publishers(&self.settings).await?;
        let clients =
            Clients::new(settings).map_err(|error| OpenError::Other(error.to_string()))?;
        let mut lineage = store.lineage().await?;
        let mut lost_events = None;
        if let Some(remembered) = before_rewind {
            // It knows what is lost, and need not assume the worst.
            lost_events = remembered.commits.record_loss(&store).await?;
            lineage.descent = Descent::Unbroken;
        }
        let lost_in_restore = skip_to_present(&store, &lineage).await?;
        store.keep_lineage().await?;
        let mut cluster = Cluster::new(Arc::clone(&store), settings);
        let signals = &cluster.signals;
        let stop_journal = CancellationToken::new();
        let (journal, journal_task) = Journal::new(
            Arc::clone(&store),
            Arc::clone(&self.metrics),
            stop_journal.clone(),
        );
        let journal = Arc::new(journal);
        let (log, log_task) = Log::open(
            &store,
            signals,
            &self.metrics,
            &journal,
            &self.memory,
            settings.tail_bytes,
        )
        .await?;
        let publishers = settings.publishers.iter();
        let budgets = publishers.map(|it| (it.id, Budget::new(it))).collect();
        let core = Arc::new(Core {
            settings: settings.clone(),
            hub_id: store.hub_id().await?,
            catalogue: Catalogue::load(&store, &self.compute).await?,
            keys: Keys::load(&store).await?,
            answers: Answers::default(),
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
        if let Some(lost) = lost_in_restore {
            note_restore(&core, lost);
        }
        if let Some(remembered) = before_rewind {
            tokio::select! {
                () = recover(&core, lost_events, &remembered.subscriptions) => {}
                () = core.store.continuity().broken() => return Err(StoreError::Rewound.into()),
            }
            cluster.wait_for_other_holders();
        }
        // Only now, since it frees this node's earlier leases, and their next holders must find the
        // renewals that it has stored again.
        cluster.join().await?;
        core.signals.raise_elsewhere(Signal::Events);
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
    async fn run(
        mut self,
        ports: Ports,
        exit: &CancellationToken,
        reloads: &mut mpsc::Receiver<Settings>,
    ) -> anyhow::Result<Ending> {
        let stop = exit.child_token();
        let core = &self.core;
        let node = Node::new(core, &stop);
        node.spawn_background(&mut self.background);
        let (mut servers, ports) = node.spawn_servers(ports, &stop)?;
        let mut ordered_ending = Ending::Stopped;
        // At an exit it drops the ports, so that clients go to another node at once.
        let await_reload = async {
            let reload = exit
                .run_until_cancelled(next_reload(reloads, &core.settings))
                .await;
            match reload.flatten() {
                Some(settings) => {
                    ordered_ending = Ending::Reloading(Box::new(settings), ports);
                    stop.cancel();
                }
                None => drop(ports),
            }
            std::future::pending().await
        };

        let ending = {
            // Dropping it ends the leases, and with them the workers.
            let work = self
                .cluster
                .run(|lease| node.start_duty(&lease), stop.clone());
            tokio::pin!(work);
            tokio::select! {
                outcome = &mut work => outcome.map(|()| None),
                () = await_reload => unreachable!("it never returns"),
                () = core.store.continuity().broken() => {
                    tracing::warn!("the database has been rewound; this node is joining anew");
                    Ok(Some(Ending::Rewound(Remembered {
                        commits: core.log.seen_commits(),
                        subscriptions: node.dispatcher.subscriptions(),
                    })))
                }
                Some(ended) = self.background.join_next() => return Err(ended?),
            }
        };
        let ending = ending.map(|forced| forced.unwrap_or(ordered_ending));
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
        let _ = tokio::time::timeout(JOURNAL_FLUSH, core.store.keep_lineage()).await;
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
