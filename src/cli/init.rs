//! `init`: finds out how a SensorThings server is set up, and writes the settings for it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use http::header::AUTHORIZATION;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::check::api::{self, FoundApi, NoApi};
use super::check::broker;
use crate::model::credentials::basic_authorization;
use crate::outbound::PublisherClient;
use crate::outbound::links::Links;
use crate::publisher::mqtt::LinkError;
use crate::settings::text::read_text;
use crate::settings::{Settings, dotenv};
use http::StatusCode;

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
    after_help = "For another kind of login, set STA_HEADERS or STA_OAUTH2_… for the API, and \
                  STA_MQTT_USER and STA_MQTT_PASSWORD for the broker."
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
    #[command(flatten)]
    login: Login,
    /// Also make a POSTGRES_PASSWORD, for the Postgres that Compose starts
    #[arg(long)]
    compose: bool,
    /// The file to create, or - for stdout
    #[arg(long, value_name = "FILE", default_value = ".env")]
    output: PathBuf,
}

#[derive(clap::Args)]
struct Login {
    /// The hub's account at the server, for both its API and its broker
    #[arg(long, alias = "username", value_name = "NAME")]
    user: Option<String>,
    /// Its password, which other users of this machine can see here [default: STA_MQTT_PASSWORD]
    #[arg(long, requires = "user", allow_hyphen_values = true)]
    password: Option<String>,
    /// A file that holds the password, or - for stdin
    #[arg(
        long,
        value_name = "FILE",
        requires = "user",
        conflicts_with = "password"
    )]
    password_file: Option<PathBuf>,
}

impl Login {
    fn add_to(&self, access: Draft) -> anyhow::Result<Draft> {
        let Some(user) = &self.user else {
            return Ok(access);
        };
        ensure!(
            !user.trim().is_empty() && !user.contains(':'),
            "--user must be a name without a colon; --password-file gives the password"
        );
        let password = self.read_password(&access)?;
        ensure!(!password.is_empty(), "the password is empty");

        let mut headers = Vec::from_iter(access.get("STA_HEADERS").map(str::to_owned));
        ensure!(
            !access
                .client()?
                .publisher
                .headers
                .contains_key(AUTHORIZATION),
            "give either --user, or an Authorization header in STA_HEADERS"
        );
        let basic = basic_authorization(format!("{user}:{password}").as_bytes());
        headers.push(format!("Authorization: {}", basic.expose_text()));
        Ok(access
            .with("STA_HEADERS", headers.join("\n"))
            .with("STA_MQTT_USER", user)
            .with("STA_MQTT_PASSWORD", password))
    }

    fn read_password(&self, access: &Draft) -> anyhow::Result<String> {
        let Some(path) = &self.password_file else {
            let given = self.password.as_deref().or(access.get("STA_MQTT_PASSWORD"));
            let missing = "--user needs --password-file, --password or STA_MQTT_PASSWORD";
            return Ok(given.context(missing)?.to_owned());
        };
        let text = if path == Path::new("-") {
            io::read_to_string(io::stdin())
        } else {
            read_text(path)
        };
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.trim_end_matches(['\r', '\n']).to_owned())
    }
}

