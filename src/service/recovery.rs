//! Makes good what can be, and tells of the rest, after the database has gone back in time.

use std::collections::HashMap;

use crate::cluster::Signal;
use crate::core::Core;
use crate::model::event::Gap;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::request::{Mode, Request, RequestParams};
use crate::model::subscription::{Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::{self, retry_transient};

const COMPARED_AT_ONCE: usize = 1000;
const KEYS_IN_INCIDENT: usize = 5;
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
    record_with_keys(core, &detail);
}

pub fn note_restore(core: &Core, lost: Gap) {
    let period = core.log.period_of(lost).period();
    let detail = format!(
        "the store has been restored or copied: it may have lost events of {period}, among positions \
         {lost}, of which every subscriber is told; other changes from that time, such as new \
         subscriptions, pauses and removals, are undone"
    );
    record_with_keys(core, &detail);
}

/// Has the histories of some topics sent again, for those subscriptions to which that happens by itself.
pub async fn resync_all(core: &Core, is_affected: impl Fn(&TopicKey) -> bool) -> store::Result<()> {
    let subscriptions = core.store.subscriptions();
    let mut ids = Vec::new();
    for Subscription {
        id,
        terms,
        progress,
        ..
    } in subscriptions.with_history().await?
    {
        let resyncs = progress
            .history
            .is_some_and(|it| it.resyncs_by_itself(terms.options.changes));
        ids.extend((resyncs && is_affected(&terms.topic)).then_some(id));
    }
    subscriptions.request_resync(&ids).await?;
    core.signals.raise(Signal::Subscriptions);
    Ok(())
}

/// A revocation may be among what was undone. Further keys get incidents of their own.
fn record_with_keys(core: &Core, detail: &str) {
    let record = |detail: &str| {
        let whole_hub = TopicKey::from_stored("/");
        core.journal
            .record(Incident::new(IncidentKind::Gap, &whole_hub, detail));
    };
    let keys = core.keys.table();
    let live = keys.iter().filter(|key| !key.is_expired(Timestamp::now()));
    let live: Vec<_> = live.map(ToString::to_string).collect();
    let mut lists = live.chunks(KEYS_IN_INCIDENT).map(|some| {
        let some = some.join(", ");
        format!("these keys are live, so revoke or rotate again any that had been: {some}")
    });
    record(&format!(
        "{detail}; {}",
        lists.next().as_deref().unwrap_or("no key is live")
    ));
    lists.for_each(|list| record(&list));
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
