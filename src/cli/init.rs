//! `init`: finds out how a SensorThings server is set up, and writes the settings for it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use url::Url;

use super::check::api::{self, FoundApi, NoApi};
use super::check::broker;
use crate::outbound::PublisherClient;
use crate::outbound::links::Links;
use crate::settings::Settings;
use crate::source::mqtt::LinkError;

const MAX_REDIRECTS: usize = 5;
/// What is taken over from the environment, to reach a server that is not open to all.
const ACCESS: [&str; 11] = [
    "STA_HEADERS",
    "STA_MQTT_USER",
    "STA_MQTT_PASSWORD",
    "STA_CA_FILE",
    "STA_CERT_FILE",
    "STA_KEY_FILE",
    "STA_OAUTH2_TOKEN_URL",
    "STA_OAUTH2_CLIENT_ID",
    "STA_OAUTH2_CLIENT_SECRET",
    "STA_OAUTH2_SCOPE",
    "STA_MQTT_VERSION",
];

#[derive(clap::Args)]
#[command(
    after_help = "For a server that needs a login, set STA_HEADERS, STA_MQTT_USER and STA_MQTT_PASSWORD."
)]
pub struct Options {
    /// Any URL of the server, such as https://sensors.example.org/FROST-Server/v1.1
    url: Url,
    /// Where subscribers will reach the hub, if the server does not name a hub
    #[arg(long, value_name = "URL")]
    hub_url: Option<String>,
    /// The server's broker, if its landing page does not lead there
    #[arg(long, value_name = "URL")]
    mqtt_url: Option<String>,
    /// Also make a POSTGRES_PASSWORD, for the Postgres that Compose starts
    #[arg(long)]
    compose: bool,
    /// The file to create, or - for stdout
    #[arg(long, value_name = "FILE", default_value = ".env")]
    output: PathBuf,
}

