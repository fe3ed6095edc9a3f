//! What to tell a reader who has been told of other episodes than there were.
//!
//! An episode that overlaps one that was told is that one, even if it began or ended at another value.

use super::{Alarm, Episode, Mark, Transition, Turn};
use crate::model::time::Timestamp;

pub fn overlap(one: &Episode, other: &Episode) -> bool {
    one.covers(&other.raised) || other.covers(&one.raised)
}

fn is_raised(episodes: &[Episode]) -> bool {
    episodes.last().is_some_and(|it| it.cleared.is_none())
}

/// Of the parts that a told episode has split into, the one whose raise the reader has had.
fn part_with_raise(told: &Episode, actual: &[Episode]) -> Option<usize> {
    let covering = actual.iter().position(|it| it.covers(told.told_raise()));
    covering.or_else(|| actual.iter().position(|it| overlap(told, it)))
}

/// The same for its end. If no part ends there, the others are told whole.
fn part_with_end(told: &Episode, actual: &[Episode]) -> Option<usize> {
    let is_ending = |it: &Episode| it.cleared.is_none() || it.cleared == told.cleared;
    let ending = actual
        .iter()
        .position(|it| overlap(told, it) && is_ending(it));
    ending.or_else(|| part_with_raise(told, actual))
}

/// They alternate, and the last leaves the reader with the present state. `last` is the time of the
/// newest value.
pub fn between(before: &Alarm, actual: &[Episode], last: Timestamp) -> Vec<Transition> {
    let told = &before.episodes[..];
    let last_told = told
        .last()
        .map(|it| it.cleared.as_ref().unwrap_or(it.told_raise()));
    let (mut raises, mut clears) = (Vec::new(), Vec::new());
    for (index, episode) in actual.iter().enumerate() {
        let first = told.iter().find(|it| overlap(it, episode));
        let is_bygone =
            first.is_none() && episode.cleared.is_some() && Some(&episode.raised) < before.newest();
        let transition = |turn, since: &Mark, by: &Mark| Transition {
            turn,
            since: since.time(),
            by: Some(by.1.clone()),
            is_late: is_bygone || Some(by) < last_told,
        };
        if first.is_none_or(|told| part_with_raise(told, actual) != Some(index)) {
            raises.push(transition(Turn::Raised, &episode.since, &episode.raised));
        }
        let last = told
            .iter()
            .rfind(|it| overlap(it, episode) && it.cleared.is_some());
        let is_told_as_open = told
            .last()
            .is_some_and(|it| it.cleared.is_none() && overlap(it, episode));
        if let Some(end) = &episode.cleared
            && (is_told_as_open
                || last.is_none_or(|told| part_with_end(told, actual) != Some(index)))
        {
            clears.push(transition(Turn::Cleared, end, end));
        }
    }

    let undoing = |turn, since| Transition {
        turn,
        since,
        by: None,
        is_late: false,
    };
    let (was_raised, ends_raised) = (is_raised(told), is_raised(actual));
    while clears.len() + usize::from(ends_raised) < raises.len() + usize::from(was_raised) {
        let place = if ends_raised { 0 } else { clears.len() };
        clears.insert(place, undoing(Turn::Cleared, last));
    }
    while raises.len() + usize::from(was_raised) < clears.len() + usize::from(ends_raised) {
        let place = if ends_raised { raises.len() } else { 0 };
        let since = actual.last().map_or(last, |it| it.since.time());
        raises.insert(place, undoing(Turn::Raised, since));
    }

    let (first, second) = if was_raised {
        (clears, raises)
    } else {
        (raises, clears)
    };
    let mut second = second.into_iter();
    first
        .into_iter()
        .flat_map(|it| [Some(it), second.next()])
        .flatten()
        .collect()
}
