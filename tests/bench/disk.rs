//! Watches the database's disk from beside it. No commit can end while a sync stalls.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SYNC_EVERY: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_millis(50);

pub struct DiskProbe {
    stop: mpsc::Sender<()>,
    /// Ends with the length of each sync.
    thread: JoinHandle<Vec<Duration>>,
    started: Instant,
}

impl DiskProbe {
    pub fn start(folder: &Path) -> Self {
        let file = tempfile::tempfile_in(folder).unwrap();
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut syncs = Vec::new();
            while stopped.recv_timeout(SYNC_EVERY) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                file.write_all_at(&[1; 4096], 0).unwrap();
                file.sync_data().unwrap();
                syncs.push(began.elapsed());
            }
            syncs
        });
        Self {
            stop,
            thread,
            started: Instant::now(),
        }
    }

    pub fn report(self) -> String {
        drop(self.stop);
        let syncs = self.thread.join().unwrap();
        let stalled: Duration = syncs.iter().filter(|sync| **sync > STALL).sum();
        let percent = 100.0 * stalled.div_duration_f64(self.started.elapsed());
        let longest = syncs.iter().max().map_or(0, Duration::as_millis);
        format!("the disk stalled for {percent:.1}% of the time, and {longest} ms at most")
    }
}
