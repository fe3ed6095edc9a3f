//! Decides which entities a view has to ask the publisher for, and what becomes of the answer.
//!
//! A topic's subscribers believe what it was last sent. Of all else they believe what the ledger
//! had when the view last passed its changes on.

use std::collections::BTreeMap;

use super::excerpt::Excerpt;
use super::keys::{Key, KeyRange, KeyRanges, Keying};
use super::ledger::{Entry, POSTPONED, Presence, Revision};
use super::progress::{Start, Unreviewed};
use super::protocol::{Fetched, Filter, Offer, ViewSpec};
use super::scope::{Level, Parent, Scope};
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;
use crate::model::sent::{IfUnsent, SeenEntity, Sent, SentAs, SentKey, Via, may_be_reused};
use crate::model::time::Timestamp;

#[derive(Clone, Debug)]
pub struct Route {
    pub parent: Option<Parent>,
    pub created_at: Timestamp,
    pub start: Start,
}

/// A view's topics that have started.
#[derive(Default)]
pub struct Routes {
    by_hash: BTreeMap<i64, Route>,
    by_parent: BTreeMap<Option<Parent>, Vec<i64>>,
    pub first_start: Option<Timestamp>,
}

impl Routes {
    pub fn add(&mut self, topic: i64, route: Route) {
        self.remove(topic);
        self.first_start = Some(
            self.first_start
                .map_or(route.start.at, |it| it.min(route.start.at)),
        );
        let siblings = self.by_parent.entry(route.parent.clone()).or_default();
        siblings.push(topic);
        self.by_hash.insert(topic, route);
    }

    pub fn remove(&mut self, topic: i64) {
        if let Some(route) = self.by_hash.remove(&topic)
            && let Some(siblings) = self.by_parent.get_mut(&route.parent)
        {
            siblings.retain(|other| *other != topic);
            if siblings.is_empty() {
                self.by_parent.remove(&route.parent);
            }
        }
    }

    pub fn get(&self, topic: i64) -> Option<&Route> {
        self.by_hash.get(&topic)
    }

    pub fn len(&self) -> usize {
        self.by_hash.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// The topics for an entity with these parents.
    pub fn of<'r>(&'r self, parents: &'r [Parent]) -> impl Iterator<Item = i64> + 'r {
        let parents = parents.iter().cloned().map(Some).chain([None]);
        let topics = parents.filter_map(|parent| self.by_parent.get(&parent));
        topics.flatten().copied()
    }
}

/// An entity to ask for.
#[derive(Debug)]
pub struct Wanted {
    pub id: EntityId,
    pub key: Key,
    /// As the ledger has them.
    pub time: Option<Timestamp>,
    pub digest: Option<i64>,
    last_parent: Option<Parent>,
    pub needs: Vec<Need>,
}

/// Why one topic needs an entity.
#[derive(Debug)]
pub struct Need {
    pub topic: i64,
    pub parent: Option<Parent>,
    pub topic_since: Timestamp,
    pub sent: Option<Sent>,
    /// The ledger has the entity under the topic's parent.
    pub is_listed: bool,
    /// It has changed since the view passed, so that the subscribers cannot have it from before.
    pub is_owed: bool,
    /// For a topic that has not been sent it.
    change: Option<Change>,
    /// If what it was sent is wrong, a message has made that up.
    is_from_message: bool,
}

pub struct Review<'r> {
    pub spec: ViewSpec,
    pub routes: &'r Routes,
    pub passed_on: Revision,
    pub unreviewed: &'r Unreviewed,
    pub scope: &'r Scope,
    pub keying: Keying,
    /// For what it changes in the ledger.
    pub revision: Revision,
}

#[derive(Default)]
pub struct Reviewed {
    pub wanted: Vec<Wanted>,
    /// Their digests have to be read first, or a change that follows could go unnoticed.
    pub deferred: KeyRanges,
    /// They wait for those, so that events keep the order of their keys.
    pub behind_deferred: KeyRanges,
    /// A topic was sent an entity that may be gone.
    pub awaits_confirmation: bool,
    /// A new entity has gone missing before it was sent.
    pub has_postponed: bool,
    pub has_changed_ledger: bool,
    /// One that is not wanted.
    pub canary: Option<EntityId>,
}

