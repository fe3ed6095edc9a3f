//! Asks a publisher which entities a grant has. Readers of one collection share the requests.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep_until};

use crate::core::Core;
use crate::feed::{Viewpoint, filter_for, is_refusal, list_ids};
use crate::keys::{Collection, LastRound, MemberAnswer, Membership, Refusal, Withheld};
use crate::model::event::Position;
use crate::model::key::{Key, KeyId};
use crate::model::sensorthings::{EntityId, Stream, StreamKind, Version};
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, Purpose};
use crate::sensorthings::odata::{Expression, Options, Resource, id_batches};
use crate::settings::PublisherId;

/// Between two requests about a busy collection, and so the most that its events are delayed.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// A round with this many ids is one of a reader that is behind, and is followed by no pause.
const FULL_ROUND: usize = 100;
/// More than this many of a set are found by listing all that the filter selects.
const MOST_BY_ID: usize = 500;
/// Long enough for the verification that follows a request.
pub(super) const RECENT: Duration = Duration::from_secs(3);
const KEPT_FOR: Duration = Duration::from_secs(60);

/// The answer that a reader needs.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// One that was asked for when the log had this position.
    After(Position),
    /// One of the last few seconds, for a new reader or a history.
    Recent,
    /// The same, for a check that nobody is waiting for.
    Routine,
}

impl Evidence {
    fn is_met_by(self, answer: MemberAnswer) -> bool {
        match self {
            Self::After(position) => answer.head >= position,
            // What was missing may have been created since.
            Self::Recent | Self::Routine => answer.is_member && answer.asked_at.elapsed() < RECENT,
        }
    }

    fn purpose(self) -> Purpose {
        match self {
            Self::After(_) => Purpose::Lookup,
            Self::Recent => Purpose::Begin,
            Self::Routine => Purpose::Refresh,
        }
    }
}

/// The Datastreams and MultiDatastreams of a grant.
pub struct GrantedStreams {
    publisher: PublisherId,
    version: Version,
    filter: Option<Expression>,
    account: Option<(KeyId, i64)>,
}

impl GrantedStreams {
    pub fn of_key(publisher: PublisherId, version: Version, key: &Arc<Key>) -> Self {
        Self {
            publisher,
            version,
            filter: Viewpoint::of_key(Arc::clone(key)).filter(None),
            account: key.login.as_ref().map(|_| (key.id, key.revision)),
        }
    }

    /// For a feed whose Datastreams are somebody's grant: one that is narrowed to a key's, or that a
    /// prefix names. `None` for any other.
    pub fn of_feed(
        core: &Core,
        topic: &TopicKey,
        version: Version,
    ) -> Result<Option<Self>, Refusal> {
        let Some((publisher, feed)) = core.settings.publishers.of_feed(topic) else {
            return Ok(None);
        };
        let keys = core.keys.table();
        if let Some(viewer) = feed.viewer {
            let key = keys.of_viewer(viewer).ok_or(Refusal::Narrowed)?;
            return Ok(Some(Self::of_key(publisher.id, version, key)));
        }
        let is_named = keys.names_feed(topic) || core.settings.public_prefixes.contains(topic);
        Ok(feed.filter().filter(|_| is_named).map(|filter| Self {
            publisher: publisher.id,
            version,
            filter: Some(filter),
            account: None,
        }))
    }

    pub(super) fn collection(&self, kind: StreamKind) -> Collection {
        Collection {
            publisher: self.publisher,
            resource: Resource::set(self.version, kind.set()),
            filter: filter_for(kind, self.filter.as_ref()),
            account: self.account,
        }
    }

    /// Those of the streams that are granted.
    pub async fn among(
        &self,
        core: &Core,
        streams: &[&Stream],
        evidence: Evidence,
    ) -> Result<HashSet<Stream>, Withheld> {
        let mut granted = HashSet::new();
        for kind in StreamKind::ALL {
            let of_kind = streams.iter().filter(|stream| stream.kind == kind);
            let ids = of_kind.map(|stream| stream.id.clone()).collect();
            let members = members_among(core, &self.collection(kind), ids, evidence).await?;
            granted.extend(members.into_iter().map(|id| Stream { kind, id }));
        }
        Ok(granted)
    }
}

/// Those of the ids that the collection has.
pub async fn members_among(
    core: &Core,
    collection: &Collection,
    mut open: Vec<EntityId>,
    evidence: Evidence,
) -> Result<HashSet<EntityId>, Withheld> {
    let mut members = HashSet::new();
    if open.is_empty() {
        return Ok(members);
    }
    let membership = membership_of(core, collection);
    let called_at = Instant::now();
    let mut settle_known = |open: &mut Vec<EntityId>| {
        let known = membership.known.lock();
        open.retain(|id| match known.get(id) {
            Some(answer) if answer.asked_at >= called_at || evidence.is_met_by(*answer) => {
                members.extend(answer.is_member.then(|| id.clone()));
                false
            }
            _ => true,
        });
    };
    settle_known(&mut open);
    if !open.is_empty() {
        membership.wanted.lock().extend(open.iter().cloned());
        let mut last_round = membership.turn.lock().await;
        settle_known(&mut open);
        if !open.is_empty() {
            let purpose = wait_after(&last_round, called_at).await?;
            let purpose = purpose.unwrap_or(evidence.purpose());
            let outcome = Box::pin(ask(core, collection, &membership, &open, purpose)).await;
            let ended_at = Instant::now();
            *last_round = match outcome.clone() {
                Ok(ids) => LastRound::Answered { ended_at, ids },
                Err(reason) => LastRound::Failed { ended_at, reason },
            };
            outcome?;
            settle_known(&mut open);
        }
    }
    Ok(members)
}

