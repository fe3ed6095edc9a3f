//! What the journal has recorded: lost or refused events, and subscriptions' histories.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::access::Operator;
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
}

impl Incidents {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
        }
    }

    /// Newest first.
    pub async fn list(
        &self,
        _: &Operator,
        filter: IncidentFilter<'_>,
        page: PageRequest,
    ) -> Result<Listing<IncidentRecord>, StoreError> {
        let incidents = self.core.store.incidents();
        let mut records = Vec::new();
        for StoredIncident { id, incident } in incidents.list(filter, page.paging()).await? {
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
        Ok(page.cut_by_id(records, |record| record.id))
    }
}
