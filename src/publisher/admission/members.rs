//! Asks a publisher which entities a grant has. Readers of one collection share the requests.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until};

use crate::access::{Asker, Collection, LastRound, MemberAnswer, Membership, Refusal, Withheld};
use crate::core::Core;
use crate::model::event::Position;
use crate::model::key::{Key, KeyId};
use crate::model::sensorthings::{EntityId, Stream, StreamKind, Version};
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, Purpose};
use crate::publisher::feed_queries::{FeedAccess, StreamFilter, is_refusal, list_ids};
use crate::sensorthings::feed::Feed;
use crate::sensorthings::odata::{Options, Resource, id_batches};
use crate::settings::{Publisher, PublisherId};

/// Between two requests about a busy collection, and so the most that its events are delayed.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// More than this many of a set are found by listing all that the filter selects.
const MOST_BY_ID: usize = 500;
/// If none of this many turns up by its own path, a listing is believed about the others too.
const ABSENCES_CONFIRMED: usize = 3;
/// Long enough for the verification that follows a request.
pub(super) const RECENT: Duration = Duration::from_secs(3);
const SLOW: Duration = Duration::from_secs(10);
const KEPT_FOR: Duration = Duration::from_secs(60);

/// The answer that a reader needs.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// One that was asked for when the log had this position.
    After(Position),
    /// One that has yet to be asked for, for what has no position.
    Fresh,
    /// One of the last few seconds, for a new reader or a history.
    Recent,
    /// The same, for a check that nobody is waiting for.
    Routine,
}

impl Evidence {
    fn is_met_by(self, answer: MemberAnswer) -> bool {
        match self {
            Self::After(position) => answer.head >= position,
            Self::Fresh => false,
            // What was missing may have been created since.
            Self::Recent | Self::Routine => answer.is_member && answer.asked_at.elapsed() < RECENT,
        }
    }

    pub(super) fn asker(self) -> Asker {
        match self {
            Self::After(_) | Self::Fresh | Self::Routine => Asker::Reader,
            Self::Recent => Asker::NewCaller,
        }
    }

    fn purpose(self) -> Purpose {
        match self {
            Self::After(_) | Self::Fresh => Purpose::Confirm,
            Self::Recent => Purpose::Begin,
            Self::Routine => Purpose::Refresh,
        }
    }
}

/// The Datastreams and MultiDatastreams of a grant.
pub struct GrantedStreams {
    publisher: PublisherId,
    version: Version,
    filter: StreamFilter,
    account: Option<(KeyId, i64)>,
}

impl GrantedStreams {
    /// Those of its `datastreams`.
    pub fn of_key(publisher: &Publisher, version: Version, key: &Arc<Key>) -> Self {
        let filter = FeedAccess::of_key(Arc::clone(key)).datastreams_grant();
        Self::asked_for(publisher, version, key, filter)
    }

