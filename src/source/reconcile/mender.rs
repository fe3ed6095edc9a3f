//! Holds what the publisher has against the ledger, and appends what differs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::claims::Claims;
use super::listing::Page;
use super::members::Member;
use super::progress::{Baseline, ServedBy, floor};
use super::query::Query;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::event::{NewEvent, Origin};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::ledger::{Entry, Sighting, Verdict, Via};
use crate::model::received::Received;
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;
use crate::model::topic::escape;
use crate::settings::Publisher;
use crate::source::admit::admit;
use crate::store::leases::Fence;
use crate::store::retry_transient;

/// How long the broker gets to bring what the API already shows.
pub const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Task<'t> {
    /// Notes what new topics start with, and appends nothing.
    Begin,
    Follow(&'t Fence),
    /// Only counts.
    Verify,
    VerifyAndRepair,
}

/// Each counts an entity once for every topic that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    /// Entities of the publisher that were held against the log.
    pub checked: usize,
    /// Those that the log never had.
    pub missing: usize,
    /// Those of which it has another version.
    pub changed: usize,
    /// Entities that it has, and the publisher no longer does.
    pub deleted: usize,
    /// Entities that are older than what the hub remembers, so that it cannot tell.
    pub unknown: usize,
    /// Events that were appended.
    pub repaired: usize,
}

struct Difference {
    member: Arc<Member>,
    payload: Received,
    sighting: Sighting,
}

/// What an entity is that a topic's ledger does not have.
enum Stranger {
    New,
    /// It is from before the topic, as far as the hub can tell.
    Old,
    /// The ledger may have had it.
    Forgotten,
    /// It will come with the other new Observations, in their order.
    LeftForLater,
}

pub struct Mender<'m> {
    pub core: &'m Core,
    pub publisher: &'m Publisher,
    pub query: &'m Query,
    pub task: Task<'m>,
    pub served_by: ServedBy,
    pub baseline: Option<Baseline>,
    /// A difference from one of these is a retraction.
    pub claims: Option<&'m Mutex<Claims>>,
    /// New Observations above this id are somebody else's to fetch.
    pub leave_above: Option<i64>,
    /// The publisher's reply is held back until then, for the broker's messages to come first.
    pub settle: Duration,
    pub tally: Tally,
}

/// What kind of change an entity is that the topic's ledger does not have, where that can be told.
pub fn change_if_unknown(
    query: &Query,
    member: &Member,
    baseline: Option<Baseline>,
    id: &EntityId,
    time: Option<Timestamp>,
) -> Option<Change> {
    match member.start.is_before(id) {
        Some(true) => Some(Change::Create),
        Some(false) => Some(Change::Update),
        // An old entity can come to match a filter.
        None if query.path.options.filter.is_some() => None,
        None => would_be_noted(member, baseline, id, time).then_some(Change::Create),
    }
}

/// Whether the ledger would have the entity if it had been on the topic all along.
fn would_be_noted(
    member: &Member,
    baseline: Option<Baseline>,
    id: &EntityId,
    time: Option<Timestamp>,
) -> bool {
    let since_start = baseline.filter(|baseline| baseline.began > member.start.at);
    member.start.noted.covers(id, time) || since_start.is_some_and(|it| it.extent.covers(id, time))
}

