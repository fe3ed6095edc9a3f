//! Lists a feed's Datastreams again and again.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::directory::Directory;
use super::roster::Roster;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::Purpose;

/// Beside the evaluation, which goes on with the last answer meanwhile.
pub async fn refresh_roster(
    directory: Arc<Directory>,
    roster: Option<Arc<Roster>>,
    problem: Arc<Mutex<Option<String>>>,
) {
    let Some(roster) = roster else {
        return;
    };
    let every = directory.refresh_every();
    loop {
        let is_failing = problem.lock().is_some();
        let age = roster
            .latest()
            .map(|it| Timestamp::now().since(it.asked_at));
        let wait = age
            .filter(|_| !is_failing)
            .map_or(every, |age| every.saturating_sub(age));
        sleep(wait).await;
        let purpose = if is_failing {
            Purpose::Retry
        } else {
            Purpose::Refresh
        };
        let recently = Timestamp::now().minus(every / 2);
        let listed = roster.asked_after(&directory.core, directory.api(purpose), recently);
        let error = Box::pin(listed).await.err();
        *problem.lock() = error.map(|it| format!("its Datastreams cannot be listed: {it}"));
    }
}
