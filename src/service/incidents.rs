//! What the journal has recorded: lost or refused events, and subscriptions' histories.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::access::{Administrator, Grants, Observer, Refusal};
use super::paging::{Listing, PageRequest};
use crate::core::Core;
use crate::model::incident::IncidentKind;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::store::StoreError;
pub use crate::store::incidents::IncidentFilter;
use crate::store::incidents::StoredIncident;

const SUBSCRIPTIONS_AT_ONCE: usize = 100;

#[derive(Serialize, ToSchema)]
pub struct IncidentRecord {
    pub id: i64,
    pub at: Timestamp,
    pub kind: IncidentKind,
    pub topic: String,
    pub subscription: Option<SubscriptionId>,
    pub detail: String,
    /// For a `missed` incident that the hub repairs: how many events it has fetched so far.
    pub repaired: Option<usize>,
    /// When it was closed, since the hub had checked its time or a replay had delivered its events.
    pub closed_at: Option<Timestamp>,
}

pub struct Incidents {
    core: Arc<Core>,
    grants: Arc<Grants>,
}

impl Incidents {
    pub(super) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
        }
    }

    /// When events were last lost, rejected or possibly missed, unless an operator has seen that or a
    /// resync has made up for it.
    pub async fn unseen_loss_at(&self, _: &Observer) -> Result<Option<Timestamp>, StoreError> {
        let store = &self.core.store;
        let losses = store.incidents().unseen_losses().await?;
        for some in losses.chunks(SUBSCRIPTIONS_AT_ONCE) {
            let ids: Vec<_> = some.iter().filter_map(|(id, _)| *id).collect();
            let rows = store.subscriptions().listed(&ids).await?;
            let is_made_up_for = |id, at| {
                let mut subscriptions = rows.iter().map(|row| &row.subscription);
                subscriptions.any(|it| Some(it.id) == id && it.has_made_up_for(at))
            };
            if let Some((_, at)) = some.iter().find(|(id, at)| !is_made_up_for(*id, *at)) {
                return Ok(Some(*at));
            }
        }
        Ok(None)
    }

    /// The incidents up to a time need no more attention, on any subscription.
    pub async fn acknowledge(
        &self,
        by: &Administrator,
        through: Timestamp,
    ) -> Result<(), StoreError> {
        let through = through.min(Timestamp::now());
        self.core.store.incidents().acknowledge(through).await?;
        self.core
            .journal
            .note_of_hub(&by.sign("an operator marked every incident as seen"));
        Ok(())
    }

    /// Newest first.
    pub async fn list(
        &self,
        observer: &Observer,
        filter: IncidentFilter<'_>,
        page: PageRequest,
    ) -> Result<Listing<IncidentRecord>, StoreError> {
        let incidents = self.core.store.incidents();
        let mut records = Vec::new();
        for StoredIncident { id, mut incident } in incidents.list(filter, page.paging()).await? {
            let may_quote_event = matches!(
                incident.kind,
                IncidentKind::Rejected | IncidentKind::Warning | IncidentKind::Retracted
            );
            if may_quote_event && !self.grants.shows(observer, &incident.topic) {
                incident.detail = Refusal::NotGranted.to_string();
            }
            records.push(IncidentRecord {
                id,
                at: incident.at,
                kind: incident.kind,
                topic: self.core.settings.url_of(&incident.topic),
                subscription: incident.subscription,
                detail: incident.detail,
                repaired: incident.repaired,
                closed_at: incident.closed_at,
            });
        }
        page.cut_by_id(records, |record| record.id)
            .counted(incidents.count(filter))
            .await
    }
}
