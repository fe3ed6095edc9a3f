//! The Datastreams that an OData filter selects, as the publisher evaluates it.

use http::StatusCode;
use rustc_hash::FxHashSet;

use crate::core::Core;
use crate::memory::Charge;
use crate::model::feed::{Layout, Stream, StreamKind, replace_outside_quotes};
use crate::model::sensorthings::Entity;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiPage, ApiRequest};

const IDS_PER_PAGE: usize = 5000;
const MAX_CONDITION_BYTES: usize = 1200;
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

/// The first page of a request with a feed's filter, which is written for Datastreams. A
/// MultiDatastream has several ObservedProperties, and is selected if any of them fits.
pub async fn accepted_filter(
    api: Api<'_>,
    kind: StreamKind,
    filter: Option<&str>,
    request: ApiRequest,
) -> Result<ApiPage, ApiError> {
    let filter = filter.map(|filter| match kind {
        StreamKind::Datastream => filter.to_owned(),
        StreamKind::MultiDatastream => {
            replace_outside_quotes(filter, "ObservedProperty/", "ObservedProperties/")
        }
    });
    api.page(&request.filter(filter.as_deref())).await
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
        filter: Option<&str>,
    ) -> Result<Self, ApiError> {
        let mut streams = FxHashSet::default();
        let mut asked_at = None;
        let mut refusal = None;
        let mut fits_datastreams = false;
        for &kind in layout.kinds() {
            match accepted_filter(api, kind, filter, id_request(layout, kind)).await {
                Ok(page) => {
                    asked_at.get_or_insert(page.asked_at);
                    fits_datastreams |= kind == StreamKind::Datastream;
                    add_all(api, layout, kind, page, &mut streams).await?;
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
        filter: Option<&str>,
        streams: &[Stream],
    ) -> Result<FxHashSet<Stream>, ApiError> {
        let mut selected = FxHashSet::default();
        for (kind, of_ids) in id_conditions(streams) {
            let filter = filter.map_or(of_ids.clone(), |it| format!("({it}) and ({of_ids})"));
            match accepted_filter(api, kind, Some(&filter), id_request(layout, kind)).await {
                Ok(page) => add_all(api, layout, kind, page, &mut selected).await?,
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

fn id_request(layout: Layout, kind: StreamKind) -> ApiRequest {
    ApiRequest::new(layout.version, kind.set())
        .with("$select", "id")
        .with("$orderby", "id asc")
        .with("$count", "false")
        .top(IDS_PER_PAGE)
}

/// Conditions that name the streams, each short enough for a request.
pub(super) fn id_conditions(streams: &[Stream]) -> Vec<(StreamKind, String)> {
    let mut streams: Vec<_> = streams.iter().collect();
    streams.sort();
    let mut conditions: Vec<(StreamKind, String)> = Vec::new();
    for Stream { kind, id } in streams {
        match conditions.last_mut() {
            Some((last_kind, condition))
                if last_kind == kind && condition.len() < MAX_CONDITION_BYTES =>
            {
                condition.push_str(&format!(" or id eq {id}"));
            }
            _ => conditions.push((*kind, format!("id eq {id}"))),
        }
    }
    conditions
}

async fn add_all(
    api: Api<'_>,
    layout: Layout,
    kind: StreamKind,
    mut page: ApiPage,
    streams: &mut FxHashSet<Stream>,
) -> Result<(), ApiError> {
    loop {
        let before = streams.len();
        for json in &page.entities {
            let entity = Entity::parse(layout.version, json.get().as_bytes());
            let id = entity.and_then(|entity| entity.id());
            let id = id.ok_or(ApiError::NotSensorThings)?;
            streams.insert(Stream { kind, id });
        }
        let Some(next) = page.next else {
            return Ok(());
        };
        if streams.len() == before {
            return Err(ApiError::Disobedient);
        }
        if streams.len() > MAX_STREAMS {
            return Err(ApiError::TooLarge);
        }
        page = api.page(&next).await?;
    }
}
