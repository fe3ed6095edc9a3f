//! Listing and counting the ids of a whole set, whichever topics they belong to.

use super::ranges::{self, IdRange, IdRanges};
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::outbound::sensorthings::{Api, ApiError, ApiPage, ApiRequest};
use crate::sensorthings::odata::{Direction, Expression, Operator, Options};

pub const IDS_PER_PAGE: usize = 5000;
/// The ids of open transactions are nearly always among this many of the newest.
const NEWEST_IDS: usize = 1000;

pub enum Newest {
    None,
    Text,
    Numbers {
        /// It ends with the highest id.
        listed: IdRange,
        present: IdRanges,
    },
}

pub struct RisingIds {
    pub ids: Vec<i64>,
    pub has_more: bool,
}

#[derive(Clone, Copy)]
pub struct Ids<'i> {
    pub api: Api<'i>,
    pub version: Version,
    pub set: &'i str,
}

impl<'i> Ids<'i> {
    pub fn of_observations(api: Api<'i>, version: Version) -> Self {
        Self {
            api,
            version,
            set: "Observations",
        }
    }

    /// Of those from `lowest` on.
    pub async fn newest(self, lowest: Option<i64>) -> Result<Newest, ApiError> {
        let condition = lowest.map(|id| Expression::compare("id", Operator::Ge, id));
        let page = self
            .page(condition, Direction::Descending, NEWEST_IDS)
            .await?;
        let Some(ids) = self.numbers(&page)? else {
            return Ok(Newest::Text);
        };
        let (Some(&last), Some(&oldest)) = (ids.first(), ids.last()) else {
            return Ok(Newest::None);
        };
        if !ids.is_sorted_by(|a, b| a > b) || lowest.is_some_and(|lowest| oldest < lowest) {
            return Err(ApiError::Disobedient);
        }
        let first = match page.next {
            None if ids.len() < NEWEST_IDS => lowest.unwrap_or(oldest.min(1)),
            _ => oldest,
        };
        Ok(Newest::Numbers {
            listed: IdRange { first, last },
            present: IdRanges::of_ids(ids),
        })
    }

    /// The first of those in the ranges.
    pub async fn rising(self, ranges: &IdRanges) -> Result<RisingIds, ApiError> {
        let condition = ranges::condition(ranges);
        let page = self
            .page(condition, Direction::Ascending, IDS_PER_PAGE)
            .await?;
        let ids = self.numbers(&page)?.ok_or(ApiError::Disobedient)?;
        if !ids.is_sorted_by(|a, b| a < b) || !ids.iter().all(|id| ranges.contains(*id)) {
            return Err(ApiError::Disobedient);
        }
        let has_more = page.next.is_some() || ids.len() >= IDS_PER_PAGE;
        Ok(RisingIds { ids, has_more })
    }

    /// `None` from a server that does not count.
    pub async fn count(self, ranges: &IdRanges) -> Result<Option<u64>, ApiError> {
        let options = Options::default().filtered(ranges::condition(ranges));
        self.api
            .count(ApiRequest::of_set(self.version, self.set, options))
            .await
    }

    async fn page(
        self,
        condition: Option<Expression>,
        direction: Direction,
        size: usize,
    ) -> Result<ApiPage, ApiError> {
        let options = Options::only_ids()
            .filtered(condition)
            .ordered_by("id", direction)
            .counted(false)
            .limited_to(size);
        self.api
            .page(&ApiRequest::of_set(self.version, self.set, options))
            .await
    }

    /// `None` if they are text.
    fn numbers(self, page: &ApiPage) -> Result<Option<Vec<i64>>, ApiError> {
        let mut numbers = Vec::with_capacity(page.entities.len());
        for json in &page.entities {
            let entity = Entity::parse(self.version, json.get().as_bytes());
            match entity.and_then(|entity| entity.id()) {
                Some(EntityId::Number(number)) => numbers.push(number),
                Some(EntityId::Text(_)) => return Ok(None),
                None => return Err(ApiError::NotSensorThings),
            }
        }
        Ok(Some(numbers))
    }
}
