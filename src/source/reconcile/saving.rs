//! Stores what has changed in the reconciler's progress.

use std::collections::HashMap;

use serde::Serialize;
use tokio::sync::Mutex;

use super::context::{Context, State};
use super::group::Group;
use super::progress::{Compared, PublisherProgress, Summary, floor};
use super::start::Extent;
use crate::model::sensorthings::Version;
use crate::store::following::{self, FollowingRow};

/// The rows in the store, by id. `None` for one that this holder has only read.
#[derive(Default)]
pub struct Saved(Mutex<HashMap<i64, Option<FollowingRow>>>);

impl Saved {
    pub async fn note_stored(&self, ids: Vec<i64>) {
        self.0
            .lock()
            .await
            .extend(ids.into_iter().map(|id| (id, None)));
    }

    /// All rows are of one moment, and go into one commit. A frontier is thus never stored beyond
    /// ids that its groups have not been handed.
    pub async fn save(&self, context: &Context) {
        let mut saved = self.0.lock().await;
        let rows = snapshot(context);
        let is_changed =
            |row: &&FollowingRow| saved.get(&row.id).and_then(Option::as_ref) != Some(row);
        let changed: Vec<_> = rows.values().filter(is_changed).cloned().collect();
        let gone = saved.keys().filter(|id| !rows.contains_key(id));
        let gone: Vec<_> = gone.copied().collect();
        if !changed.is_empty() {
            let root = &context.publisher().root;
            context.store(following::save(root, &changed)).await;
        }
        if !gone.is_empty() {
            context.store(following::remove(gone)).await;
        }
        *saved = rows.into_iter().map(|(id, row)| (id, Some(row))).collect();
    }
}

fn snapshot(context: &Context) -> HashMap<i64, FollowingRow> {
    let claims = context.claims.lock().to_stored();
    let mut state = context.state.lock();
    state.progress.claims = claims;
    for version in Version::ALL {
        if state.observation_groups(version).next().is_none() {
            state.progress.frontiers.remove(version.as_str());
        }
    }
    state.progress.summary = summarise(&state);
    let groups = state.groups.values();
    let mut rows: Vec<_> = groups.map(|it| group_row(it, &state.progress)).collect();
    if state.progress != PublisherProgress::default() {
        rows.push(FollowingRow {
            id: PublisherProgress::row_id(&context.publisher().root),
            keep_from_number: None,
            keep_after_time: None,
            progress: to_json(&state.progress),
        });
    }
    rows.into_iter().map(|row| (row.id, row)).collect()
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("progress has only plain values, under names")
}

/// The ledger has to keep all that may be listed again, or that would be taken for new.
fn group_row(group: &Group, publisher: &PublisherProgress) -> FollowingRow {
    let state = group.state.lock();
    let progress = state.progress();
    let mut row = FollowingRow {
        id: group.query.id.0,
        keep_from_number: None,
        keep_after_time: None,
        progress: to_json(&progress),
    };
    match floor(progress.baseline) {
        _ if state.members.is_empty() => row.keep_from_number = Some(i64::MAX),
        Extent::FromId(floor) => {
            let frontier = publisher.frontier_of(&group.query);
            let in_holes = frontier.and_then(|frontier| frontier.holes.lowest_joined());
            let owed = progress.owed.and_then(|owed| owed.ids.lowest());
            row.keep_from_number = [Some(floor), in_holes, owed].into_iter().flatten().min();
        }
        Extent::After(time) => row.keep_after_time = Some(time),
        Extent::Whole | Extent::Unknown => {}
    }
    row
}

fn summarise(state: &State) -> Summary {
    let mut summary = Summary {
        unchecked_topics: state.unfollowable.len(),
        ..Summary::default()
    };
    let mut groups: Vec<_> = state.groups.values().collect();
    groups.sort_by_key(|group| group.query.id);
    let mut times = Vec::new();
    let mut comparisons = Vec::new();
    for group in groups {
        let own = group.state.lock();
        summary.unchecked_topics += own.waiting.len();
        if own.members.is_empty() {
            continue;
        }
        let progress = own.progress();
        if let Some(problem) = state.progress.problem(&group.query, &progress) {
            summary.problem.get_or_insert(problem.reason.clone());
        }
        let checked_through = state.progress.checked_through(&group.query, &progress);
        times.extend(checked_through.max(own.earliest_start));
        comparisons.extend(progress.compared);
    }
    summary.checked_through = times.into_iter().min();
    let how_much = |it: &Compared| (it.is_whole, it.at);
    summary.compared = comparisons.into_iter().min_by_key(how_much);
    summary
}
