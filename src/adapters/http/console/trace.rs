//! The page that says what became of an event.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::session::SignedIn;
use crate::adapters::http::ops::filters;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::Position;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::trace::{Subject, Trace};

#[derive(Deserialize)]
pub struct Question {
    q: Option<String>,
    subscription: Option<String>,
}

impl Question {
    /// A bare number is a position, though it may well have been meant as an id.
    fn position(&self) -> Option<Position> {
        match Subject::of_text(self.q.as_deref()?) {
            Subject::Position(position) => Some(position),
            Subject::Entity(_) | Subject::Id(_) => None,
        }
    }
}

#[derive(Template)]
#[template(path = "trace.html")]
struct TracePage {
    frame: Frame,
    question: Question,
    /// `None` until something is asked.
    answer: Option<Result<Trace, Problem>>,
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(question): Query<Question>,
) -> Reply {
    let mut answer = None;
    if let Some(text) = question.q.as_deref().filter(|text| !text.trim().is_empty()) {
        let inspector = signed_in.inspector();
        let subscription = filters::parse("subscription", question.subscription.as_deref())?;
        let tracing = services.traces.trace(
            &inspector,
            Subject::of_text(text),
            subscription.map(SubscriptionId),
        );
        answer = Some(tracing.await.map_err(Problem::from));
    }
    render(&TracePage {
        frame: signed_in.frame("Trace"),
        question,
        answer,
    })
}