/// Gives new entries the digests of the messages that brought them, which spares reading those
/// again. A comparison finds a message that was wrong. True if there were any.
pub fn adopt_digests<'s>(excerpt: &mut Excerpt, whole: impl Iterator<Item = &'s Sent>) -> bool {
    let mut has_adopted = false;
    for sent in whole {
        if let SentAs::Event(digests) = sent.state
            && let Some(entry) = excerpt.entries.get_mut(&sent.key.entity)
            && entry.digest.is_none()
            && entry.presence == Presence::Present
            && entry.created == entry.changed
            && entry.time == sent.phenomenon_time
        {
            entry.digest = Some(digests.own);
            has_adopted = true;
        }
    }
    has_adopted
}

impl Review<'_> {
    pub fn of(&self, excerpt: &mut Excerpt, sent: &[Sent]) -> Reviewed {
        let mut by_entity: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for sent in sent {
            if sent.key.query == self.spec.id && self.routes.get(sent.key.topic_hash).is_some() {
                by_entity.entry(&sent.key.entity).or_default().push(sent);
            }
        }
        let mut reviewed = Reviewed::default();
        for entry in excerpt.entries.values_mut() {
            let sent = by_entity.remove(&entry.id).unwrap_or_default();
            let is_settled = sent.is_empty() && entry.changed <= self.passed_on;
            let is_wanted = !is_settled
                && self.unreviewed.keys.contains(entry.key)
                && self.take_entry(entry, &sent, &mut reviewed);
            if !is_wanted && entry.presence == Presence::Present {
                reviewed.canary = Some(entry.id.clone());
            }
        }
        for sent in by_entity.into_values() {
            self.take_unlisted(excerpt, &sent, &mut reviewed);
        }
        reviewed.wanted.sort_by_key(|wanted| wanted.key);
        if let Some(deferred) = reviewed.deferred.span() {
            let before = reviewed
                .wanted
                .partition_point(|it| it.key < deferred.first);
            reviewed.behind_deferred = reviewed.wanted.drain(before..).map(|it| it.key).collect();
        }
        reviewed
    }

    /// True if it is wanted, now or later.
    fn take_entry(&self, entry: &mut Entry, sent: &[&Sent], reviewed: &mut Reviewed) -> bool {
        if entry.is_unconfirmed() {
            if entry.presence == Presence::Claimed
                && entry.kind.is_none()
                && self.unreviewed.heard.contains(entry.key)
            {
                entry.kind = Some(Change::Create);
                reviewed.has_changed_ledger = true;
            }
            reviewed.awaits_confirmation |= sent.iter().any(|it| it.state != SentAs::Delete);
            for revision in [&mut entry.created, &mut entry.changed] {
                if *revision > self.passed_on {
                    *revision = POSTPONED;
                    reviewed.has_changed_ledger = true;
                }
            }
            reviewed.has_postponed |= entry.created == POSTPONED;
            return false;
        }
        let mut topics: Vec<_> = self.routes.of(&entry.parents).collect();
        if entry.presence == Presence::Present && entry.digest.is_none() && !topics.is_empty() {
            reviewed.deferred.add(KeyRange::only(entry.key));
            return true;
        }
        if !entry.former_parents.is_empty() {
            topics.extend(self.routes.of(&entry.former_parents));
        }
        topics.extend(sent.iter().map(|sent| sent.key.topic_hash));
        topics.sort_unstable();
        topics.dedup();
        let needs = topics.into_iter().filter_map(|topic| {
            let sent = sent.iter().find(|sent| sent.key.topic_hash == topic);
            self.need(entry, topic, sent.copied())
        });
        let needs: Vec<_> = needs.collect();
        if needs.is_empty() {
            return false;
        }
        reviewed.wanted.push(Wanted {
            id: entry.id.clone(),
            key: entry.key,
            time: entry.time,
            digest: entry.digest,
            last_parent: entry.former_parents.last().cloned(),
            needs,
        });
        true
    }

    fn need(&self, entry: &Entry, topic: i64, sent: Option<&Sent>) -> Option<Need> {
        let route = self.routes.get(topic)?;
        let is_among =
            |parents: &[Parent]| route.parent.as_ref().is_none_or(|it| parents.contains(it));
        let since = self.passed_on.max(route.start.revision);
        let is_earlier =
            entry.created == entry.changed && route.start.earlier_keys.contains(entry.key);
        let is_owed = entry.changed > since && !is_earlier;
        let is_listed = entry.presence == Presence::Present && is_among(&entry.parents);
        let is_heard = self.unreviewed.heard.contains(entry.key);
        let is_doubted = self.unreviewed.doubted.contains(entry.key);
        let is_unfiltered = self.spec.filter == Filter::None;

        let is_needed = match sent {
            None if is_listed => is_owed,
            None => {
                let was_listed =
                    entry.presence != Presence::Refuted && is_among(&entry.former_parents);
                is_owed && is_unfiltered && was_listed
            }
            Some(Sent {
                state: SentAs::Delete,
                ..
            }) => is_listed && (is_unfiltered || is_owed || is_doubted),
            Some(_) if !is_listed => true,
            Some(sent) => {
                let is_exact = self.spec.is_exact();
                let is_history = matches!(sent.state, SentAs::History { .. });
                let is_message = is_heard && !is_history;
                self.differs(sent, entry)
                    || (is_owed && (is_history || !is_exact))
                    || (!is_exact && (is_doubted || is_message))
            }
        };
        let has_left =
            !is_listed && entry.presence == Presence::Present && is_among(&entry.former_parents);
        let is_refuted_message = entry.presence == Presence::Refuted && entry.kind.is_some();
        let has_changed_alone =
            is_listed && !is_owed && sent.is_some_and(|it| self.differs(it, entry));
        is_needed.then(|| Need {
            is_from_message: (is_heard && !has_left) || is_refuted_message || has_changed_alone,
            topic,
            parent: route.parent.clone(),
            topic_since: route.created_at,
            sent: sent.cloned(),
            is_listed,
            is_owed,
            change: match entry.created > since {
                true => entry.kind,
                false => Some(Change::Update),
            },
        })
    }

    fn differs(&self, sent: &Sent, entry: &Entry) -> bool {
        let stream = entry.parents.first().filter(|_| self.spec.shows_stream);
        let has_moved = stream.is_some_and(|it| Some(it.to_stream()) != sent.stream);
        has_moved || (!self.spec.is_narrower && sent.state.own() != entry.digest)
    }

    /// For an entity that topics were sent, and that the ledger does not have.
    fn take_unlisted(&self, excerpt: &mut Excerpt, sent: &[&Sent], reviewed: &mut Reviewed) {
        let live = sent.iter().filter(|sent| sent.state != SentAs::Delete);
        let mut needs = Vec::new();
        let mut place = None;
        for sent in live {
            let (id, time) = (&sent.key.entity, sent.phenomenon_time);
            let key = self.keying.key_of(id, time);
            let key = key.filter(|key| self.unreviewed.keys.contains(*key));
            let Some((key, route)) = key.zip(self.routes.get(sent.key.topic_hash)) else {
                continue;
            };
            let level = excerpt.level_at(key).unwrap_or(Level::UNSEEN);
            if level >= self.scope.level_of(route.parent.as_ref()) {
                excerpt.entries.insert(id.clone(), self.claim(id, key));
                reviewed.has_changed_ledger = true;
                reviewed.awaits_confirmation = true;
                return;
            }
            // The ledger does not reach there, so only the view's own query can tell.
            if self.unreviewed.doubted.contains(key) {
                place = Some((id, key, time));
                needs.push(Need {
                    topic: sent.key.topic_hash,
                    parent: route.parent.clone(),
                    topic_since: route.created_at,
                    sent: Some((*sent).clone()),
                    is_listed: false,
                    is_owed: false,
                    change: None,
                    is_from_message: self.unreviewed.heard.contains(key),
                });
            }
        }
        reviewed.wanted.extend(place.map(|(id, key, time)| Wanted {
            id: id.clone(),
            key,
            time,
            digest: None,
            last_parent: None,
            needs,
        }));
    }

    fn claim(&self, id: &EntityId, key: Key) -> Entry {
        Entry {
            id: id.clone(),
            key,
            presence: Presence::Claimed,
            time: None,
            digest: None,
            parents: Vec::new(),
            former_parents: Vec::new(),
            created: 0,
            kind: self
                .unreviewed
                .heard
                .contains(key)
                .then_some(Change::Create),
            changed: 0,
            touched: self.revision,
        }
    }
}

