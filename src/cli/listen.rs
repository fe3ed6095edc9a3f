//! `listen`: a complete WebSub subscriber that prints what it gets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;

use anyhow::{Context, bail};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::hub_choice::HubChoice;
use super::listen_callback::Callback;
use super::listen_stream::Stream;
use super::listen_subscriber::{Subscriber, Unreachable};
use super::moments::{local_history, local_since};
use super::remote::{http_client, hub_base_url};
use crate::model::change::Changes;
use crate::model::event::Since;
use crate::model::history::Wanted;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(
    after_help = "Events go to stdout, one on each line. With --json each is wrapped with its \
                  id, sequence and kind of change. If the hub cannot reach this machine, and no \
                  --callback is given, the events come over the hub's stream."
)]
pub struct Options {
    /// The topic's URL
    topic: String,
    /// Only events that match this RQL filter, such as 'gt(result,30)'
    #[arg(long, value_name = "RQL")]
    filter: Option<String>,
    /// Only these paths, as the content of an eventMessage
    #[arg(long, value_name = "PATH,…", value_delimiter = ',')]
    fields: Vec<String>,
    #[command(flatten)]
    hub: HubChoice,
    /// The address to listen on [default: a free port on the interface that leads to the hub]
    #[arg(long, value_name = "IP:PORT")]
    bind: Option<SocketAddr>,
    /// The URL at which the hub reaches that address, such as a tunnel's
    #[arg(long, value_name = "URL", requires = "bind")]
    callback: Option<Url>,
    /// Start after this position, at this time, or this span back, such as 2h
    #[arg(long, value_parser = local_since)]
    since: Option<Since>,
    /// First get the publisher's Observations from this date or time on, or the latest ones
    #[arg(long, value_name = "TIME|latest", value_parser = local_history, conflicts_with = "since")]
    history: Option<Wanted>,
    /// Which of create, update and delete to get; --json tells them apart [default: create,update]
    #[arg(long, value_name = "KIND,…")]
    changes: Option<Changes>,
    /// The lease to ask for; it is renewed halfway
    #[arg(long = "lease", value_name = "SECONDS")]
    lifetime_seconds: Option<u64>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
}

pub async fn run(
    options: Options,
    settings: &Settings,
    as_json: bool,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let client = http_client()?;
    let (hub, token) = options
        .hub
        .resolve(&client, &options.topic, settings)
        .await?;
    let topic = if options.filter.is_some() || !options.fields.is_empty() {
        define_custom_event(&client, &hub, &options, token.as_deref()).await?
    } else {
        options.topic.clone()
    };

    let listener = bind(&options, &hub).await?;
    let callback_base = callback_base_url(&options, &listener, &hub).await?;
    let (event_sender, callback_events) = mpsc::unbounded_channel();
    let count = options.count.map_or(usize::MAX, usize::from);
    let callback = Callback::serve(listener, &topic, count, as_json, event_sender);
    let mut subscriber = Subscriber {
        client,
        hub,
        parameters: request_parameters(
            &options,
            token.as_deref(),
            &topic,
            &callback_base,
            &callback,
        ),
        callback_events,
    };

    let listening = subscriber.stay_subscribed(&topic);
    if let Some(Err(error)) = stop.run_until_cancelled(listening).await {
        let (Some(Unreachable { reason }), None) = (error.downcast_ref(), &options.callback) else {
            return Err(error);
        };
        eprintln!("The hub cannot call this machine, so this reads its stream: {reason}");
        let mut stream = Stream {
            client: subscriber.client,
            url: format!("{}/api/stream", hub_base_url(&subscriber.hub)),
            parameters: stream_parameters(&options, &topic),
            token,
            remaining: count,
            as_json,
            last_id: None,
        };
        let outcome = stop.run_until_cancelled(stream.follow(&topic)).await;
        return outcome.unwrap_or(Ok(()));
    }
    callback.expect_unsubscription();
    subscriber.unsubscribe().await?;
    eprintln!("Unsubscribed.");
    Ok(())
}

