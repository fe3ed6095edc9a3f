//! What a rule names of a Datastream, such as its limit, and what that was before.
//!
//! A late value has a stretch of the series judged again. By a newer limit, that would withdraw an
//! alarm that was true, or find one that never was.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::time::Timestamp;

/// Beyond this many, the oldest that is kept stands for those before it.
const MOST_FORMER: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Null before the first is noted, and for a rule that names none.
    present: Value,
    /// Oldest first, each with the time of the newest value that came under it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<(Timestamp, Value)>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.present.is_null()
    }

    /// Call it before values are judged. `newest` is the time of the newest one that has been.
    pub fn note(&mut self, present: Value, newest: Option<Timestamp>) {
        let before = std::mem::replace(&mut self.present, present);
        let is_unused = self.former.last().map(|(through, _)| *through) >= newest;
        if let Some(newest) = newest
            && !is_unused
            && !before.is_null()
            && before != self.present
        {
            self.former.push((newest, before));
            self.former
                .drain(..self.former.len().saturating_sub(MOST_FORMER));
        }
    }

    /// `None` if the present ones apply.
    pub fn former_at(&self, time: Timestamp) -> Option<&Value> {
        let found = self.former.iter().find(|(through, _)| time <= *through);
        found.map(|(_, limits)| limits)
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
            limits.note(json!(limit), Some(Timestamp(newest)));
        }
        let applied = [1, 20, 21, 30, 31].map(|it| limits.former_at(Timestamp(it)));
        assert_eq!(json!(applied), json!([3, 3, 5, 5, null]));
    }
}
