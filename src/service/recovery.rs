//! Makes good what can be, and tells of the rest, after the database has gone back in time.

use std::collections::HashMap;

use crate::core::Core;
use crate::model::event::Gap;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::request::{Mode, Request, RequestParams};
use crate::model::subscription::{Subscription, SubscriptionId};
use crate::model::topic::TopicKey;
use crate::store::{self, retry_transient};

const COMPARED_AT_ONCE: usize = 1000;
const REASON: &str = "the hub's database lost this subscription in a failover or a restore; \
    subscribe again";

/// `known` are the subscriptions that this node worked on, as it held them in memory.
pub async fn recover(core: &Core, lost_events: Option<Gap>, known: &[Subscription]) {
    let mut lost_subscriptions = 0;
    for some in known.chunks(COMPARED_AT_ONCE) {
        let read = || stored_versions(core, some);
        let stored = retry_transient("comparing subscriptions", read).await;
        for subscription in some {
            let mend = || mend(core, subscription, stored.get(&subscription.id));
            if retry_transient("mending a subscription", mend).await == Fate::Lost {
                lost_subscriptions += 1;
            }
        }
    }
    let events = match lost_events {
        Some(gap) => format!("events among positions {gap}, of which every subscriber is told"),
        None => "no event".to_owned(),
    };
    let detail = format!(
        "the database was rewound, as by a failover to a replica that lagged: the node {} finds \
         that it lost {events}, and {lost_subscriptions} of that node's subscriptions; other \
         changes from that time, such as pauses and removals, are undone",
        core.settings.node_name
    );
    let whole_hub = TopicKey::from_stored("/");
    core.journal
        .record(Incident::new(IncidentKind::Gap, &whole_hub, &detail));
}

#[derive(PartialEq, Eq)]
enum Fate {
    Kept,
    Lost,
}

async fn stored_versions(
    core: &Core,
    known: &[Subscription],
) -> store::Result<HashMap<SubscriptionId, Subscription>> {
    let ids: Vec<_> = known.iter().map(|it| it.id).collect();
    let stored = core.store.subscriptions().get_many(&ids).await?;
    Ok(stored.into_iter().map(|it| (it.id, it)).collect())
}

/// A lost renewal is stored again. A missing subscription is not: it may have been removed a moment
/// before the failover, and its subscriber can tell better whether it is wanted.
async fn mend(
    core: &Core,
    known: &Subscription,
    stored: Option<&Subscription>,
) -> store::Result<Fate> {
    let store = &core.store;
    let terms = &known.terms;
    // A lost id may have been given out again.
    if let Some(stored) = stored.filter(|stored| stored.terms.key == terms.key) {
        if stored.generation < known.generation && stored.expires_at != known.expires_at {
            store.recovery().renew_again(known, stored.cursor()).await?;
            let line = "renewed again, since the database had lost the renewal";
            core.journal.note_history(known, line);
        }
        return Ok(Fate::Kept);
    }
    if store.subscriptions().existing(terms.key).await?.is_some() {
        return Ok(Fate::Kept);
    }
    let notice = Request {
        mode: Mode::Denied,
        terms: terms.clone(),
        params: RequestParams {
            reason: Some(REASON.to_owned()),
            ..RequestParams::default()
        },
    };
    store.requests().add(&notice).await?;
    let origin = terms.callback.origin();
    let detail = format!("the database lost a subscription with a callback at {origin}");
    core.journal
        .record(Incident::new(IncidentKind::Gap, &terms.topic, &detail));
    Ok(Fate::Lost)
}