    fn asked_for(publisher: &Publisher, version: Version, key: &Key, filter: StreamFilter) -> Self {
        Self {
            publisher: publisher.id,
            version,
            filter,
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
        let keys = core.keys.table();
        let is_named = keys.names_feed(topic) || core.settings.public_prefixes.contains(topic);
        // It is asked for each page, and most feeds need not even be parsed.
        if !is_named && !Feed::may_be_narrowed(topic) {
            return Ok(None);
        }
        let Some((publisher, feed)) = core.settings.publishers.of_feed(topic) else {
            return Ok(None);
        };
        if let Some(viewer) = feed.viewer {
            let key = keys.of_viewer(viewer).ok_or(Refusal::Narrowed)?;
            let mut filter = FeedAccess::of_key(Arc::clone(key)).filter(&publisher.root, &feed);
            // Feeds of one key then share its answers.
            filter.wanted = None;
            return Ok(Some(Self::asked_for(publisher, version, key, filter)));
        }
        Ok(feed.filter().filter(|_| is_named).map(|filter| Self {
            publisher: publisher.id,
            version,
            filter: StreamFilter {
                granted: None,
                wanted: Some(filter),
            },
            account: None,
        }))
    }

    pub(super) fn collection(&self, kind: StreamKind) -> Collection {
        Collection {
            publisher: self.publisher,
            resource: Resource::set(self.version, kind.set()),
            filter: self.filter.for_kind(kind),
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
    let membership = membership_of(core, collection, evidence.asker());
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
            let purpose = wait_after(&last_round, called_at, evidence).await?;
            let began_at = Instant::now();
            let outcome = Box::pin(ask(core, collection, &membership, &open, purpose)).await;
            let ended_at = Instant::now();
            *last_round = match outcome.clone() {
                Ok(head) => LastRound::Answered { ended_at, head },
                Err(reason) => LastRound::Failed {
                    ended_at,
                    took: ended_at - began_at,
                    reason,
                },
            };
            outcome?;
            settle_known(&mut open);
        }
    }
    Ok(members)
}

fn membership_of(core: &Core, collection: &Collection, asker: Asker) -> Arc<Membership> {
    let name = (collection.clone(), asker);
    let mut memberships = core.answers.memberships.lock();
    if let Some(known) = memberships.get(&name) {
        return Arc::clone(known);
    }
    if memberships.len() == memberships.capacity() {
        let is_in_use = |it: &Arc<Membership>| {
            Arc::strong_count(it) > 1 || it.known.lock().values().any(is_worth_keeping)
        };
        memberships.retain(|_, it| is_in_use(it));
    }
    Arc::clone(memberships.entry(name).or_default())
}

fn is_worth_keeping(answer: &MemberAnswer) -> bool {
    answer.asked_at.elapsed() < KEPT_FOR
}

/// Returns the purpose of the next round. Those who were waiting for one that failed share its failure.
async fn wait_after(
    last: &LastRound,
    called_at: Instant,
    evidence: Evidence,
) -> Result<Purpose, Withheld> {
    match (last, evidence) {
        (
            LastRound::Failed {
                ended_at, reason, ..
            },
            _,
        ) if *ended_at >= called_at => {
            return Err(reason.clone());
        }
        // A slow filter must not keep the turns of the others.
        (LastRound::Failed { took, .. }, _) if *took > SLOW => return Ok(Purpose::Retry),
        // A reader that is behind could otherwise never catch up.
        (LastRound::Answered { head, .. }, Evidence::After(position)) if position <= *head => {}
        (LastRound::Answered { ended_at, .. } | LastRound::Failed { ended_at, .. }, _) => {
            sleep_until(*ended_at + LEAST_PAUSE).await
        }
        (LastRound::None, _) => {}
    }
    Ok(evidence.purpose())
}

/// Notes the answers, and returns the position up to which they hold.
async fn ask(
    core: &Core,
    collection: &Collection,
    membership: &Membership,
    own: &[EntityId],
    purpose: Purpose,
) -> Result<Position, Withheld> {
    let mut ids = std::mem::take(&mut *membership.wanted.lock());
    ids.extend(own.iter().cloned());
    let asked_at = Instant::now();
    let head = core.log.head().await;
    let head = head.map_err(|_| Withheld::Unanswered("its store is unavailable".to_owned()))?;
    let access = match collection.account {
        Some((id, _)) => {
            let key = core.keys.table().get(id).cloned();
            FeedAccess::of_key(key.ok_or(Refusal::Revoked)?)
        }
        None => FeedAccess::OF_HUB,
    };
    let api = access.api(core.api(core.client(collection.publisher), purpose));
    let members = find(api.for_grants(), collection, &ids)
        .await
        .map_err(|error| {
            // A refusal of the hub's own account says nothing about a key.
            if access.has_own_account() && error.is_unauthorized() {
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
    Ok(head)
}

/// It has at least those of the ids that are members.
async fn find(
    api: Api<'_>,
    collection: &Collection,
    ids: &HashSet<EntityId>,
) -> Result<HashSet<EntityId>, ApiError> {
    let resource = &collection.resource;
    let is_set = resource.segments.len() == 1;
    let mut members = HashSet::new();
    if is_set && ids.len() > MOST_BY_ID {
        match list_ids(api, resource, collection.filter.clone()).await {
            Err(error) if is_refusal(&error) => {}
            listed => return Ok(listed?.ids.into_iter().collect()),
        }
    }
    let mut parts = vec![Vec::from_iter(ids)];
    while let Some(part) = parts.pop() {
        let mut rest = part.as_slice();
        let batches: Vec<_> = id_batches("id", part.iter().copied()).collect();
        for batch in batches {
            let (asked, later) = rest.split_at(batch.ids);
            rest = later;
            let conditions = collection.filter.iter().cloned().chain([batch.condition]);
            match list_ids(api, resource, conditions).await {
                Ok(listed) => members.extend(listed.ids),
                Err(error) if is_not_found(&error) && !is_set => {}
                Err(error) if !is_refusal(&error) => return Err(error),
                Err(_) if refuses_filter(api, collection).await? => return Ok(HashSet::new()),
                // One odd id, or a URL that is too long, must not cost the others their access.
                Err(_) if asked.len() > 1 => {
                    parts.extend(asked.chunks(asked.len().div_ceil(2)).map(<[_]>::to_vec));
                }
                Err(_) => {}
            }
        }
    }
    if !is_set {
        let absent: Vec<_> = ids.difference(&members).cloned().collect();
        members.extend(linked_after_all(api, resource, absent).await?);
    }
    Ok(members)
}

/// As it does for one that names what only the other kind of Datastream has. A server that refuses
/// everything has said nothing.
async fn refuses_filter(api: Api<'_>, collection: &Collection) -> Result<bool, ApiError> {
    let first_of = |filter| {
        let options = Options::only_ids().filtered(filter).limited_to(1);
        ApiRequest::new(collection.resource.clone(), options)
    };
    api.page(&first_of(None)).await?;
    match api.page(&first_of(collection.filter.clone())).await {
        Err(error) if is_refusal(&error) => Ok(true),
        outcome => outcome.map(|_| false),
    }
}

/// Confirms absences, since a FROST that is starting answers everything with a 404.
async fn linked_after_all(
    api: Api<'_>,
    collection: &Resource,
    absent: Vec<EntityId>,
) -> Result<Vec<EntityId>, ApiError> {
    let mut linked = Vec::new();
    if !absent.is_empty() {
        let first_set = &collection.segments[0].name;
        let options = Options::only_ids().limited_to(1);
        api.page(&ApiRequest::of_set(collection.version, first_set, options))
            .await?;
    }
    for (index, id) in absent.into_iter().enumerate() {
        if index >= ABSENCES_CONFIRMED && linked.is_empty() {
            break;
        }
        let mut entity = collection.clone();
        if let Some(last) = entity.segments.last_mut() {
            last.id = Some(id.clone());
        }
        match api
            .get::<IgnoredAny>(&ApiRequest::new(entity, Options::only_ids()))
            .await
        {
            Ok(_) => linked.push(id),
            Err(error) if is_not_found(&error) || is_refusal(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(linked)
}

fn is_not_found(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused { status, .. } if *status == StatusCode::NOT_FOUND)
}
