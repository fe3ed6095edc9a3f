//! What an operator's key with grants sees of callbacks.

use super::*;
use crate::support::browser::Browser;

const HIDDEN: &str = "CAPABILITY";

/// Subscription 1 is to `/air`, 2 to the public `/open`, and 3 is declared for every hosted topic.
/// Returns a key for `/air`, and the server of all three callbacks.
async fn subscribe_inside_and_outside_a_grant(world: &World) -> (Key, Subscriber) {
    let server = Subscriber::new().await;
    let at = |code: &str| server.at(format!("{}?code={code}", server.url));
    let token = [("hub.token", SUBSCRIBE_TOKEN)];
    world
        .renew(&at("granted"), &world.hosted("/air"), &token)
        .await;
    world.renew(&at(HIDDEN), &world.hosted("/open"), &[]).await;
    let file = json!({"notifyUrl": at(HIDDEN).url, "topic": world.hosted("")});
    world.write("subs/all.json", file.to_string());
    world.run_ok(&["apply", "subs"]).await;
    world.send("/air", 0..1).await;
    server.receives(2).await;

    let grant = json!({"scopes": ["ops"], "topics": [world.hosted("/air")]});
    (world.key("air", grant).await, server)
}

fn close_all_but_one_topic(world: &mut World) {
    world.close();
    world.allow_publishing();
    world.set(&[("HUB_PUBLIC_TOPICS", "/topics/open")]);
}

on_both_stores!(
    async fn a_key_sees_and_finds_only_the_origin_of_callbacks_outside_its_grants(world: World) {
        close_all_but_one_topic(&mut world);
        let _hub = world.start().await;
        let (key, server) = subscribe_inside_and_outside_a_grant(&world).await;
        let get = async |path: &str| {
            let reply = world.with_key(&key, Method::GET, path, None).await;
            assert_eq!(reply.status, 200, "{reply:?}");
            reply
        };
        let found = async |path: &str, field| {
            column(get(path).await.json()["items"].as_array().unwrap(), field)
        };

        let origin = server.origin();
        let granted = format!("{}?code=granted", server.url);
        assert_eq!(
            found("/ops/subscriptions", "callback").await,
            json!([granted, origin, origin])
        );
        assert_eq!(
            found("/ops/requests", "callback").await,
            json!([origin, granted])
        );
        let trace = get("/ops/trace?position=1").await.json();
        let deliveries = trace["items"][0]["deliveries"].as_array().unwrap();
        assert_eq!(column(deliveries, "callback"), json!([granted, origin]));
        for path in [
            "/ops/subscriptions/2",
            "/ops/subscriptions?sort=silence",
            "/ops/incidents?kind=history",
            "/metrics",
        ] {
            assert!(!get(path).await.text.contains(HIDDEN), "{path}");
        }

        for list in [
            "/ops/subscriptions?",
            "/ops/subscriptions?sort=lag&",
            "/ops/requests?",
        ] {
            let guess = format!("{list}q={HIDDEN}");
            assert!(!world.items(&guess).await.is_empty());
            let wrong_guess = get(&format!("{list}q=otherwise")).await;
            assert_eq!(get(&guess).await.text, wrong_guess.text);
            assert_eq!(found(&format!("{list}q=GRANTED"), "id").await, json!([1]));
            assert_eq!(found(&format!("{list}q=/open"), "id").await, json!([2]));

            let first = get(&format!("{list}q={origin}&limit=1")).await.json();
            let second = get(first["next"].as_str().unwrap()).await.json();
            let ids = [first, second].map(|page| page["items"][0]["id"].as_i64().unwrap());
            assert!(ids == [1, 2] || ids == [2, 1], "{ids:?}");
        }
        assert_eq!(found("/ops/subscriptions?q=%233", "id").await, json!([3]));
    }
);

#[tokio::test]
async fn the_console_and_the_command_line_hide_the_same() {
    let mut world = World::new(Store::Sqlite).await;
    close_all_but_one_topic(&mut world);
    let _hub = world.start().await;
    let (key, server) = subscribe_inside_and_outside_a_grant(&world).await;

    let browser = Browser::signed_in(&world, &key.token).await;
    for page in [
        "subscriptions",
        "subscriptions/2",
        "subscriptions/3",
        "requests",
        "trace?q=1",
    ] {
        browser.open(&world.url(&format!("/console/{page}"))).await;
        browser.shows(&server.origin()).await;
        let html = browser.execute("return document.body.innerHTML").await;
        assert!(!html.to_string().contains(HIDDEN), "{page}");
    }

    world.set(&[("HUB_OPS_TOKEN", &key.token)]);
    let listed = world.run_ok(&["subscriptions", "list"]).await;
    assert!(
        listed.contains("code=granted") && !listed.contains(HIDDEN),
        "{listed}"
    );
}

#[tokio::test]
async fn a_key_traces_its_own_datastreams_and_learns_nothing_of_the_values_of_others() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let [west, east] = ["west", "east"].map(|name| frost.datastream(name));
    let _hub = world.start().await;
    let token = [("hub.token", SUBSCRIBE_TOKEN)];
    let feed = world.url("/feeds/default?when=gt(result,3)");
    let of_feed = world.subscribe(&feed, &token).await;
    let grant = json!({"scopes": ["ops"], "datastreams": WEST});
    let key = world.key("west", grant).await;
    let get = async |path: &str| world.with_key(&key, Method::GET, path, None).await;

    for (gauge, is_granted) in [(&west, true), (&east, false)] {
        let subscriber = world.subscribe(&observations(gauge), &token).await;
        let observation = frost.observe(gauge, "3,5");
        subscriber.receives(1).await;
        let trace = get(&format!("/ops/trace?entity={observation}")).await;
        let has_event = trace.text.contains(&observations(gauge));
        assert_eq!(has_event, is_granted, "{trace:?}");
    }

    until("the feed has a doubt", async || {
        world.record(&of_feed).await["unjudged"]["datastreams"][east.to_string()].is_string()
    })
    .await;
    let record = get("/ops/subscriptions/1").await;
    assert_eq!(record.json()["topic"], feed);
    assert!(!record.text.contains(&east.to_string()), "{record:?}");
}
