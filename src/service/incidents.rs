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
    /// When such an incident was closed, since the hub had checked its time.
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

    /// When events were last lost, rejected or possibly missed, unless an operator has seen that.
    pub async fn unseen_loss_at(&self, _: &Observer) -> Result<Option<Timestamp>, StoreError> {
        let incidents = self.core.store.incidents();
        let acknowledged_at = incidents.acknowledged_at().await?;
        Ok(incidents
            .last_loss_at()
            .await?
            .filter(|at| Some(*at) > acknowledged_at))
    }

    /// The incidents so far need no more attention, on any subscription.
    pub async fn acknowledge(&self, by: &Administrator) -> Result<(), StoreError> {
        self.core.store.incidents().acknowledge().await?;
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
