//! Makes a topic's events flow into the log, and lists the topics.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::access::{Grants, Identity, Observer, Subscriber};
use super::count::EventCount;
use super::feeds::{Feeds, Preview, PreviewError, Shown, Window};
use super::obstacle::Obstacle;
use super::paging::{Listing, PageRequest};
use super::preview::EventRecord;
use super::quotas::{Counted, Quotas, Reservation, Resource};
use super::search::{FIRST_ROWS, Search};
use crate::core::Core;
use crate::log::{Selector, Span};
use crate::model::event::Since;
use crate::model::subscription::Options;
use crate::model::time::Timestamp;
use crate::model::topic::{FEED_PREFIX, TopicKey};
use crate::outbound::Priority;
use crate::outbound::sensorthings::Purpose;
use crate::publisher::Sources;
use crate::publisher::follow::coverage::{self, Coverage};
use crate::sensorthings::feed::Feed;
use crate::sensorthings::follow::{Compared, ServedBy};
use crate::sensorthings::reach::NamedStreams;
use crate::store::StoreError;
use crate::store::topics::{BRIEF_HOLD, ListedTopic, TopicRow, TopicStatus};
use crate::websub::discovery::{Findings, discover};

#[derive(Serialize, ToSchema)]
pub struct TopicRecord {
    pub topic: String,
    pub publisher: Option<String>,
    pub mqtt_topic: Option<String>,
    /// At the broker.
    pub status: TopicStatus,
    pub refusal: Option<String>,
    /// 0 if the broker grants no more, or its messages come so, and else 1. Null without a broker.
    pub qos: Option<u8>,
    /// Why backfill cannot repair this topic's gaps, or null if it can.
    pub backfill_limitation: Option<String>,
    /// Null for a topic that is hosted or pinged.
    pub served_by: Option<ServedBy>,
    /// Every entity that the publisher had stored for it by then is in the log.
    pub checked_through: Option<Timestamp>,
    pub compared: Option<Compared>,
    pub subscriptions: usize,
    /// Events in the last 60 seconds.
    pub events_per_minute: usize,
    /// Whether there were more, since counting stops at 100,000.
    pub events_per_minute_capped: bool,
    pub last_event_age_seconds: Option<u64>,
    /// Whether the caller may read its events.
    pub granted: bool,
    /// Its key, if it is a feed with an alarm.
    #[serde(skip)]
    pub alarm_feed: Option<TopicKey>,
    /// Null too unless it is `granted`.
    pub last_event: Option<EventRecord>,
}

#[derive(Serialize, ToSchema)]
pub struct ReadableFeed {
    pub publisher: String,
    pub url: String,
    /// Whether it has to be read as it is, with no option added.
    pub fixed: bool,
}

pub struct Topics {
    core: Arc<Core>,
    grants: Arc<Grants>,
    sources: Arc<Sources>,
    quotas: Arc<Quotas>,
    findings: Findings,
    feeds: Feeds,
}

