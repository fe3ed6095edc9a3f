//! Threads for the work that users define, so that it cannot hold up the runtime.
//!
//! A job that has begun runs to its end, however the waiting ones are ordered. So light jobs have
//! threads of their own, where they never wait for a heavy one.

mod cache;
mod fair_queue;
mod parses;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::{io, thread};

pub use cache::Cache;
use fair_queue::FairQueue;
use parking_lot::{Condvar, Mutex};
pub use parses::{Parse, Parses, SmallParses};
use tokio::sync::oneshot;

use crate::memory::Memory;
use crate::model::topic::TopicKey;

/// Validating against a recursive schema needs it. Only what is used takes memory.
const STACK_BYTES: usize = 64 << 20;

type Job = Box<dyn FnOnce() + Send>;

pub struct Compute {
    pub parses: Parses,
    light: Threads,
    heavy: Threads,
}

impl Compute {
    /// The most steps of a light job, which is some milliseconds.
    pub const LIGHT_COST: usize = 1_000_000;
    /// For work whose steps cannot be foreseen.
    pub const UNKNOWN_COST: usize = 2 * Self::LIGHT_COST;

    pub fn start(memory: &Arc<Memory>) -> io::Result<Arc<Self>> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / 2).clamp(1, 8);
        Ok(Arc::new(Self {
            parses: Parses::new(memory),
            light: Threads::start("compute-light", threads)?,
            heavy: Threads::start("compute-heavy", threads)?,
        }))
    }

    /// `cost` is about the most steps that `work` can take. If the caller gives up before its turn,
    /// the work is not done.
    pub async fn run<T: Send + 'static>(
        &self,
        topic: &TopicKey,
        cost: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (reply, replied) = oneshot::channel();
        let job = Box::new(move || {
            if !reply.is_closed() {
                let _ = reply.send(catch_unwind(AssertUnwindSafe(work)));
            }
        });
        if cost <= Self::LIGHT_COST {
            self.light.add(topic, cost, job);
        } else {
            self.heavy.add(topic, cost, job);
        }
        let outcome = replied
            .await
            .expect("the threads run as long as this lives");
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// They end when this is dropped.
struct Threads(Arc<Jobs>);

struct Jobs {
    /// `None` once the threads are to end.
    waiting: Mutex<Option<FairQueue<Job>>>,
    changed: Condvar,
}

impl Threads {
    fn start(name: &str, count: usize) -> io::Result<Self> {
        let threads = Self(Arc::new(Jobs {
            waiting: Mutex::new(Some(FairQueue::new())),
            changed: Condvar::new(),
        }));
        for _ in 0..count {
            let jobs = Arc::clone(&threads.0);
            let builder = thread::Builder::new().name(name.to_owned());
            builder.stack_size(STACK_BYTES).spawn(move || {
                while let Some(job) = jobs.next() {
                    job();
                }
            })?;
        }
        Ok(threads)
    }

    fn add(&self, topic: &TopicKey, cost: usize, job: Job) {
        if let Some(waiting) = self.0.waiting.lock().as_mut() {
            waiting.push(topic, cost, job);
        }
        self.0.changed.notify_one();
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        *self.0.waiting.lock() = None;
        self.0.changed.notify_all();
    }
}

impl Jobs {
    fn next(&self) -> Option<Job> {
        let mut waiting = self.waiting.lock();
        loop {
            if let Some(job) = waiting.as_mut()?.pop() {
                return Some(job);
            }
            self.changed.wait(&mut waiting);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_light_job_runs_while_every_heavy_thread_is_busy() {
        let compute = Compute::start(&Memory::new(1 << 20, 0)).unwrap();
        let topic = TopicKey::from_stored("/a");
        let mut busy = Vec::new();
        for _ in 0..20 {
            let (release, released) = std::sync::mpsc::channel::<()>();
            let wait = move || released.recv();
            let mut job = Box::pin(compute.run(&topic, Compute::UNKNOWN_COST, wait));
            assert!(job.as_mut().now_or_never().is_none());
            busy.push((job, release));
        }
        assert_eq!(compute.run(&topic, 1, || 7).await, 7);
    }
}
