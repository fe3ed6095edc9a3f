//! Subscriptions as an operator or their owner sees them, and what these can do to one.

mod actions;
mod advice;
mod audience;
mod backlog;
mod diagnosis;
#[cfg(test)]
mod diagnosis_tests;
mod facts;
mod outcome;
mod record;
mod replay;
mod retry;
mod survey;
mod waiting;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use actions::ask_for_resync;
pub use actions::{Action, Done, Notice};
pub use advice::Offer;
use audience::Audience;
pub use diagnosis::{Concern, Health};
pub use record::{HistoryRecord, SubscriptionRecord};
pub use replay::ReplayPlan;
pub use retry::RetryRisk;
use serde::Serialize;
pub use survey::Survey;
use survey::Surveyor;
use tokio::sync::{Mutex, MutexGuard};
use utoipa::ToSchema;

use super::access::{Grants, Inspector, Manager, Observer};
use super::callback_view::CallbackView;
use super::obstacle::Obstacle;
use super::paging::{Listing, PageRequest};
use super::preview::{EventRecord, PREVIEW_BYTES};
use super::search::{FIRST_ROWS, Search};
use crate::core::Core;
use crate::log::Span;
use crate::model::callback::receiver_of;
use crate::model::event::{Event, Position, Since};
use crate::model::state::Standing;
use crate::model::subscription::{Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::publisher::Sources;
use crate::store::StoreError;
use crate::store::subscriptions::Stored;
pub use crate::store::subscriptions::{SubscriptionFilter, SubscriptionOrder};

const WAIT_FOR_STATUS_TURN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum SubscriptionError {
    #[error("there is no subscription {0}")]
    NotFound(SubscriptionId),
    #[error("no event at position {0} is set aside")]
    NotSetAside(Position),
    #[error("no event of the log is next")]
    NothingWaiting,
    #[error("the hub is still examining its subscriptions; try again shortly")]
    NotSurveyed,
    /// The action makes no sense in the subscription's present state.
    #[error("{0}")]
    NotNow(String),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, ToSchema)]
pub struct SetAsideRecord {
    #[serde(flatten)]
    pub event: EventRecord,
    pub error: String,
    pub set_aside_at: Timestamp,
    /// Whether it is queued for another try.
    pub retrying: bool,
}

/// How a list is picked and sorted, beyond what the store can do.
#[derive(Clone, Copy)]
pub struct Arrangement<'a> {
    pub search: Option<&'a str>,
    pub order: SubscriptionOrder,
    pub only_needing_attention: bool,
}

pub struct StateCount {
    pub state: Standing,
    pub subscriptions: usize,
}

pub struct Subscriptions {
    core: Arc<Core>,
    grants: Arc<Grants>,
    sources: Arc<Sources>,
    surveyor: Arc<Surveyor>,
    /// Anyone can ask for a status, and often. They take turns, which leaves one of the two
    /// connections for reports to the operator.
    status_turn: Mutex<Option<LatestStatus>>,
}

type StatusTurn<'s> = MutexGuard<'s, Option<LatestStatus>>;

/// It also answers those who asked for the same subscription before it began.
struct LatestStatus {
    id: SubscriptionId,
    began: Instant,
    record: Option<SubscriptionRecord>,
}

