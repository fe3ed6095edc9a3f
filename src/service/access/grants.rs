//! Which topics a caller may reach: `keys::decide`, and the questions that it leaves to the publisher.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::time::timeout;

use super::due::Depth;
use super::proof::{Identity, Sender};
use crate::core::Core;
use crate::feed::{Selection, Viewpoint, find_layout};
use crate::keys::{Party, Refusal, Use, Verdict, decide};
use crate::model::feed::{Layout, Stream, StreamKind};
use crate::model::key::{Key, KeyId, TokenDigest};
use crate::model::sensorthings::Version;
use crate::model::subscription::{SubscriptionKey, Terms};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::service::obstacle::Obstacle;

/// A caller is waiting.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Long enough for the verification that follows a request.
const CONFIRMED_FOR: Duration = Duration::from_secs(3);
/// More Datastreams than this are checked by listing all of the key's.
const MOST_BY_ID: usize = 500;

/// A key, one of its revisions, and a Datastream that the publisher has said to be granted.
type Confirmed = (KeyId, i64, Stream);

pub struct Grants {
    core: Arc<Core>,
    confirmed_at: Mutex<HashMap<Confirmed, Instant>>,
}

impl Grants {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            confirmed_at: Mutex::default(),
        }
    }

    /// Returns where in the log the caller reads what it asks for.
    pub async fn admit(&self, who: &Identity, topic: &TopicKey) -> Result<TopicKey, Obstacle> {
        match decide(&self.core.settings, who.party(), Use::Read, topic)? {
            Verdict::Allowed => {}
            Verdict::Narrowed(feed) => return Ok(feed),
            Verdict::IfGranted(version, stream) => {
                let key = who.key().ok_or(Refusal::NotGranted)?;
                self.confirm(key, version, stream).await?;
            }
        }
        Ok(topic.clone())
    }

    /// For the events of this very topic, of which no narrower one can be had.
    pub async fn admit_whole(&self, who: &Identity, topic: &TopicKey) -> Result<(), Obstacle> {
        if self.admit(who, topic).await? != *topic {
            return Err(Refusal::NotGranted.into());
        }
        Ok(())
    }

    /// For lists, which cannot wait for the publisher, and leave out what only that could allow.
    pub fn shows(&self, who: &Identity, topic: &TopicKey) -> bool {
        decide(&self.core.settings, who.party(), Use::Read, topic) == Ok(Verdict::Allowed)
    }

    pub fn admit_sender(&self, sender: &Sender, topic: &TopicKey) -> Result<(), Refusal> {
        decide(&self.core.settings, sender.party(), Use::Publish, topic).map(drop)
    }

    /// Whether a key, as it is stored now, covers a subscription of its own.
    pub async fn admit_owner(&self, owner: KeyId, topic: &TopicKey) -> Result<(), Obstacle> {
        let keys = self.core.keys.refresh().await?;
        if let Verdict::IfGranted(version, stream) =
            keys.may_go_on(&self.core.settings, owner, topic)?
        {
            let key = keys.get(owner).ok_or(Refusal::Revoked)?;
            self.confirm(key, version, stream).await?;
        }
        Ok(())
    }

    /// The `token_mark` for a subscription that this caller asks the hub to renew.
    pub fn token_mark(&self, who: &Identity, subscription: SubscriptionKey) -> Option<u32> {
        let has_token = matches!(who.party(), Party::Unlimited);
        self.present_mark(subscription).filter(|_| has_token)
    }

    /// Whether a subscription without an owner would be admitted again. Otherwise the hub would go
    /// on renewing it after the operator has closed the hub, or changed its token.
    pub fn admit_again(&self, terms: &Terms) -> Result<(), Refusal> {
        let settings = &self.core.settings;
        let mark = terms.options.token_mark;
        if settings.is_open() || (mark.is_some() && mark == self.present_mark(terms.key)) {
            return Ok(());
        }
        let verdict = decide(settings, Party::Public, Use::Read, &terms.topic);
        verdict.map(drop).map_err(|_| Refusal::OtherToken)
    }

    fn present_mark(&self, subscription: SubscriptionKey) -> Option<u32> {
        let token = self.core.settings.subscribe_token.as_ref()?;
        let TokenDigest(digest) = TokenDigest::of(&[&subscription.0, token.expose()].concat());
        Some(u32::from_be_bytes(*digest.first_chunk()?))
    }

    /// Those of a key's topics that it no longer covers. While the publisher cannot say, they stay.
    pub async fn uncovered(
        &self,
        owner: KeyId,
        topics: Vec<TopicKey>,
        depth: Depth,
    ) -> HashMap<TopicKey, Refusal> {
        let keys = self.core.keys.table();
        let mut uncovered = HashMap::new();
        let mut feeds = Vec::new();
        let mut undecided: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for topic in topics {
            match keys.may_go_on(&self.core.settings, owner, &topic) {
                Err(refusal) => {
                    uncovered.insert(topic, refusal);
                }
                Ok(Verdict::IfGranted(version, stream)) => {
                    undecided.entry(version).or_default().push((topic, stream));
                }
                Ok(_) if self.is_narrowed(&topic) => feeds.push(topic),
                Ok(_) => {}
            }
            tokio::task::consume_budget().await;
        }
        let Some(key) = keys.get(owner).filter(|_| depth == Depth::Publisher) else {
            return uncovered;
        };

        for (version, topics) in undecided {
            let streams: Vec<_> = topics.iter().map(|(_, stream)| stream.clone()).collect();
            let granted = self.granted(key, version, &streams, Purpose::Refresh).await;
            for (topic, stream) in topics {
                let refusal = match &granted {
                    Ok(granted) if !granted.contains(&stream) => Refusal::OtherDatastream(stream),
                    Err(error) if is_login_refused(key, error) => Refusal::LoginRefused,
                    _ => continue,
                };
                uncovered.insert(topic, refusal);
            }
        }
        // A feed goes on with its last listing when it cannot get another.
        if key.login.is_some() && !feeds.is_empty() && self.refuses_login(key).await {
            uncovered.extend(feeds.into_iter().map(|feed| (feed, Refusal::LoginRefused)));
        }
        uncovered
    }

    /// All of the Datastreams that a key is granted.
    pub async fn list(&self, key: &Arc<Key>) -> Result<Selection, ApiError> {
        let api = self.core.api(self.publisher_of(key)?, Purpose::Begin);
        let viewpoint = Viewpoint::of_key(Arc::clone(key));
        let api = viewpoint.api(api);
        let layout = find_layout(api).await?;
        Selection::list(&self.core, api, layout, viewpoint.filter(None).as_deref()).await
    }

    fn is_narrowed(&self, topic: &TopicKey) -> bool {
        let feed = self.core.feed_of(topic);
        feed.is_some_and(|(_, feed)| feed.viewer.is_some())
    }

    async fn refuses_login(&self, key: &Arc<Key>) -> bool {
        let Ok(client) = self.publisher_of(key) else {
            return false;
        };
        let viewpoint = Viewpoint::of_key(Arc::clone(key));
        let api = viewpoint.api(self.core.api(client, Purpose::Refresh));
        find_layout(api)
            .await
            .is_err_and(|error| error.is_unauthorized())
    }

    async fn confirm(
        &self,
        key: &Arc<Key>,
        version: Version,
        stream: Stream,
    ) -> Result<(), Obstacle> {
        let question = (key.id, key.revision, stream.clone());
        let is_recent = |at: &Instant| at.elapsed() < CONFIRMED_FOR;
        if self
            .confirmed_at
            .lock()
            .get(&question)
            .is_some_and(is_recent)
        {
            return Ok(());
        }
        let asking = self.granted(key, version, std::slice::from_ref(&stream), Purpose::Begin);
        let undecided = "the hub cannot find out which Datastreams the key has";
        match timeout(ANSWER_WITHIN, Box::pin(asking)).await {
            Ok(Ok(granted)) if granted.contains(&stream) => {}
            Ok(Ok(_)) => return Err(Refusal::OtherDatastream(stream).into()),
            Ok(Err(error)) if is_login_refused(key, &error) => {
                return Err(Refusal::LoginRefused.into());
            }
            Ok(Err(error)) if error.is_transient() => {
                return Err(Obstacle::Transient(format!("{undecided}: {error}")));
            }
            Ok(Err(error)) => return Err(Obstacle::Permanent(format!("{undecided}: {error}"))),
            Err(_) => return Err(Obstacle::transient(undecided)),
        }
        let mut confirmed_at = self.confirmed_at.lock();
        if confirmed_at.len() == confirmed_at.capacity() {
            confirmed_at.retain(|_, at| is_recent(at));
        }
        confirmed_at.insert(question, Instant::now());
        Ok(())
    }

    /// It has at least those of `streams` that are granted.
    async fn granted(
        &self,
        key: &Arc<Key>,
        version: Version,
        streams: &[Stream],
        purpose: Purpose,
    ) -> Result<FxHashSet<Stream>, ApiError> {
        let viewpoint = Viewpoint::of_key(Arc::clone(key));
        let api = viewpoint.api(self.core.api(self.publisher_of(key)?, purpose));
        let filter = viewpoint.filter(None);
        let layout = Layout {
            version,
            has_multi_datastreams: streams
                .iter()
                .any(|it| it.kind == StreamKind::MultiDatastream),
        };
        if streams.len() <= MOST_BY_ID {
            return Selection::among(api, layout, filter.as_deref(), streams).await;
        }
        Ok(Selection::list(&self.core, api, layout, filter.as_deref())
            .await?
            .streams)
    }

    fn publisher_of(&self, key: &Key) -> Result<&PublisherClient, ApiError> {
        let grant = key
            .definition
            .datastreams
            .as_ref()
            .ok_or(ApiError::KeyWithdrawn)?;
        let mut clients = self.core.publishers.iter();
        let client = clients.find(|client| client.publisher.root.as_str() == grant.publisher);
        Ok(client.ok_or(ApiError::KeyWithdrawn)?)
    }
}

/// A refusal of the hub's own account says nothing about a key.
fn is_login_refused(key: &Key, error: &ApiError) -> bool {
    key.login.is_some() && error.is_unauthorized()
}
