//! The state of a publisher's sessions: logged when it changes, and stored for every node to show.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::cluster::Lease;
use crate::core::Core;
use crate::model::time::Timestamp;
use crate::settings::{Broker, Publisher};
use crate::store::leases::SourceStatus;
use crate::store::retry_transient;

/// Mends a stored status that has been damaged, for which the broker would count as down.
const STORE_AGAIN_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum SessionStatus {
    /// For the first time.
    Connecting,
    Connected {
        protocol: &'static str,
    },
    Disconnected {
        reason: String,
    },
}

#[derive(Clone)]
struct SessionState {
    status: SessionStatus,
    /// Whether any of its topics come at QoS 0.
    has_qos_0: bool,
}

#[derive(Clone)]
pub struct SessionStatuses(watch::Sender<Vec<SessionState>>);

impl SessionStatuses {
    pub fn new(sessions: usize) -> Self {
        let state = SessionState {
            status: SessionStatus::Connecting,
            has_qos_0: false,
        };
        Self(watch::Sender::new(vec![state; sessions]))
    }

    pub fn set(&self, session: usize, status: SessionStatus) {
        self.0.send_if_modified(|states| {
            let is_new = states[session].status != status;
            states[session].status = status;
            is_new
        });
    }

    pub fn set_has_qos_0(&self, session: usize, has_qos_0: bool) {
        self.0.send_if_modified(|states| {
            let is_new = states[session].has_qos_0 != has_qos_0;
            states[session].has_qos_0 = has_qos_0;
            is_new
        });
    }

    pub fn report(
        &self,
        core: &Arc<Core>,
        lease: &Arc<Lease>,
        publisher: &Publisher,
        broker: &Broker,
    ) -> impl Future<Output = ()> + use<> {
        let core = Arc::clone(core);
        let fence = lease.fence.clone();
        let publisher = publisher.name.clone();
        let broker = broker.address.to_string();
        let mut statuses = self.0.subscribe();
        async move {
            let mut last = None;
            loop {
                let changed = tokio::time::timeout(STORE_AGAIN_EVERY, statuses.changed()).await;
                if let Ok(Err(_sessions_have_ended)) = changed {
                    return;
                }
                if let Some(status) = overall(&statuses.borrow_and_update(), last.as_ref()) {
                    log(&publisher, &broker, &status);
                    last = Some(status);
                }
                if let Some(status) = &last {
                    let store = || core.store.leases().set_source_status(&fence, status);
                    retry_transient("reporting on a broker", store).await;
                }
            }
        }
    }
}

/// That of the first session that is not connected, if there is one. `None` if it is no news.
fn overall(states: &[SessionState], last: Option<&SourceStatus>) -> Option<SourceStatus> {
    let has_qos_0 = states.iter().any(|state| state.has_qos_0);
    let is_down = |state: &&SessionState| !matches!(state.status, SessionStatus::Connected { .. });
    let (connected, detail) = match &states.iter().find(is_down).or(states.last())?.status {
        SessionStatus::Connecting => return None,
        SessionStatus::Connected { protocol } if has_qos_0 => {
            (true, format!("{protocol} at QoS 0"))
        }
        SessionStatus::Connected { protocol } => (true, protocol.to_string()),
        SessionStatus::Disconnected { reason } => (false, reason.clone()),
    };
    let since = match last {
        Some(last) if last.connected == connected => last.since,
        _ => Timestamp::now(),
    };
    let status = SourceStatus {
        connected,
        since,
        detail,
        has_qos_0,
    };
    (last != Some(&status)).then_some(status)
}

fn log(publisher: &str, broker: &str, status: &SourceStatus) {
    let detail = &status.detail;
    if status.connected {
        tracing::info!(publisher, broker, "connected to the broker with {detail}");
    } else {
        tracing::warn!(
            publisher,
            broker,
            "no connection to the broker, retrying: {detail}"
        );
    }
}
