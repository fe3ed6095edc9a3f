//! `GET /api/stream`: topics as Server-Sent Events.

use crate::support::browser::Browser;
use crate::support::process::Memory;
use crate::support::reply::Reply;
use crate::support::server::Server;
use crate::support::stream::Stream;
use crate::support::*;

on_both_stores!(
    async fn a_stream_resumes_without_a_gap_after_a_kill(world: World) {
        let hub = world.start().await;
        let mut stream = world.stream(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..200)).await;
        stream.receives_numbers(0..3).await;
        assert_eq!(stream.last_id, "3");
        world.holds_events(200).await;
        drop(hub);
        let _hub = world.start().await;
        let again = world
            .streaming(TOPIC)
            .query(&[("since", "0")])
            .header("last-event-id", &stream.last_id);
        Stream::open(again).await.receives_numbers(3..200).await;
        world
            .stream(TOPIC, &[("since", "0")])
            .await
            .receives_numbers(0..200)
            .await;
    }

    async fn a_stream_that_resumes_behind_retention_is_told_of_the_gap(world: World) {
        world.allow_publishing();
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let hub = world.start().await;
        world.send("/db/a", 0..3).await;
        world.holds_events(0).await;
        drop(hub);
        let _hub = world.start().await;
        let gap = world
            .stream(&world.hosted("/db"), &[("since", "1")])
            .await
            .next()
            .await
            .unwrap();
        assert_eq!(gap.event, "gap");
        assert_eq!([&gap.json()["first"], &gap.json()["last"]], [2, 3]);
        assert!(gap.json()["missed"].is_string());
    }
);

#[tokio::test]
async fn a_stream_is_under_the_same_discovery_and_token_as_a_subscription() {
    let mut world = World::new(Store::Sqlite).await;
    let token = "subscribe-token-for-tests";
    world.set(&[("HUB_SUBSCRIBE_TOKEN", token)]);
    let _hub = world.start().await;
    let status =
        async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    assert_eq!(status(world.streaming(TOPIC)).await, 401);
    assert_eq!(
        status(world.streaming(TOPIC).query(&[("token", "wrong")])).await,
        401
    );
    assert!(world.publisher.gets().is_empty());
    assert_eq!(
        status(world.streaming(TOPIC).query(&[("token", token)])).await,
        200
    );
    assert_eq!(status(world.streaming(TOPIC).bearer_auth(token)).await, 200);
    assert_eq!(
        status(
            world
                .streaming(TOPIC)
                .bearer_auth(token)
                .header("last-event-id", "x")
        )
        .await,
        400
    );
    assert_eq!(
        status(world.streaming(&world.url("/elsewhere")).bearer_auth(token)).await,
        400
    );
    world.publisher.on_get(|_| Answer::status(200));
    assert_eq!(
        status(world.streaming("unlinked").bearer_auth(token)).await,
        403
    );
}

#[tokio::test]
async fn streams_and_their_topics_have_quotas_and_a_closed_stream_frees_its_place() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MAX_STREAMS", "2"), ("HUB_MAX_TOPICS", "1")]);
    let _hub = world.start().await;
    let _first = world.stream(TOPIC, &[]).await;
    let other = Reply::to(world.streaming("other")).await;
    assert!(
        other.status == 403 && other.text.contains("topics"),
        "{other:?}"
    );
    let second = world.stream(TOPIC, &[]).await;
    let third = Reply::to(world.streaming(TOPIC)).await;
    assert_eq!(
        (third.status, third.header("retry-after").is_empty()),
        (429, false)
    );
    drop(second);
    until("the place is free", async || {
        world.metric("websub_streams").await == 1.0
    })
    .await;
    world.stream(TOPIC, &[]).await;
}

#[tokio::test]
async fn only_the_configured_origins_may_read() {
    let mut world = World::new(Store::Sqlite).await;
    let page = "http://127.0.0.1:8000";
    for (setting, allowed) in [
        ("", None),
        ("http://127.0.0.1:8001", None),
        ("http://127.0.0.1:8000/", Some(page)),
        ("*", Some("*")),
    ] {
        world.set(&[("HUB_CORS_ORIGINS", setting)]);
        let _hub = world.start().await;
        let stream =
            Stream::open(world.streaming(&world.hosted("/db")).header("origin", page)).await;
        let header = stream.response.headers().get("access-control-allow-origin");
        assert_eq!(
            header.map(|value| value.to_str().unwrap()),
            allowed,
            "{setting}"
        );
    }
}

