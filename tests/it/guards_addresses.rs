//! Where the hub will connect to. Ranges other than loopback are tested without a connection, in
//! the guard's module.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::certificates::Certificates;
use crate::support::checks::assert_mentions;
use crate::support::*;

const SETTING: &str = "CALLBACK_ALLOW_PRIVATE_NETS";

async fn guarded() -> World {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[(SETTING, "")]);
    world
}

fn on_host(subscriber: &Subscriber, host: &str) -> Subscriber {
    subscriber.at(subscriber.url.replace("127.0.0.1", host))
}

async fn is_refused(world: &World, subscriber: &Subscriber, setting: &str) {
    let reply = world.ask("subscribe", subscriber, TOPIC, &[]).await;
    assert!(
        reply.status == 400 && reply.text.contains(setting),
        "{}: {reply:?}",
        subscriber.url
    );
}

async fn fails(world: &World, subscriber: &Subscriber, reason: &str) {
    let outcome = world.settle("subscribe", subscriber, TOPIC, &[]).await;
    assert!(
        outcome["status"] == "failed" && outcome["reason"].to_string().contains(reason),
        "{outcome}"
    );
}

async fn is_served(world: &World, subscriber: &Subscriber) {
    world.renew(subscriber, TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives_numbers([0]).await;
}

/// A subscriber with a certificate from the authority in `ca.pem`.
async fn with_tls(world: &World) -> Subscriber {
    let server = Subscriber::new().await;
    let port = Certificates::new(world.folder.path())
        .front(server.port)
        .await;
    server.at(format!("https://localhost:{port}/callback"))
}

/// An HTTP proxy that leads to one port only. Returns its URL, and the first line of each
/// connection.
async fn forward_proxy(upstream: u16) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let seen = Arc::clone(&lines);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let seen = Arc::clone(&seen);
            tokio::spawn(async move {
                let mut head = Vec::new();
                let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(client.read_u8().await?);
                }
                seen.lock().extend(
                    String::from_utf8_lossy(&head)
                        .lines()
                        .next()
                        .map(str::to_owned),
                );
                if head.starts_with(b"CONNECT ") {
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?
                } else {
                    server.write_all(&head).await?
                }
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    (url, lines)
}

#[tokio::test]
async fn loopback_is_refused_by_default_in_every_spelling() {
    let world = guarded().await;
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    for host in [
        "127.0.0.1",
        "127.0.0.1.",
        "127.1",
        "2130706433",
        "0x7f000001",
        "0x7f.0.0.1",
        "0177.0.0.01",
        "%31%32%37.0.0.1",
        "１２７。0。0。1",
        "me@127.0.0.1",
        "[::1]",
        "[0:0:0:0:0:0:0:1]",
        "[::ffff:127.0.0.1]",
        "[::FFFF:7f00:1]",
    ] {
        is_refused(&world, &on_host(&subscriber, host), SETTING).await;
    }
    for name in ["localhost", "LocalHost"] {
        fails(&world, &on_host(&subscriber, name), SETTING).await;
    }
    // The notice of a denial is a call like any other.
    let denied = world
        .settle(
            "subscribe",
            &on_host(&subscriber, "localhost"),
            "v1.1/Things?$top=1",
            &[],
        )
        .await;
    assert_eq!(denied["status"], "denied");
    assert!(subscriber.gets().is_empty());
}

#[tokio::test]
async fn the_address_is_checked_again_for_each_delivery() {
    let mut world = World::new(Store::Sqlite).await;
    let mut hub = world.start().await;
    let literal = world.subscribe(TOPIC, &[]).await;
    let named = on_host(&literal, "localhost");
    world.renew(&named, TOPIC, &[]).await;
    hub.stop().await;
    world.set(&[(SETTING, "false")]);
    let _hub = world.start().await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    for subscriber in [&literal, &named] {
        world.shows(subscriber, "state", "inactive").await;
        assert!(
            world.record(subscriber).await["last_error"]
                .to_string()
                .contains(SETTING)
        );
    }
    assert!(literal.posts().is_empty());
}

#[tokio::test]
async fn an_allowlist_opens_its_ranges_and_no_others() {
    let mut world = guarded().await;
    let subscriber = Subscriber::new().await;
    world.set(&[("CALLBACK_ALLOWED_NETS", "127.0.0.2/31")]);
    let mut hub = world.start().await;
    is_refused(&world, &subscriber, "CALLBACK_ALLOWED_NETS").await;
    fails(
        &world,
        &on_host(&subscriber, "localhost"),
        "CALLBACK_ALLOWED_NETS",
    )
    .await;
    hub.stop().await;
    world.set(&[("CALLBACK_ALLOWED_NETS", "127.0.0.2/31,127.0.0.0/31")]);
    let _hub = world.start().await;
    is_served(&world, &subscriber).await;
    is_served(&world, &on_host(&Subscriber::new().await, "localhost")).await;
}

#[tokio::test]
async fn https_can_be_required_and_needs_a_trusted_authority() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_ALLOW_INSECURE_HTTP", "false")]);
    let mut hub = world.start().await;
    let secure = with_tls(&world).await;
    is_refused(
        &world,
        &Subscriber::new().await,
        "CALLBACK_ALLOW_INSECURE_HTTP",
    )
    .await;
    fails(&world, &secure, "certificate").await;
    assert!(secure.gets().is_empty());
    hub.stop().await;
    world.set(&[("CALLBACK_CA_FILE", "ca.pem")]);
    let _hub = world.start().await;
    is_served(&world, &secure).await;
}

