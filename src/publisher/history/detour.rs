//! Finds where a page of the log cannot give a subscription what it is owed, and a history can.
//!
//! A detour leaves the cursor where it is. The same page is read again afterwards, and what the
//! history has settled is then taken out of it.

use super::overtaken::remaining;
use crate::model::change::Change;
use crate::model::event::{Event, Gap, GapCause, Page, Position};
use crate::model::history::{History, Joined, Occasion, Rows, Settled};
use crate::store::overtaken::Noted;

/// What the page does not show.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// It has to reach to the end of the page's gap.
    pub noted: Option<Noted>,
    pub head: Position,
    /// As the subscription has it.
    pub beyond_replay_through: Position,
    pub has_alarm: bool,
}

/// Returns the history that comes before the page, or else makes the page ready to be sent.
pub fn find(
    occasion: Occasion<'_>,
    page: &mut Page,
    circumstances: Circumstances,
) -> Option<Box<History>> {
    // A replay tells of the gap in what the subscriber has had, and sends nothing in its place.
    let had_through = circumstances.beyond_replay_through;
    let is_of_replay =
        |gap: &Gap| page.gap_cause == GapCause::Retention && gap.first <= had_through;
    let told = page.gap.filter(is_of_replay);
    if let Some(gap) = told {
        page.gap = gap.after(had_through);
    }
    let noted = circumstances.noted.map(|noted| Noted {
        after: noted.after.max(had_through),
        ..noted
    });
    let history = catch_up(occasion, page, noted)
        .or_else(|| resync(occasion, page, circumstances.head))
        .or_else(|| {
            leave_out_resynced(occasion, page);
            joining(occasion, page)
        })
        .or_else(|| standing(occasion, page).filter(|_| circumstances.has_alarm));
    if let Some(Gap { first, last }) = told {
        let last = page.gap.map_or(last.min(had_through), |rest| rest.last);
        page.gap = Some(Gap { first, last });
    }
    history
}

fn is_mirror(occasion: Occasion<'_>) -> bool {
    occasion
        .previous
        .is_some_and(|it| it.is_for_mirror(occasion.changes))
}

fn catch_up(occasion: Occasion<'_>, page: &mut Page, noted: Option<Noted>) -> Option<Box<History>> {
    if page.gap_cause != GapCause::Retention {
        return None;
    }
    let settled = occasion.settled();
    let caught_up = settled.caught_up_through;
    let made_good = settled.made_good_through();
    let has_left_out =
        occasion.cursor < caught_up && occasion.previous.is_some_and(|it| it.mark.has_left_out);
    if let Some(gap) = page.gap {
        if let Some(noted) = noted.filter(|_| gap.last > made_good) {
            let after = occasion.cursor.max(made_good).max(noted.after);
            let settled = Settled {
                caught_up_through: noted.through,
                ..settled
            };
            let mut history = occasion.begin(Rows::Changed { after }, settled);
            history.mark.has_left_out = has_left_out;
            return Some(history);
        }
        let has_past = occasion
            .cursor
            .max(settled.joined_through)
            .max(settled.resynced_through);
        if let Some(noted) =
            noted.filter(|it| is_mirror(occasion) && it.joined > has_past && caught_up > has_past)
        {
            // Which Datastreams joined is no longer known. It follows the deletes, since one may have
            // left and come back.
            return Some(occasion.resync(Settled {
                joined_through: caught_up.min(noted.through),
                ..settled
            }));
        }
        page.gap = remaining(gap, noted.filter(|_| !has_left_out));
        page.filtered = true;
    }
    if occasion.cursor < caught_up {
        page.keep(|event| event.position > caught_up);
    }
    None
}

/// Only marks let a reader drop what was deleted in a gap. After a restore, the rows are worth
/// having without them.
fn resync(occasion: Occasion<'_>, page: &Page, head: Position) -> Option<Box<History>> {
    let settled = occasion.settled();
    let gap = page.gap.filter(|gap| gap.last > settled.resynced_through)?;
    let resynced_through = match page.gap_cause {
        GapCause::Rewind | GapCause::Damage => gap.last,
        // The gap grows while the resync is sent.
        GapCause::Retention if occasion.changes.includes(Some(Change::Resync)) => {
            head.max(gap.last)
        }
        GapCause::Retention => return None,
    };
    occasion
        .previous?
        .resyncs_by_itself(occasion.changes)
        .then(|| {
            occasion.resync(Settled {
                resynced_through,
                ..settled
            })
        })
}

/// A resync stands for the events until it began. To send them after it would put older versions
/// back, and retention could take the later ones before they followed.
fn leave_out_resynced(occasion: Occasion<'_>, page: &mut Page) {
    let through = occasion.settled().resynced_through;
    if occasion.cursor >= through {
        return;
    }
    let is_resynced = |event: &Event| event.position <= through;
    if page.events.iter().any(|it| is_resynced(it))
        && let Some(gap) = &mut page.gap
    {
        gap.last = gap.last.max(through);
    }
    page.keep(|event| !is_resynced(event));
}

/// For an alarm feed, whose gap may have had a raise.
fn standing(occasion: Occasion<'_>, page: &Page) -> Option<Box<History>> {
    let settled = occasion.settled();
    let gap = page.gap.filter(|gap| gap.last > settled.resynced_through)?;
    let settled = Settled {
        resynced_through: gap.last,
        ..settled
    };
    Some(occasion.begin(Rows::Standing, settled))
}

fn joining(occasion: Occasion<'_>, page: &mut Page) -> Option<Box<History>> {
    if !is_mirror(occasion) {
        return None;
    }
    let settled = occasion.settled();
    let events = page.events.iter().enumerate();
    let (index, joined) = events
        .filter(|(_, event)| event.position > settled.joined_through)
        .find_map(|(index, event)| Some((index, Joined::of(event)?)))?;
    if index > 0 {
        page.cut_before(index);
        return None;
    }
    let settled = Settled {
        joined_through: page.events[index].position,
        ..settled
    };
    Some(occasion.begin(Rows::Joined(joined), settled))
}
