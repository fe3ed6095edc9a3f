//! How much of a callback's URL a caller sees.
//!
//! Its path and query often hold a token, so an operator's key with grants sees only the origin of
//! the callbacks outside them. Its searches run here, over what it sees. A search by the store would
//! confirm guesses at the rest, by its result or by the time that it takes.

use std::collections::HashSet;

use super::access::{Grants, Identity, Inspector};
use crate::access::{self, Party, Use};
use crate::core::Core;
use crate::model::callback::Callback;
use crate::model::key::Key;
use crate::model::request::RequestStatus;
use crate::model::subscription::SubscriptionId;
use crate::model::topic::TopicKey;
use crate::sensorthings::feed::Feed;
use crate::store::requests::RequestRecord;
use crate::store::subscriptions::SubscriptionFilter;
use crate::store::{Paging, StoreError};

const SEARCHED_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
pub struct CallbackView<'v> {
    core: &'v Core,
    /// `None` for a caller that sees every callback whole.
    limits: Option<Limits<'v>>,
}

#[derive(Clone, Copy)]
struct Limits<'v> {
    grants: &'v Grants,
    who: &'v Identity,
    key: &'v Key,
}

impl<'v> CallbackView<'v> {
    /// For a caller that is shown only subscriptions of its own.
    pub fn whole(core: &'v Core) -> Self {
        Self { core, limits: None }
    }

    pub fn of_operator(core: &'v Core, grants: &'v Grants, who: &'v Identity) -> Self {
        let key = who.key().filter(|key| key.is_limited());
        let limits = key.map(|key| Limits { grants, who, key });
        Self { core, limits }
    }

    pub fn of(core: &'v Core, grants: &'v Grants, inspector: &'v Inspector) -> Self {
        match inspector {
            Inspector::Observer(observer) => Self::of_operator(core, grants, observer),
            Inspector::Owner(_) => Self::whole(core),
        }
    }

    /// `topic` is that of the callback's subscription or request.
    pub fn show<'c>(self, callback: &'c Callback, topic: &TopicKey) -> &'c str {
        let Some(Limits { grants, who, key }) = self.limits else {
            return callback.as_str();
        };
        // A public topic's callbacks are not public, and only reading counts such topics as granted.
        let is_own_grant =
            access::decide(&self.core.settings, Party::Key(key), Use::Publish, topic);
        if grants.shows(who, topic) && is_own_grant.is_ok() {
            callback.as_str()
        } else {
            callback.origin()
        }
    }

    /// Whether the caller may learn anything of a topic's events.
    pub fn shows_events(self, topic: &TopicKey) -> bool {
        self.limits.is_none_or(|it| it.grants.shows(it.who, topic))
    }

    /// The search, if the store must not do it.
    pub fn own_search(self, text: Option<&str>) -> Option<Search> {
        let text = text?.trim().to_lowercase();
        (self.limits.is_some() && !text.is_empty()).then_some(Search(text))
    }

    /// The id that the search names, and those that it finds among the ones that pass the filter.
    /// That must have no search of its own.
    pub async fn find_subscriptions(
        self,
        filter: SubscriptionFilter<'_>,
        search: &Search,
    ) -> Result<HashSet<SubscriptionId>, StoreError> {
        let subscriptions = self.core.store.subscriptions();
        let mut found = HashSet::from_iter(search.id());
        let mut paging = Paging {
            past: None,
            limit: SEARCHED_AT_ONCE,
        };
        loop {
            let rows = subscriptions.urls(filter, paging).await?;
            for row in &rows {
                let callback = self.show(&row.callback, &row.topic);
                if search.finds(&row.topic_url, &row.topic, callback) {
                    found.insert(row.id);
                }
                paging.past = Some(row.id.0);
            }
            if rows.len() < SEARCHED_AT_ONCE {
                return Ok(found);
            }
        }
    }

    /// Newest first.
    pub async fn list_requests(
        self,
        status: Option<RequestStatus>,
        search: Option<&str>,
        paging: Paging,
    ) -> Result<Vec<RequestRecord>, StoreError> {
        let Some(search) = self.own_search(search) else {
            return self.read_requests(status, search, paging).await;
        };
        let mut found = Vec::new();
        let mut searched = Paging {
            limit: SEARCHED_AT_ONCE,
            ..paging
        };
        loop {
            let mut rows = self.read_requests(status, None, searched).await?;
            let is_last = rows.len() < SEARCHED_AT_ONCE;
            searched.past = rows.last().map(|row| row.id.0);
            rows.retain(|row| search.finds(&row.topic, &row.topic_key, &row.callback));
            found.extend(rows);
            if is_last || found.len() >= paging.limit {
                found.truncate(paging.limit);
                return Ok(found);
            }
        }
    }

    async fn read_requests(
        self,
        status: Option<RequestStatus>,
        search: Option<&str>,
        paging: Paging,
    ) -> Result<Vec<RequestRecord>, StoreError> {
        let requests = self.core.store.requests();
        let mut rows = requests.list(status, search, paging).await?;
        for row in &mut rows {
            let callback = Callback::from_stored(&row.callback);
            row.callback = self.show(&callback, &row.topic_key).to_owned();
        }
        Ok(rows)
    }
}

/// Finds what the store's search does. Its text is in lower case.
pub struct Search(String);

impl Search {
    fn id(&self) -> Option<SubscriptionId> {
        let number = self.0.trim_start_matches('#').parse();
        number.ok().map(SubscriptionId)
    }

    fn finds(&self, topic_url: &str, topic: &TopicKey, callback: &str) -> bool {
        let text = format!("{topic_url} {topic} {callback}");
        let key = topic.as_str().to_lowercase();
        let mut words = Feed::words_in_key(&self.0);
        let is_feed_with_words =
            topic.is_feed() && words.all(|word| key.contains(&word.to_lowercase()));
        is_feed_with_words || text.to_lowercase().contains(&self.0)
    }
}
