//! The console's first page: what needs attention, then how things are going.

use std::collections::BTreeMap;
use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::{Query, State};
use bytesize::ByteSize;
use http::HeaderMap;
use serde::Deserialize;

use super::charts::{Chart, charts};
use super::confirmation::Question;
use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::time::Timestamp;
use crate::service::Services;
use crate::service::access::Administrator;
use crate::service::health::{LogReach, NodeRecord, Period, PublisherRecord};
use crate::service::incidents::{IncidentFilter, IncidentRecord};
use crate::service::paging::{Listing, PageRequest};
use crate::service::subscriptions::{Concern, Done, Health, StateCount, Survey};
use crate::websub::form::Form;

const INCIDENTS_SHOWN: usize = 5;

#[derive(Deserialize)]
pub struct View {
    period: Option<Period>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    frame: Frame,
    done: Option<Done>,
    attention: Vec<Notice>,
    /// What happens after this, its reader cannot mark as seen.
    shown_at: Timestamp,
    unseen_loss_at: Option<Timestamp>,
    surveyed_at: Option<Timestamp>,
    period: Period,
    charts: Vec<Chart>,
    counts: Vec<StateCount>,
    log: LogReach,
    publishers: Vec<PublisherRecord>,
    nodes: Vec<NodeRecord>,
    incidents: Listing<IncidentRecord>,
}

struct Notice {
    health: Health,
    text: String,
    /// The page below `/console/` that shows more.
    link: &'static str,
}

impl OverviewPage {
    fn needs_attention(&self) -> bool {
        self.unseen_loss_at.is_some()
            || self.publishers.iter().any(|it| it.deletes_held.is_some())
            || self.attention.iter().any(|it| it.health.needs_attention())
    }

    fn log_size(&self) -> ByteSize {
        ByteSize(self.log.bytes)
    }

