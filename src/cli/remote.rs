//! The ops API of a running hub, for the subcommands that act on one.

use std::time::Duration;

use anyhow::{Context, bail};
use http::Method;
use reqwest::{Client, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::adapters::http::ops::paging::Page;
use crate::model::credentials::Secret;
use crate::model::incident::one_line;
use crate::model::key::looks_like_token;
use crate::outbound::{client_builder, status_text, tls};
use crate::settings::{HUB_PATH, Settings, TlsFiles};

#[derive(clap::Args)]
pub struct Remote {
    /// Where the hub answers [default: as HUB_URL says, or else on this machine]. The token is
    /// HUB_OPS_TOKEN, which may hold a key
    #[arg(long, global = true, value_name = "URL")]
    url: Option<Url>,
}

/// For the subcommands that a key's owner can use too.
#[derive(clap::Args)]
pub struct RemoteOrOwn {
    #[command(flatten)]
    remote: Remote,
    /// Act as the owner of the key in HUB_SUBSCRIBE_TOKEN, on its subscriptions alone
    #[arg(long, global = true)]
    own: bool,
}

pub struct OpsClient {
    /// `/ops`, or `/api` for an owner.
    pub root: &'static str,
    http: Client,
    /// At least one, in the order in which they are tried.
    base_urls: Vec<String>,
    token: String,
}

pub fn http_client() -> anyhow::Result<Client> {
    let tls_config = tls::client_config(&TlsFiles::default())?;
    let client = client_builder(tls_config)
        .connect_timeout(Duration::from_secs(3))
        .read_timeout(Duration::from_secs(60))
        .build()?;
    Ok(client)
}

/// Turns any reply but a 2xx into an error with the hub's own words.
pub async fn successful(response: Response) -> anyhow::Result<Response> {
    if response.status().is_success() {
        return Ok(response);
    }
    let status = status_text(response.status());
    let text = response.text().await.unwrap_or_default();
    bail!("the hub answered {status}: {}", one_line(text.trim(), 2000))
}

/// What a hub's routes start with. People give either that or the hub endpoint.
pub fn hub_base_url(url: &Url) -> &str {
    url.as_str()
        .trim_end_matches('/')
        .trim_end_matches(HUB_PATH)
}

impl Remote {
    pub fn connect(&self, settings: &Settings) -> anyhow::Result<OpsClient> {
        let Some(token) = &settings.ops_token else {
            bail!("set HUB_OPS_TOKEN to the hub's ops token, or to a key with an ops scope");
        };
        self.connect_at("/ops", token, settings)
    }

    fn connect_at(
        &self,
        root: &'static str,
        token: &Secret,
        settings: &Settings,
    ) -> anyhow::Result<OpsClient> {
        let base_urls = match &self.url {
            Some(url) => vec![hub_base_url(url).to_owned()],
            // From inside its container, a hub's public URL is often out of reach.
            None => vec![settings.base_url(), settings.local_url()],
        };
        Ok(OpsClient {
            root,
            http: http_client()?,
            base_urls,
            token: token.expose_text(),
        })
    }
}

impl RemoteOrOwn {
    pub fn connect(&self, settings: &Settings) -> anyhow::Result<OpsClient> {
        if !self.own {
            return self.remote.connect(settings);
        }
        let token = settings.subscribe_token.as_ref();
        let Some(key) = token.filter(|token| looks_like_token(token.expose())) else {
            bail!("set HUB_SUBSCRIBE_TOKEN to the key that owns the subscriptions");
        };
        self.remote.connect_at("/api", key, settings)
    }
}

impl OpsClient {
    /// The next address is tried only if no connection was made. After any other failure the hub
    /// may have acted, and must not be asked to act twice.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Response> {
        let mut connect_errors = Vec::new();
        for base_url in &self.base_urls {
            let url = format!("{base_url}{path}");
            let mut request = self
                .http
                .request(method.clone(), url)
                .bearer_auth(&self.token);
            if let Some(body) = body {
                request = request.json(body);
            }
            match request.send().await {
                Ok(response) => return successful(response).await,
                Err(error) if error.is_connect() => connect_errors.push(error),
                Err(error) => return Err(error.into()),
            }
        }
        let cause = crate::outbound::root_cause(&connect_errors[0]);
        bail!(
            "cannot reach the hub at {}: {cause}; is it running? --url names another address",
            self.base_urls[0]
        )
    }

    /// The items of a list, from its first page on.
    pub async fn all_pages<T: DeserializeOwned>(&self, first: String) -> anyhow::Result<Vec<T>> {
        let mut items = Vec::new();
        let mut next_page = Some(first);
        while let Some(path) = next_page {
            let page: Page<T> = self.json(Method::GET, &path, None).await?;
            items.extend(page.items);
            next_page = page.next;
        }
        Ok(items)
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let response = self.send(method, path, body).await?;
        response
            .json()
            .await
            .context("the reply is not one of a websub-hub")
    }
}

/// A query string of the parameters that are set.
pub fn query(parameters: &[(&str, Option<&str>)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in parameters {
        if let Some(value) = value {
            query.append_pair(name, value);
        }
    }
    query.finish()
}
