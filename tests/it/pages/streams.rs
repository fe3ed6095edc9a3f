//! Streams and other requests, as a page's script makes them.

use crate::support::browser::Browser;
use crate::support::nginx::Nginx;
use crate::support::send::PUBLISH_TOKEN;
use crate::support::server::Server;
use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/streams.md");

/// A browser on an empty page of an origin that the hub allows.
async fn on_another_origin(world: &mut World) -> (Browser, Server) {
    let site = Server::new().await;
    site.on_get(|_| {
        Answer::status(200)
            .header("content-type", "text/html")
            .body("<p>")
    });
    world.set(&[("HUB_CORS_ORIGINS", &site.origin())]);
    world.allow_publishing();
    let browser = Browser::new().await;
    browser.open(&site.origin()).await;
    (browser, site)
}

#[tokio::test]
async fn the_manuals_snippet_misses_nothing_across_a_kill_behind_nginx() {
    let mut world = World::new(Store::Sqlite).await;
    let (browser, _site) = on_another_origin(&mut world).await;
    let mut hub = world.start().await;
    let nginx = Nginx::to(world.port).await;
    let (_, rest) = MANUAL.split_once("```js\n").unwrap();
    let (snippet, _) = rest.split_once("```").unwrap();
    let snippet = snippet
        .replace("http://localhost:4000/topics", &world.hosted(""))
        .replace("http://localhost:4000", &nginx.origin);
    let record = "window.got = []; console.log = (event) => got.push(event.n);";
    browser
        .execute(&format!("{record}\n{snippet}\nwindow.query = query"))
        .await;
    browser.reaches("query.has('since')").await;

    // Killed before its first event, and these are sent while nginx cannot reach the hub.
    hub.kill();
    nginx.reports_outage_for("/api/stream").await;
    let usual_port = std::mem::replace(&mut world.port, process::free_port());
    let mut hub = world.start().await;
    world.send("/db", 0..2).await;
    hub.stop().await;
    world.port = usual_port;
    let _hub = world.start().await;
    world.send("/db", 2..3).await;
    browser.reaches("got.includes(2)").await;
    assert_eq!(browser.execute("return got").await, json!([0, 1, 2]));
}

#[tokio::test]
async fn a_script_passes_preflights_and_reads_the_sequence_but_not_the_ops_api() {
    let mut world = World::new(Store::Sqlite).await;
    let (browser, _site) = on_another_origin(&mut world).await;
    let _hub = world.start().await;
    let hub = world.url("");
    let script = format!(
        "return (async () => {{
            const headers = {{Authorization: 'Bearer {PUBLISH_TOKEN}', 'Idempotency-Key': 'one'}};
            const body = JSON.stringify({{source: '/db'}});
            const sent = await fetch('{hub}/send', {{method: 'POST', headers, body}});
            const latest = await fetch('{hub}/topics/db');
            const ops = await fetch('{hub}/ops/topics', {{headers}}).catch(() => 'blocked');
            return [sent.status, latest.headers.get('X-Hub-Sequence'), ops];
        }})()"
    );
    assert_eq!(browser.execute(&script).await, json!([202, "1", "blocked"]));
}

#[tokio::test]
async fn a_reconnect_at_a_limit_is_told_to_retry() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MAX_STREAMS", "1")]);
    let _hub = world.start().await;
    let _only = world.stream(TOPIC, &[]).await;
    assert_eq!(reply::Reply::to(world.streaming(TOPIC)).await.status, 429);
    let reconnect = reply::Reply::to(world.streaming(TOPIC).header("last-event-id", "0")).await;
    assert_eq!(reconnect.status, 200);
    assert!(reconnect.text.starts_with("retry: "), "{reconnect:?}");
}
