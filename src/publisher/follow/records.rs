//! The follower's progress as rows of the store, to go on after a takeover and for every node to show.

use std::collections::HashMap;

use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::model::topic::Root;
use crate::sensorthings::follow::{
    Checked, Compared, Filter, Follower, Key, Keying, PublisherRecord, Record, ViewRecord,
    ViewSpec, ViewStatus,
};
use crate::store::following::{self, FollowingRow};
use crate::store::source_progress::SourceProgress;

pub use crate::sensorthings::follow::PublisherSummary as Summary;

/// The records that a reader has asked for, by the ids of their rows. One that cannot be read counts
/// as absent, and is written anew.
pub struct Records(pub HashMap<i64, Record>);

impl Records {
    pub fn of(rows: HashMap<i64, String>) -> Self {
        let read = |(id, json): (i64, String)| Some((id, serde_json::from_str(&json).ok()?));
        Self(rows.into_iter().filter_map(read).collect())
    }

    pub fn of_publisher(&self, root: &Root) -> Option<&PublisherRecord> {
        match self.0.get(&publishers_row(root))? {
            Record::Publisher(record) => Some(record),
            _ => None,
        }
    }

    pub fn of_view(&self, id: i64) -> Option<&ViewRecord> {
        match self.0.get(&id)? {
            Record::View(record) => Some(record),
            _ => None,
        }
    }
}

pub fn publishers_row(root: &Root) -> i64 {
    root.join("").hash64()
}

/// The rows in the store. `None` for one that this holder has only read.
#[derive(Default)]
pub struct Saved(pub HashMap<i64, Option<FollowingRow>>);

/// What the driver knows besides the follower.
pub struct Besides<'b> {
    pub root: &'b Root,
    pub heard_through: Position,
    pub unchecked_topics: usize,
    /// The views that the broker serves, and the follower does not have.
    pub opaque: Vec<i64>,
}

impl Saved {
    /// The statements that make the store's rows those of this moment.
    pub fn changes(
        &mut self,
        follower: &Follower,
        views: &[ViewStatus],
        besides: Besides<'_>,
    ) -> Vec<SourceProgress> {
        let mut rows: Vec<_> = views.iter().map(view_row).collect();
        let collections = follower.collections();
        rows.extend(
            collections.map(|(id, progress)| row(id.0, &Record::Collection(Box::new(progress)))),
        );
        rows.extend(besides.opaque.iter().map(|id| row(*id, &Record::Opaque)));
        if !rows.is_empty() || besides.unchecked_topics > 0 {
            let record = PublisherRecord {
                account: follower.account(),
                heard_through: besides.heard_through.0,
                summary: summarise(follower, views, besides.unchecked_topics),
            };
            rows.push(row(
                publishers_row(besides.root),
                &Record::Publisher(Box::new(record)),
            ));
        }
        let mut earlier = std::mem::take(&mut self.0);
        let mut changed = Vec::new();
        for row in rows {
            if earlier.remove(&row.id).flatten().as_ref() != Some(&row) {
                changed.push(row.clone());
            }
            self.0.insert(row.id, Some(row));
        }
        let saving = (!changed.is_empty()).then(|| following::save(besides.root, &changed));
        let removing =
            (!earlier.is_empty()).then(|| following::remove(earlier.into_keys().collect()));
        saving.into_iter().chain(removing).collect()
    }
}

fn row(id: i64, record: &Record) -> FollowingRow {
    FollowingRow {
        id,
        keep_from_number: Some(Key::MAX),
        keep_after_time: None,
        progress: following::to_json(record),
    }
}

/// What a view's topics were sent can be forgotten once the ledger says the same. Only they say
/// which entities have passed a filter.
fn view_row(view: &ViewStatus) -> FollowingRow {
    let record = ViewRecord {
        served_by: view.served_by,
        progress: view.progress.clone(),
        problem: view.problem.clone(),
        hold: view.hold,
    };
    let mut row = row(view.spec.id.0, &Record::View(Box::new(record)));
    match view.lowest_seen {
        _ if view.started == 0 => {}
        _ if !view.is_caught_up => row.keep_from_number = None,
        _ if view.spec.filter == Filter::None => {}
        Some((Keying::Id, key)) => row.keep_from_number = Some(key),
        Some((Keying::Time, key)) if key > Key::MIN => {
            row.keep_from_number = None;
            row.keep_after_time = Some(Timestamp(key.saturating_mul(1000) - 1));
        }
        _ => row.keep_from_number = None,
    }
    row
}

pub fn compared(checked: &Checked, view: ViewSpec) -> Option<Compared> {
    let mut compared = checked.compared.clone()?.compared;
    let may_join = view.filter == Filter::Dependent;
    let left_out = [
        (view.filter != Filter::None)
            .then_some("deletes of Observations that neither an event nor a history has brought"),
        may_join.then_some("Observations that come to pass the filter without changing"),
        view.has_expansions
            .then_some("changes only in what is expanded"),
    ];
    let left_out: Vec<_> = left_out.into_iter().flatten().collect();
    compared.is_whole &= !may_join;
    compared.leaves_out = (!left_out.is_empty()).then(|| left_out.join(", and "));
    Some(compared)
}

fn summarise(follower: &Follower, views: &[ViewStatus], unchecked_topics: usize) -> Summary {
    let started = views.iter().filter(|view| view.started > 0);
    let through = |view: &ViewStatus| view.progress.checked.through.or(view.first_start);
    let compared = started
        .clone()
        .filter_map(|it| compared(&it.progress.checked, it.spec));
    let hold = follower.hold().or(views.iter().find_map(|view| view.hold));
    Summary {
        checked_through: started.clone().filter_map(through).min(),
        compared: compared.min_by_key(|it| (it.is_whole, it.at)),
        unchecked_topics,
        problem: started
            .filter_map(|it| Some(it.problem.as_ref()?.reason.clone()))
            .next(),
        hold,
        missing: hold.map(|_| follower.missing()),
    }
}
