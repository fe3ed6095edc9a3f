//! The console's lists of topics, requests and incidents.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};

use super::session::SignedIn;
use crate::adapters::http::ops::history::{IncidentQuery, RequestQuery};
use crate::adapters::http::ops::paging::{Page, Pager};
use crate::adapters::http::ops::topics::TopicQuery;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::Reply;
use crate::model::incident::IncidentKind;
use crate::model::request::RequestStatus;
use crate::service::Services;
use crate::service::incidents::IncidentRecord;
use crate::service::requests::RequestRecord;
use crate::service::topics::TopicRecord;

#[derive(Template)]
#[template(path = "topics.html")]
struct TopicsPage {
    frame: Frame,
    page: Page<TopicRecord>,
    query: TopicQuery,
}

pub async fn topics(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(query): Query<TopicQuery>,
    pager: Pager,
) -> Reply {
    render(&TopicsPage {
        frame: signed_in.frame("Topics"),
        page: query.run(&services, signed_in.observer(), &pager).await?,
        query,
    })
}

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestsPage {
    frame: Frame,
    page: Page<RequestRecord>,
    query: RequestQuery,
}

pub async fn requests(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(query): Query<RequestQuery>,
    pager: Pager,
) -> Reply {
    render(&RequestsPage {
        frame: signed_in.frame("Requests"),
        page: query.run(&services, signed_in.observer(), &pager).await?,
        query,
    })
}

#[derive(Template)]
#[template(path = "incidents.html")]
struct IncidentsPage {
    frame: Frame,
    incidents: Page<IncidentRecord>,
    query: IncidentQuery,
}

pub async fn incidents(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Query(query): Query<IncidentQuery>,
    pager: Pager,
) -> Reply {
    render(&IncidentsPage {
        frame: signed_in.frame("Incidents"),
        incidents: query.run(&services, signed_in.observer(), &pager).await?,
        query,
    })
}
