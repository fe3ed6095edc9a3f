//! Waiting out an outage of the hub or of the database.

use std::time::{Duration, Instant};

use crate::model::time::Backoff;

pub struct Retries {
    began: Instant,
    patience: Duration,
    backoff: Backoff,
    told: String,
}

impl Retries {
    pub fn new(patience: Duration) -> Self {
        Self {
            began: Instant::now(),
            patience,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
            told: String::new(),
        }
    }

    /// Waits until the next try is due. Gives the error back when patience has run out.
    pub async fn wait_after(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        if self.began.elapsed() >= self.patience {
            return Err(error);
        }
        let problem = format!("{error:#}");
        if problem != self.told {
            eprintln!("Trying again: {problem}");
            self.told = problem;
        }
        tokio::time::sleep(self.backoff.next_wait()).await;
        Ok(())
    }
}
