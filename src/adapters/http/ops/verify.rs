//! Comparing the publishers with the log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio::sync::watch;
use utoipa::IntoParams;

use super::filters;
use crate::adapters::http::problem::{Problem, Reply};
use crate::service::Services;
use crate::service::access::Administrator;
use crate::service::verify::{Comparison, OnDifference, Period, VerifyError, VerifyReport};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// Only Observations from this phenomenon time on, in RFC 3339.
    since: Option<String>,
    /// Only Observations before this phenomenon time.
    until: Option<String>,
    /// Also append what differs, for the subscribers.
    #[param(value_type = Option<bool>)]
    repair: Option<String>,
}

/// Compares every subscribed topic with its publisher. Each line of the reply is a report, and the
/// last has `done`. Closing the connection stops it.
#[utoipa::path(
    post,
    path = "/ops/verify",
    params(Selection),
    responses(
        (status = 200, description = "Reports", body = VerifyReport, content_type = "application/jsonl"),
        (status = 400, description = "A parameter is wrong"),
    ),
)]
pub async fn verify(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Query(selection): Query<Selection>,
) -> Reply {
    let period = Period {
        since: filters::parse("since", selection.since.as_deref())?,
        until: filters::parse("until", selection.until.as_deref())?,
    };
    let on_difference = match filters::parse("repair", selection.repair.as_deref())? {
        Some(true) => OnDifference::Repair,
        Some(false) | None => OnDifference::Count,
    };
    let comparisons = &services.comparisons;
    let comparison = match comparisons
        .prepare(&administrator, period, on_difference)
        .await
    {
        Ok(comparison) => comparison,
        Err(error @ VerifyError::EmptyPeriod) => return Err(Problem::bad(error)),
        Err(error @ VerifyError::Busy) => return Err(Problem::unavailable(error)),
        Err(VerifyError::Store(error)) => return Err(error.into()),
    };
    Ok(([(CONTENT_TYPE, "application/jsonl")], reports(comparison)).into_response())
}

fn reports(comparison: Comparison) -> Body {
    let (progress, latest) = watch::channel(VerifyReport::default());
    let running = Some(Box::pin(comparison.run(progress)));
    let reports = stream::unfold(running, move |running| {
        let latest = latest.clone();
        async move {
            let mut running = running?;
            Some(
                match tokio::time::timeout(PROGRESS_EVERY, &mut running).await {
                    Ok(last) => (last, None),
                    Err(_) => (latest.borrow().clone(), Some(running)),
                },
            )
        }
    });
    let line = |report| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(report)));
    Body::from_stream(reports.map(line))
}
