//! Which hub a subscribing command turns to, and with which token.

use std::time::Duration;

use anyhow::bail;
use reqwest::Client;
use url::Url;

use super::remote::hub_base_url;
use crate::outbound::links::Links;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct HubChoice {
    /// The hub endpoint [default: the topic's rel="hub" link, or else HUB_URL]
    #[arg(long, value_name = "URL")]
    hub: Option<Url>,
    /// A key, or the hub's subscribe token [default: HUB_SUBSCRIBE_TOKEN, for the hub at HUB_URL]
    #[arg(long)]
    token: Option<String>,
}

impl HubChoice {
    /// The hub endpoint, and the token for it.
    pub async fn resolve(
        &self,
        client: &Client,
        topic: &str,
        settings: &Settings,
    ) -> anyhow::Result<(Url, Option<String>)> {
        let hub = match &self.hub {
            Some(hub) => hub.clone(),
            None => discover_hub(client, topic, settings).await?,
        };
        let token = self
            .token
            .clone()
            .or_else(|| token_from_settings(&hub, self, settings));
        Ok((hub, token))
    }
}

/// That token is for our own hub, and a topic can name any.
fn token_from_settings(hub: &Url, choice: &HubChoice, settings: &Settings) -> Option<String> {
    let token = settings.subscribe_token.as_ref()?;
    let is_at =
        |own: String| Url::parse(&own).is_ok_and(|it| hub_base_url(&it) == hub_base_url(hub));
    // The hub may run elsewhere, and another program on its port here. So only the user can name that.
    let is_named_locally = choice.hub.is_some() && is_at(settings.local_url());
    if is_at(settings.hub_url.to_string()) || is_named_locally {
        return Some(token.expose_text());
    }
    eprintln!("{hub} is not HUB_URL, so it is not sent HUB_SUBSCRIBE_TOKEN; --token gives it one.");
    None
}

/// The hub that the topic names, or else the one in the settings.
async fn discover_hub(client: &Client, topic: &str, settings: &Settings) -> anyhow::Result<Url> {
    let url = match Url::parse(topic) {
        Ok(url) if url.scheme().starts_with("http") => url,
        _ => bail!("the topic must be an http or https URL"),
    };
    let request = client.head(url).timeout(Duration::from_secs(10));
    if let Ok(reply) = request.send().await {
        let links = Links::read(reply.headers(), topic);
        if let Some(link) = links.of("hub").first()
            && let Ok(hub) = link.parse()
        {
            return Ok(hub);
        }
    }
    let hub_url = settings.hub_url.to_string();
    eprintln!("The topic names no hub, so this tries {hub_url}; --hub names another.");
    Ok(hub_url.parse()?)
}
