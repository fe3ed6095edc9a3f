//! Publishers' landing pages, kept briefly so that a wave of requests costs one fetch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::model::sensorthings::Version;
use crate::outbound::sensorthings::Api;
use crate::publisher::landing_page::LandingPage;
use crate::settings::PublisherId;

const KEEP_FOR: Duration = Duration::from_secs(15);
const READ_WITHIN: Duration = Duration::from_secs(3);

struct Entry {
    made_at: Instant,
    page: Arc<OnceCell<Arc<LandingPage>>>,
}

#[derive(Default)]
pub struct LandingPages(Mutex<HashMap<(PublisherId, Version), Entry>>);

impl LandingPages {
    /// One that cannot be read in time is empty, and so denies nothing.
    pub async fn get(&self, api: Api<'_>, version: Version) -> Arc<LandingPage> {
        let read = || async move {
            match timeout(READ_WITHIN, LandingPage::read(api, version)).await {
                Ok(Ok(page)) => Arc::new(page),
                Ok(Err(_)) | Err(_) => Arc::default(),
            }
        };
        let cell = self.current_cell(api.client.publisher.id, version);
        Arc::clone(cell.get_or_init(read).await)
    }

    fn current_cell(
        &self,
        publisher: PublisherId,
        version: Version,
    ) -> Arc<OnceCell<Arc<LandingPage>>> {
        let mut entries = self.0.lock();
        entries.retain(|_, entry| entry.made_at.elapsed() < KEEP_FOR);
        let entry = entries.entry((publisher, version)).or_insert(Entry {
            made_at: Instant::now(),
            page: Arc::default(),
        });
        Arc::clone(&entry.page)
    }
}