    fn periods(&self) -> [(Period, &'static str); 3] {
        [
            (Period::Minutes, "10 minutes"),
            (Period::Hour, "Hour"),
            (Period::Day, "Day"),
        ]
    }
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(view): Query<View>,
) -> Reply {
    page(&services, &signed_in, view, None).await
}

async fn page(services: &Services, signed_in: &SignedIn, view: View, done: Option<Done>) -> Reply {
    let shown_at = Timestamp::now();
    let observer = signed_in.observer();
    let period = view.period.unwrap_or(Period::Minutes);
    let publishers = services.health.publishers(observer).await?;
    let survey = services.subscriptions.survey(observer).await?;
    let latest = PageRequest::first(INCIDENTS_SHOWN);

    let mut attention = Vec::new();
    attention.extend(publishers.iter().filter_map(publisher_notice));
    attention.extend(subscription_notices(survey.as_deref()));

    render(&OverviewPage {
        frame: signed_in.frame("Overview"),
        done,
        attention,
        shown_at,
        unseen_loss_at: services.incidents.unseen_loss_at(observer).await?,
        surveyed_at: survey.map(|survey| survey.began_at),
        period,
        charts: charts(&services.health.activity(observer, period).await?, period),
        counts: services.subscriptions.count_by_state(observer).await?,
        log: services.health.log_reach(observer).await?,
        publishers,
        nodes: services.health.nodes(observer).await?,
        incidents: services
            .incidents
            .list(observer, IncidentFilter::default(), latest)
            .await?,
    })
}

pub async fn act(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(view): Query<View>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let administrator = signed_in.administrator()?;
    if let Some(question) = question(&services, &signed_in, &form).await?
        && !question.is_answered_by(&form)
    {
        return question.ask(&signed_in, &form);
    }
    let done = try_act(&services, &administrator, &form).await;
    let done = done.unwrap_or_else(|problem| Done::failed(problem.text));
    page(&services, &signed_in, view, Some(done)).await
}

async fn question(
    services: &Services,
    signed_in: &SignedIn,
    form: &Form,
) -> Reply<Option<Question>> {
    if form.text("action")? != Some("accept-loss") {
        return Ok(None);
    }
    let name = form.text("publisher")?.unwrap_or_default();
    let publishers = services.health.publishers(signed_in.observer()).await?;
    let publisher = publishers.into_iter().find(|it| it.name == name);
    Ok(publisher.and_then(|it| it.missing).map(|missing| {
        let consequence = format!(
            "So far the hub misses {missing} at {name}. It will send a delete for each, and for any \
             others that have vanished with them, and mirrors will drop them."
        );
        let title = format!("Accept the loss of {} entities", missing.total());
        Question::new(title, consequence)
    }))
}

async fn try_act(services: &Services, by: &Administrator, form: &Form) -> Reply<Done> {
    match form.text("action")?.unwrap_or_default() {
        "acknowledge" => {
            let shown_at = super::action::shown_at(form)?;
            services.incidents.acknowledge(by, shown_at).await?;
            let through = shown_at.readable();
            Ok(Done::ok(format!(
                "marked the incidents until {through} as seen"
            )))
        }
        "accept-loss" => {
            let name = form.text("publisher")?.unwrap_or_default();
            services.health.accept_loss(by, name).await?;
            Ok(Done::ok(format!(
                "accepted the loss at {name}; the hub now sends a delete for each entity that has vanished"
            )))
        }
        _ => Err(Problem::bad("there is no such action")),
    }
}

fn publisher_notice(publisher: &PublisherRecord) -> Option<Notice> {
    let PublisherRecord { name, detail, .. } = publisher;
    let text = if publisher.connected {
        let problem = publisher.problem.as_ref()?;
        format!("Some topics of {name} cannot be checked: {problem}.")
    } else if publisher.mqtt_url.is_empty() {
        format!("No connection to the API of {name}: {detail}.")
    } else {
        format!("No connection to the broker of {name}: {detail}.")
    };
    Some(Notice {
        health: Health::Failing,
        text,
        link: "#publishers",
    })
}

fn subscription_notices(survey: Option<&Survey>) -> Vec<Notice> {
    let Some(survey) = survey else {
        return vec![Notice {
            health: Health::Warning,
            text: "The hub is still examining its subscriptions.".to_owned(),
            link: "subscriptions",
        }];
    };
    let mut counts: BTreeMap<Concern, usize> = BTreeMap::new();
    for concern in survey.findings.values().flat_map(|it| &it.concerns) {
        *counts.entry(*concern).or_default() += 1;
    }
    counts
        .into_iter()
        .map(|(concern, count)| concern_notice(concern, count))
        .collect()
}

fn concern_notice(concern: Concern, count: usize) -> Notice {
    let trouble = match concern {
        Concern::Expired => "expired, and may have events waiting",
        Concern::Disabled => "disabled after too many failures",
        Concern::Retrying => "failing and being retried",
        Concern::Stuck => "waiting for a callback that does not answer",
        Concern::NoSource => "getting nothing from the publisher",
        Concern::Paused => "paused",
        Concern::Late => "more than a minute behind",
        Concern::SetAside => "holding set-aside events",
        Concern::Lost => "flagged for a loss that nobody has marked as seen",
        Concern::Rejected => "missing events that the hub rejected",
        Concern::Retracted => "holding events that the hub has retracted",
        Concern::DeletesHeld => "keeping entities that the publisher no longer shows",
        Concern::Unjudged => "on a feed that cannot judge some values",
        Concern::Incomplete => "waiting for the hub to catch up with the publisher",
        Concern::Unchecked => "not checked against the publisher",
    };
    let health = concern.health();
    Notice {
        health,
        text: match count {
            1 => format!("1 subscription is {trouble}."),
            several => format!("{several} subscriptions are {trouble}."),
        },
        link: if health.needs_attention() {
            "subscriptions?attention=true&sort=lag"
        } else {
            "topics"
        },
    }
}
