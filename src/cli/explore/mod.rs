//! Finds out how a SensorThings server is set up: its root, its broker and its discovery.

pub mod api;

use anyhow::{Context, anyhow, bail, ensure};
use http::{Method, StatusCode};
use url::Url;

use self::api::{FoundApi, NoApi};
use crate::model::credentials::random_token;
use crate::model::sensorthings::Version;
use crate::outbound::PublisherClient;
use crate::outbound::links::Links;
use crate::publisher::mqtt::{Identity, Link, LinkError, open_link};
use crate::settings::{Broker, Settings, SettingsError, names_this_machine};

const MAX_REDIRECTS: usize = 5;

type Load = fn(&[(&str, &str)]) -> Result<Settings, SettingsError>;

/// The settings so far.
#[derive(Clone)]
pub struct Draft {
    pub values: Vec<(&'static str, String)>,
    load: Load,
}

impl Draft {
    /// Of a new file.
    pub fn alone() -> Self {
        Self {
            values: Vec::new(),
            load: Settings::from_values,
        }
    }

    /// Of what this process's settings leave open.
    pub fn completing() -> Self {
        Self {
            values: Vec::new(),
            load: Settings::load_with,
        }
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut draft = self.clone();
        draft.take(name);
        draft.values.push((name, value.to_string()));
        draft
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.values.iter().find(|(known, _)| *known == name)?;
        Some(value)
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.values.iter().position(|(known, _)| *known == name)?;
        Some(self.values.remove(index).1)
    }

    pub fn settings(&self) -> Result<Settings, SettingsError> {
        let values = self
            .values
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        (self.load)(&Vec::from_iter(values))
    }

    pub fn client(&self) -> anyhow::Result<PublisherClient> {
        let settings = self.settings()?;
        let publisher = settings.publishers.iter().next();
        Ok(PublisherClient::new(
            publisher.context("there is no publisher")?,
        )?)
    }

    fn has_login(&self) -> anyhow::Result<bool> {
        // Only a publisher with a broker shows the broker's login.
        let with_broker = self.with("STA_MQTT_URL", "mqtt://localhost");
        Ok(with_broker.client()?.publisher.has_login())
    }
}

/// Each step adds to a draft, and tells what it has found.
pub struct Explorer<'t> {
    pub tell: &'t mut (dyn FnMut(String) + Send),
    /// How this caller's user gives a login for the API, and one for the broker.
    pub api_login: &'static str,
    pub broker_login: &'static str,
}