fn request_parameters(
    options: &Options,
    token: Option<&str>,
    topic: &str,
    callback_base: &str,
    callback: &Callback,
) -> Vec<(&'static str, String)> {
    let mut parameters = vec![
        ("hub.topic", topic.to_owned()),
        ("hub.callback", format!("{callback_base}/{}", callback.path)),
        ("hub.secret", callback.secret.expose_text()),
        // One event on each line and in order, whatever the operator's defaults are.
        ("hub.max_in_flight", "1".to_owned()),
        ("hub.batch_size", "1".to_owned()),
    ];
    if let Some(token) = token {
        parameters.push(("hub.token", token.to_owned()));
    }
    if let Some(seconds) = options.lifetime_seconds {
        parameters.push(("hub.lease_seconds", seconds.to_string()));
    }
    parameters.extend(selection(options));
    parameters
}

/// A stream's parameters are those of a request, without `hub.`.
fn stream_parameters(options: &Options, topic: &str) -> Vec<(&'static str, String)> {
    let mut parameters = vec![("topic", topic.to_owned())];
    for (name, value) in selection(options) {
        parameters.push((name.trim_start_matches("hub."), value));
    }
    parameters
}

/// The parameters that say which events are wanted.
fn selection(options: &Options) -> Vec<(&'static str, String)> {
    let mut parameters = Vec::new();
    if let Some(since) = &options.since {
        parameters.push(("hub.since", since.to_string()));
    }
    if let Some(history) = &options.history {
        parameters.push(("hub.history", history.to_string()));
    }
    if let Some(changes) = &options.changes {
        parameters.push(("hub.changes", changes.to_string()));
    }
    parameters
}

/// Has the hub apply `--filter` and `--fields` to the topic. Returns the URL to subscribe to.
async fn define_custom_event(
    client: &Client,
    hub: &Url,
    options: &Options,
    token: Option<&str>,
) -> anyhow::Result<String> {
    let definition = json!({
        "source": options.topic,
        "filter": options.filter,
        "attributePaths": options.fields,
        "token": token,
    });
    let reply = client
        .post(format!("{}/api/custom-events", hub_base_url(hub)))
        .json(&definition)
        .send()
        .await
        .with_context(|| format!("cannot reach the hub at {hub}"))?;
    let reply: Value = reply
        .json()
        .await
        .context("--filter and --fields need a websub-hub")?;
    let Some(url) = reply["url"].as_str() else {
        let reason = reply["error"].as_str().unwrap_or_default();
        bail!("the hub refused: {reason}");
    };
    Ok(url.to_owned())
}

async fn bind(options: &Options, hub: &Url) -> anyhow::Result<TcpListener> {
    let address = match options.bind {
        Some(address) => address,
        None => SocketAddr::new(interface_towards(hub).await?, 0),
    };
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Where the hub reaches `listener`, without a trailing slash.
async fn callback_base_url(
    options: &Options,
    listener: &TcpListener,
    hub: &Url,
) -> anyhow::Result<String> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(interface_towards(hub).await?);
    }
    match &options.callback {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => Ok(format!("http://{address}")),
    }
}

/// This machine's address on the route to the hub, in IPv4 if the hub has that.
async fn interface_towards(hub: &Url) -> anyhow::Result<IpAddr> {
    let mut addresses = hub
        .socket_addrs(|| None)
        .with_context(|| format!("cannot resolve {hub}"))?;
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let hub_address = addresses.first().context("the hub's name has no address")?;
    let unspecified: IpAddr = match hub_address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    // Connecting a UDP socket sends nothing, and makes the system pick the route.
    let socket = UdpSocket::bind((unspecified, 0)).await?;
    socket.connect(hub_address).await?;
    Ok(socket.local_addr()?.ip())
}
