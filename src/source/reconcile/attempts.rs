//! Retrying one of a group's jobs, at no cost to the other groups.

use std::time::Duration;

use tokio::sync::watch;

use super::context::Context;
use super::group::{Group, Job};
use super::progress::Problem;
use crate::model::time::Backoff;
use crate::outbound::sensorthings::{ApiError, Purpose};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Record {
    Unproven,
    Working,
    /// A job that has worked does not queue behind all broken ones for a single failure.
    FailedOnce,
    Failing,
}

pub struct Attempts<'a> {
    group: &'a Group,
    job: Job,
    backoff: Backoff,
    record: Record,
    resumed: watch::Receiver<()>,
}

impl<'a> Attempts<'a> {
    pub fn new(context: &Context, group: &'a Group, job: Job) -> Self {
        Self {
            group,
            job,
            backoff: Backoff::new(Duration::from_millis(500), Duration::from_secs(20)),
            record: Record::Unproven,
            resumed: context.resumed.subscribe(),
        }
    }

    /// A job that fails waits in a queue of its own.
    pub fn purpose(&self, usual: Purpose) -> Purpose {
        if self.record == Record::Failing {
            Purpose::Retry
        } else {
            usual
        }
    }

    /// After a failure it waits for the time to try again, and gives `None`.
    pub async fn conclude<T>(&mut self, outcome: Result<T, ApiError>) -> Option<T> {
        let error = match outcome {
            Ok(value) => {
                self.record = Record::Working;
                self.backoff.reset();
                self.resumed.mark_unchanged();
                self.group.state.lock().note_success(self.job);
                return Some(value);
            }
            Err(error) => error,
        };
        let resource = self.group.query.path.resource.below_version();
        tracing::debug!(resource, %error, "the reconciler will try again");
        let problem = Problem::of(&error);
        self.group.state.lock().note_failure(self.job, problem);
        // If the whole publisher was away, the fault was not this group's.
        let wait = tokio::time::timeout(self.backoff.next_wait(), self.resumed.changed());
        let was_publishers_fault = wait.await.is_ok();
        self.record = match self.record {
            _ if was_publishers_fault => Record::Unproven,
            Record::Working => Record::FailedOnce,
            _ => Record::Failing,
        };
        None
    }
}
