//! The console's first page: what needs attention, then how things are going.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::State;

use super::charts::{Chart, charts};
use super::session::SignedIn;
use crate::http::pages::{Frame, render};
use crate::http::problem::Reply;
use crate::model::state::Standing;
use crate::model::time::Timestamp;
use crate::service::Services;
use crate::service::health::{NodeRecord, PublisherRecord};
use crate::service::incidents::{IncidentFilter, IncidentRecord};
use crate::service::paging::{Listing, PageRequest};
use crate::service::subscriptions::StateCount;

const INCIDENTS_SHOWN: usize = 5;
const INCIDENT_IS_RECENT_FOR: Duration = Duration::from_secs(600);

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    frame: Frame,
    attention: Vec<Notice>,
    charts: Vec<Chart>,
    counts: Vec<StateCount>,
    publishers: Vec<PublisherRecord>,
    nodes: Vec<NodeRecord>,
    /// The node that the charts are of.
    node_name: &'a str,
    incidents: Listing<IncidentRecord>,
}

struct Notice {
    text: String,
    /// The page below `/console/` that shows more.
    link: String,
}

pub async fn show(signed_in: SignedIn, State(services): State<Arc<Services>>) -> Reply {
    let observer = signed_in.observer();
    let counts = services.subscriptions.count_by_state(observer).await?;
    let publishers = services.health.publishers(observer).await?;
    let latest = PageRequest::first(INCIDENTS_SHOWN);
    let incidents = services
        .incidents
        .list(observer, IncidentFilter::default(), latest)
        .await?;

    let mut attention = Vec::new();
    attention.extend(publishers.iter().filter_map(publisher_notice));
    attention.extend(counts.iter().filter_map(state_notice));
    attention.extend(incidents.items.first().and_then(incident_notice));
    attention.extend(services.keys.open_hub_warning().map(open_hub_notice));

    render(&OverviewPage {
        frame: signed_in.frame("Overview"),
        attention,
        charts: charts(&services.health.samples(observer)),
        counts,
        publishers,
        nodes: services.health.nodes(observer).await?,
        node_name: &services.settings().node_name,
        incidents,
    })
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
    let link = "#publishers".to_owned();
    Some(Notice { text, link })
}

fn open_hub_notice(warning: &str) -> Notice {
    Notice {
        text: format!("Some keys are limited, but {warning}."),
        link: "keys".to_owned(),
    }
}

fn state_notice(count: &StateCount) -> Option<Notice> {
    let trouble = match count.state {
        Standing::Inactive => "failing and being retried",
        Standing::Disabled => "disabled after too many failures",
        _ => return None,
    };
    let text = match count.subscriptions {
        1 => format!("1 subscription is {trouble}."),
        several => format!("{several} subscriptions are {trouble}."),
    };
    let link = format!("subscriptions?state={}", count.state);
    Some(Notice { text, link })
}

fn incident_notice(latest: &IncidentRecord) -> Option<Notice> {
    if Timestamp::now().since(latest.at) >= INCIDENT_IS_RECENT_FOR {
        return None;
    }
    Some(Notice {
        text: "Events were rejected, set aside or missed in the last ten minutes.".to_owned(),
        link: "incidents".to_owned(),
    })
}
