//! Reads Datastreams' stored Observations for a feed's rules.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::selection::id_conditions;
use crate::model::sensorthings::{Entity, Stream};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Direction, Expression, Operator, Options};

/// Enough to look past a failed reading, and to have a value before the latest.
const LATEST_READ: usize = 4;
const TIME: &str = "phenomenonTime";

fn newest_first(layout: Layout) -> Options {
    let options = layout.options().ordered_by(TIME, Direction::Descending);
    options.ordered_by("id", Direction::Descending)
}

/// A server that refuses the query leaves the rules with what the log has.
fn or_nothing<T: Default>(answer: Result<T, ApiError>) -> Result<T, ApiError> {
    match answer {
        Err(error) if !error.is_transient() => Ok(T::default()),
        answer => answer,
    }
}

fn bytes_of(json: &RawValue) -> Bytes {
    json.get().to_owned().into()
}

/// The last few of each, newest first.
pub async fn latest(
    api: Api<'_>,
    layout: Layout,
    streams: &[Stream],
) -> Result<HashMap<Stream, Vec<Bytes>>, ApiError> {
    let mut found = HashMap::new();
    for (kind, condition) in id_conditions(streams) {
        let options = Options::only_ids()
            .filtered([condition])
            .expanding("Observations", newest_first(layout).limited_to(LATEST_READ))
            .ordered_by("id", Direction::Ascending)
            .counted(false)
            .limited_to(streams.len());
        let mut next = Some(ApiRequest::of_set(layout.version, kind.set(), options));
        while let Some(request) = next.take() {
            let Some(page) = or_nothing(api.page(&request).await.map(Some))? else {
                break;
            };
            let before = found.len();
            found.extend(page.entities.iter().filter_map(|json| {
                let entity = Entity::parse(layout.version, json.get().as_bytes())?;
                let observations: Vec<&RawValue> =
                    serde_json::from_str(entity.member("Observations")?).ok()?;
                let stream = Stream {
                    kind,
                    id: entity.id()?,
                };
                Some((stream, observations.into_iter().map(bytes_of).collect()))
            }));
            next = page.next.filter(|_| found.len() > before);
        }
    }
    Ok(found)
}

/// Up to `count` that start no later than a time, newest first. Fewer only if there are no more.
pub async fn until(
    api: Api<'_>,
    layout: Layout,
    stream: &Stream,
    time: Timestamp,
    count: usize,
) -> Result<Vec<Bytes>, ApiError> {
    let of_stream = Expression::compare(
        &format!("{}/id", stream.kind.relation()),
        Operator::Eq,
        &stream.id,
    );
    // With "le", an interval would be judged by its end. Some servers print fewer digits than they have.
    let bound = time
        .plus(std::time::Duration::from_secs(1))
        .max(Timestamp::FIRST_IN_QUERIES);
    let is_not_later = Expression::compare(TIME, Operator::Gt, bound).negated();
    let options = newest_first(layout)
        .filtered([of_stream, is_not_later])
        .counted(false)
        .limited_to(count);
    let mut next = Some(ApiRequest::of_set(layout.version, "Observations", options));
    let mut found = Vec::new();
    while let Some(request) = next.take().filter(|_| found.len() < count) {
        if let Some(page) = or_nothing(api.page(&request).await.map(Some))? {
            found.extend(page.entities.iter().map(|json| bytes_of(json)));
            next = page.next.filter(|_| !page.entities.is_empty());
        }
    }
    found.truncate(count);
    Ok(found)
}
