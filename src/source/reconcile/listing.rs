//! Asks for a page of a query, and routes its entities to their topics.

use std::sync::Arc;

use super::ids::IDS_PER_PAGE;
use super::members::{Member, Members};
use super::query::{Query, Routing};
use crate::core::Core;
use crate::memory::Charge;
use crate::model::received::Received;
use crate::model::sensorthings::{Digests, Entity, EntityId, Stream};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, MAX_REPLY_BYTES};
use crate::sensorthings::odata::{Direction, Expression, Options};

const ENTITIES_PER_PAGE: usize = 1000;
const MOST_PARENTS: usize = 10_000;
const PHENOMENON_TIME: &str = "phenomenonTime";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Light on the publisher.
    Ids,
    /// Ids and phenomenon times, for an entity that is too large to be read.
    Outline,
    /// In the shape in which the broker would send them.
    Entities,
}

pub struct Item {
    pub id: EntityId,
    pub phenomenon_time: Option<Timestamp>,
    pub topics: Vec<Arc<Member>>,
    /// `None` if it has no topics, or only ids were asked for.
    pub content: Option<Content>,
}

pub struct Content {
    pub payload: Received,
    pub digests: Digests,
    pub stream: Option<Stream>,
}

impl Content {
    /// Its digests never change, so it is rejected once.
    const TOO_LARGE: Self = Self {
        payload: Received::TooLarge {
            size: MAX_REPLY_BYTES,
        },
        digests: Digests { own: 0, whole: 0 },
        stream: None,
    };
}

pub struct Page {
    pub items: Vec<Item>,
    pub next: Option<ApiRequest>,
    /// Some servers give no next link while they can fill `$top`.
    pub is_full: bool,
    pub asked_at: Timestamp,
    _charge: Charge,
}

impl Page {
    pub fn has_more(&self) -> bool {
        self.next.is_some() || self.is_full
    }

    /// `None` if any id is text.
    pub fn numbers(&self) -> Option<Vec<i64>> {
        self.items.iter().map(|item| item.id.number()).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Listing<'l> {
    pub core: &'l Core,
    pub api: Api<'l>,
    pub query: &'l Query,
    pub members: &'l Members,
    pub detail: Detail,
}

impl Listing<'_> {
    /// `options` has the order and the conditions, besides those of the query and its topics.
    pub fn request(self, options: Options) -> ApiRequest {
        let path = &self.query.path;
        let of_members = self.members.condition(self.query.routing);
        let conditions = path.options.filter.clone().into_iter().chain(of_members);
        let options = options.filtered(conditions).counted(false);
        self.shaped(ApiRequest::new(path.resource.clone(), options))
    }

    pub fn by_id(
        self,
        conditions: impl IntoIterator<Item = Expression>,
        direction: Direction,
    ) -> ApiRequest {
        let options = Options::default().filtered(conditions);
        self.request(options.ordered_by("id", direction))
    }

    fn shaped(self, request: ApiRequest) -> ApiRequest {
        let mut shape = self.own_shape();
        if let Some(relation) = self.added_relation() {
            let is_to_many = relation.ends_with('s');
            let mut ids = Options::only_ids();
            ids.top = is_to_many.then_some(MOST_PARENTS);
            shape = shape.expanding(relation, ids);
        }
        request.reshaped(shape.limited_to(self.page_size()))
    }

    fn page_size(self) -> usize {
        match self.detail {
            Detail::Ids => IDS_PER_PAGE,
            Detail::Outline => 1,
            Detail::Entities => ENTITIES_PER_PAGE,
        }
    }

    fn own_shape(self) -> Options {
        match self.detail {
            Detail::Outline if self.query.path.is_observations() => {
                return Options::only_ids().selecting([PHENOMENON_TIME]);
            }
            Detail::Ids | Detail::Outline => return Options::only_ids(),
            Detail::Entities => {}
        }
        let id = (!self.query.selects("id")).then_some("id");
        let time = self.adds_phenomenon_time().then_some(PHENOMENON_TIME);
        let options = self.query.path.options.clone();
        options.selecting(id.into_iter().chain(time))
    }

    fn adds_phenomenon_time(self) -> bool {
        self.query.path.is_observations() && !self.query.selects(PHENOMENON_TIME)
    }

    fn added_relation(self) -> Option<&'static str> {
        let Routing::ByParent(relation) = self.query.routing else {
            return None;
        };
        let is_own = self.detail == Detail::Entities && self.query.expands(relation);
        (!is_own).then_some(relation)
    }

    /// An entity that does not fit into a reply comes as a page of its own, without its payload.
    pub async fn page(self, request: &ApiRequest) -> Result<Page, ApiError> {
        match self.read(request).await {
            Err(ApiError::TooLarge) if self.detail == Detail::Entities => {}
            outcome => return outcome,
        }
        let outline = Self {
            detail: Detail::Outline,
            ..self
        };
        let mut page = outline.read(&outline.shaped(request.clone())).await?;
        page.next = page.next.map(|next| self.shaped(next));
        Ok(page)
    }

    async fn read(self, request: &ApiRequest) -> Result<Page, ApiError> {
        let page = self.api.page(request).await?;
        let bytes: usize = page.entities.iter().map(|json| json.get().len()).sum();
        let charge = self.core.memory.charge(bytes);
        let least_if_full = if page.is_shortened {
            1
        } else {
            self.page_size()
        };
        let is_full = page.entities.len() >= least_if_full;
        let mut items = Vec::with_capacity(page.entities.len());
        for json in page.entities {
            items.push(self.item(json.get()).ok_or(ApiError::NotSensorThings)?);
            tokio::task::consume_budget().await;
        }
        Ok(Page {
            items,
            next: page.next,
            is_full,
            asked_at: page.asked_at,
            _charge: charge,
        })
    }

    fn item(self, json: &str) -> Option<Item> {
        let entity = Entity::parse(self.query.path.version(), json.as_bytes())?;
        let id = entity.id()?;
        let slots = match self.query.routing {
            Routing::ToAll => vec![None],
            Routing::ByOwnId => vec![Some(id.clone())],
            Routing::ByParent(relation) => {
                let parents = entity.related_ids(relation);
                parents.into_iter().map(Some).collect()
            }
        };
        let topics = slots.into_iter().flat_map(|it| self.members.in_slot(it));
        let mut item = Item {
            id,
            phenomenon_time: entity.phenomenon_time(),
            topics: topics.cloned().collect(),
            content: None,
        };
        item.content = match self.detail {
            _ if item.topics.is_empty() => None,
            Detail::Ids => None,
            Detail::Outline => Some(Content::TOO_LARGE),
            Detail::Entities => Some(self.content(entity)),
        };
        Some(item)
    }

    /// Without what was asked for only to route and to order it.
    fn content(self, mut entity: Entity<'_>) -> Content {
        if let Some(relation) = self.added_relation() {
            entity.remove(relation);
        }
        if self.adds_phenomenon_time() {
            entity.remove(PHENOMENON_TIME);
        }
        if !self.query.selects("id") {
            entity.remove(self.query.path.version().id_member());
        }
        Content {
            payload: Received::Whole(entity.to_json()),
            stream: self.query.stream_of(&entity),
            digests: entity.digests(self.query.set()),
        }
    }
}
