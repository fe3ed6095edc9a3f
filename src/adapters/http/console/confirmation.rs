//! The page that stands between a form and what cannot be undone.

use askama::Template;

use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::Reply;
use crate::model::subscription::SubscriptionId;
use crate::websub::form::Form;

const CONFIRMED: &str = "confirmed";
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
    /// Those of the form, to be sent again.
    fields: Vec<(String, String)>,
}

pub fn is_confirmed(form: &Form) -> bool {
    form.all(CONFIRMED).next().is_some()
}

impl Question {
    pub fn new(title: impl ToString, consequence: impl ToString) -> Self {
        Self {
            title: title.to_string(),
            consequence: consequence.to_string(),
            ending: Vec::new(),
        }
    }

    pub fn ask(self, signed_in: &SignedIn, form: &Form) -> Reply {
        let fields = form
            .texts()
            .filter(|(name, _)| !["csrf", "once"].contains(&name.as_str()));
        render(&ConfirmationPage {
            frame: signed_in.frame(&format!("{}?", self.title)),
            question: self,
            fields: fields
                .chain([(CONFIRMED.to_owned(), "yes".to_owned())])
                .collect(),
        })
    }
}