impl Need {
    pub fn is_on_topic(&self, fetched: &Fetched) -> bool {
        let pair = self.parent.as_ref().zip(fetched.parents.as_ref());
        pair.is_none_or(|(own, parents)| parents.contains(own))
    }

    /// Whether some subscriber takes the entity to be on the topic.
    pub fn is_believed(&self) -> bool {
        self.sent
            .as_ref()
            .is_some_and(|sent| sent.state != SentAs::Delete)
    }

    pub fn was_sent_a_message(&self) -> bool {
        self.is_from_message
            && matches!(
                self.sent,
                Some(Sent {
                    state: SentAs::Event(_),
                    ..
                })
            )
    }

    /// `None` if the subscribers have this version.
    pub fn version(&self, spec: ViewSpec, wanted: &Wanted, fetched: &Fetched) -> Option<Offer> {
        let stream = fetched.parents.iter().flatten().next();
        let stream = stream.filter(|_| spec.shows_stream).map(Parent::to_stream);
        let mut change = self.change;
        let may_be_another = may_be_reused(&wanted.id, [wanted.time, fetched.time])
            || (self.sent.as_ref()).is_some_and(|it| it.may_be_of_another(fetched.time));
        change.take_if(|it| *it == Change::Update && may_be_another);
        if let Some(sent) = &self.sent {
            let is_same = sent.state.own() == Some(fetched.digests.own) && sent.stream == stream;
            match sent.state {
                SentAs::Delete => change = Some(Change::Create),
                SentAs::History { .. } if is_same && !self.is_owed => return None,
                SentAs::History { .. } => {}
                _ if is_same => return None,
                _ if sent.may_be_of_another(fetched.time) => {}
                _ => change = Some(Change::Update),
            }
        }
        let seen_entity = SeenEntity {
            digests: Some(fetched.digests),
            phenomenon_time: fetched.time,
            stream,
            former_stream: wanted.last_parent.as_ref().map(Parent::to_stream),
            ..self.seen_entity(spec, &fetched.id, change)
        };
        let payload = Some(fetched.payload.clone());
        Some(Offer {
            seen_entity,
            payload,
        })
    }

    /// `None` if the subscribers cannot have the entity.
    pub fn delete(&self, spec: ViewSpec, wanted: &Wanted) -> Option<Offer> {
        let stream = match &self.sent {
            Some(sent) if sent.state == SentAs::Delete => return None,
            Some(sent) => sent.stream.clone(),
            None if self.is_listed => return None,
            None => wanted.last_parent.as_ref().map(Parent::to_stream),
        };
        let seen_entity = SeenEntity {
            phenomenon_time: wanted.time,
            stream: stream.filter(|_| spec.shows_stream),
            ..self.seen_entity(spec, &wanted.id, Some(Change::Delete))
        };
        let payload = None;
        Some(Offer {
            seen_entity,
            payload,
        })
    }

    fn seen_entity(&self, spec: ViewSpec, id: &EntityId, change: Option<Change>) -> SeenEntity {
        SeenEntity {
            key: SentKey {
                query: spec.id,
                entity: id.clone(),
                topic_hash: self.topic,
            },
            digests: None,
            phenomenon_time: None,
            stream: None,
            former_stream: None,
            topic_since: self.topic_since,
            via: Via::Api(self.sent.as_ref().map(|sent| sent.state)),
            if_unsent: IfUnsent::Is(change),
        }
    }
}
