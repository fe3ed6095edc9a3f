//! One feed's view of which Datastreams belong to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::roster::Listed;
use crate::model::sensorthings::Stream;

/// A Datastream is deleted with its Observations, and their deletions are found after it has left.
const REMEMBER_DELETED_FOR: Duration = Duration::from_secs(3600);

pub struct Members {
    pub listed: Arc<Listed>,
    deleted_at: HashMap<Stream, Instant>,
}

impl Members {
    pub fn new(listed: Arc<Listed>) -> Self {
        Self {
            listed,
            deleted_at: HashMap::new(),
        }
    }

    /// Those that a later listing no longer has.
    pub fn left_in(&self, later: &Listed) -> Vec<Stream> {
        let later_members = self.listed.later_members();
        let members = self.listed.selection.streams.iter().chain(&later_members);
        members.filter(|it| !later.has(it)).cloned().collect()
    }

    pub fn replace(&mut self, listed: Arc<Listed>, deleted: Vec<Stream>) {
        let now = Instant::now();
        self.deleted_at
            .retain(|_, at| now < *at + REMEMBER_DELETED_FOR);
        self.deleted_at
            .extend(deleted.into_iter().map(|stream| (stream, now)));
        self.listed = listed;
    }

    pub fn was_deleted(&self, stream: &Stream) -> bool {
        self.deleted_at.contains_key(stream)
    }
}
