//! The diagnosis of every subscription, for the overview and for lists that go by it.
//!
//! It costs as much as there are subscriptions, so a node makes one only when asked, and spends no
//! more than a twentieth of its time on them. On a small hub the answer is always fresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};

use super::audience::Audience;
use super::backlog::Effort;
use super::diagnosis::{Concern, diagnose};
use super::facts;
use crate::core::Core;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::publisher::Sources;
use crate::store::subscriptions::SubscriptionFilter;
use crate::store::{Paging, StoreError};

const AT_ONCE: usize = 1000;
const REST_FACTOR: u32 = 20;
/// One that is quicker than this needs no rest.
const CHEAP: Duration = Duration::from_millis(100);
const WAIT_FOR_FRESH: Duration = Duration::from_secs(5);

pub struct Finding {
    pub concerns: Vec<Concern>,
    pub lag: usize,
}

pub struct Survey {
    pub began_at: Timestamp,
    /// It leaves out those that are fine and have no lag.
    pub findings: HashMap<SubscriptionId, Finding>,
    next_due: Instant,
}

impl Finding {
    pub fn needs_attention(&self) -> bool {
        self.concerns.iter().any(|it| it.health().needs_attention())
    }
}

pub struct Surveyor {
    core: Arc<Core>,
    sources: Arc<Sources>,
    turn: Mutex<()>,
    latest: watch::Sender<Option<Arc<Survey>>>,
}

impl Surveyor {
    pub fn new(core: &Arc<Core>, sources: &Arc<Sources>) -> Arc<Self> {
        Arc::new(Self {
            core: Arc::clone(core),
            sources: Arc::clone(sources),
            turn: Mutex::default(),
            latest: watch::Sender::default(),
        })
    }

    /// An older one if a fresh one takes long, and `None` if there is none yet.
    pub async fn latest(self: &Arc<Self>) -> Result<Option<Arc<Survey>>, StoreError> {
        let surveyor = Arc::clone(self);
        // A task of its own, so that the work outlasts an impatient caller.
        let refreshing = tokio::spawn(async move { surveyor.refresh().await });
        if let Ok(Ok(refreshed)) = tokio::time::timeout(WAIT_FOR_FRESH, refreshing).await {
            refreshed?;
        }
        Ok(self.latest.borrow().clone())
    }

    async fn refresh(&self) -> Result<(), StoreError> {
        let asked_at = Instant::now();
        let Ok(_turn) = tokio::time::timeout(WAIT_FOR_FRESH, self.turn.lock()).await else {
            return Ok(());
        };
        if self
            .latest
            .borrow()
            .as_ref()
            .is_some_and(|it| asked_at < it.next_due)
        {
            return Ok(());
        }
        let began = Instant::now();
        let began_at = Timestamp::now();
        let findings = self.examine_all().await?;
        let survey = Survey {
            began_at,
            findings,
            next_due: began + began.elapsed().saturating_sub(CHEAP) * REST_FACTOR,
        };
        self.latest.send_replace(Some(Arc::new(survey)));
        Ok(())
    }

    async fn examine_all(&self) -> Result<HashMap<SubscriptionId, Finding>, StoreError> {
        let subscriptions = self.core.store.subscriptions();
        let mut findings = HashMap::new();
        let mut paging = Paging {
            past: None,
            limit: AT_ONCE,
        };
        loop {
            let rows = subscriptions
                .list(SubscriptionFilter::default(), paging)
                .await?;
            let all = facts::gather(&self.core, &self.sources, &rows, Effort::Survey).await?;
            for (row, facts) in rows.iter().zip(all) {
                let concerns = diagnose(&facts, Audience::Onlooker).concerns;
                let lag = facts.lag.events;
                if !concerns.is_empty() || lag > 0 {
                    findings.insert(row.subscription.id, Finding { concerns, lag });
                }
                paging.past = Some(row.subscription.id.0);
            }
            if rows.len() < AT_ONCE {
                return Ok(findings);
            }
        }
    }
}
