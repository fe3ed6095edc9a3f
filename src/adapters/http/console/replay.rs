//! The page that shows what a replay would send, before it is started.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;

use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::{Position, Since};
use crate::model::moment::Moment;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::subscriptions::{Offer, ReplayPlan, SubscriptionRecord};

/// As it was typed, to be shown again.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReplayForm {
    /// A quick choice, such as `1h`.
    last: String,
    pub at: String,
    /// Minutes east of UTC at that time, which the page's script fills in.
    offset: String,
    pub position: String,
}

impl ReplayForm {
    /// A number is a position only in the field for one, since `1134` may well be meant as a time.
    fn since(&self) -> Reply<Since> {
        let moment = match (self.last.as_str(), self.at.trim(), self.position.trim()) {
            ("", "", "") => return Err(Problem::bad("choose a time, or give a position")),
            ("", "", position) => {
                let after = position
                    .parse()
                    .map_err(|_| Problem::bad("a position is a whole number"))?;
                return Ok(Since::Position(Position(after).max(Position::START)));
            }
            ("", at, "") => at,
            ("", ..) => return Err(Problem::bad("give a time or a position, and not both")),
            (span, ..) => span,
        };
        let minutes: i16 = self.offset.parse().unwrap_or(0);
        let offset = Offset::from_seconds(i32::from(minutes) * 60).map_err(Problem::bad)?;
        let moment: Moment = moment.parse().map_err(Problem::bad)?;
        Ok(Since::Time(moment.in_past(&TimeZone::fixed(offset))))
    }
}

#[derive(Template)]
#[template(path = "replay.html")]
struct ReplayPage {
    frame: Frame,
    record: SubscriptionRecord,
    replay: ReplayForm,
    plan: Result<ReplayPlan, Problem>,
}

pub async fn plan(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(replay): Query<ReplayForm>,
) -> Reply {
    let inspector = signed_in.inspector();
    let subscriptions = &services.subscriptions;
    let record = subscriptions.show(&inspector, id).await?;
    let planning = async {
        Ok(subscriptions
            .plan_replay(&inspector, id, replay.since()?)
            .await?)
    };
    render(&ReplayPage {
        frame: signed_in.frame(&format!("Replay for subscription {id}")),
        record,
        plan: planning.await,
        replay,
    })
}
