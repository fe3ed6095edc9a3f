//! The latest answer to one OData filter, shared by the feeds that have it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::core::Core;
use crate::feed::Selection;
use crate::model::feed::Layout;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError};

/// While many Datastreams are being created, each would otherwise bring a listing of its own.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

pub struct Roster {
    layout: Layout,
    filter: Option<String>,
    latest: Mutex<Option<Arc<Selection>>>,
    /// Holds the time from which the publisher may be asked again.
    asking: tokio::sync::Mutex<Instant>,
}

impl Roster {
    pub fn new(layout: Layout, filter: Option<String>) -> Self {
        Self {
            layout,
            filter,
            latest: Mutex::default(),
            asking: tokio::sync::Mutex::new(Instant::now()),
        }
    }

    pub fn latest(&self) -> Option<Arc<Selection>> {
        self.latest.lock().clone()
    }

    /// An answer that was asked for after a time.
    pub async fn asked_after(
        &self,
        core: &Core,
        api: Api<'_>,
        time: Timestamp,
    ) -> Result<Arc<Selection>, ApiError> {
        let is_fresh = |selection: &Arc<Selection>| selection.asked_at > time;
        if let Some(selection) = self.latest().filter(is_fresh) {
            return Ok(selection);
        }
        let mut not_before = self.asking.lock().await;
        if let Some(selection) = self.latest().filter(is_fresh) {
            return Ok(selection);
        }
        sleep_until(*not_before).await;
        let listed = Selection::list(core, api, self.layout, self.filter.as_deref()).await;
        *not_before = Instant::now() + LEAST_PAUSE;
        let selection = Arc::new(listed?);
        *self.latest.lock() = Some(Arc::clone(&selection));
        Ok(selection)
    }
}
