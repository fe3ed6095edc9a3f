//! Hints that a table has something new. A hint only says "look again", and polling backs it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use crate::model::word::word_enum;
use crate::store::{Store, retry_transient};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Behind a pooler, polling is the only way to hear of other nodes.
const POLL_WITHOUT_NOTICES_EVERY: Duration = Duration::from_millis(100);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// In a flood of requests, each look then finds many, and they share its statements and commits.
const LEAST_PAUSE_IN_A_FLOOD: Duration = Duration::from_millis(10);

word_enum! {
    /// Nodes send these by their places in the list, so new ones go at its end.
    Signal {
        Events = "events",
        Requests = "requests",
        Subscriptions = "subscriptions",
        TopicsWanted = "topics_wanted",
        TopicsAnswered = "topics_answered",
        Pings = "pings",
        Catalogue = "catalogue",
        ReplayStarted = "replay_started",
        Keys = "keys",
    }
}

impl Signal {
    fn bit(self) -> u32 {
        1 << self as u32
    }

    /// From one wake-up of a listener to the next.
    fn least_pause(self) -> Duration {
        match self {
            Self::Requests | Self::Subscriptions | Self::TopicsWanted => LEAST_PAUSE_IN_A_FLOOD,
            _ => Duration::ZERO,
        }
    }
}

pub struct Signals {
    store: Arc<Store>,
    node_id: String,
    /// One for each signal.
    channels: Vec<watch::Sender<()>>,
    has_peers: AtomicBool,
    /// The bits of the signals that the other nodes have yet to hear.
    unsent: AtomicU32,
    has_unsent: Notify,
}

/// Hears every signal since it was made or last waited, so make it before reading.
pub struct Listener {
    signals: Arc<Signals>,
    signal: Signal,
    channel: watch::Receiver<()>,
    rests_until: Instant,
}

impl Signals {
    pub(super) fn new(store: Arc<Store>, node_id: String) -> Arc<Self> {
        Arc::new(Self {
            store,
            node_id,
            channels: Signal::ALL.iter().map(|_| watch::Sender::new(())).collect(),
            has_peers: AtomicBool::new(false),
            unsent: AtomicU32::new(0),
            has_unsent: Notify::new(),
        })
    }

    pub fn listen(self: &Arc<Self>, signal: Signal) -> Listener {
        Listener {
            signals: Arc::clone(self),
            signal,
            channel: self.channels[signal as usize].subscribe(),
            rests_until: Instant::now(),
        }
    }

    pub fn raise(&self, signal: Signal) {
        self.raise_here(signal);
        self.raise_elsewhere(signal);
    }

    pub fn raise_here(&self, signal: Signal) {
        self.channels[signal as usize].send_replace(());
    }

    pub fn raise_elsewhere(&self, signal: Signal) {
        if self.has_peers() && self.store.notices().are_available() {
            self.unsent.fetch_or(signal.bit(), Ordering::AcqRel);
            self.has_unsent.notify_one();
        }
    }

    fn has_peers(&self) -> bool {
        self.has_peers.load(Ordering::Relaxed)
    }

    pub(super) fn set_has_peers(&self, has_peers: bool) {
        self.has_peers.store(has_peers, Ordering::Relaxed);
    }

    /// Carries signals to and from the other nodes.
    pub async fn relay(&self) {
        if self.store.notices().are_available() {
            tokio::join!(self.send_notices(), self.receive_notices());
        }
        std::future::pending().await
    }

    async fn send_notices(&self) {
        loop {
            self.has_unsent.notified().await;
            let bits = self.unsent.swap(0, Ordering::AcqRel);
            let notice = format!("{bits} {}", self.node_id);
            // A lost hint costs one poll interval, which is not worth a retry.
            let _ = self.store.notices().send(&notice).await;
        }
    }

    async fn receive_notices(&self) {
        loop {
            let listen = || self.store.notices().listen();
            let mut notices = retry_transient("listening for other nodes", listen).await;
            while let Ok(Some(notice)) = notices.next().await {
                self.raise_from(&notice);
            }
            tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
        }
    }

    fn raise_from(&self, notice: &str) {
        let Some((bits, sender)) = notice.split_once(' ') else {
            return;
        };
        if sender == self.node_id {
            return;
        }
        let bits: u32 = bits.parse().unwrap_or(0);
        for signal in Signal::ALL {
            if bits & signal.bit() != 0 {
                self.raise_here(*signal);
            }
        }
    }
}

impl Listener {
    /// Returns at the next signal, or when it is time to poll.
    pub async fn wait(&mut self) {
        let signals = &self.signals;
        let interval = if signals.has_peers() && !signals.store.notices().are_available() {
            POLL_WITHOUT_NOTICES_EVERY
        } else {
            POLL_EVERY
        };
        if Instant::now() < self.rests_until {
            sleep_until(self.rests_until).await;
        }
        let _ = tokio::time::timeout(interval, self.channel.changed()).await;
        self.rests_until = Instant::now() + self.signal.least_pause();
    }
}