#[tokio::test]
async fn the_proxy_variables_are_ignored() {
    let mut world = World::new(Store::Sqlite).await;
    let plain = Subscriber::new().await;
    let secure = with_tls(&world).await;
    let (url, lines) = forward_proxy(plain.port).await;
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
        world.set(&[
            (name, &url),
            (&name.to_lowercase(), &url),
            ("CALLBACK_CA_FILE", "ca.pem"),
        ]);
    }
    let _hub = world.start().await;
    is_served(&world, &plain).await;
    is_served(&world, &secure).await;
    assert_eq!(*lines.lock(), [""; 0]);
}

#[tokio::test]
async fn a_configured_proxy_carries_http_callbacks() {
    let mut world = World::new(Store::Sqlite).await;
    let subscriber = Subscriber::new().await;
    let (url, lines) = forward_proxy(subscriber.port).await;
    world.set(&[("CALLBACK_PROXY_URL", &url)]);
    let _hub = world.start().await;
    is_served(&world, &subscriber).await;
    assert!(lines.lock()[0].starts_with(&format!("GET {}?hub.mode=", subscriber.url)));
    assert_eq!(
        subscriber.posts()[0].target,
        subscriber.url,
        "only a proxy is sent the whole URL"
    );
}

#[tokio::test]
async fn a_configured_proxy_tunnels_https_callbacks() {
    let mut world = World::new(Store::Sqlite).await;
    let subscriber = with_tls(&world).await;
    let port = url::Url::parse(&subscriber.url).unwrap().port().unwrap();
    let (url, lines) = forward_proxy(port).await;
    world.set(&[("CALLBACK_PROXY_URL", &url), ("CALLBACK_CA_FILE", "ca.pem")]);
    let _hub = world.start().await;
    is_served(&world, &subscriber).await;
    assert_eq!(
        lines.lock()[0],
        format!("CONNECT localhost:{port} HTTP/1.1")
    );
}

#[tokio::test]
async fn a_configured_proxy_is_no_way_around_the_guard() {
    let mut world = guarded().await;
    let subscriber = Subscriber::new().await;
    let (url, lines) = forward_proxy(subscriber.port).await;
    world.set(&[("CALLBACK_PROXY_URL", &url)]);
    let _hub = world.start().await;
    is_refused(&world, &subscriber, SETTING).await;
    fails(&world, &on_host(&subscriber, "localhost"), SETTING).await;
    assert_eq!(*lines.lock(), [""; 0]);
}

const PLAIN_HTTP: &str = "CALLBACK_ALLOW_INSECURE_HTTP";

/// The same server at 0.0.0.0, which leads to loopback and is yet in no private network.
fn outside(subscriber: &Subscriber) -> Subscriber {
    on_host(subscriber, "0.0.0.0")
}

#[tokio::test]
async fn nothing_confidential_is_taken_on_for_plain_http_outside_the_private_networks() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.set(&[("HUB_PUBLIC_TOPICS", &world.topic(TOPIC))]);
    let _hub = world.start().await;
    let inside = Subscriber::new().await;
    let exposed = outside(&inside);
    let with_login = exposed.at(exposed.url.replace("//", "//me:hush@"));
    let public = world.topic(TOPIC);
    let private = world.hosted("/private");
    let escaped: String = url::form_urlencoded::byte_serialize(public.as_bytes()).collect();
    let token = ("hub.token", keys::SUBSCRIBE_TOKEN);
    let secret = ("hub.secret", "hush");
    let oauth2 = [
        ("hub.oauth2_token_url", exposed.url.as_str()),
        ("hub.oauth2_client_id", "hub"),
        ("hub.oauth2_client_secret", "hush"),
    ];

    for (subscriber, topic, extra, cause) in [
        (
            &exposed,
            &public,
            &[("hub.api_key", "hush")][..],
            "credentials",
        ),
        (
            &exposed,
            &public,
            &[("hub.x_api_key", "hush")],
            "credentials",
        ),
        (
            &exposed,
            &public,
            &[("hub.authorization", "hush")],
            "credentials",
        ),
        (&with_login, &public, &[], "credentials"),
        (
            &inside,
            &public,
            &oauth2,
            "hub.oauth2_token_url must use https",
        ),
        (&exposed, &escaped, &[secret], "hub.secret"),
        (&exposed, &private, &[token], "events that are not public"),
    ] {
        let reply = world.ask("subscribe", subscriber, topic, extra).await;
        assert_eq!(reply.status, 400, "{reply:?}");
        assert_mentions(&reply.text, cause);
        assert_mentions(&reply.text, PLAIN_HTTP);
    }
    let file = json!({"notifyUrl": exposed.url});
    world.write("subs/private/a.json", file.to_string());
    assert_mentions(world.run_failing(&["apply", "subs"]).await, PLAIN_HTTP);
    assert!(inside.gets().is_empty() && inside.posts().is_empty());

    world.renew(&exposed, TOPIC, &[secret]).await;
    let credentials = [token, ("hub.api_key", "hush")];
    world.renew(&inside, &private, &credentials).await;
    let named = on_host(&inside, "localhost");
    world.renew(&named, &private, &credentials).await;
}

#[tokio::test]
async fn a_stored_subscription_waits_until_the_operator_allows_plain_http() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[(PLAIN_HTTP, "true")]);
    let mut hub = world.start().await;
    let subscriber = outside(&Subscriber::new().await);
    let api_key = [("hub.api_key", "hush")];
    world.renew(&subscriber, TOPIC, &api_key).await;
    hub.stop().await;

    world.set(&[(PLAIN_HTTP, "")]);
    let mut hub = world.start().await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    world.shows(&subscriber, "state", "inactive").await;
    assert_mentions(&world.record(&subscriber).await["diagnosis"], PLAIN_HTTP);
    assert!(subscriber.posts().is_empty());
    hub.stop().await;

    world.set(&[(PLAIN_HTTP, "true")]);
    let _hub = world.start().await;
    subscriber.receives_numbers([0]).await;
}
