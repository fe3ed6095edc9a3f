//! Reads the reconciler's topics and progress when a node takes a publisher over.

use super::context::Context;
use super::coverage::StoredProgress;
use super::progress::Frontier;
use crate::model::sensorthings::Version;
use crate::store::following;
use crate::store::retry_transient;
use crate::store::topics::TopicRow;

const CLEARED_AT_ONCE: usize = 1000;

pub async fn progress(context: &Context) -> StoredProgress {
    let store = context.core.store.following();
    let read = || store.of_publisher(&context.publisher().root);
    StoredProgress(retry_transient("reading the reconciler's progress", read).await)
}

pub async fn topics(context: &Context) -> Vec<TopicRow> {
    let core = &context.core;
    let mut rows = retry_transient("reading topics", || core.store.topics().all()).await;
    rows.retain(|row| core.is_topic_of(&row.topic, context.publisher()));
    rows
}

/// A frontier that is not stored, or cannot be read, begins before all that is new to any topic.
pub fn mend_frontiers(context: &Context) {
    let mut state = context.state.lock();
    for version in Version::ALL {
        if state.progress.frontier(version).is_some() {
            continue;
        }
        let mut starts = Vec::new();
        for group in state.observation_groups(version) {
            starts.extend(group.members().iter().map(|member| member.start.clone()));
        }
        let through = starts.iter().map(|start| start.nothing_new_through()).min();
        let earliest = starts.iter().map(|start| start.at).min();
        if let Some((through, at)) = through.zip(earliest) {
            let frontiers = &mut state.progress.frontiers;
            frontiers.insert(version.as_str().to_owned(), Frontier::new(through, at));
        }
    }
}

/// For a publisher whose backfill has been turned off. The ledger then forgets old entities, and
/// were the starts kept, those would be taken for new once it is turned on again.
pub async fn clear(context: &Context) {
    let stored = progress(context).await;
    if stored.0.is_empty() {
        return;
    }
    let rows = topics(context).await;
    let topics: Vec<_> = rows.into_iter().map(|row| row.topic).collect();
    for some in topics.chunks(CLEARED_AT_ONCE) {
        context.store(following::clear_starts(some)).await;
    }
    let ids = stored.0.into_keys().collect();
    context.store(following::remove(ids)).await;
}
