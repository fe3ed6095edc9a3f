//! `demo`: the real hub on SQLite, among an embedded broker, a made-up town of sensors and three
//! subscribers.

mod broker;
#[allow(dead_code, reason = "the tests use the rest")]
mod frost;
mod output;
mod publisher;
mod subscriber;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use broker::Broker;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use publisher::Publisher;
use subscriber::Subscribers;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::model::credentials::random_token;
use crate::model::time::Timestamp;
use crate::settings::{HUB_PATH, SampleCallback, Settings};
use crate::{app, telemetry};

const DEFAULT_PORT: u16 = 4000;
/// Lets the system pick a free one.
const ANY_PORT: u16 = 0;
const FEEDS_PATH: &str = "/feeds/default";
/// What the demo's filters have that cannot stand in a URL, or between a shell's single quotes.
const ESCAPED_IN_FILTER: &AsciiSet = &CONTROLS.add(b' ').add(b'\'');

#[derive(clap::Args)]
pub struct Options {
    /// The hub's port [default: 4000, or any free one]
    #[arg(long)]
    port: Option<u16>,
    /// The hub's address. A container needs 0.0.0.0; anyone who reaches it can call its network
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: Ipv4Addr,
}

pub async fn run(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let hub_listener = listen_for_hub(&options).await?;
    let mut address = hub_listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let base_url = format!("http://{address}");
    let hub_url = format!("{base_url}{HUB_PATH}");
    let broker = Broker::start(listen_on_loopback(ANY_PORT).await?)?;
    let town = Publisher::start(listen_on_loopback(ANY_PORT).await?, &hub_url, &broker)?;
    let data_folder = DataFolder::new();
    let ops_token = random_token();
    let mut settings = Settings::from_values(&[
        ("HUB_URL", &hub_url),
        ("HUB_DATA_DIR", &data_folder.path.to_string_lossy()),
        ("HUB_LOG_LEVEL", "ERROR"),
        ("HUB_OPS_TOKEN", &ops_token),
        ("HUB_NODE_NAME", "demo"),
        ("STA_ROOT_URL", &town.root),
        ("STA_MQTT_URL", &format!("mqtt://{}", broker.address)),
        ("STA_MQTT_VERSION", "3.1.1"),
        ("CALLBACK_ALLOW_PRIVATE_NETS", "true"),
    ])?;
    telemetry::start_logging(&settings);

    let subscribers = Subscribers::start(listen_on_loopback(ANY_PORT).await?)?;
    settings.sample_callback = Some(SampleCallback {
        url: subscribers.callback("yours"),
        secret: subscriber::SECRET,
    });
    print_introduction(&base_url, &town.root, &ops_token, &subscribers);
    let (_, no_reloads) = tokio::sync::mpsc::channel(1);
    let set_going = async {
        // The listener is bound already, so these requests wait until the hub serves it.
        subscribe_samples(&subscribers, &base_url, &town.root).await?;
        // Any sooner, and a hub that is slow to start would miss the first flood and outage.
        town.start_sensors();
        anyhow::Ok(())
    };
    tokio::try_join!(
        app::serve(settings, Some(hub_listener), stop, no_reloads),
        set_going
    )?;
    Ok(())
}

async fn listen_on_loopback(port: u16) -> std::io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

/// Only the default port gives way to a free one.
async fn listen_for_hub(options: &Options) -> anyhow::Result<TcpListener> {
    let listen = |port| TcpListener::bind((options.bind, port));
    if let Some(port) = options.port {
        return listen(port).await.context("cannot listen on that port");
    }
    match listen(DEFAULT_PORT).await {
        Ok(listener) => Ok(listener),
        Err(_) => Ok(listen(ANY_PORT).await?),
    }
}

async fn subscribe_samples(
    subscribers: &Subscribers,
    base_url: &str,
    root: &str,
) -> anyhow::Result<()> {
    let hub_url = &format!("{base_url}{HUB_PATH}");
    let temperature = format!("{root}/{}", publisher::TEMPERATURE.topic());
    subscribers
        .subscribe(hub_url, &temperature, "steady")
        .await?;
    let humidity = format!("{root}/{}", publisher::HUMIDITY.topic());
    subscribers
        .subscribe(hub_url, &humidity, subscriber::FLAKY)
        .await?;
    let floods = format!(
        "{}&alarm=gt(result,{})",
        river_feed(base_url),
        publisher::FLOOD_LEVEL
    );
    subscribers.subscribe(hub_url, &floods, "alarm").await
}

/// The URL of the feed of all river gauges.
fn river_feed(base_url: &str) -> String {
    let gauges = format!(
        "ObservedProperty/name eq '{}'",
        publisher::RIVER_LEVEL.property.name
    );
    let gauges = utf8_percent_encode(&gauges, ESCAPED_IN_FILTER);
    format!("{base_url}{FEEDS_PATH}?datastreams={gauges}")
}

fn print_introduction(base_url: &str, root: &str, ops_token: &str, subscribers: &Subscribers) {
    println!(
        "The hub is at {base_url}{HUB_PATH}
A made-up town has a SensorThings service at {root}/v1.1
Each of its sensors makes an Observation every second. Three subscribers print what they get:
  steady  the temperature at the Town Hall
  flaky   the humidity there; it is down now and then
  alarm   an alarm that is raised while a river gauge is above {flood_level} m
Now and then the town has an outage. The hub fetches what it missed, and marks it as repaired.

Add a subscription of your own. This callback is the demo's; \
any URL that answers WebSub's challenge will do:

  curl {base_url}{HUB_PATH} -d hub.mode=subscribe -d hub.secret={secret} \\
    --data-urlencode 'hub.topic={root}/{topic}' \\
    --data-urlencode 'hub.callback={callback}'

Preview a feed, with its Datastreams' units, places and latest values.
Its filter can compare any property with a value:

  curl -sSG {base_url}{FEEDS_PATH} \\
    --data-urlencode \"datastreams=properties/district eq 'riverside'\"

Stream the river gauges: first their history, from a minute before the demo began, and then live:

  curl -sSNG {base_url}/api/stream -d history={a_minute_ago} \\
    --data-urlencode 'topic={river_feed}'

Search the sensors and watch their values at {base_url}/
Watch the hub, including a flaky subscriber, at {base_url}/console
The ops token to sign in with is {ops_token}

Ctrl-C stops the demo and removes its data.
",
        flood_level = publisher::FLOOD_LEVEL,
        a_minute_ago = Timestamp::now().minus(Duration::from_secs(60)),
        river_feed = river_feed(base_url),
        secret = subscriber::SECRET,
        topic = publisher::NOISE.topic(),
        callback = subscribers.callback("yours"),
    );
}

/// Where the demo's hub keeps its data. It is removed when the demo ends.
struct DataFolder {
    path: PathBuf,
}

impl DataFolder {
    fn new() -> Self {
        let name = format!("websub-hub-demo-{}", random_token());
        Self {
            path: std::env::temp_dir().join(name),
        }
    }
}

impl Drop for DataFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
