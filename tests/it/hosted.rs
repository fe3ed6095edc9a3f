//! Topics that the hub hosts, `POST /send`, and the announcement of disabled subscriptions.

use std::collections::HashSet;

use futures_util::future::join_all;

use crate::support::checks::assert_mentions;
use crate::support::reply::Reply;
use crate::support::*;

async fn send_once(world: &World, key: &str, n: u64) -> Reply {
    Reply::to(
        world
            .sending(json!({"source": "/db", "n": n}).to_string())
            .header("idempotency-key", key),
    )
    .await
}

on_both_stores!(
    async fn a_hosted_topic_has_its_links_and_its_latest_event(world: World) {
        world.allow_publishing();
        let hub = world.start().await;
        let links = format!(
            "<{}>; rel=\"self\", <{}>; rel=\"hub\"",
            world.hosted("/db"),
            world.hub_url
        );
        let head = Reply::to(world.client.head(world.hosted("/db"))).await;
        let empty = world.get("/topics/db").await;
        assert_eq!(
            [
                (head.status, head.header("link")),
                (empty.status, empty.header("link"))
            ],
            [(200, &*links), (204, &*links)]
        );
        world.send("/db", 0..1).await;
        world.send("/db/orders", 1..2).await;
        world.send("/dbx", 2..3).await;
        drop(hub);
        let _hub = world.start().await;
        let latest = world.get("/topics/db").await;
        assert_eq!(latest.json(), json!({"source": "/db/orders", "n": 1}));
        assert_eq!(
            ["link", "content-type", "x-hub-sequence"].map(|name| latest.header(name)),
            [&*links, "application/json", "2"]
        );
        assert_eq!(world.get("/topics").await.json()["n"], 2);
    }

    async fn a_path_gets_what_is_below_it_by_whole_segments_and_in_log_order_after_a_restart(
        world: World,
    ) {
        world.allow_publishing();
        let hub = world.start().await;
        let live = world.subscribe(&world.hosted("/d_b"), &[]).await;
        let late = world.subscribe(&world.hosted("/d_b/"), &[]).await;
        late.answer(503);
        for n in 0..20 {
            world
                .send(
                    ["/d_b/z", "d_b", "/d_b//a/b/", "/d_b/Zürich 100%"][n as usize % 4],
                    [n],
                )
                .await;
            world
                .send(
                    ["/d_bx", "/dxb/z", "/D_B/z", "/d_b-1", "/x/d_b"][n as usize % 5],
                    [100 + n],
                )
                .await;
        }
        live.receives_numbers(0..20).await;
        drop(hub);
        late.answer(200);
        let _hub = world.start().await;
        late.receives_numbers(0..20).await;
    }

    async fn concurrent_sends_with_one_key_make_one_event(world: World) {
        world.allow_publishing();
        let _hub = world.start().await;
        let replies =
            join_all((0..40).map(|n| send_once(&world, ["a", "b"][n % 2], n as u64 % 2))).await;
        assert!(
            replies.iter().all(|reply| reply.status == 202),
            "{replies:?}"
        );
        assert_eq!(
            replies
                .iter()
                .map(|reply| &reply.text)
                .collect::<HashSet<_>>()
                .len(),
            2
        );
        assert_eq!(world.events().await, 2);
    }

    async fn a_key_and_its_event_outlast_a_kill(world: World) {
        world.allow_publishing();
        let mut hub = world.start().await;
        let first = send_once(&world, "k", 0).await;
        hub.kill();
        let _hub = world.start().await;
        let again = send_once(&world, "k", 0).await;
        assert_eq!((again.status, again.json()), (202, first.json()));
        assert_eq!(send_once(&world, "k", 1).await.status, 409);
        assert_eq!(world.events().await, 1);
    }
);

#[tokio::test]
async fn a_message_arrives_unchanged_under_the_id_of_its_receipt() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let subscriber = world.subscribe(&world.hosted("/db"), &[]).await;
    let body = " { \"v\": 1.10, \"big\": 1e999,\r\n \"source\" : \"/db/orders\" }\n";
    let receipt = Reply::to(world.sending(body)).await.json();
    let post = &subscriber.receives(1).await[0];
    assert_eq!(post.body, body);
    assert_eq!(
        receipt,
        json!({"id": post.header("webhook-id"), "sequence": 1})
    );
    assert_mentions(
        post.header("link"),
        &format!("<{}>; rel=\"self\"", world.hosted("/db")),
    );
}

