//! Who is in alarm on a feed.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::service::Services;

#[derive(Deserialize)]
pub struct Question {
    /// Its key.
    feed: String,
}

#[derive(Deserialize)]
struct Standing {
    event: String,
    since: Timestamp,
    text: String,
}

#[derive(Template)]
#[template(path = "alarms.html")]
struct AlarmsPage {
    frame: Frame,
    topic: String,
    at: Timestamp,
    alarms: Vec<Standing>,
    is_capped: bool,
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(Question { feed }): Query<Question>,
) -> Reply {
    let no_alarm = || Problem::bad("this topic is no feed with an alarm");
    let feed = TopicKey::from_stored(&feed);
    if !services.settings().publishers.has_alarm(&feed) {
        return Err(no_alarm());
    }
    let preview = services.topics.alarms(signed_in.observer(), &feed).await?;
    let notices = preview.alarms.ok_or_else(no_alarm)?;
    render(&AlarmsPage {
        frame: signed_in.frame("Alarms"),
        topic: services.settings().url_of(&feed),
        at: Timestamp::now(),
        alarms: notices
            .iter()
            .filter_map(|it| serde_json::from_str(it.get()).ok())
            .collect(),
        is_capped: preview.alarms_capped,
    })
}
