//! A feed's tries at a request that it cannot go on without.

use std::time::Duration;

use crate::model::time::Backoff;
use crate::outbound::sensorthings::Purpose;

pub struct Attempts {
    backoff: Backoff,
    have_failed: bool,
}

impl Default for Attempts {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
            have_failed: false,
        }
    }
}

impl Attempts {
    pub async fn wait_after_failure(&mut self) {
        self.have_failed = true;
        tokio::time::sleep(self.backoff.next_wait()).await;
    }

    pub fn purpose(&self, usual: Purpose) -> Purpose {
        if self.have_failed {
            Purpose::Retry
        } else {
            usual
        }
    }
}
