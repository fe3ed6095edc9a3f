//! The machine's ways through its phases, one at a time.

use std::time::Duration;

use super::simulation::{HOUR, Simulation, rules};
use super::{Note, Phase, Step};
use crate::model::event::Position;
use crate::model::state::State;

fn with_events(count: usize, max_in_flight: usize, batch_size: usize) -> Simulation {
    let mut simulation = Simulation::new(rules(max_in_flight, batch_size), 100 * HOUR);
    for _ in 0..count {
        simulation.publish();
    }
    simulation
}

/// Answers every POST until the machine has nothing more to send, and returns their positions.
fn run(simulation: &mut Simulation, status_for: impl Fn(&[i64]) -> u16) -> Vec<Vec<i64>> {
    let mut posts = Vec::new();
    loop {
        simulation.serve_all();
        if let Phase::BackingOff { .. } = simulation.machine.phase() {
            simulation.pass_wait();
            continue;
        }
        let Some(batch) = simulation.in_flight.first() else {
            return posts;
        };
        let positions: Vec<_> = batch.events.iter().map(|it| it.position.0).collect();
        simulation.answer(0, status_for(&positions));
        posts.push(positions);
    }
}

fn cursor(simulation: &Simulation) -> i64 {
    simulation.machine.checkpoint().progress.cursor.0
}

#[test]
fn a_refused_event_is_set_aside_once_a_later_one_is_accepted() {
    let mut simulation = with_events(3, 1, 1);
    let posts = run(&mut simulation, |post| if post == [1] { 400 } else { 200 });
    assert_eq!(posts.concat(), [1, 1, 1, 2, 1, 3]);
    assert_eq!((simulation.set_aside(), cursor(&simulation)), (vec![1], 3));
}

#[test]
fn one_accepted_probe_sets_aside_all_the_bad_events_before_it_and_no_later_one() {
    for status in [400, 500] {
        let mut simulation = with_events(3, 1, 1);
        run(
            &mut simulation,
            |post| if post == [3] { 200 } else { status },
        );
        assert_eq!(simulation.set_aside(), [1, 2]);

        simulation.publish();
        run(&mut simulation, |_| status);
        assert_eq!((simulation.set_aside().len(), cursor(&simulation)), (2, 3));
    }
}

#[test]
fn a_refused_batch_is_split_until_the_bad_event_stands_alone() {
    let mut simulation = with_events(8, 1, 4);
    let posts = run(
        &mut simulation,
        |post| if post.contains(&2) { 400 } else { 200 },
    );
    assert_eq!(posts[..3], [vec![1, 2, 3, 4], vec![1, 2], vec![1]]);
    assert_eq!(posts.last().unwrap().last(), Some(&8));
    assert!(posts.last().unwrap().len() > 1, "batches are whole again");
    assert_eq!((simulation.set_aside(), cursor(&simulation)), (vec![2], 8));
}

#[test]
fn a_broken_callback_is_disabled_after_an_hour_and_loses_nothing() {
    let mut simulation = with_events(3, 1, 1);
    let started = simulation.now.wall;
    run(&mut simulation, |_| 500);
    let took = simulation.now.wall.since(started);
    assert!(
        took >= HOUR && took <= HOUR + Duration::from_secs(60),
        "{took:?}"
    );
    assert_eq!(simulation.machine.state(), State::Disabled);
    assert!(matches!(simulation.notes.last(), Some(Note::Disabled)));

    simulation.renew(HOUR);
    simulation.dispatch();
    assert_eq!(run(&mut simulation, |_| 200).concat(), [1, 2, 3]);
}

