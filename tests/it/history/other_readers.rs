//! The history of a stream, of a declared subscription and of `listen`.

use super::site::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::Options;
use crate::support::reply::Reply;
use crate::support::stream::Stream;
use crate::support::*;

const STREAM_EVERYTHING: (&str, &str) = ("history", EVERYTHING.1);

async fn streams(stream: &mut Stream, expected: impl IntoIterator<Item = u64>) {
    for result in expected {
        assert_eq!(stream.next().await.unwrap().json()["result"], result);
    }
}

#[tokio::test]
async fn a_stream_resumes_its_history_from_any_id_and_does_not_start_it_again() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::with_pages_of(3));
    let stored = site.observe_minutes(0..8);
    let mut hub = world.start().await;
    let mut stream = world.stream(ALL, &[STREAM_EVERYTHING]).await;
    streams(&mut stream, 0..4).await;
    let in_history = stream.last_id.clone();
    drop(stream);
    site.frost.announce(&stored[1], &[ALL]).await;
    site.observe_live(8, ALL).await;
    world.holds_events(2).await;
    site.frost.delete(&stored[0]);
    hub.stop().await;

    let _hub = world.start().await;
    let reconnect = |last_id: &str| {
        let request = world.streaming(ALL).query(&[STREAM_EVERYTHING]);
        Stream::open(request.header("last-event-id", last_id))
    };
    let mut stream = reconnect(&in_history).await;
    streams(&mut stream, 4..=8).await;
    assert_eq!(stream.last_id, "2");

    let mut live = reconnect("2").await;
    site.observe_live(9, ALL).await;
    streams(&mut live, [9]).await;
    let mut by_since = world.stream(ALL, &[("since", &in_history)]).await;
    streams(&mut by_since, 4..=9).await;
}

#[tokio::test]
async fn a_stream_is_told_why_it_cannot_have_its_history() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::with_pages_of(2));
    site.observe_minutes(0..4);
    world.set(&[("HUB_MAX_HISTORY", "3")]);
    let _hub = world.start().await;
    for (topic, status, reason) in [
        ("v1.1/Things", 400, "only for the Observations"),
        (ALL, 403, "HUB_MAX_HISTORY"),
    ] {
        let reply = Reply::to(world.streaming(topic).query(&[STREAM_EVERYTHING])).await;
        assert_eq!(reply.status, status);
        assert_mentions(&reply.text, reason);
    }

    site.frost.fail("$count", 400);
    let mut uncounted = world.stream(ALL, &[STREAM_EVERYTHING]).await;
    streams(&mut uncounted, 0..3).await;
    let last = uncounted.next().await.unwrap();
    assert_eq!(last.event, "failed");
    assert_mentions(&last.data, "HUB_MAX_HISTORY");
    assert!(uncounted.next().await.is_none());
}

#[tokio::test]
async fn a_declared_history_passes_its_match_and_goes_on_when_the_file_is_edited() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::with_pages_of(3));
    site.observe_minutes(0..6);
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    let topic = world.topic(ALL);
    let mut file = json!({"notifyUrl": subscriber.url, "topic": topic, "history": EVERYTHING.1});
    let apply = async |file: &Value| {
        world.write("subs/a.json", file.to_string());
        world.run(&["apply", "subs"]).await
    };
    let paging = site.frost.hang(LATER_PAGE);
    assert!(apply(&file).await.status.success());
    until("the first page is done", async || {
        world.record(&subscriber).await["history"]["observations"] == 3
    })
    .await;

    file["match"] = json!({"result": 4});
    assert!(apply(&file).await.status.success());
    until("its successor asks for the next page", async || {
        site.frost.requests(LATER_PAGE).len() >= 2
    })
    .await;
    paging.cancel();
    gets(&subscriber, [0, 1, 2, 4]).await;

    file["topic"] = json!(world.topic("v1.1/Things"));
    let error = String::from_utf8(apply(&file).await.stderr).unwrap();
    assert_mentions(&error, "a.json: history is only for the Observations");
}

#[tokio::test]
async fn listen_prints_a_history_and_marks_it() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::default());
    site.observe_minutes(0..3);
    let _hub = world.start().await;
    let topic = world.topic(ALL);
    let listen = [
        "listen",
        &topic,
        "--history",
        "latest",
        "--count",
        "1",
        "--json",
    ];
    let line: Value = serde_json::from_str(&world.run_ok(&listen).await).unwrap();
    assert_eq!(line["data"]["result"], 2);
    assert_eq!(line["history"], true);
    assert_eq!(line["change"], "create");
}