impl Subscriptions {
    pub(super) fn new(core: &Arc<Core>, sources: &Arc<Sources>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            sources: Arc::clone(sources),
            surveyor: Surveyor::new(core, sources),
            status_turn: Mutex::default(),
        }
    }

    /// Oldest first.
    async fn list(
        &self,
        inspector: &Inspector,
        mut filter: SubscriptionFilter<'_>,
        page: PageRequest,
    ) -> Result<Listing<SubscriptionRecord>, StoreError> {
        filter.owner = inspector.only_of().or(filter.owner);
        let _turn = self.turn_of(inspector).await?;
        self.records(self.view_of(inspector), filter, page, |row| {
            self.audience(inspector, row)
        })
        .await
    }

    /// Unless it is by id, its pages are counted off, so a subscription can move from one to another
    /// between two calls.
    pub async fn list_arranged(
        &self,
        inspector: &Inspector,
        mut filter: SubscriptionFilter<'_>,
        arrangement: Arrangement<'_>,
        page: PageRequest,
    ) -> Result<Listing<SubscriptionRecord>, SubscriptionError> {
        let Arrangement {
            search,
            order,
            only_needing_attention,
        } = arrangement;
        let view = self.view_of(inspector);
        let search = Search::of(search);
        if search.is_none() && order == SubscriptionOrder::Id && !only_needing_attention {
            return Ok(self.list(inspector, filter, page).await?);
        }
        filter.owner = inspector.only_of().or(filter.owner);
        let mut survey = None;
        if only_needing_attention || order == SubscriptionOrder::Lag {
            survey = Some(
                self.surveyor
                    .latest()
                    .await?
                    .ok_or(SubscriptionError::NotSurveyed)?,
            );
        }
        let _turn = self.turn_of(inspector).await?;
        let subscriptions = self.core.store.subscriptions();
        let mut ids = subscriptions.ids(filter, order).await?;
        if let Some(search) = &search {
            let found = self.find(view, filter, search).await?;
            ids.retain(|id| found.contains(id));
        }
        let finding = |id: &SubscriptionId| survey.as_ref()?.findings.get(id);
        if only_needing_attention {
            ids.retain(|id| finding(id).is_some_and(|it| it.needs_attention()));
        }
        if order == SubscriptionOrder::Lag {
            ids.sort_by_cached_key(|id| Reverse(finding(id).map_or(0, |it| it.lag)));
        }
        let ids = match order {
            SubscriptionOrder::Id => {
                let total = Some(ids.len());
                ids.retain(|id| page.after.is_none_or(|after| id.0 > after));
                Listing {
                    total,
                    ..page.cut_by_id(ids, |id| id.0)
                }
            }
            SubscriptionOrder::Lag | SubscriptionOrder::Silence => page.count_off(ids),
        };
        let rows = subscriptions.listed(&ids.items).await?;
        let audience = |row: &Subscription| self.audience(inspector, row);
        let records = record::describe(&self.core, &self.sources, view, rows, audience).await?;
        Ok(ids.with_items(records))
    }

    /// The id that the search names, and those that it finds among the ones that pass the filter.
    async fn find(
        &self,
        view: CallbackView<'_>,
        filter: SubscriptionFilter<'_>,
        search: &Search,
    ) -> Result<HashSet<SubscriptionId>, StoreError> {
        let subscriptions = self.core.store.subscriptions();
        let mut found = HashSet::from_iter(search.subscription());
        let mut paging = FIRST_ROWS;
        while let rows @ [.., last] = subscriptions.urls(filter, paging).await?.as_slice() {
            for row in rows {
                let receiver = receiver_of(view.show(&row.callback, &row.topic));
                if search.finds(&[&row.topic_url, row.topic.as_str(), receiver]) {
                    found.insert(row.id);
                }
            }
            paging.past = Some(last.id.0);
        }
        Ok(found)
    }

    /// `None` while a large hub's first is being made.
    pub async fn survey(&self, _: &Observer) -> Result<Option<Arc<Survey>>, StoreError> {
        self.surveyor.latest().await
    }

    pub async fn show(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
    ) -> Result<SubscriptionRecord, SubscriptionError> {
        let filter = SubscriptionFilter {
            id: Some(id),
            ..SubscriptionFilter::default()
        };
        let mut listing = self.list(inspector, filter, PageRequest::first(1)).await?;
        listing.items.pop().ok_or(SubscriptionError::NotFound(id))
    }

    /// Those that exist, for an operator.
    pub async fn show_many(
        &self,
        observer: &Observer,
        ids: &[SubscriptionId],
    ) -> Result<Vec<SubscriptionRecord>, StoreError> {
        let rows = self.core.store.subscriptions().listed(ids).await?;
        let inspector = Inspector::Observer(observer.clone());
        let audience = |row: &Subscription| self.audience(&inspector, row);
        record::describe(
            &self.core,
            &self.sources,
            self.view_of(&inspector),
            rows,
            audience,
        )
        .await
    }

    fn view_of<'v>(&'v self, inspector: &'v Inspector) -> CallbackView<'v> {
        CallbackView::of(&self.core, &self.grants, inspector)
    }

    fn audience(&self, inspector: &Inspector, subscription: &Subscription) -> Audience {
        let Inspector::Observer(observer) = inspector else {
            return Audience::Owner;
        };
        if observer.may_act() && self.grants.may_show(observer, &subscription.terms.topic) {
            Audience::Operator
        } else {
            Audience::Onlooker
        }
    }

    /// Owners take turns with the status URLs.
    async fn turn_of(&self, inspector: &Inspector) -> Result<Option<StatusTurn<'_>>, StoreError> {
        match inspector {
            Inspector::Observer(_) => Ok(None),
            Inspector::Owner(_) => self.status_turn().await.map(Some),
        }
    }

    async fn status_turn(&self) -> Result<StatusTurn<'_>, StoreError> {
        let turn = tokio::time::timeout(WAIT_FOR_STATUS_TURN, self.status_turn.lock()).await;
        turn.map_err(|_| StoreError::Stalled)
    }

    /// For a status URL. The caller decides who may see it.
    pub(super) async fn record(
        &self,
        id: SubscriptionId,
    ) -> Result<Option<SubscriptionRecord>, StoreError> {
        let asked = Instant::now();
        let mut latest = self.status_turn().await?;
        if let Some(status) = &*latest
            && status.id == id
            && status.began > asked
        {
            return Ok(status.record.clone());
        }
        let began = Instant::now();
        let record = self.read_record(id).await?;
        *latest = Some(LatestStatus {
            id,
            began,
            record: record.clone(),
        });
        Ok(record)
    }

    async fn read_record(
        &self,
        id: SubscriptionId,
    ) -> Result<Option<SubscriptionRecord>, StoreError> {
        let filter = SubscriptionFilter {
            id: Some(id),
            ..SubscriptionFilter::default()
        };
        let view = CallbackView::whole(&self.core);
        let audience = |it: &Subscription| match it.terms.owner() {
            Some(_) => Audience::Owner,
            None => Audience::Subscriber,
        };
        let mut listing = self
            .records(view, filter, PageRequest::first(1), audience)
            .await?;
        Ok(listing.items.pop())
    }

    async fn records(
        &self,
        view: CallbackView<'_>,
        filter: SubscriptionFilter<'_>,
        page: PageRequest,
        audience: impl Fn(&Subscription) -> Audience,
    ) -> Result<Listing<SubscriptionRecord>, StoreError> {
        let subscriptions = self.core.store.subscriptions();
        let rows = subscriptions.list(filter, page.paging()).await?;
        let rows = page.cut_by_id(rows, |row| row.subscription.id.0);
        let rows = rows.counted(subscriptions.count_listed(filter)).await?;
        Ok(Listing {
            items: record::describe(&self.core, &self.sources, view, rows.items, audience).await?,
            next: rows.next,
            total: rows.total,
        })
    }

    /// The states that have any subscriptions, in the order of `Standing`.
    pub async fn count_by_state(&self, _: &Observer) -> Result<Vec<StateCount>, StoreError> {
        let stored = self.core.store.subscriptions().count_by_standing().await?;
        let mut counts = Vec::new();
        for (state, subscriptions) in stored {
            counts.push(StateCount {
                state,
                subscriptions,
            });
        }
        counts.sort_by_key(|count| count.state);
        Ok(counts)
    }

    /// The events that the callback could not take, oldest first.
    pub async fn set_aside(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
        page: PageRequest,
    ) -> Result<Listing<SetAsideRecord>, SubscriptionError> {
        self.load_granted(inspector, id).await?;
        let _turn = self.turn_of(inspector).await?;
        // One byte more than is shown tells whether a payload was cut.
        let payload_bytes = PREVIEW_BYTES + 1;
        let set_aside = self.core.store.set_aside();
        let mut records = Vec::new();
        for row in set_aside.list(id, payload_bytes, page.paging()).await? {
            records.push(SetAsideRecord {
                event: EventRecord::of(&row.event),
                error: row.error,
                set_aside_at: row.at,
                retrying: row.retrying,
            });
        }
        let listing = page.cut_by_id(records, |record| record.event.position.0);
        Ok(listing.counted(set_aside.count(id)).await?)
    }

    pub async fn set_aside_event(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
        position: Position,
    ) -> Result<Event, SubscriptionError> {
        self.load_granted(inspector, id).await?;
        let _turn = self.turn_of(inspector).await?;
        let event = self.core.store.set_aside().get(id, position).await?;
        event.ok_or(SubscriptionError::NotSetAside(position))
    }

    /// The event that is being sent, as its callback gets it.
    pub async fn next_event(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
    ) -> Result<Arc<Event>, SubscriptionError> {
        let stored = self.load_granted(inspector, id).await?;
        let _turn = self.turn_of(inspector).await?;
        if stored.subscription.progress.unsent_history().is_some() {
            return Err(SubscriptionError::NothingWaiting);
        }
        let event = waiting::first(&self.core, &stored.subscription).await?;
        event.ok_or(SubscriptionError::NothingWaiting)
    }

    pub async fn plan_replay(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
        since: Since,
    ) -> Result<ReplayPlan, SubscriptionError> {
        let stored = self.load_granted(inspector, id).await?;
        let _turn = self.turn_of(inspector).await?;
        let start = replay::start(&self.core, &stored.subscription, since).await?;
        Ok(ReplayPlan::of(
            &self.core,
            &stored.subscription,
            start,
            Span::after(start.after),
        )
        .await?)
    }

    pub async fn act(
        &self,
        manager: &Manager,
        id: SubscriptionId,
        action: Action,
    ) -> Result<Done, SubscriptionError> {
        let stored = match (&**manager, action) {
            // It may always stop its own, also while the publisher cannot say what it is granted.
            (Inspector::Owner(_), Action::Pause | Action::Remove(_)) => {
                self.load(manager, id).await?
            }
            _ => self.load_granted(manager, id).await?,
        };
        actions::perform(&self.core, manager, &stored, action).await
    }

    /// To an owner, another's subscription does not exist.
    async fn load(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
    ) -> Result<Stored, SubscriptionError> {
        let stored = self.core.store.subscriptions().get_stored(id).await?;
        let is_visible = |stored: &Stored| {
            let owner = stored.subscription.terms.owner();
            inspector.only_of().is_none_or(|own| owner == Some(own))
        };
        stored
            .filter(is_visible)
            .ok_or(SubscriptionError::NotFound(id))
    }

    async fn load_granted(
        &self,
        inspector: &Inspector,
        id: SubscriptionId,
    ) -> Result<Stored, SubscriptionError> {
        let stored = self.load(inspector, id).await?;
        let topic = &stored.subscription.terms.topic;
        self.grants.admit_whole(inspector.identity(), topic).await?;
        Ok(stored)
    }
}
