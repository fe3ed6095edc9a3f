//! The queries for a history, and what their answers hold.
//!
//! Each page is asked for by the key of the entity before it. A `$skip`, as in a next link, would
//! pass over an Observation for each earlier one that is deleted meanwhile, and costs the publisher
//! more with every page.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::observation::Identity;
use super::scope::{Datastreams, Scope};
use crate::model::history::{History, Horizon, Key, Wanted};
use crate::model::phenomenon_time::PhenomenonTime;
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};

/// FROST runs a query for each.
const DATASTREAMS_AT_ONCE: usize = 500;
const TIME: &str = "phenomenonTime";

pub struct Listed {
    pub key: Key,
    /// `None` for a Datastream that has no Observation.
    pub payload: Option<String>,
}

#[derive(Deserialize)]
struct Expanded<'j> {
    #[serde(borrow, default, rename = "Observations")]
    observations: Vec<&'j RawValue>,
}

pub struct Listing<'l> {
    pub api: Api<'l>,
    pub scope: &'l Scope,
    pub history: &'l History,
}

impl Listing<'_> {
    /// At most how many Observations there are. `None` from a server that does not count.
    pub async fn count(&self) -> Result<Option<u64>, ApiError> {
        let version = self.scope.version;
        match (self.history.wanted, &self.scope.datastreams) {
            _ if self.scope.is_wider => Ok(None),
            (Wanted::From(_), _) => self.api.count(self.observations(None)).await,
            (Wanted::Latest, Datastreams::One) => Ok(Some(1)),
            (Wanted::Latest, Datastreams::All { .. }) => {
                let datastreams = ApiRequest::new(version, "Datastreams")
                    .filter(self.scope.datastream_filter.as_deref());
                self.api.count(datastreams).await
            }
        }
    }

    /// About `size` entries. There are none only at the end.
    pub async fn after(&self, key: Option<&Key>, size: usize) -> Result<Vec<Listed>, ApiError> {
        let listed = match (self.history.wanted, &self.scope.datastreams) {
            (Wanted::From(_), _) => self.oldest_after(key, size).await?,
            (Wanted::Latest, Datastreams::One) if key.is_some() => Vec::new(),
            (Wanted::Latest, Datastreams::One) => {
                let request = self.observations(None);
                let request = request.with("$orderby", &self.order("desc"));
                self.read_observations(request.top(1)).await?
            }
            (Wanted::Latest, Datastreams::All { .. }) => self.latest_after(key, size).await?,
        };
        // Such a server would send the same page for ever.
        if listed.iter().any(|entry| Some(&entry.key) == key) {
            return Err(ApiError::Disobedient);
        }
        Ok(listed)
    }

    async fn oldest_after(&self, key: Option<&Key>, size: usize) -> Result<Vec<Listed>, ApiError> {
        let mut later = None;
        if let Some(Key::Observation(time, id)) = key {
            later = Some(is_after(self.scope.version, *time, id));
        }
        let request = self
            .observations(later)
            .with("$orderby", &self.order("asc"));
        self.read_observations(request.top(size)).await
    }

    async fn read_observations(&self, request: ApiRequest) -> Result<Vec<Listed>, ApiError> {
        let added = self.added_members();
        let mut select: Vec<&str> = self.scope.select.as_deref().into_iter().collect();
        select.extend(&added);
        let request = request
            .with("$select", &select.join(","))
            .with("$expand", self.scope.expand.as_deref().unwrap_or_default());

        let mut listed = Vec::new();
        for entity in self.api.page(&request).await?.entities {
            let identity = Identity::of(entity.get().as_bytes());
            let (Some(id), Some(time)) = (identity.id, identity.time) else {
                return Err(ApiError::NotSensorThings);
            };
            listed.push(Listed {
                key: Key::Observation(time, id),
                payload: Some(self.without(&added, &entity)?),
            });
            tokio::task::consume_budget().await;
        }
        Ok(listed)
    }

    /// The Datastreams come first, and then the MultiDatastreams.
    async fn latest_after(&self, key: Option<&Key>, size: usize) -> Result<Vec<Listed>, ApiError> {
        let mut last_multi_datastream = None;
        if let Some(Key::MultiDatastream(id)) = key {
            last_multi_datastream = Some(id);
        } else {
            let last = match key {
                Some(Key::Datastream(id)) => Some(id),
                _ => None,
            };
            let listed = self.latest_of("Datastreams", Key::Datastream, last, size);
            let listed = listed.await?;
            if !listed.is_empty() || !self.history.has_multi_datastreams {
                return Ok(listed);
            }
        }
        let set = "MultiDatastreams";
        self.latest_of(set, Key::MultiDatastream, last_multi_datastream, size)
            .await
    }

    async fn latest_of(
        &self,
        set: &str,
        key_of: fn(EntityId) -> Key,
        last: Option<&EntityId>,
        size: usize,
    ) -> Result<Vec<Listed>, ApiError> {
        let later = last.map(|id| format!("id gt {id}"));
        let picked = self.scope.datastream_filter.as_deref();
        let picked = picked.filter(|_| set == "Datastreams");
        let request = ApiRequest::new(self.scope.version, set)
            .filter(later.as_deref().into_iter().chain(picked))
            .with("$select", "id")
            .with("$orderby", "id asc")
            .with("$expand", &self.latest_expansion())
            .top(size.min(DATASTREAMS_AT_ONCE));

        let mut listed = Vec::new();
        for entity in self.api.page(&request).await?.entities {
            let id = Identity::of(entity.get().as_bytes()).id;
            let (Some(id), Ok(Expanded { observations })) =
                (id, serde_json::from_str(entity.get()))
            else {
                return Err(ApiError::NotSensorThings);
            };
            listed.push(Listed {
                key: key_of(id),
                payload: observations.first().map(|latest| latest.get().to_owned()),
            });
        }
        Ok(listed)
    }

    fn latest_expansion(&self) -> String {
        let mut conditions = self.conditions();
        if let Datastreams::All { condition } = &self.scope.datastreams {
            conditions.extend(condition.clone());
        }
        let mut options = vec![
            "$top=1".to_owned(),
            format!("$orderby={}", self.order("desc")),
            format!("$filter=({})", conditions.join(") and (")),
        ];
        if let Some(select) = &self.scope.select {
            options.push(format!("$select={select}"));
        }
        if let Some(expand) = &self.scope.expand {
            options.push(format!("$expand={expand}"));
        }
        format!("Observations({})", options.join(";"))
    }

    fn observations(&self, further_condition: Option<String>) -> ApiRequest {
        let mut conditions = self.conditions();
        conditions.extend(further_condition);
        ApiRequest::new(self.scope.version, &self.scope.resource)
            .filter(conditions.iter().map(String::as_str))
    }

    /// What makes an Observation part of the history. Never empty.
    fn conditions(&self) -> Vec<String> {
        let time = self.scope.version.phenomenon_time();
        let mut conditions = vec![match self.history.horizon {
            Horizon::Id(id) => format!("id le {id}"),
            // With "le", an interval would be judged by its end.
            Horizon::Time(newest) => format!("not ({time} gt {})", newest.start),
        }];
        if let Wanted::From(first) = self.history.wanted {
            conditions.push(format!("{time} ge {first}"));
        }
        conditions.extend(self.scope.filter.clone());
        conditions
    }

    fn order(&self, direction: &str) -> String {
        let time = self.scope.version.phenomenon_time();
        format!("{time} {direction},id {direction}")
    }

    /// What a key needs, and the topic's `$select` leaves out.
    fn added_members(&self) -> Vec<&'static str> {
        let Some(select) = &self.scope.select else {
            return Vec::new();
        };
        let selected: Vec<_> = select.split(',').map(str::trim).collect();
        let mut added = Vec::new();
        if !selected.contains(&"id") && !selected.contains(&"@iot.id") {
            added.push("id");
        }
        if !selected.contains(&TIME) {
            added.push(TIME);
        }
        added
    }

    fn without(&self, added: &[&str], entity: &RawValue) -> Result<String, ApiError> {
        if added.is_empty() {
            return Ok(entity.get().to_owned());
        }
        let version = self.scope.version;
        let entity = Entity::parse(version, entity.get().as_bytes());
        let mut entity = entity.ok_or(ApiError::NotSensorThings)?;
        if added.contains(&"id") {
            entity.remove(version.id_member());
        }
        if added.contains(&TIME) {
            entity.remove(TIME);
        }
        Ok(String::from_utf8_lossy(&entity.to_json()).into_owned())
    }
}

/// The condition for the Observations that are listed after one.
///
/// Version 1 has no names for the ends of a time, and FROST sorts by start, end and id. Against an
/// instant, `ge` and `gt` look at an interval's start, and `le` at its end.
fn is_after(version: Version, time: PhenomenonTime, id: &EntityId) -> String {
    let name = version.phenomenon_time();
    let PhenomenonTime { start, end } = time;
    let at_same_start = if version == Version::V2_0 {
        format!("id gt {id}")
    } else {
        format!("({name} eq {time} and id gt {id}) or not ({name} le {end})")
    };
    format!("{name} ge {start} and ({name} gt {start} or {at_same_start})")
}
