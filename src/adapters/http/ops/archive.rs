//! The archive: listed and read by pipeline, tag and format, and pruned.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use jiff::tz::TimeZone;
use serde::Deserialize;
use utoipa::IntoParams;

use super::filters;
use super::paging::{Page, PageParameters, Pager};
use crate::adapters::http::payload::reply_with;
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::Position;
use crate::model::moment::Moment;
use crate::model::upload::DataFormat;
use crate::service::Services;
use crate::service::access::{Administrator, Inspector};
use crate::service::archive::{ArchiveRecord, Pruned, Selection};

/// A misspelt filter would have a prune take everything.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ArchiveQuery {
    pipeline: Option<String>,
    tag: Option<String>,
    #[param(value_type = Option<DataFormat>)]
    format: Option<String>,
    /// A topic's URL. A hosted one takes in those below it.
    topic: Option<String>,
    /// Only what was received before this time, or more than this span ago. Pruning needs it.
    before: Option<String>,
    #[param(ignore)]
    #[serde(rename = "limit")]
    _limit: Option<String>,
    #[param(ignore)]
    #[serde(rename = "after")]
    _after: Option<String>,
}

impl ArchiveQuery {
    fn selection(&self, services: &Services) -> Reply<Selection> {
        let before: Option<Moment> = filters::parse("before", self.before.as_deref())?;
        Ok(Selection {
            pipeline: filters::parse("pipeline", self.pipeline.as_deref())?,
            tag: filters::parse("tag", self.tag.as_deref())?,
            format: filters::parse::<DataFormat>("format", self.format.as_deref())?,
            topic: filters::topic(self.topic.as_deref(), services.settings())?,
            before: before.map(|moment| moment.in_past(&TimeZone::UTC)),
        })
    }
}

/// The uploads and other archived events that the caller may read, oldest first.
#[utoipa::path(
    get,
    path = "/ops/archive",
    operation_id = "list_archive",
    params(ArchiveQuery, PageParameters),
    responses((status = 200, body = Page<ArchiveRecord>), (status = 400)),
)]
pub async fn list(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Query(query): Query<ArchiveQuery>,
    pager: Pager,
) -> Reply<Json<Page<ArchiveRecord>>> {
    let selection = query.selection(&services)?;
    let listing = services
        .archives
        .list(&inspector, &selection, pager.request)
        .await?;
    Ok(Json(pager.page(listing)))
}

/// One archived event, as it was uploaded.
#[utoipa::path(
    get,
    path = "/ops/archive/{position}",
    operation_id = "read_archive",
    params(("position" = i64, Path)),
    responses((status = 200, description = "The bytes, with their content type"), (status = 404)),
)]
pub async fn read(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path(position): Path<Position>,
) -> Reply {
    match services.archives.read(&inspector, position).await? {
        Some(event) => Ok(reply_with(&event)),
        None => Err(Problem::not_found(format!(
            "the archive has nothing at position {position}"
        ))),
    }
}

/// Delete archived events from before a time.
#[utoipa::path(
    delete,
    path = "/ops/archive",
    operation_id = "prune_archive",
    params(ArchiveQuery),
    responses((status = 200, body = Pruned), (status = 400)),
)]
pub async fn prune(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Query(query): Query<ArchiveQuery>,
) -> Reply<Json<Pruned>> {
    let selection = query.selection(&services)?;
    if selection.before.is_none() {
        return Err(Problem::bad(
            "before is required; 0s takes everything so far",
        ));
    }
    Ok(Json(
        services.archives.prune(&administrator, &selection).await?,
    ))
}