#[tokio::test]
async fn line_breaks_and_bytes_cannot_break_the_framing() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let mut stream = world.stream(&world.hosted("/pipelines"), &[]).await;
    let mut line = world.line().await;
    line.push("a:b", "{\r\n\n\"n\":\r0}\n").await;
    line.push("a:b", "\n\nid: 9").await;
    stream.receives_numbers([0]).await;
    let other = stream.next().await.unwrap();
    assert_eq!([&other.id, &other.event], ["2", "other"]);
    assert_eq!(
        other.json(),
        json!({"content_type": "text/plain; charset=utf-8", "data_base64": "CgppZDogOQ=="})
    );
}

#[tokio::test]
async fn readers_that_stall_hold_no_backlog_in_memory_and_miss_nothing() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    world.set(&[("HUB_TAIL_SIZE", "1MiB")]);
    // Filling the log may take longer than a reader is otherwise allowed to stall.
    world.set(&[("HUB_REQUEST_TIMEOUT", "1h")]);
    let hub = world.start().await;
    let padding = "x".repeat(50_000);
    let send = async |numbers: std::ops::Range<u64>| {
        for n in numbers {
            world
                .send_json(json!({"source": "/db", "n": n, "padding": padding}))
                .await;
        }
    };
    let mut stalled = world.stream(&world.hosted("/db"), &[]).await;
    // These fill the sockets' buffers and the hub's caches.
    send(0..400).await;
    let before = hub.memory_mb(Memory::Current);
    send(400..1400).await;
    let after = hub.memory_mb(Memory::Current);
    // Holding the events would take 50 MB.
    assert!(after < before + 30.0, "{before} MB, then {after} MB");
    stalled.receives_numbers(0..1400).await;
}

#[tokio::test]
async fn a_stop_ends_a_stream_cleanly_with_an_id_to_resume_from() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let mut hub = world.start().await;
    world.send("/db", [0]).await;
    let mut stream = world.stream(&world.hosted("/db"), &[]).await;
    hub.stop().await;
    assert!(stream.next().await.is_none());
    let _hub = world.start().await;
    world.send("/db", [1]).await;
    let again = world
        .streaming(&world.hosted("/db"))
        .header("last-event-id", &stream.last_id);
    Stream::open(again).await.receives_numbers([1]).await;
}

#[tokio::test]
async fn event_source_in_chromium_reads_across_origins_and_resumes_by_itself() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Server::new().await;
    site.on_get(|_| {
        Answer::status(200)
            .header("content-type", "text/html")
            .body("<title>Map</title>")
    });
    world.allow_publishing();
    world.set(&[("HUB_CORS_ORIGINS", &site.origin())]);
    let hub = world.start().await;
    let browser = Browser::new().await;
    browser.open(&site.origin()).await;
    let url = world
        .streaming(&world.hosted("/db"))
        .build()
        .unwrap()
        .url()
        .to_string();
    let script =
        "source.onmessage = event => seen.push([event.lastEventId, JSON.parse(event.data).n])";
    browser
        .execute(&format!(
            "window.seen = []; window.source = new EventSource({}); {script}",
            json!(url)
        ))
        .await;
    browser
        .reaches("source.readyState == EventSource.OPEN")
        .await;
    world.send("/db", [0]).await;
    browser.reaches("seen.length == 1").await;
    drop(hub);

    // On another port, so that the page is sure to be away when this event comes.
    let port = std::mem::replace(&mut world.port, process::free_port());
    let elsewhere = world.start().await;
    world.send("/db", [1]).await;
    drop(elsewhere);
    world.port = port;
    let _hub = world.start().await;
    world.send("/db", [2]).await;
    browser.reaches("seen.at(-1)[1] == 2").await;
    let logged = world.logged_after(0).await;
    let ids: Vec<_> = logged.iter().map(|it| it.position.to_string()).collect();
    assert_eq!(
        browser.execute("return seen").await,
        json!([[ids[0], 0], [ids[1], 1], [ids[2], 2]])
    );
}
