//! One feed's view of which Datastreams belong to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::directory::Observed;
use crate::feed::Selection;
use crate::model::feed::Stream;
use crate::model::time::Timestamp;

/// A Datastream is deleted with its Observations, and their deletions are found after it has left.
const REMEMBER_LEFT_FOR: Duration = Duration::from_secs(3600);

pub struct Members {
    selection: Arc<Selection>,
    left_at: HashMap<Stream, Instant>,
}

impl Members {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self {
            selection,
            left_at: HashMap::new(),
        }
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// False if it is the one that it had.
    pub fn replace(&mut self, selection: Arc<Selection>) -> bool {
        if Arc::ptr_eq(&self.selection, &selection) {
            return false;
        }
        self.left_at
            .retain(|_, at| at.elapsed() < REMEMBER_LEFT_FOR);
        let left = self.selection.streams.difference(&selection.streams);
        let now = Instant::now();
        self.left_at
            .extend(left.map(|stream| (stream.clone(), now)));
        self.selection = selection;
        true
    }

    pub fn has(&self, stream: &Stream) -> bool {
        self.selection.streams.contains(stream)
    }

    pub fn has_or_had(&self, stream: &Stream) -> bool {
        self.has(stream) || self.left_at.contains_key(stream)
    }

    /// If some of the Observations may be of Datastreams that are newer than the selection: the time
    /// after which another has to be asked for.
    pub fn outdated_by<'o>(
        &self,
        observed: impl Iterator<Item = &'o Observed>,
    ) -> Option<Timestamp> {
        let asked_at = self.selection.asked_at;
        let is_new = |it: &&Observed| it.stream_existed_at >= asked_at && !self.has(&it.stream);
        observed.filter(is_new).map(|it| it.stream_existed_at).max()
    }
}
