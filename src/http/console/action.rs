//! The action that a form asks for.

use crate::http::problem::{Problem, Reply};
use crate::model::event::{Position, Since};
use crate::service::subscriptions::{Action, Notice};
use crate::websub::form::Form;

pub fn read(form: &Form, notice: Notice) -> Reply<Action> {
    let position = form.parsed("position")?.map(Position);
    Ok(match (form.text("action")?.unwrap_or_default(), position) {
        ("pause", _) => Action::Pause,
        ("resume", _) => Action::Resume,
        ("test", _) => Action::Test,
        ("acknowledge", _) => Action::Acknowledge,
        ("skip", _) => Action::Skip(position),
        ("retry", _) => Action::RetrySetAside(position),
        ("discard", _) => Action::DiscardSetAside(position),
        ("remove", _) => Action::Remove(notice),
        ("replay", Some(after)) => Action::Replay(Since::Position(after)),
        _ => return Err(Problem::bad("there is no such action")),
    })
}
