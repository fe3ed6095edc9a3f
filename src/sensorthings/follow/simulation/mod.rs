//! The follower's specification: a publisher, a broker and a store on a clock that the test moves.
//!
//! One seed decides the set-up, the writes and the faults. `FOLLOW_SEED` runs one and prints what
//! happens in it, and `FOLLOW_SEEDS` runs more than the usual thousand.

mod hub;
mod oracle;
mod publisher;
mod world;

use std::panic::catch_unwind;

use world::World;

const SEEDS: u64 = 1000;
const THREADS: u64 = 2;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

#[test]
fn copies_end_equal_and_no_claim_exceeds_the_truth() {
    if let Some(seed) = setting("FOLLOW_SEED") {
        return World::new(seed).traced().run();
    }
    let seeds = setting("FOLLOW_SEEDS").unwrap_or(SEEDS);
    let failing_from = |first| {
        let own = (first..seeds).step_by(THREADS as usize);
        let failing = own.filter(|seed| catch_unwind(|| World::new(*seed).run()).is_err());
        failing.collect::<Vec<_>>()
    };
    let failing = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS)
            .map(|first| scope.spawn(move || failing_from(first)))
            .collect();
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect::<Vec<_>>()
    });
    assert!(
        failing.is_empty(),
        "{} seeds fail; run one with FOLLOW_SEED: {failing:?}",
        failing.len()
    );
}
