//! Every route of the OpenAPI document has a class, and turns away those who are not in it.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    /// It has no events, or leaves out what the caller may not see.
    Open,
    /// The scope `subscribe`, and a grant for the topic.
    Subscriber,
    Sender,
    /// The key that owns the subscriptions.
    Owner,
    /// Who has the URL of a pull, and what that was made with. No caller here has.
    Puller,
    Observer,
    Manager,
    /// The scope `ops`, on a key without grants.
    Administrator,
}

fn class_of(method: &str, path: &str) -> Option<Class> {
    let subscription = |root| {
        path.strip_prefix(root)
            .and_then(|it: &str| it.strip_prefix("/subscriptions/{id}"))
    };
    let reads = [
        "",
        "/next",
        "/replay",
        "/set-aside",
        "/set-aside/{position}",
    ];
    let is_read = |rest| method == "get" && reads.contains(&rest);
    let is_action = |rest| match method {
        "delete" => ["", "/set-aside", "/set-aside/{position}"].contains(&rest),
        "post" => [
            "/pause",
            "/resume",
            "/test",
            "/replay",
            "/resync",
            "/skip",
            "/acknowledge",
            "/remove",
            "/set-aside/retry",
            "/set-aside/{position}/retry",
        ]
        .contains(&rest),
        _ => false,
    };
    Some(match (method, path) {
        (
            "get",
            "/" | "/healthz" | "/readyz" | "/openapi.json" | "/asyncapi.json" | "/api/events",
        ) => Class::Open,
        // Their URLs cannot be guessed.
        ("get", "/api/requests/{token}" | "/api/custom-events/{topic}") => Class::Open,
        ("get" | "delete", "/api/pulls/{secret}") | ("post", "/api/pulls/{secret}/resync") => {
            Class::Puller
        }
        ("post", "/api/subscriptions" | "/api/custom-events" | "/api/pulls") => Class::Subscriber,
        ("get", "/api/stream" | "/feeds/{publisher}" | "/topics/{path}") => Class::Subscriber,
        ("post", "/send") => Class::Sender,
        ("get", "/api/subscriptions" | "/api/trace") => Class::Owner,
        ("get", "/ops/subscriptions" | "/ops/topics" | "/ops/requests" | "/ops/incidents") => {
            Class::Observer
        }
        ("get", "/ops/nodes" | "/ops/publishers" | "/ops/export" | "/ops/trace" | "/metrics") => {
            Class::Observer
        }
        ("get", "/ops/keys" | "/ops/keys/{id}") => Class::Observer,
        ("get", "/api/archive" | "/api/archive/{position}") => Class::Owner,
        ("get", "/ops/archive" | "/ops/archive/{position}") => Class::Observer,
        ("delete", "/ops/archive") | ("post", "/ops/incidents/acknowledge") => Class::Administrator,
        ("post", "/ops/keys" | "/ops/keys/{id}/rotate" | "/ops/verify") => Class::Administrator,
        ("post", "/ops/publishers/{name}/accept-loss") => Class::Administrator,
        ("patch" | "delete", "/ops/keys/{id}") => Class::Administrator,
        ("put", "/ops/declared") | ("put" | "delete", "/ops/events") => Class::Administrator,
        _ if subscription("/api").is_some_and(|it| is_read(it) || is_action(it)) => Class::Owner,
        _ if subscription("/ops").is_some_and(is_read) => Class::Observer,
        _ if subscription("/ops").is_some_and(is_action) => Class::Manager,
        _ => return None,
    })
}

