//! A key for one feed gets no value that the feed does not carry.

use super::*;

fn feed(world: &World, options: Pairs) -> String {
    world.url(&with_query("/feeds/default", options))
}

#[tokio::test]
async fn a_bookmark_opens_only_the_history_that_gave_it() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    frost.observe_many(&frost.datastream("west"), [1, 2]);
    let _hub = world.start().await;
    let [plain, daily] = [feed(&world, &[]), feed(&world, &[("every", "1d")])];
    let token = ("token", SUBSCRIBE_TOKEN);
    let mut history = world
        .stream(&plain, &[token, ("history", "2000-01-01T00:00:00Z")])
        .await;
    let bookmark = history.next().await.unwrap().id;
    let mut resumed = world.stream(&plain, &[token, ("since", &bookmark)]).await;
    assert_eq!(resumed.next().await.unwrap().json()["result"], 2);

    let key = world.key("daily", json!({"topics": [daily]})).await;
    let open = async |start| {
        Reply::to(
            world
                .streaming(&daily)
                .bearer_auth(&key.token)
                .query(&[start]),
        )
        .await
    };
    assert_refused(
        &open(("since", &*bookmark)).await,
        400,
        "not one that this hub has given",
    );
    assert_refused(&open(("history", "latest")).await, 403, "only this feed");
    let subscriber = Subscriber::new().await;
    let latest = [key.field(), ("hub.history", "latest")];
    assert_refused(
        &world.ask("subscribe", &subscriber, &daily, &latest).await,
        403,
        "only this feed",
    );
}

#[tokio::test]
async fn a_preview_shows_what_the_feed_carries() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    frost.observe(&frost.datastream("west"), 1);
    frost.observe(&frost.datastream("east"), 9);
    let _hub = world.start().await;
    let of_all = world.key("all", json!({"datastreams": "id gt 0"})).await;
    let high = ("when", "gt(result,5)");
    for (options, shown) in [
        (&[high][..], json!([null, 9])),
        (&[high, ("edge", "true")], json!([null, null])),
        (&[("every", "1d")], json!([null, null])),
        (&[("silent", "1h")], json!([null, null])),
        (&[("when", "eq(Datastream/Thing/name,'west')")], json!([1])),
    ] {
        let latest = async |key: &Key| -> Value {
            let path = with_query("/feeds/default", options);
            let preview = world.with_key(key, Method::GET, &path, None).await.json();
            let datastreams = preview["datastreams"].as_array().unwrap().iter();
            datastreams
                .map(|it| it["latest"]["result"].clone())
                .collect()
        };
        let key = world
            .key("one", json!({"topics": [feed(&world, options)]}))
            .await;
        assert_eq!(latest(&key).await, shown, "{options:?}");
        assert_eq!(latest(&of_all).await, json!([1, 9]), "{options:?}");
    }
}
