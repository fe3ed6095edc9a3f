//! The list of subscriptions, and actions on those that are ticked.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::{Query, State};
use futures_util::{StreamExt, stream};
use http::HeaderMap;

use super::action;
use super::session::SignedIn;
use crate::adapters::http::ops::paging::{Page, Pager};
use crate::adapters::http::ops::subscriptions::SubscriptionQuery;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::state::Standing;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::keys::KeyRecord;
use crate::service::subscriptions::{Action, Done, Notice, SubscriptionOrder, SubscriptionRecord};
use crate::websub::form::Form;

const ACTIONS_AT_ONCE: usize = 16;
const OUTCOMES_SHOWN: usize = 3;

#[derive(Template)]
#[template(path = "subscriptions.html")]
struct SubscriptionsPage {
    frame: Frame,
    done: Option<Done>,
    page: Page<SubscriptionRecord>,
    query: SubscriptionQuery,
    keys: Vec<KeyRecord>,
}

pub async fn list(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(query): Query<SubscriptionQuery>,
    pager: Pager,
) -> Reply {
    page(&services, &signed_in, query, &pager, None).await
}

pub async fn act(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(query): Query<SubscriptionQuery>,
    pager: Pager,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let action = action::read(&form, Notice::InBackground)?;
    let ids = ticked(&form)?;
    if matches!(action, Action::Remove(_)) && !ids.is_empty() {
        let records = services
            .subscriptions
            .show_many(signed_in.observer(), &ids)
            .await?;
        if let Some(question) = action::question(action, &records)
            && !question.is_answered_by(&form)
        {
            return question.ask(&signed_in, &form);
        }
    }
    let done = act_on_each(&services, &signed_in, action, ids).await;
    let done = done.unwrap_or_else(|problem| Done::failed(problem.text));
    page(&services, &signed_in, query, &pager, Some(done)).await
}

fn ticked(form: &Form) -> Reply<Vec<SubscriptionId>> {
    let parse = |id| String::from_utf8_lossy(id).parse().map(SubscriptionId);
    form.all("id")
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(Problem::bad)
}

async fn act_on_each(
    services: &Services,
    signed_in: &SignedIn,
    action: Action,
    ids: Vec<SubscriptionId>,
) -> Reply<Done> {
    let manager = signed_in.manager()?;
    if ids.is_empty() {
        return Err(Problem::bad("tick some subscriptions first"));
    }
    let manager = &manager;
    let act = |id| async move {
        let done = services.subscriptions.act(manager, id, action).await;
        (
            id,
            done.unwrap_or_else(|error| Done::failed(Problem::from(error).text)),
        )
    };
    let mut outcomes: Vec<_> = stream::iter(ids)
        .map(act)
        .buffered(ACTIONS_AT_ONCE)
        .collect()
        .await;

    // An action that had nothing to do has not failed, and has not worked either.
    let failed = outcomes.iter().filter(|(_, done)| !done.ok).count();
    let mut detail = match failed {
        0 => format!("{} ticked, and none failed.", outcomes.len()),
        _ => format!("{} ticked, and {failed} failed.", outcomes.len()),
    };
    outcomes.sort_by_key(|(_, done)| done.ok);
    for (id, done) in outcomes.iter().take(OUTCOMES_SHOWN) {
        detail.push_str(&format!(" Subscription {id}: {}.", done.detail));
    }
    if outcomes.len() > OUTCOMES_SHOWN {
        detail.push_str(&format!(" And {} more.", outcomes.len() - OUTCOMES_SHOWN));
    }
    Ok(Done {
        ok: failed == 0,
        ..Done::ok(detail)
    })
}

async fn page(
    services: &Services,
    signed_in: &SignedIn,
    query: SubscriptionQuery,
    pager: &Pager,
    done: Option<Done>,
) -> Reply {
    render(&SubscriptionsPage {
        frame: signed_in.frame("Subscriptions"),
        done,
        page: query.run(services, &signed_in.inspector(), pager).await?,
        query,
        keys: services.keys.list(signed_in.observer()).await?,
    })
}
