//! The page that stands between a form and what cannot be undone.

use askama::Template;
use sha2::{Digest, Sha256};

use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::Reply;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::websub::form::Form;

const CONFIRMED: &str = "confirmed";
const ASKED_AT: &str = "asked_at";
const MOST_LISTED: usize = 50;

pub struct Question {
    /// It is also on the button.
    pub title: String,
    pub consequence: String,
    pub ending: Vec<Ending>,
}

/// A subscription that would end.
pub struct Ending {
    pub id: SubscriptionId,
    pub receiver: String,
    pub topic: String,
}

#[derive(Template)]
#[template(path = "confirmation.html")]
struct ConfirmationPage {
    frame: Frame,
    question: Question,
    is_asked_again: bool,
    /// Those of the form, to be sent again.
    fields: Vec<(String, String)>,
}

/// When the question was put that a form answers.
pub fn asked_at(form: &Form) -> Reply<Option<Timestamp>> {
    Ok(form.parsed(ASKED_AT)?.map(Timestamp))
}

impl Question {
    pub fn new(title: impl ToString, consequence: impl ToString) -> Self {
        Self {
            title: title.to_string(),
            consequence: consequence.to_string(),
            ending: Vec::new(),
        }
    }

    /// A yes stands only for what its page has shown.
    pub fn is_answered_by(&self, form: &Form) -> bool {
        let digest = self.digest();
        form.all(CONFIRMED).any(|it| it == digest.as_bytes())
    }

    fn digest(&self) -> String {
        let mut ids = Vec::from_iter(self.ending.iter().map(|it| it.id));
        ids.sort();
        hex::encode(Sha256::digest(format!("{}{ids:?}", self.title)))
    }

    pub fn ask(self, signed_in: &SignedIn, form: &Form) -> Reply {
        let frame = signed_in.frame(&format!("{}?", self.title));
        let mut fields = Vec::from_iter(form.texts());
        fields.retain(|(name, _)| !["csrf", "once", CONFIRMED, ASKED_AT].contains(&name.as_str()));
        fields.push((CONFIRMED.to_owned(), self.digest()));
        fields.push((ASKED_AT.to_owned(), frame.shown_at.0.to_string()));
        render(&ConfirmationPage {
            frame,
            question: self,
            is_asked_again: form.all(CONFIRMED).next().is_some(),
            fields,
        })
    }
}
