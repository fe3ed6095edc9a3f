//! Which topics a caller may reach: `access::decide`, with the publisher's word where that needs it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::due::Depth;
use super::proof::{Identity, Sender};
use crate::access::{Condition, Refusal, Use, Verdict, Withheld, decide};
use crate::core::Core;
use crate::model::history::Wanted;
use crate::model::key::{Admission, Key};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::publisher::admission::{Evidence, confirm, members_among, membership_in};
use crate::publisher::feed_queries::{FeedAccess, Selection, find_layout};
use crate::service::obstacle::Obstacle;

/// A caller is waiting.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub struct Grants {
    core: Arc<Core>,
}

impl Grants {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
        }
    }

    /// Returns where in the log the caller reads what it asks for.
    pub async fn admit(&self, who: &Identity, topic: &TopicKey) -> Result<TopicKey, Obstacle> {
        match decide(&self.core.settings, who.party(), Use::Read, topic)? {
            Verdict::Allowed => {}
            Verdict::Narrowed(feed) => return Ok(feed),
            Verdict::If(condition) => self.confirm(who.key(), topic, &condition).await?,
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

    /// Those of some topics that it would admit whole.
    pub async fn readable(&self, who: &Identity, topics: HashSet<&TopicKey>) -> HashSet<TopicKey> {
        let readable = async |topic: &TopicKey| {
            let admitted = self.admit_whole(who, topic).await;
            admitted.is_ok().then(|| topic.clone())
        };
        let each = join_all(topics.into_iter().map(readable)).await;
        each.into_iter().flatten().collect()
    }

    /// For a feed that the caller may read: whether it may also have those Observations of the feed's
    /// Datastreams that the feed leaves out.
    pub fn has_all_observations(&self, who: &Identity, topic: &TopicKey) -> bool {
        let Some((publisher, feed)) = self.core.settings.publishers.of_feed(topic) else {
            return true;
        };
        let of_all = feed.of_all_observations().key(&publisher.root);
        decide(&self.core.settings, who.party(), Use::Read, &of_all).is_ok()
    }

    /// Asking for the latest Observations again and again would get around `every` and `edge`.
    pub fn admit_history(
        &self,
        who: &Identity,
        topic: &TopicKey,
        wanted: Wanted,
    ) -> Result<(), Refusal> {
        let has_rules = self
            .core
            .feed_of(topic)
            .is_some_and(|(_, feed)| !feed.is_plain() && feed.alarm.is_none());
        if wanted == Wanted::Latest && has_rules && !self.has_all_observations(who, topic) {
            return Err(Refusal::OnlyThisFeed);
        }
        Ok(())
    }

    /// For lists, which cannot wait for the publisher, and leave out what only that could allow.
    pub fn shows(&self, who: &Identity, topic: &TopicKey) -> bool {
        decide(&self.core.settings, who.party(), Use::Read, topic) == Ok(Verdict::Allowed)
    }

    /// The same, but with what only the publisher could refuse.
    pub fn may_show(&self, who: &Identity, topic: &TopicKey) -> bool {
        let verdict = decide(&self.core.settings, who.party(), Use::Read, topic);
        matches!(verdict, Ok(Verdict::Allowed | Verdict::If(_)))
    }

    /// Whether a caller could subscribe to a topic, as far as the hub knows by itself.
    pub fn may_admit(&self, who: &Identity, topic: &TopicKey) -> bool {
        decide(&self.core.settings, who.party(), Use::Read, topic).is_ok()
    }

    pub fn admit_sender(&self, sender: &Sender, topic: &TopicKey) -> Result<(), Refusal> {
        decide(&self.core.settings, sender.party(), Use::Publish, topic).map(drop)
    }

    /// Whether what has admitted a request would still, with the keys as they are stored now.
    pub async fn admit_again(
        &self,
        admission: Admission,
        topic: &TopicKey,
    ) -> Result<(), Obstacle> {
        let keys = match admission {
            Admission::Key(_) => self.core.keys.refresh().await?,
            _ => self.core.keys.table(),
        };
        if let Verdict::If(condition) = keys.may_go_on(&self.core.settings, admission, topic)? {
            let key = admission.key().and_then(|id| keys.get(id));
            self.confirm(key, topic, &condition).await?;
        }
        Ok(())
    }

    async fn confirm(
        &self,
        key: Option<&Arc<Key>>,
        topic: &TopicKey,
        condition: &Condition,
    ) -> Result<(), Obstacle> {
        let asking = confirm(&self.core, key, topic, condition, Evidence::Recent);
        let too_slow = || Withheld::Unanswered("the publisher has not answered in time".to_owned());
        let outcome = timeout(ANSWER_WITHIN, Box::pin(asking)).await;
        Ok(outcome.map_err(|_| too_slow())??)
    }

    /// Those of the topics that are no longer covered. While the publisher cannot say, they stay.
    pub async fn uncovered(
        &self,
        admission: Admission,
        topics: Vec<TopicKey>,
        depth: Depth,
    ) -> HashMap<TopicKey, Refusal> {
        let keys = self.core.keys.table();
        let mut uncovered = HashMap::new();
        let mut feeds = Vec::new();
        let mut conditional = Vec::new();
        for topic in topics {
            match keys.may_go_on(&self.core.settings, admission, &topic) {
                Err(refusal) => {
                    uncovered.insert(topic, refusal);
                }
                Ok(Verdict::If(condition)) => conditional.push((topic, condition)),
                Ok(_) if self.is_narrowed(&topic) => feeds.push(topic),
                Ok(_) => {}
            }
            tokio::task::consume_budget().await;
        }
        if depth == Depth::Key {
            return uncovered;
        }
        let key = admission.key().and_then(|id| keys.get(id));
        uncovered.extend(self.unmet(key, conditional).await);
        // An idle feed would otherwise never learn of it.
        if let Some(key) = key.filter(|key| key.login.is_some() && !feeds.is_empty())
            && self.refuses_login(key).await
        {
            uncovered.extend(feeds.into_iter().map(|feed| (feed, Refusal::LoginRefused)));
        }
        uncovered
    }

    /// Asks about all the entities of one collection together.
    async fn unmet(
        &self,
        key: Option<&Arc<Key>>,
        conditional: Vec<(TopicKey, Condition)>,
    ) -> Vec<(TopicKey, Refusal)> {
        let core = &self.core;
        let mut unmet = Vec::new();
        let mut by_collection: HashMap<_, Vec<_>> = HashMap::new();
        for (topic, condition) in conditional {
            if let Some((collection, id)) = membership_in(core, key, &topic, &condition) {
                by_collection
                    .entry(collection)
                    .or_default()
                    .push((id, topic, condition));
            } else if let Err(Withheld::Refused(refusal)) =
                confirm(core, key, &topic, &condition, Evidence::Routine).await
            {
                unmet.push((topic, refusal));
            }
        }
        for (collection, topics) in by_collection {
            let ids = topics.iter().map(|(id, ..)| id.clone()).collect();
            let members = members_among(core, &collection, ids, Evidence::Routine).await;
            for (id, topic, condition) in topics {
                match &members {
                    Ok(members) if !members.contains(&id) => {
                        unmet.push((topic, condition.refusal()))
                    }
                    Err(Withheld::Refused(refusal)) => unmet.push((topic, refusal.clone())),
                    _ => {}
                }
            }
        }
        unmet
    }

    /// All of the Datastreams that a key is granted.
    pub async fn list(&self, key: &Arc<Key>) -> Result<Selection, ApiError> {
        let client = self.publisher_of(key)?;
        let api = self.core.api(client, Purpose::Begin);
        let access = FeedAccess::of_key(Arc::clone(key));
        let api = access.api(api).for_grants();
        let layout = find_layout(api).await?;
        Selection::list(&self.core, api, layout, &access.datastreams_grant()).await
    }

    fn is_narrowed(&self, topic: &TopicKey) -> bool {
        let feed = self.core.feed_of(topic);
        feed.is_some_and(|(_, feed)| feed.viewer.is_some())
    }

    async fn refuses_login(&self, key: &Arc<Key>) -> bool {
        let Ok(client) = self.publisher_of(key) else {
            return false;
        };
        let access = FeedAccess::of_key(Arc::clone(key));
        let api = access.api(self.core.api(client, Purpose::Refresh));
        find_layout(api)
            .await
            .is_err_and(|error| error.is_unauthorized())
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
