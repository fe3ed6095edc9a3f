//! What a rule names of a Datastream, such as its limit, and what that was before.
//!
//! A late value has a stretch of the series judged again. By a newer limit, that would withdraw an
//! alarm that was true, or find one that never was.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::alarm::CLOCK_SLACK;
use crate::model::time::Timestamp;

/// Beyond this many, the oldest that is kept stands for those before it.
const MOST_FORMER: usize = 16;

/// They are kept as JSON text, which takes a twentieth of the memory of its tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// `None` before the first is noted, and for a rule that names none.
    present: Option<Box<str>>,
    /// Oldest first, each with the time of the newest value that came under it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<(Timestamp, Box<str>)>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.present.is_none()
    }

    /// Call it before values are judged. `newest` is the time of the newest one that has been.
    pub fn note(&mut self, present: &Value, newest: Option<Timestamp>) {
        let before = self.present.replace(present.to_string().into());
        let is_unused = self.former.last().map(|(through, _)| *through) >= newest;
        if let Some((newest, before)) = newest.zip(before)
            && !is_unused
            && Some(&before) != self.present.as_ref()
        {
            self.former.push((newest, before));
            self.former
                .drain(..self.former.len().saturating_sub(MOST_FORMER));
        }
    }

    /// For a new value. One time in the future must not keep a former limit for all that follow.
    pub fn return_to(&mut self, time: Timestamp, now: Timestamp) {
        let present = now.plus(CLOCK_SLACK);
        for (through, _) in &mut self.former {
            if time <= present && present < *through {
                *through = Timestamp(time.0 - 1);
            }
        }
    }

    /// `None` if none are noted.
    pub fn at(&self, time: Timestamp) -> Option<Value> {
        let former = self.former.iter().find(|(through, _)| time <= *through);
        let limits = former.map(|(_, limits)| limits).or(self.present.as_ref())?;
        serde_json::from_str(limits).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_applies_to_the_values_that_came_under_it() {
        let mut limits = Limits::default();
        for (limit, newest) in [(3, 5), (3, 10), (4, 20), (5, 20), (6, 30)] {
            limits.note(&json!(limit), Some(Timestamp(newest)));
        }
        let applied = [1, 20, 21, 30, 31].map(|it| limits.at(Timestamp(it)));
        assert_eq!(json!(applied), json!([3, 3, 5, 5, 6]));
    }

    #[test]
    fn a_time_in_the_future_ends_a_limit_only_until_a_present_value_comes() {
        let minute = |number: i64| Timestamp(number * 60_000);
        let applied = |limits: &Limits| json!([9, 10, 120, 121].map(|it| limits.at(minute(it))));
        let mut limits = Limits::default();
        limits.note(&json!(3), None);
        limits.note(&json!(5), Some(minute(120)));

        limits.return_to(minute(121), minute(10));
        assert_eq!(applied(&limits), json!([3, 3, 3, 5]));
        limits.return_to(minute(10), minute(10));
        assert_eq!(applied(&limits), json!([3, 5, 5, 5]));
    }
}
