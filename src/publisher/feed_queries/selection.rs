//! The Datastreams that an OData filter selects, as the publisher evaluates it.

use std::collections::BTreeSet;

use http::StatusCode;
use rustc_hash::FxHashSet;

use super::StreamFilter;
use crate::core::Core;
use crate::memory::Charge;
use crate::model::sensorthings::{Entity, EntityId, Stream, StreamKind};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Direction, Expression, Operator, Options, Resource, id_batches};

const IDS_PER_PAGE: usize = 5000;
/// A server whose next links never end must not fill the memory.
const MAX_STREAMS: usize = 2_000_000;

pub struct Selection {
    pub streams: FxHashSet<Stream>,
    pub asked_at: Timestamp,
    kinds: &'static [StreamKind],
    /// Whether the filter fits Datastreams, and not only MultiDatastreams.
    pub fits_datastreams: bool,
    _charge: Charge,
}

/// Whether the publisher has found fault with the query itself.
pub fn is_refusal(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused { status, .. } if *status == StatusCode::BAD_REQUEST)
}

impl Selection {
    #[cfg(test)]
    pub fn of(streams: impl Iterator<Item = Stream>, asked_at: Timestamp) -> Self {
        Self {
            streams: streams.collect(),
            asked_at,
            kinds: &[StreamKind::Datastream],
            fits_datastreams: true,
            _charge: crate::memory::Memory::new(1 << 20, 0).charge(0),
        }
    }

    /// A filter may name what only one kind has, and then selects none of the other. It is an error
    /// if the publisher refuses it for all.
    pub async fn list(
        core: &Core,
        api: Api<'_>,
        layout: Layout,
        filter: &StreamFilter,
    ) -> Result<Self, ApiError> {
        let mut streams = FxHashSet::default();
        let mut asked_at = None;
        let mut refusal = None;
        let mut fits_datastreams = false;
        for &kind in layout.kinds() {
            let set = Resource::set(layout.version, kind.set());
            match list_ids(api, &set, filter.for_kind(kind)).await {
                Ok(listed) => {
                    asked_at.get_or_insert(listed.asked_at);
                    fits_datastreams |= kind == StreamKind::Datastream;
                    streams.extend(listed.streams(kind));
                }
                Err(error) if is_refusal(&error) => {
                    refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        let Some(asked_at) = asked_at else {
            return Err(refusal.unwrap_or(ApiError::NotSensorThings));
        };
        Ok(Self {
            _charge: core.memory.charge(Self::bytes_for(streams.len())),
            streams,
            asked_at,
            kinds: layout.kinds(),
            fits_datastreams,
        })
    }

    /// Those of some Datastreams that a filter selects, without a listing of all that it does. A
    /// filter that the publisher refuses for a kind selects none of it.
    pub async fn among(
        api: Api<'_>,
        layout: Layout,
        filter: &StreamFilter,
        streams: &[Stream],
    ) -> Result<FxHashSet<Stream>, ApiError> {
        let mut selected = FxHashSet::default();
        for (kind, of_ids) in id_conditions(streams) {
            let conditions = filter.for_kind(kind).into_iter().chain([of_ids]);
            match list_ids(api, &Resource::set(layout.version, kind.set()), conditions).await {
                Ok(listed) => selected.extend(listed.streams(kind)),
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(selected)
    }

    /// Whether it would have a Datastream that the filter selects, and that existed at this time.
    pub fn speaks_of(&self, stream: &Stream, existed_at: Timestamp) -> bool {
        existed_at < self.asked_at && self.kinds.contains(&stream.kind)
    }

    pub fn bytes_for(streams: usize) -> usize {
        // Half as much again, for the spare room in a set.
        streams * size_of::<Stream>() * 3 / 2
    }
}

/// Conditions that name the streams, each short enough for a request.
pub(super) fn id_conditions(streams: &[Stream]) -> Vec<(StreamKind, Expression)> {
    let mut conditions = Vec::new();
    for kind in StreamKind::ALL {
        let of_kind = streams.iter().filter(|stream| stream.kind == kind);
        let ids: BTreeSet<_> = of_kind.map(|stream| &stream.id).collect();
        conditions.extend(id_batches("id", ids).map(|batch| (kind, batch.condition)));
    }
    conditions
}

pub struct ListedIds {
    pub ids: FxHashSet<EntityId>,
    pub asked_at: Timestamp,
}

impl ListedIds {
    fn streams(self, kind: StreamKind) -> impl Iterator<Item = Stream> {
        self.ids.into_iter().map(move |id| Stream { kind, id })
    }
}

/// Of all the entities of a collection for which the conditions hold.
pub async fn list_ids(
    api: Api<'_>,
    collection: &Resource,
    conditions: impl IntoIterator<Item = Expression>,
) -> Result<ListedIds, ApiError> {
    let conditions = Vec::from_iter(conditions);
    let mut ids = FxHashSet::default();
    let mut last = None;
    let mut first_asked_at = None;
    loop {
        // A next link skips by number, and would pass over an entity for each that leaves meanwhile.
        let later = last
            .as_ref()
            .map(|id| Expression::compare("id", Operator::Gt, id));
        let options = Options::only_ids()
            .filtered(conditions.iter().cloned().chain(later))
            .ordered_by("id", Direction::Ascending)
            .counted(false)
            .limited_to(IDS_PER_PAGE);
        let page = match api
            .page(&ApiRequest::new(collection.clone(), options))
            .await
        {
            // That says nothing of the filter, and must not pass for an empty list.
            Err(error) if last.is_some() && is_refusal(&error) => Err(ApiError::NotSensorThings),
            outcome => outcome,
        }?;
        let asked_at = *first_asked_at.get_or_insert(page.asked_at);
        let before = ids.len();
        for json in &page.entities {
            let entity = Entity::parse(collection.version, json.get().as_bytes());
            let id = entity
                .and_then(|it| it.id())
                .ok_or(ApiError::NotSensorThings)?;
            ids.insert(id.clone());
            last = Some(id);
        }
        if !page.may_go_on {
            return Ok(ListedIds { ids, asked_at });
        }
        if ids.len() == before {
            return Err(ApiError::Disobedient);
        }
        if ids.len() > MAX_STREAMS {
            return Err(ApiError::TooLarge);
        }
    }
}