/// The settings so far.
#[derive(Clone, Default)]
struct Draft(Vec<(&'static str, String)>);

impl Draft {
    fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut draft = self.clone();
        draft.take(name);
        draft.0.push((name, value.to_string()));
        draft
    }

    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(known, _)| *known == name)?;
        Some(value)
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(known, _)| *known == name)?;
        Some(self.0.remove(index).1)
    }

    /// Moves a login that no quotes can hold into the broker's URL, where it is escaped. Without a
    /// broker it is not needed.
    fn escape_broker_login(mut self) -> anyhow::Result<Self> {
        let names = ["STA_MQTT_USER", "STA_MQTT_PASSWORD"];
        let mut values = names.iter().filter_map(|name| self.get(name));
        if values.all(|value| dotenv::quote(value).is_some()) {
            return Ok(self);
        }
        let [user, password] = names.map(|name| {
            let value = self.take(name)?;
            Some(utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string())
        });
        let Some(url) = self.get("STA_MQTT_URL") else {
            return Ok(self);
        };
        let mut url = Url::parse(url)?;
        let no_host = |()| anyhow!("the broker's URL has no host");
        if let Some(user) = &user {
            url.set_username(user).map_err(no_host)?;
        }
        if let Some(password) = &password {
            url.set_password(Some(password)).map_err(no_host)?;
        }
        Ok(self.with("STA_MQTT_URL", url))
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

    fn to_dotenv(&self) -> anyhow::Result<String> {
        let mut text =
            "# settings.example.toml in the hub's source explains every setting.\n".to_owned();
        for (name, value) in &self.0 {
            let quoted = dotenv::quote(value).with_context(|| {
                format!("{name} has characters that .env cannot hold; leave it out here, and add it as {name}_FILE")
            })?;
            text += &format!("{name}={quoted}\n");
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
        options.url.username().is_empty() && options.url.password().is_none(),
        "give the login with --user and --password-file, and not in the URL"
    );

    let access = ACCESS
        .iter()
        .filter_map(|name| Some((*name, std::env::var(name).ok()?)));
    let access = Draft(access.filter(|(_, value)| !value.is_empty()).collect());
    let access = options.login.add_to(access)?;
    let (draft, found) = find_server(&access, &options.url).await?;
    let draft = add_broker(&draft, &found, options.mqtt_url.as_deref()).await?;
    let draft = add_discovery(&draft, &found, options.hub_url).await?;
    let mut draft = draft.escape_broker_login()?;
    let mut secrets = vec!["HUB_OPS_TOKEN", "HUB_SUBSCRIBE_TOKEN", "HUB_SECRET_KEY"];
    if options.compose {
        secrets.push("POSTGRES_PASSWORD");
    }
    for name in secrets {
        draft = draft.with(name, hex::encode(rand::random::<[u8; 32]>()));
    }
    draft.settings()?;

    let text = draft.to_dotenv()?;
    if is_stdout {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    let mut file = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    let file = file.write(true).create_new(true).open(&options.output);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {output}"))?;
    eprintln!(
        "Wrote {output}, with the console's token in HUB_OPS_TOKEN. Next, run `websub-hub check` and `websub-hub`.\n\
         Subscribers need HUB_SUBSCRIBE_TOKEN or a key, except for what you list in HUB_PUBLIC_TOPICS.\n\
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
        if let NoApi::Redirect(target) = &problem
            && let Some(new_root) = api::before_version(target)
            && (access.0.is_empty() || is_same_server(url, &Url::parse(new_root)?))
        {
            root = new_root.to_owned();
        } else if matches!(problem, NoApi::Status(_) | NoApi::OtherContent)
            && root == url.origin().ascii_serialization()
        {
            root.push_str("/FROST-Server");
        } else if matches!(problem, NoApi::Status(StatusCode::UNAUTHORIZED))
            && draft.client()?.publisher.has_api_login()
        {
            bail!("{root}/v1.1 {problem} to the login that you gave; check it")
        } else {
            bail!(
                "{root}/v1.1 {problem}; give the URL of the server's landing page, and any login with --user or in STA_HEADERS"
            );
        }
    }
    Err(anyhow!("{url} redirects more than {MAX_REDIRECTS} times"))
}

/// Whether credentials for `named` may follow a redirect: within its origin, or from there to https.
fn is_same_server(named: &Url, target: &Url) -> bool {
    let is_upgrade = named.scheme() == "http" && target.scheme() == "https";
    named.origin() == target.origin() || (is_upgrade && named.host() == target.host())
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
                let problem = match settings.user {
                    Some(_) => {
                        "refuses the login that you gave; check it, or give the broker's own"
                    }
                    None => "needs a login; give one with --user, or",
                };
                bail!("{address} {problem} in STA_MQTT_USER and STA_MQTT_PASSWORD")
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
        "{topic} answers {}; give a login with --user or in STA_HEADERS",
        reply.status
    );
    let links = Links::read(&reply.headers, &topic);
    let named_hub = links.of("hub").first().map(|url| url.to_string());
    if let (None, Some(url)) = (&hub_url, &named_hub) {
        eprintln!(
            "The server names the hub {url}, so that is HUB_URL, where the commands send this hub's \
             tokens. If it is someone else's hub, give --hub-url."
        );
    }
    let hub_url = hub_url.or(named_hub.clone());
    let has_links = named_hub.is_some() && named_hub == hub_url;
    let draft = draft.with("STA_DISCOVERY", if has_links { "links" } else { "exists" });
    eprintln!("A topic to try is {topic}");
    Ok(match hub_url {
        Some(url) => draft.with("HUB_URL", url),
        None => draft,
    })
}
