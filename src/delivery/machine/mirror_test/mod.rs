//! Puts a mirror through random orders of writes, outages, refusals, trims, restores and resyncs.

mod world;

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use world::{Callback, STREAMS, World};

const KINDS_OF_HISTORY: usize = 4;

#[derive(Clone, Debug)]
enum Move {
    Write(i64),
    Delete(i64),
    JoinOrLeave(i64),
    Steps(usize, Callback),
    Weekend,
    Trim(usize),
    ForgetOvertakenRows,
    Checkpoint,
    Restart,
    Resync,
    RetrySetAside,
    Replay(usize, usize),
    BackUp,
    Restore,
}

fn moves() -> impl Strategy<Value = Move> {
    prop_oneof![
        20 => (0..12_i64).prop_map(Move::Write),
        10 => (0..12_i64).prop_map(Move::Delete),
        4 => (0..STREAMS).prop_map(Move::JoinOrLeave),
        20 => (1..20_usize).prop_map(|count| Move::Steps(count, Callback::Up)),
        3 => Just(Move::Steps(2, Callback::Down)),
        6 => (1..40_usize).prop_map(|count| Move::Steps(count, Callback::Picky)),
        3 => Just(Move::RetrySetAside),
        2 => Just(Move::Weekend),
        8 => (1..10_usize).prop_map(Move::Trim),
        1 => Just(Move::ForgetOvertakenRows),
        12 => Just(Move::Checkpoint),
        3 => Just(Move::Restart),
        1 => Just(Move::Resync),
        3 => (0..8_usize, 0..4_usize).prop_map(|(events, later)| Move::Replay(events, later)),
        2 => Just(Move::BackUp),
        1 => Just(Move::Restore),
    ]
}

fn make(world: &mut World, next: Move) {
    match next {
        Move::Write(id) => world.write(id),
        Move::Delete(id) => world.delete(id),
        Move::JoinOrLeave(stream) => world.join_or_leave(stream),
        Move::Steps(count, callback) => {
            for _ in 0..count {
                world.step(callback);
            }
        }
        Move::Weekend => world.sit_out_a_weekend(),
        Move::Trim(events) => world.trim(events),
        Move::ForgetOvertakenRows => world.forget_overtaken_rows(),
        Move::Checkpoint => world.checkpoint(),
        Move::Restart => world.restart(),
        Move::Resync => world.ask_for_resync(),
        Move::RetrySetAside => world.retry_set_aside(),
        Move::Replay(events, since_count) => world.replay(events, since_count),
        Move::BackUp => world.back_up(),
        Move::Restore => world.restore(),
    }
}

fn comes_to_rest(world: &mut World) -> bool {
    (0..5000).any(|_| !world.step(Callback::Up))
}

#[test]
fn no_order_of_things_leaves_a_copy_that_differs_from_the_publisher() {
    let histories_seen = RefCell::new(BTreeSet::new());
    let cases = (
        prop_oneof![2 => Just(1), 1 => Just(3)],
        prop_oneof![Just(1), Just(4)],
        prop::collection::vec(moves(), 1..80),
    );
    let config = ProptestConfig {
        cases: 3000,
        ..crate::seeded()
    };
    let outcome = TestRunner::new(config).run(&cases, |(max_in_flight, batch_size, moves)| {
        let mut world = World::new(max_in_flight, batch_size);
        for next in moves {
            make(&mut world, next);
        }
        prop_assert!(comes_to_rest(&mut world));
        world.retry_set_aside();
        prop_assert!(comes_to_rest(&mut world));
        prop_assert_eq!(world.copy(), world.published());
        histories_seen.borrow_mut().extend(world.histories_seen);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert_eq!(histories_seen.borrow().len(), KINDS_OF_HISTORY);
}

#[test]
fn a_restart_early_in_a_second_resync_does_not_end_the_first_again() {
    for (in_first, until_restart) in (5..16).flat_map(|it| (0..20).map(move |later| (it, later))) {
        let mut world = World::new(1, 1);
        world.restore();
        make(&mut world, Move::Steps(in_first, Callback::Up));
        world.write(0);
        world.checkpoint();
        make(&mut world, Move::Steps(until_restart, Callback::Up));
        world.restart();
        world.trim(1);
        assert!(comes_to_rest(&mut world));
        assert_eq!(world.copy(), world.published());
    }
}

#[test]
fn what_is_trimmed_just_after_a_resync_leaves_no_older_version() {
    let mut world = World::new(1, 1);
    assert!(comes_to_rest(&mut world));
    for id in [0, 3, 1, 4] {
        world.write(id);
    }
    world.delete(3);
    world.trim(1);
    world.forget_overtaken_rows();
    while world.copy().contains_key(&3) {
        world.step(Callback::Up);
    }
    make(&mut world, Move::Steps(2, Callback::Up));
    world.trim(4);
    world.forget_overtaken_rows();
    assert!(comes_to_rest(&mut world));
    assert_eq!(world.copy(), world.published());
}
