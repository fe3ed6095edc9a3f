//! The pages of keys.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};

use super::confirmation::{Ending, Question};
use super::key_form::KeyForm;
use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::callback::receiver_of;
use crate::model::key::{KeyId, Scope};
use crate::model::time::parse_duration;
use crate::service::Services;
use crate::service::keys::{DEFAULT_OVERLAP, KeyError, KeyRecord};
use crate::service::subscriptions::Done;
use crate::websub::form::Form;

/// What came of the form that was just sent.
#[derive(Default)]
struct Outcome {
    done: Option<Done>,
    /// It is shown this once.
    token: Option<String>,
    /// A form that was refused, to be shown again.
    typed: Option<KeyForm>,
}

impl Outcome {
    fn of(verb: &str, key: KeyRecord) -> Self {
        let mut detail = format!("{verb} key {}, {}", key.id, key.name);
        for warning in &key.warnings {
            detail.push_str(&format!("; {warning}"));
        }
        Self {
            done: Some(Done::ok(detail)),
            token: key.token,
            typed: None,
        }
    }

    fn refused(problem: Problem, typed: Option<KeyForm>) -> Self {
        Self {
            done: Some(Done::failed(problem.text)),
            token: None,
            typed,
        }
    }
}

#[derive(Template)]
#[template(path = "keys.html")]
struct KeysPage {
    frame: Frame,
    outcome: Outcome,
    keys: Vec<KeyRecord>,
    /// `None` for someone who may only look.
    form: Option<KeyForm>,
    publishers: Vec<String>,
}

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage {
    frame: Frame,
    outcome: Outcome,
    /// `None` once it is revoked.
    key: Option<KeyRecord>,
    form: Option<KeyForm>,
    publishers: Vec<String>,
}

pub async fn list(signed_in: SignedIn, State(services): State<Arc<Services>>) -> Reply {
    list_page(&services, &signed_in, Outcome::default()).await
}

pub async fn create(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let typed = KeyForm::read(&form)?;
    let creating = async {
        let administrator = signed_in.administrator()?;
        Ok(services
            .keys
            .create(&administrator, typed.change()?)
            .await?)
    };
    let outcome = match creating.await {
        Ok(key) => Outcome::of("made", key),
        Err(problem) => Outcome::refused(problem, Some(typed)),
    };
    list_page(&services, &signed_in, outcome).await
}

async fn list_page(services: &Services, signed_in: &SignedIn, mut outcome: Outcome) -> Reply {
    let form = outcome.typed.take().unwrap_or_else(KeyForm::for_new_key);
    render(&KeysPage {
        frame: signed_in.frame("Keys"),
        outcome,
        keys: services.keys.list(signed_in.observer()).await?,
        form: signed_in.administrator().is_ok().then_some(form),
        publishers: publisher_names(services),
    })
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
) -> Reply {
    key_page(&services, &signed_in, id, Outcome::default()).await
}

pub async fn act(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let outcome = match question(&services, &signed_in, id, &form).await {
        Ok(Some(question)) if !question.is_answered_by(&form) => {
            return question.ask(&signed_in, &form);
        }
        Ok(answered) => {
            let ending = answered.map_or(0, |it| it.ending.len());
            try_act(&services, &signed_in, id, &form, ending).await
        }
        Err(problem) => Err(problem),
    };
    let outcome = match outcome {
        Ok(outcome) => outcome,
        // After a conflict the form has the key as it is now.
        Err(problem)
            if form.text("action")? == Some("change") && problem.status != StatusCode::CONFLICT =>
        {
            Outcome::refused(problem, Some(KeyForm::read(&form)?))
        }
        Err(problem) => Outcome::refused(problem, None),
    };
    key_page(&services, &signed_in, id, outcome).await
}

/// What to ask before the form is acted on, if anything.
async fn question(
    services: &Services,
    signed_in: &SignedIn,
    id: KeyId,
    form: &Form,
) -> Reply<Option<Question>> {
    let administrator = signed_in.administrator()?;
    let key = services.keys.show(&administrator, id).await?;
    Ok(match form.text("action")?.unwrap_or_default() {
        "change" => {
            let change = KeyForm::read(form)?.change()?;
            let ended = services.keys.ended_by(&administrator, id, change).await?;
            let ending = ended.into_iter().map(|it| Ending {
                id: it.id,
                receiver: receiver_of(it.terms.callback.as_str()).to_owned(),
                topic: it.terms.topic_url,
            });
            let ending = Vec::from_iter(ending);
            (!ending.is_empty()).then(|| Question {
                title: format!("Narrow key {id}, and end {} subscription(s)", ending.len()),
                consequence: format!(
                    "{} would no longer cover these. Their waiting events will not be sent, and widening the key again does not bring them back.",
                    key.name
                ),
                ending,
            })
        }
        "rotate" => {
            let end = match form.text("overlap")? {
                Some("0") => "at once".to_owned(),
                overlap => format!("after {}", overlap.unwrap_or("1d")),
            };
            let consequence = format!("The token that {} has now stops working {end}.", key.name);
            Some(Question::new(format!("Rotate key {id}"), consequence))
        }
        "revoke" => {
            let consequence = format!(
                "{} loses its access, its streams and its {} subscription(s), for good.",
                key.name, key.subscriptions
            );
            Some(Question::new(format!("Revoke key {id}"), consequence))
        }
        _ => None,
    })
}

async fn try_act(
    services: &Services,
    signed_in: &SignedIn,
    id: KeyId,
    form: &Form,
    ending: usize,
) -> Reply<Outcome> {
    let administrator = signed_in.administrator()?;
    let keys = &services.keys;
    match form.text("action")?.unwrap_or_default() {
        "change" => {
            let change = KeyForm::read(form)?.change()?;
            let key = keys.change(&administrator, id, change).await?;
            let mut outcome = Outcome::of("changed", key);
            if let Some(done) = outcome.done.as_mut().filter(|_| ending > 0) {
                done.detail += &format!("; that ends {ending} subscription(s)");
            }
            Ok(outcome)
        }
        "rotate" => {
            let overlap = form.text("overlap")?.map(parse_duration).transpose();
            let overlap = overlap.map_err(Problem::bad)?.unwrap_or(DEFAULT_OVERLAP);
            Ok(Outcome::of(
                "rotated",
                keys.rotate(&administrator, id, overlap).await?,
            ))
        }
        "revoke" => {
            keys.revoke(&administrator, id).await?;
            Ok(Outcome {
                done: Some(Done::ok(format!("revoked key {id}"))),
                ..Outcome::default()
            })
        }
        _ => Err(Problem::bad("there is no such action")),
    }
}

async fn key_page(
    services: &Services,
    signed_in: &SignedIn,
    id: KeyId,
    mut outcome: Outcome,
) -> Reply {
    let key = match services.keys.show(signed_in.observer(), id).await {
        Err(KeyError::NotFound(_)) => None,
        found => Some(found?),
    };
    let typed = outcome.typed.take();
    let form = key
        .as_ref()
        .map(|key| typed.unwrap_or_else(|| KeyForm::of(key)));
    render(&KeyPage {
        frame: signed_in.frame(&format!("Key {id}")),
        outcome,
        key,
        form: form.filter(|_| signed_in.administrator().is_ok()),
        publishers: publisher_names(services),
    })
}

fn publisher_names(services: &Services) -> Vec<String> {
    let publishers = services.settings().publishers.iter();
    let with_datastreams = publishers.filter(|it| it.is_sensorthings);
    with_datastreams.map(|it| it.name.clone()).collect()
}
