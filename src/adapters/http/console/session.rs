//! Signing in and out. A cookie carries the session's ticket, which `service::access` makes and
//! checks.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::header::{COOKIE, ORIGIN, SET_COOKIE};
use http::request::Parts;
use http::{HeaderMap, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::adapters::http::body::{read_form, read_form_bytes};
use crate::adapters::http::pages::{Frame, Operator, relative_root, render};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::credentials::Secret;
use crate::service::Services;
use crate::service::access::{
    AccessError, Administrator, Caller, Inspector, Manager, Observer, SESSION_LIFETIME, Session,
};
use crate::websub::form::Form;

const COOKIE_NAME: &str = "websub_console";
/// Each costs a query.
const MOST_TICKETS: usize = 4;

/// A request from a signed-in operator. Anyone else is sent to the sign-in page.
pub struct SignedIn {
    session: Session,
    path: String,
}

impl FromRequestParts<Arc<Services>> for SignedIn {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        services: &Arc<Services>,
    ) -> Result<Self, Response> {
        require_console(services).map_err(IntoResponse::into_response)?;
        let path = parts.uri.path().to_owned();
        for ticket in tickets(&parts.headers) {
            match services.access.session(ticket).await {
                Ok(Some(session)) => return Ok(Self { session, path }),
                Ok(None) => {}
                Err(error) => return Err(Problem::from(error).into_response()),
            }
        }
        let mut sign_in = format!("{}console/sign-in", relative_root(&path));
        let asked = parts.uri.path_and_query().map_or("", |it| it.as_str());
        if let Some(page) = asked
            .strip_prefix("/console/")
            .filter(|page| !page.is_empty())
        {
            sign_in = format!(
                "{sign_in}?next={}",
                utf8_percent_encode(page, NON_ALPHANUMERIC)
            );
        }
        Err(Redirect::to(&sign_in).into_response())
    }
}

fn require_console(services: &Services) -> Reply<()> {
    if !services.access.has_console() {
        return Err(AccessError::ConsoleOff.into());
    }
    Ok(())
}

/// The values of the console's cookie. A browser can have several, for different paths.
fn tickets(headers: &HeaderMap) -> Vec<&str> {
    let mut tickets = Vec::new();
    for header in headers.get_all(COOKIE) {
        for cookie in header.to_str().unwrap_or_default().split(';') {
            if let Some((COOKIE_NAME, ticket)) = cookie.trim().split_once('=') {
                tickets.push(ticket);
            }
        }
    }
    tickets.truncate(MOST_TICKETS);
    tickets
}

impl SignedIn {
    pub fn observer(&self) -> &Observer {
        &self.session.observer
    }

    pub fn inspector(&self) -> Inspector {
        Inspector::Observer(self.observer().clone())
    }

    pub fn manager(&self) -> Reply<Manager> {
        Ok(self.inspector().manager()?)
    }

    pub fn administrator(&self) -> Reply<Administrator> {
        Ok(self.observer().administrator()?)
    }

    pub fn frame(&self, title: &str) -> Frame {
        let observer = self.observer();
        let operator = Operator {
            name: observer
                .key()
                .map_or("the ops token", |key| &key.definition.name)
                .to_owned(),
            csrf: self.session.csrf_token.clone(),
            may_act: observer.may_act(),
            is_administrator: observer.administrator().is_ok(),
        };
        Frame {
            operator: Some(operator),
            ..Frame::public(title, &self.path)
        }
    }

    /// A form that one of this session's own pages has sent.
    pub async fn read_form(
        &self,
        services: &Services,
        headers: &HeaderMap,
        body: Body,
    ) -> Reply<Form> {
        let bytes = read_form_bytes(headers, body, services).await?;
        let form = Form::parse(&bytes);
        let expected = Secret::from(self.session.csrf_token.clone());
        if !expected.matches(form.bytes("csrf")?.unwrap_or_default()) {
            return Err(forged());
        }
        if form.bytes("once")?.is_some() && services.access.is_repeat(&self.session, &bytes).await?
        {
            let text = "this form was sent twice, and the hub has acted on it once";
            return Err(Problem::new(StatusCode::CONFLICT, text));
        }
        Ok(form)
    }
}