impl Mender<'_> {
    /// Appends the page's differences in the order of their ids, or else oldest first.
    pub async fn take(&mut self, page: &Page) {
        let mut seen = self.sightings(page);
        seen.sort_by_key(|it| (it.sighting.key.entity.number(), it.sighting.phenomenon_time));
        let keys: Vec<_> = seen.iter().map(|it| it.sighting.key.clone()).collect();
        let ledger = self.core.log.ledger();
        let entries = retry_transient("reading the ledger", || ledger.get(&keys)).await;

        let mut differences = Vec::new();
        let mut old = Vec::new();
        for seen in seen {
            self.tally.checked += 1;
            match entries.get(&seen.sighting.key) {
                Some(entry) if seen.sighting.judge(Some(entry)) == Verdict::Repeat => {}
                Some(_) => differences.push(seen),
                None => match self.stranger(&seen) {
                    Stranger::New => differences.push(seen),
                    Stranger::Old => old.push(noted(&seen, page.asked_at)),
                    Stranger::Forgotten => {
                        self.tally.checked -= 1;
                        self.tally.unknown += 1;
                    }
                    Stranger::LeftForLater => {}
                },
            }
        }
        if matches!(self.task, Task::Begin | Task::Follow(_)) {
            self.note(old).await;
        }
        self.mend(differences, page.asked_at).await;
    }

    /// For entities that a listing should have had.
    pub async fn take_absent(&mut self, absent: Vec<(Arc<Member>, Entry)>, asked_at: Timestamp) {
        let version = self.query.path.version();
        let mut differences = Vec::new();
        for (member, entry) in absent {
            let id = &entry.key.entity;
            let path = escape(&format!("{}/{}({id})", version.as_str(), self.query.set()));
            let link = format!("{}/{path}", self.publisher.root);
            let mut payload = json!({version.self_link_member(): link, version.id_member(): id});
            if let Some(stream) = &entry.stream {
                payload[stream.kind.relation()] = json!({version.id_member(): stream.id});
            }
            differences.push(Difference {
                member,
                payload: Received::Whole(payload.to_string().into()),
                sighting: Sighting {
                    key: entry.key,
                    digests: None,
                    phenomenon_time: entry.phenomenon_time,
                    stream: entry.stream,
                    via: Via::Api { asked_at },
                    if_unknown: None,
                },
            });
        }
        self.mend(differences, asked_at).await;
    }

    fn sightings(&self, page: &Page) -> Vec<Difference> {
        let mut all = Vec::new();
        for item in &page.items {
            let Some(content) = &item.content else {
                continue;
            };
            for member in &item.topics {
                let time = item.phenomenon_time;
                let asked_at = page.asked_at;
                all.push(Difference {
                    member: Arc::clone(member),
                    payload: content.payload.clone(),
                    sighting: Sighting {
                        key: member.key(self.query, &item.id),
                        digests: Some(content.digests),
                        phenomenon_time: time,
                        stream: content.stream.clone(),
                        via: Via::Api { asked_at },
                        if_unknown: change_if_unknown(
                            self.query,
                            member,
                            self.baseline,
                            &item.id,
                            time,
                        ),
                    },
                });
            }
        }
        all
    }

    fn stranger(&self, seen: &Difference) -> Stranger {
        let id = &seen.sighting.key.entity;
        let time = seen.sighting.phenomenon_time;
        let is_verifying = matches!(self.task, Task::Verify | Task::VerifyAndRepair);
        if is_verifying && !floor(self.baseline).covers(id, time) {
            return Stranger::Forgotten;
        }
        if seen.member.start.is_before(id) == Some(true) {
            if self.leave_above.is_some_and(|it| id.number() > Some(it)) {
                return Stranger::LeftForLater;
            }
            return Stranger::New;
        }
        if would_be_noted(&seen.member, self.baseline, id, time) {
            Stranger::New
        } else if is_verifying {
            Stranger::Forgotten
        } else {
            Stranger::Old
        }
    }

    async fn mend(&mut self, differences: Vec<Difference>, asked_at: Timestamp) {
        if differences.is_empty() {
            return;
        }
        // The broker has begun to serve topics that used to be polled, and may have sent them all.
        if self.served_by.hides_ids(self.query) {
            let sent = differences.iter().map(|it| noted(it, asked_at));
            return self.note(sent.collect()).await;
        }
        let fence = match self.task {
            Task::Begin => return,
            Task::Follow(fence) => Some(fence),
            Task::Verify | Task::VerifyAndRepair => None,
        };
        let differences = self.still_differing(differences, asked_at).await;
        if matches!(self.task, Task::Verify) {
            return;
        }

        let mut events = Vec::new();
        let mut rejected = Vec::new();
        for difference in differences {
            match self.event(&difference).await {
                Some(mut event) => {
                    // Where there is no broker, none has missed it.
                    if self.publisher.broker.is_some() {
                        event.origin = Origin::Backfill;
                    }
                    event.sighting = Some(Box::new(difference.sighting));
                    events.push(event);
                }
                None => rejected.push(noted(&difference, asked_at)),
            }
        }
        // Or each comparison would reject them again.
        self.note(rejected).await;
        let Ok(stored) = self.core.log.append_entities(fence, events).await else {
            // The lease is lost, or the node is stopping. Going on would count these as done.
            return std::future::pending().await;
        };
        self.tally.repaired += stored;
        if self.served_by == ServedBy::Mqtt {
            self.core.metrics.backfilled.inc_by(stored as u64);
        }
    }

    /// A deletion is the hub's own text, which a topic's schema does not describe.
    async fn event(&self, difference: &Difference) -> Option<NewEvent> {
        let topic = difference.member.topic.clone();
        match difference.payload.clone() {
            Received::Whole(text) if difference.sighting.digests.is_none() => {
                Some(NewEvent::new(topic, text))
            }
            payload => admit(self.core, topic, payload.into()).await.ok(),
        }
    }

    /// Those that the broker has not brought meanwhile, which it also counts.
    async fn still_differing(
        &mut self,
        mut differences: Vec<Difference>,
        asked_at: Timestamp,
    ) -> Vec<Difference> {
        tokio::time::sleep(asked_at.plus(self.settle).since(Timestamp::now())).await;
        let keys = differences.iter().map(|it| it.sighting.key.clone());
        let keys: Vec<_> = keys.collect();
        let ledger = self.core.log.ledger();
        let entries = retry_transient("reading the ledger", || ledger.get(&keys)).await;
        differences.retain(|difference| {
            let sighting = &difference.sighting;
            let entry = entries.get(&sighting.key);
            let count = match sighting.judge(entry) {
                Verdict::Repeat => return false,
                Verdict::News(Some(Change::Delete)) => &mut self.tally.deleted,
                Verdict::News(Some(Change::Update)) if entry.is_some() => &mut self.tally.changed,
                Verdict::News(_) => &mut self.tally.missing,
            };
            *count += 1;
            if let Some(entry) = entry {
                self.report_if_retraction(difference, entry, asked_at);
            }
            true
        });
        differences
    }

    fn report_if_retraction(&self, difference: &Difference, entry: &Entry, asked_at: Timestamp) {
        let Some(mut claims) = self.claims.map(Mutex::lock) else {
            return;
        };
        if !claims.covers(&entry.key, entry.seen_at) {
            return;
        }
        claims.settle(&entry.key, asked_at);
        drop(claims);
        let entity = format!("{}({})", self.query.set(), entry.key.entity);
        let detail = match difference.sighting.digests {
            None => format!(
                "the broker brought {entity}, which the publisher does not have on this topic: a \
                 client made it up, or it was removed at once; a delete follows it"
            ),
            Some(_) => format!(
                "the broker brought a version of {entity} that the publisher does not have: a \
                 client made it up, or it was changed again at once; the stored one follows it"
            ),
        };
        let incident = Incident::new(IncidentKind::Retracted, &difference.member.topic, &detail);
        self.core.journal.record(incident);
    }

    async fn note(&self, mut entries: Vec<Entry>) {
        // A listing can have an entity twice, as through a relation to many.
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by(|a, b| a.key == b.key);
        if !entries.is_empty() {
            let ledger = self.core.log.ledger();
            retry_transient("writing the ledger", || ledger.note(&entries)).await;
        }
    }
}

/// Another node's clock gave the topic its time, and an entry from before that would not count.
fn noted(seen: &Difference, asked_at: Timestamp) -> Entry {
    seen.sighting.noted(asked_at.max(seen.member.created_at))
}
