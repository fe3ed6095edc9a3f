//! What the owner of a subscription can do, and others cannot.

use super::*;

async fn own_path(world: &World, subscriber: &Subscriber) -> String {
    world.path_of(subscriber).await.replace("/ops/", "/api/")
}

on_both_stores!(
    async fn an_owner_sees_and_mends_its_own_subscription(world: World) {
        let _hub = world.start().await;
        let key = world.key("company", json!({})).await;
        let subscriber = world.subscribe(TOPIC, &[key.field()]).await;
        world.subscribe(TOPIC, &[]).await;
        let path = own_path(&world, &subscriber).await;
        let get = async |path: &str| world.with_key(&key, Method::GET, path, None).await.json();
        let act = async |action: &str, body| {
            world
                .with_key(&key, Method::POST, &format!("{path}/{action}"), body)
                .await
        };
        let listed = get("/api/subscriptions").await;
        assert_eq!(
            column(listed["items"].as_array().unwrap(), "callback"),
            json!([subscriber.url])
        );
        assert_refused(&act("skip", None).await, 409, "no event is waiting");

        subscriber.on_post(|post| Answer::status(if post.json()["n"] == 0 { 500 } else { 200 }));
        world.broker.publish(TOPIC, numbered(0..3)).await;
        until("the failure shows", async || {
            get(&path).await["failures"][0].is_object()
        })
        .await;
        assert_refused(&act("skip?position=2", None).await, 409, "not the next one");
        assert_eq!(act("skip?position=1", None).await.status, 200);
        subscriber.receives_numbers(1..3).await;
        assert_eq!(
            get(&format!("{path}/set-aside")).await["items"][0]["position"],
            1
        );

        subscriber.answer(200);
        assert_eq!(act("set-aside/retry", None).await.status, 202);
        subscriber.receives_numbers([1, 2, 0]).await;
        assert_eq!(act("replay", Some(json!({"since": 0}))).await.status, 202);
        subscriber.receives(6).await;
        assert_eq!(act("test", None).await.json()["ok"], true);
        act("pause", None).await;
        assert_mentions(&get(&path).await["diagnosis"], "owner has paused");
        assert_eq!(act("resume", None).await.status, 200);
        world.act(&subscriber, "pause", None).await;
        act("pause", None).await;
        assert_refused(&act("resume", None).await, 409, "operator has paused");

        assert_eq!(
            world
                .with_key(&key, Method::DELETE, &path, None)
                .await
                .status,
            204
        );
        assert_mentions(subscriber.is_denied().await, "its owner removed");
    }

    async fn nobody_else_can_renew_take_over_or_end_it(world: World) {
        world.close();
        let _hub = world.start().await;
        let owner = world.key("owner", json!({})).await;
        let other = world.key("other", json!({})).await;
        let subscriber = world
            .subscribe(TOPIC, &[owner.field(), ("hub.secret", "own")])
            .await;
        for token in [other.token.as_str(), SUBSCRIBE_TOKEN] {
            for mode in ["subscribe", "unsubscribe"] {
                let reply = world
                    .ask(mode, &subscriber, TOPIC, &[("hub.token", token)])
                    .await;
                assert_refused(&reply, 403, "belongs to someone else");
            }
        }
        world.broker.publish(TOPIC, numbered(0..1)).await;
        assert!(subscriber.receives(1).await[0].is_signed_with("own"));
        let outcome = world
            .settle("unsubscribe", &subscriber, TOPIC, &[owner.field()])
            .await;
        assert_eq!(outcome["status"], "verified");
        assert!(world.record(&subscriber).await.is_null());
    }
);

#[tokio::test]
async fn of_two_keys_that_ask_at_once_only_one_gets_the_subscription() {
    let world = World::new(Store::Postgres).await;
    let _hub = world.start().await;
    let keys = [
        world.key("a", json!({})).await,
        world.key("b", json!({})).await,
    ];
    let subscriber = Subscriber::new().await;
    let gate = subscriber.hold_challenges();
    let first = world
        .ask("subscribe", &subscriber, TOPIC, &[keys[0].field()])
        .await;
    until("the challenge is sent", async || {
        !subscriber.gets().is_empty()
    })
    .await;
    let second = world
        .ask("subscribe", &subscriber, TOPIC, &[keys[1].field()])
        .await;
    gate.cancel();
    assert_eq!(world.outcome_of(&first).await["status"], "verified");
    if second.status != 403 {
        assert_mentions(&world.outcome_of(&second).await["reason"], "someone else");
    }
    assert_eq!(world.record(&subscriber).await["owner"], keys[0].id);
}

#[tokio::test]
async fn without_a_key_the_endpoint_takes_only_post() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    for reply in [
        world.get("/api/subscriptions").await,
        world.ops(Method::GET, "/api/subscriptions", None).await,
    ] {
        assert_eq!((reply.status, reply.header("allow")), (405, "POST"));
    }
}
