//! The queries for a history, and what their answers hold.
//!
//! Each page is asked for by the key of the entity before it. A `$skip`, as in a next link, would
//! pass over an Observation for each earlier one that is deleted meanwhile, and costs the publisher
//! more with every page.
//!
//! A key need not be exact: istSOS sorts by fractions of a second that it does not print. So the
//! condition only leaves out what is sure to be earlier, and the page is cut after the key's own entity.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::observation::Identity;
use super::scope::{Datastreams, Scope};
use crate::model::change::Change;
use crate::model::history::{History, Horizon, Key, Rows, Wanted};
use crate::model::phenomenon_time::PhenomenonTime;
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::odata::{Direction, Expression, Operator, Options};

/// FROST runs a query for each.
const DATASTREAMS_AT_ONCE: usize = 500;
const TIME: &str = "phenomenonTime";

pub struct ListedEntity {
    pub key: Key,
    /// `None` for a Datastream that has no Observation.
    pub payload: Option<String>,
    pub change: Option<Change>,
}

impl ListedEntity {
    pub fn is_delete(&self) -> bool {
        self.change == Some(Change::Delete)
    }
}

struct ObservationPage {
    listed: Vec<ListedEntity>,
    has_more: bool,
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
    pub wanted: Wanted,
    pub horizon: Horizon,
}

