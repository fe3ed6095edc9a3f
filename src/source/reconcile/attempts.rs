//! Retrying one of a group's jobs, at no cost to the other groups.

use std::time::Duration;

use tokio::sync::watch;

use super::context::Context;
use super::group::{Group, Job};
use super::progress::Problem;
use crate::model::time::Backoff;
use crate::outbound::sensorthings::{ApiError, Purpose};

pub struct Attempts<'a> {
    group: &'a Group,
    job: Job,
    backoff: Backoff,
    is_failing: bool,
    resumed: watch::Receiver<()>,
}

impl<'a> Attempts<'a> {
    pub fn new(context: &Context, group: &'a Group, job: Job) -> Self {
        Self {
            group,
            job,
            backoff: Backoff::new(Duration::from_millis(500), Duration::from_secs(20)),
            is_failing: false,
            resumed: context.resumed.subscribe(),
        }
    }

    /// A job that fails waits in a queue of its own.
    pub fn purpose(&self, usual: Purpose) -> Purpose {
        if self.is_failing {
            Purpose::Retry
        } else {
            usual
        }
    }

    /// After a failure it waits for the time to try again, and gives `None`.
    pub async fn conclude<T>(&mut self, outcome: Result<T, ApiError>) -> Option<T> {
        let error = match outcome {
            Ok(value) => {
                self.is_failing = false;
                self.backoff.reset();
                self.resumed.mark_unchanged();
                self.group.state.lock().note_success(self.job);
                return Some(value);
            }
            Err(error) => error,
        };
        let resource = self.group.query.path.resource();
        tracing::debug!(resource, %error, "the reconciler will try again");
        let problem = Problem::of(&error);
        self.group.state.lock().note_failure(self.job, problem);
        // If the whole publisher was away, the fault was not this group's.
        let wait = tokio::time::timeout(self.backoff.next_wait(), self.resumed.changed());
        self.is_failing = wait.await.is_err();
        None
    }
}
