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
use crate::sensorthings::odata::{Direction, Expression, Operator, Options};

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
        let version = self.scope.version();
        match (self.history.wanted, &self.scope.datastreams) {
            _ if self.scope.is_wider => Ok(None),
            (Wanted::From(_), _) => {
                let request = ApiRequest::new(self.scope.resource.clone(), self.observations(None));
                self.api.count(request).await
            }
            (Wanted::Latest, Datastreams::One) => Ok(Some(1)),
            (Wanted::Latest, Datastreams::All { .. }) => {
                let picked = Options::default().filtered(self.scope.datastream_filter.clone());
                let datastreams = ApiRequest::of_set(version, "Datastreams", picked);
                self.api.count(datastreams).await
            }
        }
    }

    /// About `size` entries. There are none only at the end.
    pub async fn after(&self, key: Option<&Key>, size: usize) -> Result<Vec<Listed>, ApiError> {
        let listed = match (self.history.wanted, &self.scope.datastreams) {
            (Wanted::From(_), _) => self.oldest_after(key, size).await?,
            (Wanted::Latest, Datastreams::One) if key.is_some() => Vec::new(),
            (Wanted::Latest, Datastreams::One) => self.read_observations(self.latest(None)).await?,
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
            later = Some(is_after(self.scope.version(), *time, id));
        }
        let options = self.ordered(self.observations(later), Direction::Ascending);
        self.read_observations(self.shaped(options).limited_to(size))
            .await
    }

    async fn read_observations(&self, options: Options) -> Result<Vec<Listed>, ApiError> {
        // A key needs these, and the topic's `$select` may leave them out.
        let added: Vec<_> = ["id", TIME]
            .into_iter()
            .filter(|it| !options.selects(it))
            .collect();
        let options = options.selecting(added.iter().copied());
        let request = ApiRequest::new(self.scope.resource.clone(), options);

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
        let later = last.map(|id| Expression::compare("id", Operator::Gt, id));
        let picked = self.scope.datastream_filter.clone();
        let picked = picked.filter(|_| set == "Datastreams");
        let condition = match &self.scope.datastreams {
            Datastreams::All { condition } => condition.clone(),
            Datastreams::One => None,
        };
        let options = Options::only_ids()
            .filtered(later.into_iter().chain(picked))
            .ordered_by("id", Direction::Ascending)
            .expanding("Observations", self.latest(condition))
            .limited_to(size.min(DATASTREAMS_AT_ONCE));
        let request = ApiRequest::of_set(self.scope.version(), set, options);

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

    fn latest(&self, further_condition: Option<Expression>) -> Options {
        let options = self.ordered(self.observations(further_condition), Direction::Descending);
        self.shaped(options).limited_to(1)
    }

    /// Picks the history's Observations.
    fn observations(&self, further_condition: Option<Expression>) -> Options {
        let time = self.scope.version().phenomenon_time();
        let mut conditions = vec![match self.history.horizon {
            Horizon::Id(id) => Expression::compare("id", Operator::Le, id),
            // With "le", an interval would be judged by its end.
            Horizon::Time(newest) => {
                Expression::compare(time, Operator::Gt, newest.start).negated()
            }
        }];
        if let Wanted::From(first) = self.history.wanted {
            conditions.push(Expression::compare(time, Operator::Ge, first));
        }
        conditions.extend(self.scope.options.filter.clone());
        conditions.extend(further_condition);
        Options::default().filtered(conditions)
    }

    fn ordered(&self, options: Options, direction: Direction) -> Options {
        let time = self.scope.version().phenomenon_time();
        options
            .ordered_by(time, direction)
            .ordered_by("id", direction)
    }

    fn shaped(&self, options: Options) -> Options {
        Options {
            select: self.scope.options.select.clone(),
            expand: self.scope.options.expand.clone(),
            ..options
        }
    }

    fn without(&self, added: &[&str], entity: &RawValue) -> Result<String, ApiError> {
        if added.is_empty() {
            return Ok(entity.get().to_owned());
        }
        let version = self.scope.version();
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
fn is_after(version: Version, time: PhenomenonTime, id: &EntityId) -> Expression {
    let name = version.phenomenon_time();
    let has_higher_id = Expression::compare("id", Operator::Gt, id);
    let mut later = vec![Expression::compare(name, Operator::Gt, time.start)];
    if version == Version::V2_0 {
        later.push(has_higher_id);
    } else {
        let has_same_time = Expression::compare(name, Operator::Eq, time);
        later.push(Expression::And(vec![has_same_time, has_higher_id]).grouped());
        later.push(Expression::compare(name, Operator::Le, time.end).negated());
    }
    let is_not_earlier = Expression::compare(name, Operator::Ge, time.start);
    Expression::And(vec![is_not_earlier, Expression::Or(later)])
}