#[tokio::test]
async fn send_is_off_without_a_token_and_says_what_is_wrong_with_a_message() {
    let mut world = World::new(Store::Sqlite).await;
    let hub = world.start().await;
    let off = Reply::to(world.sending(r#"{"source":"/a"}"#)).await;
    assert!(
        off.status == 404 && off.text.contains("HUB_PUBLISH_TOKEN"),
        "{off:?}"
    );
    drop(hub);
    world.allow_publishing();
    world.set(&[("HUB_MAX_CONTENT_SIZE", "1000")]);
    let _hub = world.start().await;
    let with_ops_token = world
        .ops(http::Method::POST, "/send", Some(json!({"source": "/a"})))
        .await;
    assert_eq!(with_ops_token.status, 401);
    let large = json!({"source": "/a", "padding": "x".repeat(1000)}).to_string();
    for (body, status, reason) in [
        (&b""[..], 400, "JSON object"),
        (br#"["/a"]"#, 400, "JSON object"),
        (br#"{"source":"/a"} {}"#, 400, "trailing"),
        (b"{}", 400, "source"),
        (br#"{"source":7}"#, 400, "source"),
        (br#"{"source":"/a","source":"/b"}"#, 400, "duplicate"),
        (br#"{"source":"//"}"#, 400, "must name a path"),
        (br#"{"source":"/a/../b"}"#, 400, ".."),
        (br#"{"source":"/a\nb"}"#, 400, "control"),
        (
            br#"{"source":"hub//subscriptions/disabled"}"#,
            400,
            "only the hub",
        ),
        (b"{\"source\":\"/a\",\"name\":\"Z\xfcrich\"}", 400, "UTF-8"),
        (large.as_bytes(), 413, "1000"),
    ] {
        let reply = Reply::to(world.sending(body.to_vec())).await;
        assert!(
            reply.status == status && reply.text.contains(reason),
            "{reason}: {reply:?}"
        );
    }
    assert_eq!(world.events().await, 0);
}

#[tokio::test]
async fn the_latest_event_needs_the_subscribe_token_and_the_links_do_not() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    world.set(&[("HUB_SUBSCRIBE_TOKEN", "subscribe-token-for-tests")]);
    let _hub = world.start().await;
    world.send("/db", [7]).await;
    let refused = world.get("/topics/db").await;
    assert!(
        refused.status == 401 && refused.header("link").contains(&world.hub_url),
        "{refused:?}"
    );
    let allowed = Reply::to(
        world
            .client
            .get(world.hosted("/db"))
            .bearer_auth("subscribe-token-for-tests"),
    )
    .await;
    assert_eq!(allowed.json()["n"], 7);
}

#[tokio::test]
async fn a_disabled_subscription_is_announced_without_its_path_and_sets_off_no_loop() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    world.set(&[("HUB_RETRY_FOR", "0")]);
    let _hub = world.start().await;
    let watcher = world
        .subscribe(&world.hosted("/hub/subscriptions/disabled"), &[])
        .await;
    let broken_watcher = world.subscribe(&world.hosted("/hub"), &[]).await;
    broken_watcher.answer(500);
    let server = Subscriber::new().await;
    server.on_post(|post| Answer::status(500).body(format!("Cannot POST {}", post.target)));
    for (count, topic) in [(1, "/a"), (2, "/b")] {
        let failing = server.at(format!(
            "{}/hidden-path{topic}?key=hidden-query",
            server.origin()
        ));
        world.renew(&failing, &world.hosted(topic), &[]).await;
        world.send(topic, [0]).await;
        let posts = watcher.receives(count).await;
        let message = posts[count - 1].json();
        assert_eq!(
            [&message["topic"], &message["callback_origin"]],
            [&world.hosted(topic), &server.origin()]
        );
        assert_eq!(message["subscription"], world.record(&failing).await["id"]);
        assert!(!message.to_string().contains("hidden"), "{message}");
        world.shows(&broken_watcher, "state", "disabled").await;
    }
    assert_eq!(world.events().await, 4);
}
