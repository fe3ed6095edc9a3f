//! `edge`: one alarm each time that `when` turns true for a Datastream.
//!
//! Repairs arrive behind newer Observations, and can show crossings that the hub missed. So it
//! keeps a short timeline, by phenomenon time. An Observation raises an alarm if putting it in its
//! place there adds a rise from false to true.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reading::{Reading, Value};
use crate::model::change::Change;
use crate::model::event::Position;
use crate::model::time::Timestamp;

/// Of older points, only those beside a change are kept.
const NEWEST_POINTS: usize = 6;
const MOST_POINTS: usize = 14;
/// What lies further behind the newest Observation is an import, and no reason for an alarm.
const LATEST_ALARM: Duration = Duration::from_secs(86_400);

/// A phenomenon time in milliseconds, and the Observation if `when` held. It is stored with every
/// Observation, so it has no names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Point(i64, Option<Box<Value>>);

impl Point {
    fn time(&self) -> Timestamp {
        Timestamp(self.0)
    }

    fn value(&self) -> Option<Value> {
        self.1.as_deref().copied()
    }

    fn is_true(&self) -> bool {
        self.1.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    /// Oldest first.
    points: Vec<Point>,
    /// Whether there were crossings before the first point.
    is_cut: bool,
}

impl Edge {
    pub const USUAL_BYTES: usize = (NEWEST_POINTS + 2) * size_of::<Point>();

    pub fn newest(&self) -> Option<Timestamp> {
        self.points.last().map(Point::time)
    }

    /// The alarm, if the Observation shows a crossing.
    pub fn alarm(&mut self, reading: Reading) -> Option<Value> {
        let newest = self.newest().unwrap_or(Timestamp(i64::MIN));
        let time = reading.phenomenon_time.unwrap_or(newest);
        let index = self.points.partition_point(|point| point.time() <= time);
        let is_past_recall = newest.since(time) > LATEST_ALARM || (index == 0 && self.is_cut);
        // A correction of the past is no crossing.
        let is_correction = time < newest && reading.value.change == Some(Change::Update);
        if is_past_recall || is_correction {
            return None;
        }

        let value = reading.satisfies_when.then_some(reading.value);
        let was_true = self.points[..index].last().is_some_and(Point::is_true);
        let next = self.points.get(index).and_then(Point::value);
        self.points
            .insert(index, Point(time.0, value.map(Box::new)));
        self.thin_out();
        match (was_true, value, next) {
            (false, Some(rise), None) => Some(rise),
            // It fell and rose again, where the hub had seen one alarm.
            (true, None, Some(second_rise)) => Some(second_rise),
            _ => None,
        }
    }

    /// The Observations for which `when` held.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.points.iter().filter_map(Point::value)
    }

    pub fn withdraw(&mut self, observation: Position) {
        let is_it = |value: Value| value.reference.observation == observation;
        self.points.retain(|it| !it.value().is_some_and(is_it));
    }

    fn thin_out(&mut self) {
        let is_even = |three: &[Point]| three.iter().all(|it| it.is_true() == three[0].is_true());
        if let Some(index) = self.points.windows(3).position(is_even)
            && index + 1 + NEWEST_POINTS < self.points.len()
        {
            self.points.remove(index + 1);
        }
        if self.points.len() > MOST_POINTS {
            self.points.remove(0);
            self.is_cut = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn alarms(readings: &[(i64, bool)]) -> Vec<i64> {
        let mut edge = Edge::default();
        let each = readings.iter();
        let fired = each.filter_map(|(time, is_true)| edge.alarm(Reading::at(*time, *is_true)));
        fired.map(|value| value.reference.observation.0).collect()
    }

    #[test]
    fn a_repair_raises_only_an_alarm_that_was_missed() {
        let missed = [(1, false), (4, false), (2, true), (3, true), (5, true)];
        assert_eq!(alarms(&missed), [2, 5]);
        let within_an_alarm = [(1, true), (3, false), (2, true), (4, false)];
        assert_eq!(alarms(&within_an_alarm), [1]);
        let missed_dip = [(1, true), (4, true), (2, false), (3, false), (5, true)];
        assert_eq!(alarms(&missed_dip), [1, 4]);
        let old_calm = [(2, true), (1, false), (3, true)];
        assert_eq!(alarms(&old_calm), [2]);
        let before_a_later_alarm = [(1, false), (3, false), (4, true), (2, true)];
        assert_eq!(alarms(&before_a_later_alarm), [4, 2]);
    }

    #[test]
    fn neither_a_correction_nor_an_import_of_old_values_raises_an_alarm() {
        let mut edge = Edge::default();
        edge.alarm(Reading::at(9, false));
        let mut correction = Reading::at(1, true);
        correction.value.change = Some(Change::Update);
        assert_eq!(edge.alarm(correction), None);
        assert_eq!(alarms(&[(100_000_000, false), (1, true)]), [0; 0]);
    }

    fn rises(values: &[bool]) -> usize {
        let before = [false].iter().chain(values);
        before.zip(values).filter(|(a, b)| !**a && **b).count()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_crossing_in_a_repaired_outage_raises_one_alarm(
            values in vec(any::<bool>(), 8..80),
            cut in any::<prop::sample::Index>(),
            overtaking in 1_usize..5,
        ) {
            let readings: Vec<_> = (0..).zip(values.iter().copied()).collect();
            let (older, newest) = readings.split_at(readings.len() - overtaking);
            let (before, missed) = older.split_at(cut.index(older.len()));
            let arrived = [before, newest, missed].concat();
            prop_assert_eq!(alarms(&arrived).len(), rises(&values));
        }
    }
}
