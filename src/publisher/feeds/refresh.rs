//! Asks the publisher for a feed's Datastreams, beside the evaluation, which goes on meanwhile.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::attempts::Attempts;
use super::directory::Directory;
use super::snapshot::{Snapshots, Unlisted};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{ApiError, Purpose};

pub struct Refresher {
    directory: Arc<Directory>,
    pub snapshots: Arc<Snapshots>,
    /// Those that the evaluation is waiting for.
    pub unlisted: watch::Sender<Vec<Unlisted>>,
    pub has_answered: Notify,
    listing_problem: Mutex<Option<String>>,
    lookup_problem: Mutex<Option<String>>,
}

fn describe(error: &ApiError) -> String {
    format!("its Datastreams cannot be listed: {error}")
}

impl Refresher {
    pub fn new(directory: &Arc<Directory>, snapshots: Arc<Snapshots>) -> Arc<Self> {
        Arc::new(Self {
            directory: Arc::clone(directory),
            snapshots,
            unlisted: watch::Sender::default(),
            has_answered: Notify::new(),
            listing_problem: Mutex::default(),
            lookup_problem: Mutex::default(),
        })
    }

    pub fn problem(&self) -> Option<String> {
        let of_listing = self.listing_problem.lock().clone();
        of_listing.or_else(|| self.lookup_problem.lock().clone())
    }

    /// It never returns.
    pub async fn run(&self) {
        tokio::join!(self.list_again(), self.look_up_unlisted());
    }

    async fn list_again(&self) {
        let every = self.directory.refresh_every();
        let mut purpose = Purpose::Refresh;
        loop {
            let wait = match self.snapshots.latest() {
                Some(listed) if purpose == Purpose::Refresh => {
                    every.saturating_sub(Timestamp::now().since(listed.selection.asked_at))
                }
                _ => every,
            };
            sleep(wait).await;
            let recently = Timestamp::now().minus(every / 2);
            let listed = self.directory.list(&self.snapshots, purpose, recently);
            let error = Box::pin(listed).await.err();
            purpose = match error {
                Some(_) => Purpose::Retry,
                None => Purpose::Refresh,
            };
            *self.listing_problem.lock() = error.as_ref().map(describe);
        }
    }

    async fn look_up_unlisted(&self) {
        let mut wanted = self.unlisted.subscribe();
        loop {
            let mut attempts = Attempts::default();
            loop {
                let unlisted = wanted.borrow_and_update().clone();
                let api = self.directory.api(attempts.purpose(Purpose::Lookup));
                let error = Box::pin(self.snapshots.look_up(&self.directory.core, api, &unlisted))
                    .await
                    .err();
                *self.lookup_problem.lock() = error.as_ref().map(describe);
                if error.is_none() {
                    break;
                }
                attempts.wait_after_failure().await;
            }
            self.has_answered.notify_one();
            let _ = wanted.changed().await;
        }
    }
}
