//! Compares publishers with the log, when an operator asks for proof.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use utoipa::ToSchema;

use super::access::Administrator;
use crate::core::Core;
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::sensorthings::ApiError;
pub use crate::publisher::follow::verify::OnDifference;
pub use crate::publisher::follow::verify::Tally;
use crate::publisher::follow::verify::{Part, Plan};
pub use crate::sensorthings::follow::Period;
use crate::store::StoreError;

const AT_ONCE: usize = 2;
const ATTEMPTS: usize = 4;
const FAILURES_LISTED: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("since must lie before until")]
    EmptyPeriod,
    #[error("this node is already running {AT_ONCE} comparisons")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct VerifyReport {
    /// False on the lines that only show progress.
    pub done: bool,
    #[serde(flatten)]
    pub tally: Tally,
    /// The topics that are compared.
    pub topics: usize,
    /// Those of them that have been compared to the end.
    pub topics_done: usize,
    /// Publishers' topics that cannot be compared. `/ops/topics` says why.
    pub topics_left_out: usize,
    /// Topics with entities that are older than what the ledger keeps, and were not looked at.
    pub topics_cut_short: usize,
    /// The phenomenon time back to which all of those were compared.
    pub back_to: Option<Timestamp>,
    /// The first few queries that the publisher did not answer.
    pub failures: Vec<VerifyFailure>,
}

impl VerifyReport {
    fn add_done(&mut self, part: &Part) {
        self.topics_done += part.topics();
        if let Some(back_to) = part.limit() {
            self.topics_cut_short += part.topics();
            self.back_to = self.back_to.max(back_to);
        }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct VerifyFailure {
    /// One of the query's topics.
    pub topic: String,
    pub reason: String,
}

pub struct Comparisons {
    core: Arc<Core>,
    turns: Arc<Semaphore>,
}

pub struct Comparison {
    core: Arc<Core>,
    plan: Plan,
    period: Period,
    on_difference: OnDifference,
    _turn: OwnedSemaphorePermit,
}

impl Comparisons {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }

    pub async fn prepare(
        &self,
        by: &Administrator,
        period: Period,
        on_difference: OnDifference,
    ) -> Result<Comparison, VerifyError> {
        if period.until.is_some() && period.since >= period.until {
            return Err(VerifyError::EmptyPeriod);
        }
        let turn = Arc::clone(&self.turns).try_acquire_owned();
        let turn = turn.map_err(|_| VerifyError::Busy)?;
        if let OnDifference::Repair = on_difference {
            let line = by.sign("an operator began to verify and repair");
            self.core.journal.note_of_hub(&line);
        }
        Ok(Comparison {
            _turn: turn,
            core: Arc::clone(&self.core),
            plan: Plan::new(&self.core, period).await?,
            period,
            on_difference,
        })
    }
}

impl Comparison {
    /// It is safe to drop halfway.
    pub async fn run(mut self, progress: watch::Sender<VerifyReport>) -> VerifyReport {
        let parts = std::mem::take(&mut self.plan.parts);
        let mut report = VerifyReport {
            topics: parts.iter().map(Part::topics).sum(),
            topics_left_out: self.plan.left_out,
            ..VerifyReport::default()
        };
        for mut part in parts {
            match self.compare(&mut part, &mut report, &progress).await {
                Ok(()) => report.add_done(&part),
                Err(error) if report.failures.len() < FAILURES_LISTED => {
                    let topic = part.topic().map(|it| self.core.settings.url_of(it));
                    report.failures.push(VerifyFailure {
                        topic: topic.unwrap_or_default(),
                        reason: error.to_string(),
                    });
                }
                Err(_) => {}
            }
        }
        tracing::info!(tally = ?report.tally, "compared the publishers with the log");
        report.done = true;
        report
    }

    async fn compare(
        &self,
        part: &mut Part,
        report: &mut VerifyReport,
        progress: &watch::Sender<VerifyReport>,
    ) -> Result<(), ApiError> {
        let mut backoff = Backoff::quick();
        let mut failures = 0;
        while !part.has_ended() {
            progress.send_replace(report.clone());
            let mut tally = report.tally;
            let step = part.step(&self.core, self.period, self.on_difference, &mut tally);
            match Box::pin(step).await {
                Ok(()) => {
                    report.tally = tally;
                    failures = 0;
                }
                Err(error) => {
                    failures += 1;
                    if failures == ATTEMPTS || !error.is_transient() {
                        return Err(error);
                    }
                    tokio::time::sleep(backoff.next_wait()).await;
                }
            }
        }
        Ok(())
    }
}