fn forged() -> Problem {
    Problem::new(
        StatusCode::FORBIDDEN,
        "this form is not from your present session, so nothing was done; reload its page and try again",
    )
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    frame: Frame,
    /// Why the token that has just been offered was refused.
    refusal: Option<String>,
    /// The page below `/console/` that was asked for.
    next: String,
}

fn sign_in_page(refusal: Option<String>, next: &str) -> Reply {
    render(&SignInPage {
        frame: Frame::public("Sign in", "/console/sign-in"),
        refusal,
        next: next.to_owned(),
    })
}

/// It is put after `./`, and must not lead out of the console.
fn next_page(form: &Form) -> Reply<&str> {
    let next = form.text("next")?.unwrap_or_default();
    let path = next.split('?').next().unwrap_or_default();
    let is_page = path
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/-".contains(&byte))
        && !path.starts_with(['/', '-'])
        && !path.starts_with("sign-")
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    Ok(if is_page { next } else { "" })
}

/// For the forms that have no CSRF token. The browser says where they came from.
fn require_own_origin(headers: &HeaderMap) -> Reply<()> {
    match headers.get("sec-fetch-site") {
        Some(site) if site != "same-origin" && site != "none" => Err(forged()),
        _ => Ok(()),
    }
}

async fn end_sessions(services: &Services, headers: &HeaderMap) -> Reply<()> {
    for ticket in tickets(headers) {
        services.access.sign_out(ticket).await?;
    }
    Ok(())
}

/// Every open page asks, and leaves the screen once the session has ended.
pub async fn show(_: SignedIn) -> StatusCode {
    StatusCode::NO_CONTENT
}

pub async fn show_sign_in(State(services): State<Arc<Services>>, uri: Uri) -> Reply {
    require_console(&services)?;
    let query = Form::parse(uri.query().unwrap_or_default().as_bytes());
    sign_in_page(None, next_page(&query)?)
}

pub async fn sign_in(
    State(services): State<Arc<Services>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    require_console(&services)?;
    let form = read_form(&headers, body, &services).await?;
    services.access.check_rate(&caller)?;
    require_own_origin(&headers)?;
    let next = next_page(&form)?;
    let token = form.bytes("token")?.unwrap_or_default().trim_ascii();
    let refusal = match services.access.sign_in(caller.address, token).await {
        Ok(ticket) => {
            // The browser is about to forget these, and could then never end them.
            end_sessions(&services, &headers).await?;
            return Ok(redirect_with_cookie(
                next,
                &ticket,
                SESSION_LIFETIME,
                &headers,
            ));
        }
        Err(error @ (AccessError::Store(_) | AccessError::Guessing { .. })) => {
            return Err(error.into());
        }
        Err(AccessError::WrongBearer { .. } | AccessError::RouteOff { .. }) => {
            "That is not this hub's ops token, nor one of its keys.".to_owned()
        }
        Err(error) => format!("That key cannot sign in: {error}."),
    };
    Ok((StatusCode::FORBIDDEN, sign_in_page(Some(refusal), next)).into_response())
}

/// It needs no CSRF token, since that of an older tab would be out of date.
pub async fn sign_out(State(services): State<Arc<Services>>, headers: HeaderMap) -> Reply {
    require_console(&services)?;
    require_own_origin(&headers)?;
    end_sessions(&services, &headers).await?;
    Ok(redirect_with_cookie("", "", Duration::ZERO, &headers))
}

/// Without a `Path`, the cookie is for the console's folder under whatever prefix a proxy adds.
fn redirect_with_cookie(
    page: &str,
    ticket: &str,
    lifetime: Duration,
    request: &HeaderMap,
) -> Response {
    let seconds = lifetime.as_secs();
    let mut cookie = format!("{COOKIE_NAME}={ticket}; Max-Age={seconds}; HttpOnly; SameSite=Lax");
    if let Some(origin) = request.get(ORIGIN)
        && origin.as_bytes().starts_with(b"https:")
    {
        cookie.push_str("; Secure");
    }
    ([(SET_COOKIE, cookie)], Redirect::to(&format!("./{page}"))).into_response()
}
