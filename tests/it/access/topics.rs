//! Grants of prefixes, and public topics, on every way in and out.

use super::*;

fn custom_event(source: &str) -> Option<Value> {
    Some(json!({"source": source, "filter": "gt(n,0)"}))
}

#[tokio::test]
async fn a_prefix_holds_on_every_way_out() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.allow_publishing();
    let _hub = world.start().await;
    let grant = json!({"scopes": ["subscribe", "ops"], "topics": [world.hosted("/air")]});
    let key = world.key("air", grant).await;
    let unlimited = world.key("all", json!({})).await;

    for (path, status) in [("/air/no2", 200), ("/airport", 403), ("", 403)] {
        world
            .send(if path.is_empty() { "/x" } else { path }, 0..2)
            .await;
        let topic = world.hosted(path);
        let defined = world
            .with_key(
                &unlimited,
                Method::POST,
                "/api/custom-events",
                custom_event(&topic),
            )
            .await;
        let derived = defined.json()["url"].as_str().unwrap().to_owned();
        let subscriber = world.subscribe(&topic, &[unlimited.field()]).await;
        let subscription = world.path_of(&subscriber).await;

        let ways = [
            (
                Method::GET,
                with_query("/api/stream", &[("topic", &topic)]),
                None,
            ),
            (
                Method::GET,
                with_query("/api/stream", &[("topic", &derived)]),
                None,
            ),
            (
                Method::GET,
                with_query("/ops/export", &[("topic", &topic)]),
                None,
            ),
            (Method::GET, format!("/topics{path}"), None),
            (Method::GET, format!("{subscription}/set-aside"), None),
            (
                Method::POST,
                format!("{subscription}/replay"),
                Some(json!({"since": 0})),
            ),
            (
                Method::POST,
                "/api/custom-events".to_owned(),
                custom_event(&topic),
            ),
        ];
        for (method, target, body) in ways {
            let mut request = world.client.request(method, world.url(&target));
            if let Some(body) = body {
                request = request.json(&body);
            }
            let reply = request.bearer_auth(&key.token).send().await.unwrap();
            let got = reply.status().as_u16();
            assert_eq!(if got == 202 { 200 } else { got }, status, "{target}");
        }
        for wanted in [&topic, &derived] {
            assert_eq!(
                ask(&world, &key, wanted).await.status == 403,
                status == 403,
                "{wanted}"
            );
        }
    }
    let topics = world.with_key(&key, Method::GET, "/ops/topics", None).await;
    assert!(!topics.text.contains(r#"\"/airport\""#), "{topics:?}");
    let traced = world
        .with_key(&key, Method::GET, "/ops/trace?position=3", None)
        .await;
    assert_eq!(traced.json()["items"], json!([]));
}

#[tokio::test]
async fn a_key_sends_below_its_prefix_with_idempotency_keys_of_its_own() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let grant = json!({"scopes": ["publish"], "topics": [world.hosted("/air")]});
    let first = world.key("first", grant.clone()).await;
    let second = world.key("second", grant).await;
    let subscriber = world.subscribe(&world.hosted("/air"), &[]).await;
    let send = async |key: &Key, source: &str, n: u64| {
        let request = world
            .client
            .post(world.url("/send"))
            .bearer_auth(&key.token);
        let request = request.header("idempotency-key", "the same");
        Reply::to(request.json(&json!({"source": source, "n": n}))).await
    };
    assert_refused(&send(&first, "/airport", 9).await, 403, "no grant");
    for (key, n) in [(&first, 0), (&first, 0), (&second, 1)] {
        assert_eq!(send(key, "/air/no2", n).await.status, 202);
    }
    subscriber.receives_numbers(0..2).await;
    assert_eq!(subscriber.accepted().len(), 2);
    assert_refused(&ask(&world, &first, TOPIC).await, 403, "scope subscribe");
}

#[tokio::test]
async fn public_prefixes_are_open_and_the_rest_is_behind_keys() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_PUBLIC_TOPICS", "/topics/open")]);
    let _hub = world.start().await;
    let key = world
        .key("inside", json!({"topics": [world.hosted("/inside")]}))
        .await;
    for path in ["/open/a", "/inside", "/secret"] {
        let naming = json!({"topic": world.hosted(path), "schema": {}});
        assert_eq!(
            world
                .ops(Method::PUT, "/ops/events", Some(naming))
                .await
                .status,
            200
        );
    }

    world.subscribe(&world.hosted("/open/a"), &[]).await;
    world
        .subscribe(&world.hosted("/open/a"), &[key.field()])
        .await;
    world
        .subscribe(&world.hosted("/inside"), &[key.field()])
        .await;
    let stranger = Subscriber::new().await;
    for topic in [
        world.hosted("/inside"),
        world.hosted("/opened"),
        world.topic(TOPIC),
    ] {
        assert_refused(
            &world.ask("subscribe", &stranger, &topic, &[]).await,
            401,
            "not public",
        );
    }

    for path in ["/api/events", "/asyncapi.json"] {
        let shown =
            |reply: Reply| ["/open/a", "/inside", "/secret"].map(|it| reply.text.contains(it));
        assert_eq!(shown(world.get(path).await), [true, false, false]);
        assert_eq!(
            shown(world.with_key(&key, Method::GET, path, None).await),
            [true, true, false]
        );
    }
}
