//! What a hub finds out about a server of which it was given only the URL.

use anyhow::ensure;
use url::Url;

use super::explore::{Draft, Explorer};
use crate::settings::{Settings, SettingsError, Source};

#[derive(Clone)]
pub struct Findings {
    draft: Draft,
    /// For the log.
    pub lines: Vec<String>,
    /// What has cut the search short.
    pub obstacle: Option<String>,
}

impl Findings {
    pub fn none() -> Self {
        Self {
            draft: Draft::completing(),
            lines: Vec::new(),
            obstacle: None,
        }
    }

    /// `given` are the settings without any findings.
    pub async fn of(given: &Settings) -> Self {
        let mut findings = Self::none();
        if given.source == Source::ToBeFound
            && let Err(error) = findings.explore(given).await
        {
            findings.obstacle = Some(format!("{error:#}"));
        }
        findings
    }

    async fn explore(&mut self, given: &Settings) -> anyhow::Result<()> {
        let mut explorer = Explorer {
            tell: &mut |line| self.lines.push(line),
            api_login: "in STA_HEADERS",
            broker_login: "in STA_MQTT_USER and STA_MQTT_PASSWORD",
        };
        let given_root = self.draft.client()?.publisher.public_root.clone();
        let url = Url::parse(&given_root.to_string())?;
        let (at_root, found) = explorer.find_server(&self.draft, &url).await?;
        // Topics are named by the root, so that must not depend on whether the server is up at a start.
        let root = at_root.client()?.publisher.public_root.clone();
        ensure!(
            root == given_root,
            "the server is at {root}; give that as STA_ROOT_URL"
        );
        let named_hub = explorer.named_hub(&self.draft, &found).await?;
        let has_links =
            named_hub.is_some_and(|url| url.parse().is_ok_and(|it| given.hub_url == it));
        let discovery = if has_links { "links" } else { "exists" };
        self.draft = self.draft.with("STA_DISCOVERY", discovery);
        match explorer.add_broker(&self.draft, &found, None).await? {
            Some(draft) => self.draft = draft,
            None => self.lines.push(
                "The hub polls the server, which takes seconds longer. If it has a broker, name that in STA_MQTT_URL.".to_owned(),
            ),
        }
        Ok(())
    }

    pub fn settings(&self) -> Result<Settings, SettingsError> {
        self.draft.settings()
    }

    pub fn has_broker(&self) -> bool {
        self.draft.get("STA_MQTT_URL").is_some()
    }

    /// A server that is down for now takes nothing away from what is known.
    pub fn go_beyond(&self, earlier: &Self) -> bool {
        self.draft.values.len() > earlier.draft.values.len()
    }
}