/// The settings so far.
#[derive(Clone, Default)]
struct Draft(Vec<(&'static str, String)>);

impl Draft {
    fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut draft = self.clone();
        draft.0.push((name, value.to_string()));
        draft
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let values: Vec<_> = self
            .0
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .collect();
        Ok(Settings::from_values(&values)?)
    }

    fn client(&self) -> anyhow::Result<PublisherClient> {
        let settings = self.settings()?;
        let publisher = settings
            .publishers
            .iter()
            .next()
            .context("there is no publisher")?;
        Ok(PublisherClient::new(publisher)?)
    }

    /// In single quotes where that is needed, since Compose expands `$` in any others.
    fn to_dotenv(&self) -> anyhow::Result<String> {
        let mut text =
            "# settings.example.toml in the hub's source explains every setting.\n".to_owned();
        for (name, value) in &self.0 {
            ensure!(
                !value.contains('\''),
                "{name} has a single quote; give it in a file, as {name}_FILE"
            );
            let is_plain = value
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || ":/._-".contains(it));
            let quote = if is_plain { "" } else { "'" };
            text += &format!("{name}={quote}{value}{quote}\n");
        }
        Ok(text)
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let output = options.output.display();
    let is_stdout = options.output == Path::new("-");
    ensure!(
        is_stdout || !options.output.exists(),
        "{output} exists already; move it away, or choose another --output"
    );
    ensure!(
        options.url.username().is_empty(),
        "give the login in STA_HEADERS, and not in the URL"
    );

    let access = ACCESS
        .iter()
        .filter_map(|name| Some((*name, std::env::var(name).ok()?)));
    let access = Draft(access.filter(|(_, value)| !value.is_empty()).collect());
    let (draft, found) = find_server(&access, &options.url).await?;
    let draft = add_broker(&draft, &found, options.mqtt_url.as_deref()).await?;
    let mut draft = add_discovery(&draft, &found, options.hub_url).await?;
    let mut secrets = vec!["HUB_OPS_TOKEN", "HUB_SECRET_KEY"];
    if options.compose {
        secrets.push("POSTGRES_PASSWORD");
    }
    for name in secrets {
        draft = draft.with(name, hex::encode(rand::random::<[u8; 32]>()));
    }
    draft.settings()?;

    let text = draft.to_dotenv()?;
    if is_stdout {
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    }
    let mut file = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    let file = file.write(true).create_new(true).open(&options.output);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {output}"))?;
    eprintln!(
        "Wrote {output}, with the console's token in HUB_OPS_TOKEN. Next, run `websub-hub check` and `websub-hub`.\n\
         Anyone who reaches the hub may subscribe until you set HUB_SUBSCRIBE_TOKEN.\n\
         Callbacks on private addresses are refused until you list them in CALLBACK_ALLOWED_NETS."
    );
    Ok(())
}

/// Follows redirects, which the hub itself will not.
async fn find_server(access: &Draft, url: &Url) -> anyhow::Result<(Draft, FoundApi)> {
    let mut root = api::before_version(url.as_str())
        .unwrap_or(url.as_str())
        .trim_end_matches('/')
        .to_owned();
    for _ in 0..MAX_REDIRECTS {
        let draft = access.with("STA_ROOT_URL", &root);
        let problem = match api::find(&draft.client()?).await {
            Ok(found) => {
                eprintln!("{root} serves SensorThings {}.", found.version.as_str());
                return Ok((draft, found));
            }
            Err(problem) => problem,
        };
        // Credentials go only to the host that was named.
        if let NoApi::Redirect(target) = &problem
            && let Some(new_root) = api::before_version(target)
            && (access.0.is_empty() || Url::parse(new_root)?.host() == url.host())
        {
            root = new_root.to_owned();
        } else if matches!(problem, NoApi::Status(_) | NoApi::OtherContent)
            && root == url.origin().ascii_serialization()
        {
            root.push_str("/FROST-Server");
        } else {
            bail!(
                "{root}/v1.1 {problem}; give the URL of the server's landing page, and any login in STA_HEADERS"
            );
        }
    }
    Err(anyhow!("{url} redirects more than {MAX_REDIRECTS} times"))
}

/// Takes the first broker that answers. Without one, the hub polls.
async fn add_broker(
    draft: &Draft,
    found: &FoundApi,
    chosen: Option<&str>,
) -> anyhow::Result<Draft> {
    let root = Url::parse(&draft.client()?.publisher.root.to_string())?;
    let has_login = draft.0.iter().any(|(name, _)| ACCESS.contains(name));
    let urls = match chosen {
        Some(url) => vec![url.to_owned()],
        None => likely_brokers(&found.page.broker_endpoints, &root, has_login),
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
        match broker::connect(&client, settings).await {
            Ok(link) => {
                eprintln!("Its broker is {address}, and speaks {}.", link.protocol());
                return Ok(draft);
            }
            Err(LinkError::Refused(reason)) if reason.is_about_credentials() => {
                bail!("{address} needs a login; set STA_MQTT_USER and STA_MQTT_PASSWORD")
            }
            Err(error) if chosen.is_some() => bail!("{address}: {error}"),
            Err(error) => eprintln!("No broker at {address}: {error}."),
        }
    }
    eprintln!(
        "The hub will poll the server, which takes seconds longer. If it has a broker, name that with --mqtt-url."
    );
    Ok(draft.with("STA_KIND", "poll"))
}

/// A landing page often names `localhost` or a container, so its endpoints are tried on the server's
/// own host too. With a login they are tried only there, since that must not go to a stranger.
fn likely_brokers(advertised: &[String], root: &Url, has_login: bool) -> Vec<String> {
    let mut urls = Vec::new();
    for mut url in advertised
        .iter()
        .filter_map(|endpoint| Url::parse(endpoint).ok())
    {
        let is_local = matches!(
            url.host_str(),
            Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")
        );
        if !is_local && !has_login {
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

async fn add_discovery(
    draft: &Draft,
    found: &FoundApi,
    hub_url: Option<String>,
) -> anyhow::Result<Draft> {
    let client = draft.client()?;
    let topic = api::sample_topics(&client, found.version).await.remove(0);
    let reply = client.fetch(Method::GET, &topic, 0).await?;
    ensure!(
        reply.status.is_success(),
        "{topic} answers {}; give a login in STA_HEADERS",
        reply.status
    );
    let links = Links::read(&reply.headers, &topic);
    let named_hub = links.of("hub").first().map(|url| url.to_string());
    let hub_url = hub_url.or(named_hub.clone());
    let has_links = named_hub.is_some() && named_hub == hub_url;
    let draft = draft.with("STA_DISCOVERY", if has_links { "links" } else { "exists" });
    eprintln!("A topic to try is {topic}");
    Ok(match hub_url {
        Some(url) => draft.with("HUB_URL", url),
        None => draft,
    })
}