#[test]
fn one_that_the_hub_keeps_is_tried_slowly_through_a_weekend_and_gets_everything_in_order() {
    let mut simulation = with_events(3, 1, 1);
    simulation.stored.terms.options.declared_in = Some("a.toml".into());
    simulation.restart();
    let mut tries = 0;
    let monday = simulation.now.wall.plus(60 * HOUR);
    while simulation.now.wall < monday {
        simulation.serve_all();
        tries += simulation.in_flight.len();
        simulation.answer(0, 502);
        simulation.pass_wait();
    }
    assert_eq!(simulation.machine.state(), State::Disabled);
    assert!((3600..7500).contains(&tries), "{tries}");
    let announced = simulation
        .notes
        .iter()
        .filter(|it| matches!(it, Note::Disabled));
    assert_eq!(announced.count(), 1);

    assert_eq!(run(&mut simulation, |_| 200).concat(), [1, 2, 3]);
    assert_eq!(simulation.machine.state(), State::Active);
}

#[test]
fn the_cursor_waits_for_the_oldest_post_in_flight() {
    let mut simulation = with_events(3, 4, 1);
    simulation.serve_all();
    for (which, expected) in [(2, 0), (0, 1), (0, 3)] {
        simulation.answer(which, 200);
        simulation.serve_all();
        assert_eq!(cursor(&simulation), expected);
    }
}

#[test]
fn under_tight_memory_a_worker_holds_nothing_while_it_waits_and_repeats_nothing() {
    let mut simulation = with_events(3, 4, 1);
    simulation.serve_all();
    simulation.now.memory_is_tight = true;
    for (which, status) in [(1, 200), (0, 500), (0, 500)] {
        simulation.answer(which, status);
    }
    assert!(simulation.machine.backlog.is_empty());
    simulation.publish();
    assert_eq!(run(&mut simulation, |_| 200).concat(), [1, 3, 4]);
}

#[test]
fn a_pause_that_the_callback_asked_for_outlasts_a_restart() {
    let mut simulation = with_events(1, 1, 1);
    simulation.serve_all();
    simulation.answer(0, 429);
    simulation.begin_checkpoint();
    simulation.finish_checkpoint();
    simulation.pass(Duration::from_secs(60));
    simulation.restart();
    let Step::Wait(wait) = simulation.step else {
        panic!("{:?}", simulation.step);
    };
    assert_eq!(wait.at_most, Some(Duration::from_secs(540)));
}

#[test]
fn a_replay_starts_where_it_was_asked_to_although_the_stored_cursor_is_behind() {
    let mut simulation = with_events(5, 1, 1);
    run(&mut simulation, |_| 200);
    assert_eq!(simulation.stored.progress.cursor, Position::START);
    simulation.replay(Position(3));
    simulation.dispatch();
    assert_eq!(run(&mut simulation, |_| 200).concat(), [4, 5]);
}

#[test]
fn an_expired_subscription_is_kept_only_if_it_has_something_to_lose() {
    let mut idle = with_events(0, 1, 1);
    idle.serve_all();
    idle.pass_wait();
    idle.serve_all();
    assert!(!idle.is_removed, "a renewal may be on its way");
    idle.pass(Duration::from_secs(3));
    idle.serve_all();
    assert!(idle.is_removed);

    let mut behind = with_events(1, 1, 1);
    behind.pause();
    behind.dispatch();
    behind.serve_all();
    behind.pass_wait();
    behind.serve_all();
    assert!(matches!(behind.machine.phase(), Phase::InGrace));
    behind.pass(24 * HOUR);
    behind.serve_all();
    assert!(behind.is_removed);
}

#[test]
fn a_daily_digest_is_retried_within_minutes_and_then_rests() {
    let mut daily = rules(1, 10);
    daily.pace.min_interval = 24 * HOUR;
    let mut simulation = Simulation::new(daily, 100 * HOUR);
    simulation.publish();
    simulation.serve_all();
    simulation.answer(0, 503);
    let mut until_next_post = |status| {
        let started = simulation.now.wall;
        simulation.publish();
        simulation.serve_all();
        while simulation.in_flight.is_empty() {
            simulation.pass_wait();
            simulation.serve_all();
        }
        simulation.answer(0, status);
        simulation.now.wall.since(started)
    };
    assert_eq!(until_next_post(200), Duration::from_secs(60));
    assert_eq!(until_next_post(200), 24 * HOUR);
    assert_eq!(cursor(&simulation), 3);
}
