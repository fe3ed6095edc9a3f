//! Holds the step against a plain evaluation of the sorted series.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const NOW: Timestamp = Timestamp(1_000_000);

/// The level at each second. An Observation's id is its second.
type Series = BTreeMap<i64, Level>;

fn terms(hold: u64) -> Terms {
    Terms {
        hold: Duration::from_secs(hold),
        max_age: Duration::from_secs(86_400),
        looks_back: false,
    }
}

fn point(second: i64, level: Level) -> Point {
    Point {
        mark: Mark(second * 1000, EntityId::Number(second)),
        level,
        is_too_old: false,
    }
}

/// The seconds at which it is raised and cleared, in turn.
fn plainly(series: &Series, hold: u64) -> Vec<i64> {
    let (mut turns, mut run) = (Vec::new(), None);
    for (&second, &level) in series {
        run = (level == Level::Alarm).then(|| run.unwrap_or(second));
        let turns_now = match turns.len() % 2 {
            0 => run.is_some_and(|first| second - first >= hold as i64),
            _ => level == Level::Clear,
        };
        turns.extend(turns_now.then_some(second));
    }
    turns
}

#[derive(Default)]
struct Gauge {
    stored: Series,
    alarm: Alarm,
    told: Vec<Transition>,
}

impl Gauge {
    /// `None` deletes. The alarm goes through the store each time, as across a kill.
    fn write(&mut self, writes: &BTreeMap<i64, Option<Level>>, hold: u64) {
        let input = |(&second, &level): (&i64, &Option<Level>)| match level {
            None => {
                self.stored.remove(&second);
                Input::Gone(EntityId::Number(second))
            }
            Some(level) if self.stored.insert(second, level).is_some() => {
                Input::Corrected(point(second, level))
            }
            Some(level) => Input::New(point(second, level)),
        };
        let inputs: Vec<_> = writes.iter().map(input).collect();
        let transitions = match self.alarm.take(&inputs, terms(hold), NOW) {
            Taken::Told(transitions) => transitions,
            Taken::Disturbed(disturbance) => self.replay(&disturbance, hold),
        };
        self.told.extend(transitions);
        self.alarm = serde_json::from_value(serde_json::json!(self.alarm)).unwrap();
    }

    /// With no more of the series than it asks for.
    fn replay(&mut self, disturbance: &Disturbance, hold: u64) -> Vec<Transition> {
        let all = self.stored.range(..=disturbance.through / 1000);
        let all: Vec<_> = all.map(|(second, level)| point(*second, *level)).collect();
        let mut from = |start: usize| {
            self.alarm.replay(
                all[start..].to_vec(),
                start == 0,
                disturbance,
                terms(hold),
                NOW,
            )
        };
        (0..=all.len()).rev().find_map(&mut from).unwrap()
    }

    fn turns(&self) -> Vec<i64> {
        let marks = self
            .alarm
            .episodes
            .iter()
            .flat_map(|it| [Some(&it.raised), it.cleared.as_ref()]);
        marks.flatten().map(|mark| mark.0 / 1000).collect()
    }

    fn alternates(&self) -> bool {
        let expected = [Turn::Raised, Turn::Cleared].into_iter().cycle();
        self.told
            .iter()
            .zip(expected)
            .all(|(told, turn)| told.turn == turn)
    }
}