impl Listing<'_> {
    /// At most how many Observations there are. `None` from a server that does not count.
    pub async fn count(&self) -> Result<Option<u64>, ApiError> {
        let version = self.scope.version();
        match (self.wanted, &self.scope.datastreams) {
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
    pub async fn after(
        &self,
        key: Option<&Key>,
        size: usize,
    ) -> Result<Vec<ListedEntity>, ApiError> {
        let listed = match (self.wanted, &self.scope.datastreams) {
            (Wanted::From(_), _) if matches!(self.history.rows, Rows::Resync { .. }) => {
                self.by_id_after(key, size).await?
            }
            (Wanted::From(_), _) => self.oldest_after(key, size).await?,
            (Wanted::Latest, Datastreams::One) if key.is_some() => Vec::new(),
            (Wanted::Latest, Datastreams::One) => {
                self.read_observations(self.latest(None)).await?.listed
            }
            (Wanted::Latest, Datastreams::All { .. }) => self.latest_after(key, size).await?,
        };
        // Such a server would send the same page for ever.
        if listed.iter().any(|entry| Some(&entry.key) == key) {
            return Err(ApiError::Disobedient);
        }
        Ok(listed)
    }

    /// The cheapest order for a publisher, and one in which a corrected row keeps its place.
    async fn by_id_after(
        &self,
        key: Option<&Key>,
        size: usize,
    ) -> Result<Vec<ListedEntity>, ApiError> {
        let later = match key {
            Some(Key::Id(id)) => Some(Expression::compare("id", Operator::Gt, id)),
            _ => None,
        };
        let options = self
            .observations(later)
            .ordered_by("id", Direction::Ascending);
        let options = self.shaped(options).counted(false).limited_to(size);
        let mut listed = self.read_observations(options).await?.listed;
        for entry in &mut listed {
            if let Key::Observation(_, id) = &entry.key {
                entry.key = Key::Id(id.clone());
            }
        }
        Ok(listed)
    }

    async fn oldest_after(
        &self,
        key: Option<&Key>,
        size: usize,
    ) -> Result<Vec<ListedEntity>, ApiError> {
        let Some(key @ Key::Observation(time, id)) = key else {
            let options = self.ordered(self.observations(None), Direction::Ascending);
            let options = self.shaped(options).limited_to(size);
            return Ok(self.read_observations(options).await?.listed);
        };
        let from_key = is_not_before(self.scope.version(), *time, id);
        let options = self.ordered(self.observations(from_key), Direction::Ascending);
        let options = self.shaped(options).limited_to(size + 1);
        let is_not_later = |it: &ListedEntity| matches!(&it.key, Key::Observation(other, _) if other.start <= time.start);

        let mut if_deleted = None;
        let mut earlier_first = None;
        let mut skip = 0;
        loop {
            let mut options = options.clone();
            options.skip = (skip > 0).then_some(skip);
            let ObservationPage {
                mut listed,
                has_more,
            } = self.read_observations(options).await?;
            let first = listed.first().map(|it| it.key.clone());
            if first.is_some() && first == earlier_first {
                return Err(ApiError::Disobedient);
            }
            earlier_first = first;
            // The pages overlap, so that what follows the key comes in one answer with it.
            skip += listed.len().saturating_sub(1).max(1);
            let is_alone = listed.len() == 1;
            match listed.iter().position(|it| it.key == *key) {
                Some(place) if place + 1 < listed.len() || !has_more => {
                    return Ok(listed.split_off(place + 1));
                }
                Some(_) if is_alone => if_deleted = None,
                Some(_) => {}
                None => {
                    let may_follow = has_more && listed.last().is_some_and(is_not_later);
                    let first_page = if_deleted.get_or_insert(listed);
                    if !may_follow {
                        return Ok(std::mem::take(first_page));
                    }
                }
            }
        }
    }

    async fn read_observations(&self, options: Options) -> Result<ObservationPage, ApiError> {
        // A key needs these, and the topic's `$select` may leave them out.
        let added: Vec<_> = ["id", TIME]
            .into_iter()
            .filter(|it| !options.selects(it))
            .collect();
        let options = options.selecting(added.iter().copied());
        let request = ApiRequest::new(self.scope.resource.clone(), options);

        let page = self.api.page(&request).await?;
        let has_more = page.may_go_on;
        let mut listed = Vec::new();
        for entity in page.entities {
            let identity = Identity::of(entity.get().as_bytes());
            let (Some(id), Some(time)) = (identity.id, identity.time) else {
                return Err(ApiError::NotSensorThings);
            };
            listed.push(ListedEntity {
                key: Key::Observation(time, id),
                payload: Some(self.without(&added, &entity)?),
                change: Some(Change::Create),
            });
            tokio::task::consume_budget().await;
        }
        Ok(ObservationPage { listed, has_more })
    }

    /// The Datastreams come first, and then the MultiDatastreams.
    async fn latest_after(
        &self,
        key: Option<&Key>,
        size: usize,
    ) -> Result<Vec<ListedEntity>, ApiError> {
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
    ) -> Result<Vec<ListedEntity>, ApiError> {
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
            listed.push(ListedEntity {
                key: key_of(id),
                payload: observations.first().map(|latest| latest.get().to_owned()),
                change: Some(Change::Create),
            });
        }
        Ok(listed)
    }

    fn latest(&self, further_condition: Option<Expression>) -> Options {
        let mut options = self.ordered(self.observations(further_condition), Direction::Descending);
        // istSOS ends a nested filter at its first closing parenthesis.
        let conditions = options.filter.iter().flat_map(Expression::conjuncts);
        options.filter = Expression::all(conditions.cloned());
        self.shaped(options).limited_to(1)
    }

    /// Picks the history's Observations.
    fn observations(&self, further_condition: Option<Expression>) -> Options {
        let time = self.scope.version().phenomenon_time();
        let mut conditions = vec![match self.horizon {
            Horizon::Id(id) => Expression::compare("id", Operator::Le, id),
            // With "le", an interval would be judged by its end.
            Horizon::Time(newest) => {
                Expression::compare(time, Operator::Gt, newest.start).negated()
            }
        }];
        if let Wanted::From(first) = self.wanted
            && first > Timestamp::FIRST_IN_QUERIES
        {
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

/// The condition for an Observation and those that are listed after it, and for few others.
///
/// Version 1 has no names for the ends of a time, and FROST sorts by start, end and id. Against an
/// instant, `ge` and `gt` look at an interval's start, and `le` at its end.
fn is_not_before(version: Version, time: PhenomenonTime, id: &EntityId) -> Option<Expression> {
    if Timestamp::from(time.start) < Timestamp::FIRST_IN_QUERIES {
        return None;
    }
    let name = version.phenomenon_time();
    let mut later = vec![
        Expression::compare(name, Operator::Gt, time.start),
        Expression::compare("id", Operator::Ge, id),
    ];
    if version != Version::V2_0 {
        later.push(Expression::compare(name, Operator::Le, time.end).negated());
    }
    let is_not_earlier = Expression::compare(name, Operator::Ge, time.start);
    Some(Expression::And(vec![is_not_earlier, Expression::Or(later)]))
}
