//! The action that a form asks for.

use super::confirmation::{Ending, Question, asked_at};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::{Position, Since};
use crate::model::time::Timestamp;
use crate::service::subscriptions::{Action, Concern, Notice, RetryRisk, SubscriptionRecord};
use crate::websub::form::Form;

pub fn read(form: &Form, notice: Notice) -> Reply<Action> {
    let position = form.parsed("position")?.map(Position);
    Ok(match (form.text("action")?.unwrap_or_default(), position) {
        ("pause", _) => Action::Pause,
        ("resume", _) => Action::Resume,
        ("resync", _) => Action::Resync,
        ("test", _) => Action::Test,
        ("acknowledge", _) => Action::Acknowledge(shown_at(form)?),
        ("skip", _) => Action::Skip(position),
        ("retry", _) => Action::RetrySetAside(position),
        ("discard", _) => Action::DiscardSetAside {
            only: position,
            until: asked_at(form)?,
        },
        ("remove", _) => Action::Remove(notice),
        ("replay", Some(after)) => Action::Replay {
            since: Since::Position(after),
            through: form.parsed("through")?.map(Position),
        },
        _ => return Err(Problem::bad("there is no such action")),
    })
}

/// A click says nothing of what has happened since its page was made.
pub fn shown_at(form: &Form) -> Reply<Timestamp> {
    let millis = form.parsed("shown_at")?;
    Ok(millis.map_or_else(Timestamp::now, Timestamp))
}

/// What to ask first, if the action cannot be undone.
pub fn question(action: Action, records: &[SubscriptionRecord]) -> Option<Question> {
    let set_aside: usize = records.iter().map(|it| it.set_aside).sum();
    let first = records.first()?;
    let receiver = first.receiver();
    let no_copy = format!(
        "{receiver} will never get what is discarded, unless the log still has it for a replay."
    );
    match action {
        Action::DiscardSetAside {
            only: Some(position),
            ..
        } => Some(Question::new(
            format!("Discard the event at position {position}"),
            no_copy,
        )),
        // More may be set aside all the time, so its yes stands for those until then.
        Action::DiscardSetAside { until: None, .. } => Some(Question::new(
            format!("Discard {set_aside} set-aside event(s)"),
            no_copy,
        )),
        Action::RetrySetAside(_) if first.retry_risk == Some(RetryRisk::OlderVersion) => {
            let risk = RetryRisk::OlderVersion.describe();
            Some(Question::new(
                "Retry anyway",
                format!("For at least one of its set-aside events, {risk}."),
            ))
        }
        Action::Resync if first.concerns.contains(&Concern::DeletesHeld) => Some(Question::new(
            "Resync anyway",
            "A resync with marks cannot end while deletes are held, and live events wait for it.",
        )),
        Action::Remove(_) => {
            let waiting: usize = records.iter().map(|it| it.lag).sum();
            let ending = records.iter().map(|it| Ending {
                id: it.id,
                receiver: it.receiver().to_owned(),
                topic: it.topic.clone(),
            });
            Some(Question {
                title: format!("Remove {} subscription(s)", records.len()),
                consequence: format!(
                    "What they have not been sent by then is given up: now {waiting} waiting and {set_aside} set-aside event(s). Only a subscriber can subscribe again."
                ),
                ending: ending.collect(),
            })
        }
        _ => None,
    }
}
