//! The threads that deliver.
//!
//! Deliveries have a runtime of their own, with one thread fewer than the hub's main one. Every POST
//! to a server passes the same slots, pool and events, so threads that share that work spend much of
//! their time on each other's caches. On two cores, one thread makes as many POSTs as two, for a
//! quarter less CPU. It also keeps a flood of deliveries from delaying commits and health checks.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// It lasts as long as the process, since connections to the store can be opened on it too.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let main_threads = Handle::current().metrics().num_workers();
    Builder::new_multi_thread()
        .worker_threads((main_threads - 1).max(1))
        .thread_name("delivery")
        .enable_all()
        .build()
        .expect("the process can start threads")
});

/// The first call starts the threads.
pub fn for_deliveries() -> &'static Handle {
    RUNTIME.handle()
}

/// Runs where it is called, but the sockets that it opens are watched by the threads that deliver.
/// Each reply on a connection that a challenge has opened would otherwise pass between threads.
pub(super) async fn opening_for_deliveries<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let _inside = for_deliveries().enter();
        work.as_mut().poll(context)
    })
    .await
}
