//! Reads the parameters of a request that are secret.

use super::form::{BadRequest, Form, invalid};
use crate::model::callback::Callback;
use crate::model::credentials::{Credentials, OAuth2Client, Secret};
use crate::settings::Limits;

/// A JSON Web Token is far longer than a secret. Servers take about this much in a header.
const MAX_AUTHORIZATION_BYTES: usize = 8000;
const MAX_CLIENT_BYTES: usize = 2000;

pub fn read_credentials(form: &Form, limits: &Limits) -> Result<Credentials, BadRequest> {
    let credentials = Credentials {
        secret: read_secret(form, "hub.secret", limits.secret_size)?,
        api_key: read_header_secret(form, "hub.api_key", limits.secret_size)?,
        x_api_key: read_header_secret(form, "hub.x_api_key", limits.secret_size)?,
        authorization: read_header_secret(form, "hub.authorization", MAX_AUTHORIZATION_BYTES)?,
        oauth2: read_oauth2(form, limits)?.map(Box::new),
    };
    if credentials.api_key.is_some() && credentials.x_api_key.is_some() {
        let problem = "and hub.x_api_key must not both be given";
        return Err(invalid("hub.api_key", problem));
    }
    if credentials.authorization.is_some() && credentials.oauth2.is_some() {
        let problem = "and hub.oauth2_token_url must not both be given";
        return Err(invalid("hub.authorization", problem));
    }
    Ok(credentials)
}

fn read_oauth2(form: &Form, limits: &Limits) -> Result<Option<OAuth2Client>, BadRequest> {
    const TOKEN_URL: &str = "hub.oauth2_token_url";
    const CLIENT_ID: &str = "hub.oauth2_client_id";
    const CLIENT_SECRET: &str = "hub.oauth2_client_secret";
    const SCOPE: &str = "hub.oauth2_scope";
    const AUDIENCE: &str = "hub.oauth2_audience";
    const RESOURCE: &str = "hub.oauth2_resource";

    let is_given = |name: &&str| form.all(name).next().is_some();
    if ![
        TOKEN_URL,
        CLIENT_ID,
        CLIENT_SECRET,
        SCOPE,
        AUDIENCE,
        RESOURCE,
    ]
    .iter()
    .any(is_given)
    {
        return Ok(None);
    }
    let url = form.required(TOKEN_URL, limits.callback_size)?;
    let (url, login) = Callback::parse(url).map_err(|problem| invalid(TOKEN_URL, problem))?;
    if login.is_some() {
        return Err(invalid(TOKEN_URL, "must not have a user or a password"));
    }
    let client_id = form.required(CLIENT_ID, MAX_CLIENT_BYTES)?.to_owned();
    let client_secret = read_secret(form, CLIENT_SECRET, MAX_CLIENT_BYTES)?;
    let optional = |name| {
        let text = is_given(&name).then(|| form.required(name, MAX_CLIENT_BYTES));
        text.transpose().map(|text| text.map(str::to_owned))
    };
    Ok(Some(OAuth2Client {
        token_url: url.to_string(),
        client_id,
        client_secret: client_secret.ok_or_else(|| invalid(CLIENT_SECRET, "is required"))?,
        scope: optional(SCOPE)?,
        audience: optional(AUDIENCE)?,
        resource: optional(RESOURCE)?,
    }))
}

fn read_secret(form: &Form, name: &str, max_bytes: usize) -> Result<Option<Secret>, BadRequest> {
    let Some(value) = form.bytes(name)? else {
        return Ok(None);
    };
    if value.len() > max_bytes {
        let problem = format!("must be shorter than {} bytes", max_bytes + 1);
        return Err(invalid(name, problem));
    }
    Ok(Some(Secret::from(value.to_vec())))
}

/// A secret that deliveries carry as a header's value.
fn read_header_secret(
    form: &Form,
    name: &str,
    max_bytes: usize,
) -> Result<Option<Secret>, BadRequest> {
    let secret = read_secret(form, name, max_bytes)?;
    if let Some(secret) = &secret
        && secret.expose().iter().any(u8::is_ascii_control)
    {
        return Err(invalid(name, "must not hold control characters"));
    }
    Ok(secret)
}