fn levels() -> impl Strategy<Value = Level> {
    prop_oneof![3 => Just(Level::Alarm), 1 => Just(Level::Between), 2 => Just(Level::Clear)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn values_in_order_give_each_turn_at_its_value(levels in vec(levels(), 1..40), hold in 0..4_u64) {
        let mut gauge = Gauge::default();
        for (second, level) in (1..).zip(levels) {
            gauge.write(&[(second, Some(level))].into(), hold);
        }
        let told: Vec<_> = gauge.told.iter().filter_map(|it| it.by.as_ref()?.number()).collect();
        prop_assert_eq!(told, plainly(&gauge.stored, hold));
    }

    #[test]
    fn a_feed_that_begins_finds_the_alarm_that_is_due(levels in vec(levels(), 1..40), hold in 0..4_u64) {
        let stored: Series = (1..).zip(levels).collect();
        let latest = point(stored.len() as i64, Level::Alarm);
        let mut gauge = Gauge {
            stored,
            alarm: Alarm::beginning_after(Some(latest.mark.clone())),
            told: Vec::new(),
        };
        let Taken::Disturbed(disturbance) = gauge.alarm.take(&[Input::Corrected(latest)], terms(hold), NOW) else {
            panic!("the series was not asked for");
        };
        gauge.replay(&disturbance, hold);
        let turns = plainly(&gauge.stored, hold);
        let due = turns.last().copied().filter(|_| turns.len() % 2 == 1);
        prop_assert_eq!(gauge.alarm.raised().and_then(|(_, by)| by.number()), due);
    }

    #[test]
    fn values_in_any_order_give_each_episode_once(
        values in vec(levels(), 1..40).prop_flat_map(|it| Just(Vec::from_iter((1..).zip(it))).prop_shuffle()),
        page in 1..6_usize,
    ) {
        let mut gauge = Gauge::default();
        for some in values.chunks(page) {
            gauge.write(&some.iter().map(|(second, level)| (*second, Some(*level))).collect(), 0);
        }
        prop_assert!(gauge.alternates());
        prop_assert_eq!(gauge.told.len(), plainly(&gauge.stored, 0).len());
    }

    #[test]
    fn corrections_and_deletes_leave_the_episodes_of_the_sorted_series(
        pages in vec(prop::collection::btree_map(1..16_i64, prop::option::weighted(0.8, levels()), 1..4), 1..30),
        hold in 0..4_u64,
    ) {
        let mut gauge = Gauge::default();
        for page in &pages {
            gauge.write(page, hold);
            let expected = plainly(&gauge.stored, hold);
            prop_assert!(gauge.alternates());
            prop_assert_eq!(gauge.told.len() % 2, expected.len() % 2);
            prop_assert_eq!(gauge.turns(), expected);
        }
    }
}

#[test]
fn an_api_that_shows_nothing_clears_no_alarm() {
    let mut gauge = Gauge::default();
    gauge.write(&[(5, Some(Level::Alarm))].into(), 0);
    gauge.stored.clear();
    gauge.write(&[(2, Some(Level::Clear))].into(), 0);
    assert_eq!(gauge.told.len(), 1);
}

#[test]
fn one_time_in_the_future_hides_no_later_value() {
    let mut gauge = Gauge::default();
    for (second, level) in [
        (9_000_000, Level::Alarm),
        (990, Level::Clear),
        (991, Level::Alarm),
    ] {
        gauge.write(&[(second, Some(level))].into(), 0);
    }
    assert_eq!(gauge.told.len(), 3);
    assert!(gauge.told.iter().all(|it| !it.is_late));
}

#[test]
fn an_episode_that_was_over_when_it_was_imported_is_late() {
    let mut gauge = Gauge::default();
    gauge.write(&[(900, Some(Level::Clear))].into(), 0);
    gauge.write(&[(5, Some(Level::Alarm))].into(), 0);
    let late: Vec<_> = gauge.told.iter().map(|it| it.is_late).collect();
    assert_eq!(late, [true, true]);
}

/// Each turn with its second, and whether it is late.
fn told_of(pages: &[&[(i64, Level)]]) -> Vec<(Turn, i64, bool)> {
    let mut gauge = Gauge::default();
    for page in pages {
        gauge.write(
            &page
                .iter()
                .map(|(second, level)| (*second, Some(*level)))
                .collect(),
            0,
        );
    }
    let told = gauge.told.iter();
    told.map(|it| (it.turn, it.since.0 / 1000, it.is_late))
        .collect()
}

#[test]
fn a_backlog_that_comes_during_an_alarm_gives_no_present_all_clear() {
    let told = told_of(&[
        &[(100, Level::Alarm)],
        &[(10, Level::Alarm)],
        &[(30, Level::Clear)],
    ]);
    let expected = [
        (Turn::Raised, 100, false),
        (Turn::Cleared, 30, true),
        (Turn::Raised, 10, true),
    ];
    assert_eq!(told, expected);
}

#[test]
fn a_late_episode_that_splits_from_another_ends_after_it_begins() {
    let rest = [(35, Level::Clear), (50, Level::Alarm), (70, Level::Clear)];
    let told = told_of(&[&[(100, Level::Clear)], &[(10, Level::Alarm)], &rest]);
    assert_eq!(
        told[2..],
        [(Turn::Raised, 50, true), (Turn::Cleared, 70, true)]
    );
}