/// A request for a topic that no limited key of the test has, and for ids that do not exist.
async fn call(world: &World, method: &str, path: &str, token: Option<&str>) -> Reply {
    let topic = world.hosted("/secret");
    let target = path
        .replace("{id}", "999")
        .replace("{position}", "999")
        .replace("{publisher}", "default")
        .replace("{name}", "default")
        .replace("{path}", "secret");
    let method = method.to_uppercase().parse().unwrap();
    let mut request = world.client.request(method, world.url(&target));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    request = match path {
        "/api/subscriptions" => {
            let callback = world.publisher.origin();
            request.form(&[
                ("hub.mode", "subscribe"),
                ("hub.topic", &topic),
                ("hub.callback", &callback),
            ])
        }
        "/api/custom-events" => request.json(&json!({"source": topic})),
        "/api/pulls" => request.json(&json!({"topic": topic})),
        "/send" => request.json(&json!({"source": "/secret"})),
        "/api/stream" => request.query(&[("topic", &topic)]),
        _ => request,
    };
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    // A stream that has opened does not end.
    let text = if status < 400 {
        String::new()
    } else {
        response.text().await.unwrap()
    };
    Reply {
        status,
        headers,
        text,
    }
}

#[tokio::test]
async fn every_route_is_classified_and_refuses_all_others() {
    use Class::*;

    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.allow_publishing();
    let _hub = world.start().await;
    let air = json!([world.hosted("/air")]);
    let mut callers = vec![(None, vec![])];
    for (members, classes) in [
        (json!({}), vec![Subscriber, Owner]),
        (json!({"topics": air}), vec![Owner]),
        (json!({"scopes": ["publish"]}), vec![Sender]),
        (json!({"scopes": ["publish"], "topics": air}), vec![]),
        (json!({"scopes": ["ops:read"]}), vec![Observer]),
        (
            json!({"scopes": ["ops"], "topics": air}),
            vec![Observer, Manager],
        ),
        (
            json!({"scopes": ["ops"]}),
            vec![Observer, Manager, Administrator],
        ),
    ] {
        callers.push((Some(world.key("caller", members).await.token), classes));
    }
    callers.push((Some(SUBSCRIBE_TOKEN.to_owned()), vec![Subscriber]));
    callers.push((Some(send::PUBLISH_TOKEN.to_owned()), vec![Sender]));
    callers.push((
        Some(world::OPS_TOKEN.to_owned()),
        vec![Observer, Manager, Administrator],
    ));

    let document = world.get("/openapi.json").await.json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let class = class_of(method, path);
            let class = class.unwrap_or_else(|| panic!("nobody has classified {method} {path}"));
            for (token, classes) in &callers {
                let reply = call(&world, method, path, token.as_deref()).await;
                let is_refused = [401, 403, 405].contains(&reply.status)
                    || (class == Puller && reply.status == 404);
                let what = format!("{method} {path} for {classes:?}: {reply:?}");
                let is_allowed = class == Open || classes.contains(&class);
                // Once past the guard, a feed finds no SensorThings API at this publisher.
                let is_feed = path.starts_with("/feeds") && reply.text.contains("SensorThings");
                assert_eq!(is_refused && !is_feed, !is_allowed, "{what}");
                assert!(!is_refused || reply.text.len() > 20, "{what}");
            }
        }
    }
}

#[tokio::test]
async fn to_an_owner_anothers_subscription_does_not_exist() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let owner = world.key("owner", json!({})).await;
    let other = world.key("other", json!({})).await;
    let subscriber = world.subscribe(TOPIC, &[owner.field()]).await;
    let document = world.get("/openapi.json").await.json();
    let mut tried = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let Some(rest) = path.strip_prefix("/api/subscriptions/{id}") else {
            continue;
        };
        for method in operations.as_object().unwrap().keys() {
            let method = method.to_uppercase().parse().unwrap();
            let target = format!("/api/subscriptions/1{}", rest.replace("{position}", "1"));
            let target = with_query(&target, &[("since", "0")]);
            let reply = world
                .with_key(&other, method, &target, Some(json!({"since": 0})))
                .await;
            assert_refused(&reply, 404, "there is no subscription 1");
            tried += 1;
        }
    }
    assert!(tried >= 10);
    assert_eq!(world.record(&subscriber).await["state"], "active");
}
