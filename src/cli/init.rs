//! `init`: finds out how a SensorThings server is set up, and writes the settings for it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use http::header::AUTHORIZATION;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::explore::{Draft, Explorer};
use crate::model::credentials::basic_authorization;
use crate::settings::text::read_text;
use crate::settings::{dotenv, on_docker_host};

/// What is taken over from the environment, to reach a server that is not open to all.
const ACCESS: [&str; 13] = [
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
    "STA_OAUTH2_AUDIENCE",
    "STA_OAUTH2_RESOURCE",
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
    /// For Docker Compose: reach this machine as a container does, and make a POSTGRES_PASSWORD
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

impl Draft {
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

    fn to_dotenv(&self) -> anyhow::Result<String> {
        let mut text =
            "# settings.example.toml in the hub's source explains every setting.\n".to_owned();
        for (name, value) in &self.values {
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

    let mut access = Draft::alone();
    for name in ACCESS {
        if let Some(value) = std::env::var(name).ok().filter(|it| !it.is_empty()) {
            access = access.with(name, value);
        }
    }
    let access = options.login.add_to(access)?;
    let mut draft = explore(&access, &options).await?.escape_broker_login()?;
    let mut secrets = vec!["HUB_OPS_TOKEN", "HUB_SUBSCRIBE_TOKEN", "HUB_SECRET_KEY"];
    if options.compose {
        draft = seen_from_container(draft);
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
        .with_context(|| format!("cannot write {output}, which --output - would print"))?;
    let next = if options.compose {
        "`docker compose up -d`"
    } else {
        "`websub-hub check` and `websub-hub`"
    };
    eprintln!(
        "Wrote {output}, with the console's token in HUB_OPS_TOKEN. Next, run {next}.\n\
         Subscribers need HUB_SUBSCRIBE_TOKEN or a key, except for what you list in HUB_PUBLIC_TOPICS.\n\
         Callbacks on private addresses are refused until you list them in CALLBACK_ALLOWED_NETS."
    );
    Ok(())
}

/// Without a broker, the hub polls.
async fn explore(access: &Draft, options: &Options) -> anyhow::Result<Draft> {
    let mut explorer = Explorer {
        tell: &mut |line| eprintln!("{line}"),
        api_login: "with --user or in STA_HEADERS",
        broker_login: "with --user, or in STA_MQTT_USER and STA_MQTT_PASSWORD",
    };
    let (draft, found) = explorer.find_server(access, &options.url).await?;
    let with_broker = explorer.add_broker(&draft, &found, options.mqtt_url.as_deref());
    let draft = with_broker.await?.unwrap_or_else(|| {
        eprintln!(
            "The hub will poll the server, which takes seconds longer. If it has a broker, name that with --mqtt-url."
        );
        draft.with("STA_KIND", "poll")
    });

    let named_hub = explorer.named_hub(&draft, &found).await?;
    if let (None, Some(url)) = (&options.hub_url, &named_hub) {
        eprintln!(
            "The server names the hub {url}, so that is HUB_URL, where the commands send this hub's \
             tokens. If it is someone else's hub, give --hub-url."
        );
    }
    let hub_url = options.hub_url.clone().or(named_hub.clone());
    let has_links = named_hub.is_some() && named_hub == hub_url;
    let draft = draft.with("STA_DISCOVERY", if has_links { "links" } else { "exists" });
    Ok(match hub_url {
        Some(url) => draft.with("HUB_URL", url),
        None => draft,
    })
}

/// In a container, loopback is the container's own. Topics keep the server's public URL.
fn seen_from_container(mut draft: Draft) -> Draft {
    for (found, reached) in [
        ("STA_ROOT_URL", "PUBLISHER_URL"),
        ("STA_MQTT_URL", "STA_MQTT_URL"),
    ] {
        if let Some(url) = draft.get(found).and_then(on_docker_host) {
            eprintln!(
                "{reached} names the Docker host, so that port must be open to more than loopback."
            );
            draft = draft.with(reached, url);
        }
    }
    draft
}