fn membership_of(core: &Core, collection: &Collection) -> Arc<Membership> {
    let mut memberships = core.answers.memberships.lock();
    if let Some(known) = memberships.get(collection) {
        return Arc::clone(known);
    }
    if memberships.len() == memberships.capacity() {
        let is_in_use = |it: &Arc<Membership>| {
            Arc::strong_count(it) > 1 || it.known.lock().values().any(is_worth_keeping)
        };
        memberships.retain(|_, it| is_in_use(it));
    }
    Arc::clone(memberships.entry(collection.clone()).or_default())
}

fn is_worth_keeping(answer: &MemberAnswer) -> bool {
    answer.asked_at.elapsed() < KEPT_FOR
}

/// Returns the purpose of the next round, if the last one decides it. Those who were waiting for a
/// round that failed share its failure.
async fn wait_after(last: &LastRound, called_at: Instant) -> Result<Option<Purpose>, Withheld> {
    match last {
        LastRound::Failed { ended_at, reason } if *ended_at >= called_at => Err(reason.clone()),
        LastRound::Failed { ended_at, .. } => {
            sleep_until(*ended_at + LEAST_PAUSE).await;
            Ok(Some(Purpose::Retry))
        }
        LastRound::Answered { ended_at, ids } if *ids < FULL_ROUND => {
            sleep_until(*ended_at + LEAST_PAUSE).await;
            Ok(None)
        }
        LastRound::Answered { .. } | LastRound::None => Ok(None),
    }
}

/// Notes the answers, and returns how many there are.
async fn ask(
    core: &Core,
    collection: &Collection,
    membership: &Membership,
    own: &[EntityId],
    purpose: Purpose,
) -> Result<usize, Withheld> {
    let mut ids = std::mem::take(&mut *membership.wanted.lock());
    ids.extend(own.iter().cloned());
    let asked_at = Instant::now();
    let head = core.log.head().await;
    let head = head.map_err(|_| Withheld::Unanswered("its store is unavailable".to_owned()))?;
    let viewpoint = match collection.account {
        Some((id, _)) => {
            let key = core.keys.table().get(id).cloned();
            Viewpoint::of_key(key.ok_or(Refusal::Revoked)?)
        }
        None => Viewpoint::OF_HUB,
    };
    let api = viewpoint.api(core.api(core.client(collection.publisher), purpose));
    let members = find(api, collection, &ids).await.map_err(|error| {
        // A refusal of the hub's own account says nothing about a key.
        if viewpoint.has_own_account() && error.is_unauthorized() {
            return Refusal::LoginRefused.into();
        }
        if error.is_transient() {
            return Withheld::Unanswered(error.to_string());
        }
        Withheld::Undecidable(error.to_string())
    })?;

    let mut known = membership.known.lock();
    if known.len() + ids.len() > known.capacity() {
        known.retain(|_, answer| is_worth_keeping(answer));
    }
    for id in &ids {
        let answer = MemberAnswer {
            is_member: members.contains(id),
            head,
            asked_at,
        };
        known.insert(id.clone(), answer);
    }
    Ok(ids.len())
}

/// It has at least those of the ids that are members.
async fn find(
    api: Api<'_>,
    collection: &Collection,
    ids: &HashSet<EntityId>,
) -> Result<HashSet<EntityId>, ApiError> {
    let Collection {
        resource, filter, ..
    } = collection;
    let is_set = resource.segments.len() == 1;
    let mut batches = vec![None];
    if !is_set || ids.len() <= MOST_BY_ID {
        batches = id_batches("id", ids).map(|it| Some(it.condition)).collect();
    }
    let mut members = HashSet::new();
    for of_ids in batches {
        let conditions = filter.iter().cloned().chain(of_ids);
        match list_ids(api, resource, conditions).await {
            Ok(listed) => members.extend(listed.ids),
            // A filter may name what only the other kind of Datastream has.
            Err(error) if is_refusal(&error) => {}
            Err(error) if is_not_found(&error) && !is_set => {}
            Err(error) => return Err(error),
        }
    }
    if !is_set {
        for id in ids.difference(&members.clone()) {
            members.extend(is_linked(api, resource, id).await?.then(|| id.clone()));
        }
    }
    Ok(members)
}

/// Confirms an absence, since a FROST that is starting answers everything with a 404.
async fn is_linked(api: Api<'_>, collection: &Resource, id: &EntityId) -> Result<bool, ApiError> {
    let first_set = &collection.segments[0].name;
    let options = Options::only_ids().limited_to(1);
    api.page(&ApiRequest::of_set(collection.version, first_set, options))
        .await?;
    let mut entity = collection.clone();
    if let Some(last) = entity.segments.last_mut() {
        last.id = Some(id.clone());
    }
    let request = ApiRequest::new(entity, Options::only_ids());
    match api.get::<serde::de::IgnoredAny>(&request).await {
        Ok(_) => Ok(true),
        Err(error) if is_not_found(&error) || is_refusal(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

fn is_not_found(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused { status, .. } if *status == StatusCode::NOT_FOUND)
}