impl Topics {
    pub(super) fn new(
        core: &Arc<Core>,
        sources: &Arc<Sources>,
        quotas: &Arc<Quotas>,
        grants: &Arc<Grants>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            sources: Arc::clone(sources),
            quotas: Arc::clone(quotas),
            findings: Findings::default(),
            feeds: Feeds::new(core),
        }
    }

    /// Asks the topic's publisher whether it offers the topic. It changes nothing.
    pub(super) async fn discover(&self, topic_url: &str, topic: &TopicKey) -> Result<(), Obstacle> {
        self.discover_as(Priority::Ordinary, topic_url, topic).await
    }

    async fn discover_as(
        &self,
        priority: Priority,
        topic_url: &str,
        topic: &TopicKey,
    ) -> Result<(), Obstacle> {
        // A feed could otherwise give what the publisher does not offer through this hub.
        if topic.is_feed() {
            let observations = self.feeds.check(topic).await?;
            let url = self.core.settings.url_of(&observations);
            return Box::pin(self.discover_as(priority, &url, &observations)).await;
        }
        if let Some(client) = self.core.publisher_of(topic) {
            discover(
                self.core.api(client, Purpose::Begin),
                &self.findings,
                &self.core.settings.hub_url,
                topic_url,
                topic,
                priority,
            )
            .await?;
        } else if !topic.is_hosted() {
            let reason = "this hub no longer serves the topic's publisher";
            return Err(Obstacle::permanent(reason));
        }
        Ok(())
    }

    /// Returns once the topic's events flow into the log: after discovery, the topic quota and the
    /// broker's SUBACK. They flow for `hold`, and then for as long as a request or a subscription
    /// names the topic.
    pub(super) async fn open(
        &self,
        topic_url: &str,
        topic: &TopicKey,
        hold: Duration,
    ) -> Result<(), Obstacle> {
        self.open_as(Priority::Ordinary, topic_url, topic, hold)
            .await
    }

    pub(super) async fn open_as(
        &self,
        priority: Priority,
        topic_url: &str,
        topic: &TopicKey,
        hold: Duration,
    ) -> Result<(), Obstacle> {
        self.discover_as(priority, topic_url, topic).await?;
        let row = self.want(topic, hold).await?;
        if topic.is_feed() {
            self.sources.open_feed(&row).await?;
        } else if let Some(source) = self.sources.of_topic(topic) {
            source.open_topic(&row).await?;
        } else {
            // A hosted topic has nobody to wait for.
            let topics = self.core.store.topics();
            topics.mark_subscribed(&[row.topic]).await?;
        }
        Ok(())
    }

    /// Stores the topic for its source to find. Only a new topic needs room.
    async fn want(&self, topic: &TopicKey, hold: Duration) -> Result<TopicRow, Obstacle> {
        let topics = self.core.store.topics();
        let known = topics.get(topic).await?;
        let _room = match known {
            Some(_) => Vec::new(),
            None if topic.is_feed() => vec![self.reserve_for_feed().await?],
            None => {
                self.quotas
                    .reserve_for_topic(Resource::Topics, topic)
                    .await?
            }
        };
        if known.is_none()
            && hold <= BRIEF_HOLD
            && let Some(added) = topics.add(topic).await?
        {
            return Ok(added);
        }
        Ok(topics.want(topic, hold).await?)
    }

    async fn reserve_for_feed(&self) -> Result<Reservation, Obstacle> {
        let limit = self.core.settings.limits.feeds;
        let topic_prefix = FEED_PREFIX.to_owned();
        let room = self.quotas.reserve(Counted::Topics { topic_prefix }, limit);
        let reached = || format!("the limit of {limit} feeds is reached (HUB_MAX_FEEDS)");
        room.await?.ok_or_else(|| Obstacle::Permanent(reached()))
    }

    pub async fn preview(
        &self,
        subscriber: &Subscriber,
        feed: &TopicKey,
        window: Window,
    ) -> Result<Preview, PreviewError> {
        let feed = self.grants.admit(subscriber, feed).await?;
        self.discover_as(Priority::Ordinary, "", &feed).await?;
        let mut shown = Shown::AllValues;
        if !self.grants.has_all_observations(subscriber, &feed) {
            shown = Shown::WhatTheFeedCarries;
        }
        self.feeds.preview(&feed, window, shown).await
    }

    /// The preview of a feed with `alarm`, for an operator.
    pub async fn alarms(
        &self,
        observer: &Observer,
        feed: &TopicKey,
    ) -> Result<Preview, PreviewError> {
        // Or an operator could make up a feed that asks the publisher with another key's account.
        if self
            .core
            .store
            .topics()
            .get(feed)
            .await
            .map_err(Obstacle::from)?
            .is_none()
        {
            return Err(Obstacle::permanent("nobody reads that feed now").into());
        }
        self.grants.admit_whole(observer, feed).await?;
        let window = Window {
            offset: 0,
            limit: 1,
            recent: 0,
        };
        self.feeds
            .preview(feed, window, Shown::WhatTheFeedCarries)
            .await
    }

    /// For each publisher, the widest feed that a caller may read, or else those that are granted by name.
    pub fn feeds_for(&self, who: &Identity) -> Vec<ReadableFeed> {
        let settings = &self.core.settings;
        let own = who.key().map_or(&[][..], |key| key.prefixes());
        let mut readable = Vec::new();
        for publisher in settings.publishers.iter().filter(|it| it.has_feeds()) {
            let describe = |feed: &TopicKey, fixed| ReadableFeed {
                publisher: publisher.name.clone(),
                url: settings.url_of(feed),
                fixed,
            };
            let whole = [false, true].map(|granted| {
                Feed {
                    granted,
                    ..Feed::default()
                }
                .key(&publisher.root)
            });
            // Beside `datastreams`, only the second has what the prefixes name.
            let has_more = !NamedStreams::of(own, &publisher.root).is_empty()
                && !self.grants.shows(who, &whole[0]);
            let widest_first = [&whole[usize::from(has_more)], &whole[0]];
            if let Some(feed) = widest_first
                .into_iter()
                .find(|it| self.grants.may_admit(who, it))
            {
                readable.push(describe(feed, false));
            }
            if !self.grants.may_admit(who, &whole[0]) {
                let named = own.iter().chain(&settings.public_prefixes);
                let named = named.filter(|it| Feed::of_key(&publisher.root, it).is_some());
                readable.extend(named.map(|feed| describe(feed, true)));
            }
        }
        readable
    }

    /// By name.
    async fn find(
        &self,
        search: &Search,
        page: PageRequest,
    ) -> Result<Listing<ListedTopic>, StoreError> {
        let topics = self.core.store.topics();
        let mut found = Vec::new();
        let mut paging = FIRST_ROWS;
        while let rows @ [.., (last, _)] = topics.keys(paging).await?.as_slice() {
            let is_found = |topic: &&TopicKey| {
                search.finds(&[&self.core.settings.url_of(topic), topic.as_str()])
            };
            found.extend(rows.iter().map(|(_, key)| key).filter(is_found).cloned());
            paging.past = Some(*last);
        }
        found.sort();
        let found = page.count_off(found);
        let mut items = topics.listed(&found.items).await?;
        items.sort_by(|one, other| one.row.topic.cmp(&other.row.topic));
        Ok(found.with_items(items))
    }

    /// By name.
    pub async fn list(
        &self,
        observer: &Observer,
        search: Option<&str>,
        page: PageRequest,
    ) -> Result<Listing<TopicRecord>, StoreError> {
        let topics = self.core.store.topics();
        // A topic's URL can be spelled otherwise than the list has it.
        let named = search.and_then(|text| self.core.settings.key_of(text.trim()).ok());
        let rows = match Search::of(named.as_ref().map(TopicKey::as_str).or(search)) {
            Some(search) => self.find(&search, page).await?,
            None => {
                let rows = page.cut_by_offset(topics.list(page.paging()).await?);
                rows.counted(topics.count("")).await?
            }
        };
        let minute_ago = Since::Time(Timestamp::now().minus(Duration::from_secs(60)));
        let last_minute = Span::after(self.core.log.cursor_at(Some(minute_ago)).await?);
        let mut items = Vec::new();
        let topics: Vec<_> = rows.items.iter().map(|it| it.row.clone()).collect();
        let coverages = coverage::of_topics(&self.core, &topics).await?;
        for (listed, coverage) in rows.items.into_iter().zip(coverages) {
            let may_read = self.grants.shows(observer, &listed.row.topic);
            let mut record = self.record(listed, coverage, last_minute).await?;
            record.granted = may_read;
            record.last_event.take_if(|_| !may_read);
            items.push(record);
        }
        Ok(Listing {
            items,
            next: rows.next,
            total: rows.total,
        })
    }

    async fn record(
        &self,
        listed: ListedTopic,
        coverage: Coverage,
        last_minute: Span,
    ) -> Result<TopicRecord, StoreError> {
        let core = &self.core;
        let row = listed.row;
        let selector = Selector::of(&row.topic);
        let mut recent = EventCount::default();
        recent.add(&core.log, &selector, last_minute).await?;
        let mut last_event = core.log.last(selector).await?;
        if let Some(stored) = last_event.take() {
            let reader = core.reader(&row.topic, &Options::default());
            last_event = reader.whole(stored).await?;
        }
        let last_event = last_event.as_deref();
        let last_event_age = last_event.map(|event| Timestamp::now().since(event.received_at));

        let publisher = core.settings.publishers.behind(&row.topic);
        let mqtt_topic = publisher.and_then(|publisher| publisher.mqtt_topic(&row.topic));
        Ok(TopicRecord {
            topic: core.settings.url_of(&row.topic),
            publisher: publisher.map(|publisher| publisher.name.clone()),
            mqtt_topic: mqtt_topic.map(str::to_owned),
            backfill_limitation: coverage.limitation,
            served_by: coverage.served_by,
            checked_through: coverage.checked_through,
            compared: coverage.compared,
            qos: mqtt_topic.map(|_| if row.is_at_qos_0 { 0 } else { 1 }),
            status: row.status,
            refusal: row.refusal,
            subscriptions: listed.subscriptions,
            events_per_minute: recent.events,
            events_per_minute_capped: recent.is_capped,
            last_event_age_seconds: last_event_age.map(|age| age.as_secs()),
            granted: true,
            alarm_feed: core
                .settings
                .publishers
                .has_alarm(&row.topic)
                .then(|| row.topic.clone()),
            last_event: last_event.map(EventRecord::of),
        })
    }
}
