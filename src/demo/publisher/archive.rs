//! The town's stored Observations.

use std::collections::VecDeque;
use std::time::Duration;

use super::town::{DATASTREAMS, Datastream};
use crate::model::time::Timestamp;

/// How far back the Observations reach at the start.
const PAST_SECONDS: i32 = 5 * 60;
/// Half an hour of them. Older ones are dropped.
const CAPACITY: usize = 30 * 60 * DATASTREAMS.len();

#[derive(Clone, Copy)]
pub struct Observation {
    pub id: u32,
    pub datastream: &'static Datastream,
    pub time: Timestamp,
    pub result: f64,
}

/// Oldest first. Times never fall while ids rise, so one order serves for both.
#[derive(Default)]
pub struct Archive(VecDeque<Observation>);

impl Archive {
    pub fn with_past() -> Self {
        let now = Timestamp::now();
        let mut archive = Self::default();
        for second in -PAST_SECONDS..0 {
            let age = Duration::from_secs(second.unsigned_abs().into());
            archive.measure(second, now.minus(age));
        }
        archive
    }

    /// Stores an Observation of each Datastream, and returns them. `second` counts from the sensors'
    /// start.
    pub fn measure(&mut self, second: i32, time: Timestamp) -> Vec<Observation> {
        let mut measured = Vec::new();
        for datastream in &DATASTREAMS {
            let newest = self.0.back();
            let observation = Observation {
                id: newest.map_or(1, |newest| newest.id + 1),
                datastream,
                // The clock can be set back.
                time: newest.map_or(time, |newest| newest.time.max(time)),
                result: datastream.result(second),
            };
            if self.0.len() == CAPACITY {
                self.0.pop_front();
            }
            self.0.push_back(observation);
            measured.push(observation);
        }
        measured
    }

    pub fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_only_the_newest_and_in_order_although_the_clock_is_set_back() {
        let mut archive = Archive::with_past();
        for second in 0..2000 {
            archive.measure(second, Timestamp(0));
        }
        assert_eq!(archive.observations().count(), CAPACITY);
        assert_eq!(archive.observations().last().unwrap().id, 23_000);
        assert!(archive.observations().all(|it| it.time > Timestamp(0)));
    }
}