impl Explorer<'_> {
    /// Follows redirects, which the hub itself will not.
    pub async fn find_server(
        &mut self,
        access: &Draft,
        url: &Url,
    ) -> anyhow::Result<(Draft, FoundApi)> {
        let root = Version::root_in(url.as_str()).unwrap_or(url.as_str());
        let mut root = root.trim_end_matches('/').to_owned();
        for _ in 0..MAX_REDIRECTS {
            let draft = access.with("STA_ROOT_URL", &root);
            let client = draft.client()?;
            let asked = &client.publisher.http_root;
            let problem = match api::find(&client).await {
                Ok(found) => {
                    (self.tell)(format!(
                        "{asked} serves SensorThings {}.",
                        found.version.as_str()
                    ));
                    return Ok((draft, found));
                }
                Err(problem) => problem,
            };
            if let NoApi::Redirect(target) = &problem
                && let Some(new_root) = Version::root_in(target)
                && *asked == client.publisher.public_root
                && (!draft.has_login()? || is_same_server(url, &Url::parse(new_root)?))
            {
                root = new_root.to_owned();
            } else if matches!(
                problem,
                NoApi::Status(
                    StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED
                ) | NoApi::OtherContent
            ) && root == url.origin().ascii_serialization()
            {
                root.push_str("/FROST-Server");
            } else if matches!(problem, NoApi::Status(StatusCode::UNAUTHORIZED))
                && client.publisher.has_api_login()
            {
                bail!("{asked}/v1.1 {problem} to the login that you gave; check it")
            } else {
                let login = self.api_login;
                bail!(
                    "{asked}/v1.1 {problem}; give the URL of the server's landing page, and any login {login}"
                );
            }
        }
        Err(anyhow!("{url} redirects more than {MAX_REDIRECTS} times"))
    }

    /// Takes the first broker that answers, if any does.
    pub async fn add_broker(
        &mut self,
        draft: &Draft,
        found: &FoundApi,
        chosen: Option<&str>,
    ) -> anyhow::Result<Option<Draft>> {
        let root = Url::parse(&draft.client()?.publisher.http_root.to_string())?;
        let urls = match chosen {
            Some(url) => vec![url.to_owned()],
            None => likely_brokers(&found.page.broker_endpoints, &root, draft.has_login()?),
        };
        for url in urls {
            let draft = draft.with("STA_MQTT_URL", &url);
            let client = match draft.client() {
                Err(_) if chosen.is_none() => continue,
                client => client?,
            };
            let settings = client
                .publisher
                .broker
                .as_ref()
                .context("there is no broker")?;
            let address = &settings.address;
            match connect(&client, settings).await {
                Ok(link) => {
                    (self.tell)(format!(
                        "Its broker is {address}, and speaks {}.",
                        link.protocol()
                    ));
                    return Ok(Some(draft));
                }
                Err(LinkError::Refused(reason)) if reason.is_about_credentials() => {
                    if settings.user.is_none() {
                        bail!("{address} needs a login; give one {}", self.broker_login)
                    }
                    bail!(
                        "{address} refuses the login that you gave; check it, or give the broker's own \
                         in STA_MQTT_USER and STA_MQTT_PASSWORD"
                    )
                }
                Err(error) if chosen.is_some() => bail!("{address}: {error}"),
                Err(error) => (self.tell)(format!("No broker at {address}: {error}.")),
            }
        }
        Ok(None)
    }

    /// The hub that the server names for one of its topics, if it has the WebSub plugin.
    pub async fn named_hub(
        &mut self,
        draft: &Draft,
        found: &FoundApi,
    ) -> anyhow::Result<Option<String>> {
        let client = draft.client()?;
        let publisher = &client.publisher;
        let topic = api::sample_topics(&client, found.version).await.remove(0);
        let asked = publisher.rebase(&topic, &publisher.http_root);
        let reply = client
            .fetch(Method::GET, asked.as_ref().unwrap_or(&topic), 0)
            .await?;
        ensure!(
            reply.status.is_success(),
            "{topic} answers {}; give a login {}",
            reply.status,
            self.api_login
        );
        (self.tell)(format!("A topic to try is {topic}"));
        let links = Links::read(&reply.headers, &topic);
        Ok(links.of("hub").first().map(|url| url.to_string()))
    }
}

/// With a session of its own, which the broker does not keep.
pub async fn connect(client: &PublisherClient, broker: &Broker) -> Result<Link, LinkError> {
    let client_id = format!("websubcheck{}", &random_token()[..12]);
    let identity = Identity {
        client_id: &client_id,
        persistent: false,
    };
    open_link(client, broker, identity).await
}

/// Whether credentials for `named` may follow a redirect: within its origin, or from there to https.
fn is_same_server(named: &Url, target: &Url) -> bool {
    let is_upgrade = named.scheme() == "http" && target.scheme() == "https";
    named.origin() == target.origin() || (is_upgrade && named.host() == target.host())
}

/// A landing page often names `localhost` or a container, so its endpoints are tried on the server's
/// own host too. With a login they are tried only there, since that must not go to a stranger.
fn likely_brokers(advertised: &[String], root: &Url, has_login: bool) -> Vec<String> {
    let mut urls = Vec::new();
    for mut url in advertised
        .iter()
        .filter_map(|endpoint| Url::parse(endpoint).ok())
    {
        if !names_this_machine(&url) && !has_login {
            urls.push(url.to_string());
        }
        if url.set_host(root.host_str()).is_ok() {
            urls.push(url.to_string());
        }
    }
    if urls.is_empty() {
        urls.extend(root.host_str().map(|host| format!("mqtt://{host}:1883")));
    }
    urls.dedup();
    urls
}
