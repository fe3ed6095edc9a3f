//! What the hub can show of an event's deliveries.

use super::*;
use crate::support::frost::Options;

async fn trace(world: &World, parameters: Pairs<'_>) -> Vec<Value> {
    world.items(&with_query("/ops/trace", parameters)).await
}

/// Waits until the only event has deliveries in these states, and returns it.
async fn traced(world: &World, parameters: Pairs<'_>, states: Value) -> Value {
    until(&format!("the trace has {states}"), async || {
        let events = trace(world, parameters).await;
        events.len() == 1 && column(events[0]["deliveries"].as_array().unwrap(), "state") == states
    })
    .await;
    trace(world, parameters).await.remove(0)
}

fn observations(ids: std::ops::Range<u64>) -> Vec<String> {
    ids.map(|id| json!({"@iot.id": id, "result": 1, "n": id}).to_string())
        .collect()
}

on_both_stores!(
    async fn an_observation_is_traced_to_each_subscription(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let mut hub = world.start().await;
        let key = world.key("company", json!({})).await;
        let good = world.subscribe(TOPIC, &[key.field()]).await;
        let failing = world.subscribe(TOPIC, &[]).await;
        let refusing = world.subscribe(TOPIC, &[]).await;
        world
            .subscribe(&world.filtered(TOPIC, "ne(n,12)").await, &[])
            .await;
        failing.on_post(|post| Answer::status(if post.json()["n"] == 11 { 200 } else { 503 }));
        refusing.on_post(|post| Answer::status(if post.json()["n"] == 12 { 422 } else { 200 }));
        world.broker.publish(TOPIC, observations(11..14)).await;

        let entity = world.topic("v1.1/Observations(12)");
        let by_entity = [("entity", entity.as_str())];
        let event = traced(
            &world,
            &by_entity,
            json!(["delivered", "waiting", "set_aside", "filtered"]),
        )
        .await;
        let post = &good.receives(3).await[1];
        assert_eq!(event["id"], post.header("webhook-id"));
        assert_eq!(event["origin"], "live");
        assert!(event["deliveries"][0]["delivered_at"].as_str() >= event["time"].as_str());
        assert!(event["deliveries"][1]["delivered_at"].is_null());
        assert_mentions(&event["deliveries"][2]["failures"], "422");

        until("the failure is on record", async || {
            trace(&world, &by_entity).await[0]["deliveries"][1]["failed_attempts"] != 0
        })
        .await;
        hub.stop().await;
        failing.answer(200);
        let _hub = world.start().await;
        world.act(&failing, "resume", None).await;
        let by_id = [("id", post.header("webhook-id"))];
        let event = traced(
            &world,
            &by_id,
            json!(["delivered", "delivered", "set_aside", "filtered"]),
        )
        .await;
        assert_mentions(&event["deliveries"][1]["failures"], "503");

        let own = with_query("/api/trace", &by_entity);
        let seen = world.with_key(&key, Method::GET, &own, None).await.json();
        assert_eq!(
            column(
                seen["items"][0]["deliveries"].as_array().unwrap(),
                "subscription"
            ),
            json!([1])
        );
        let stranger = world.key("stranger", json!({})).await;
        assert_eq!(
            world
                .with_key(&stranger, Method::GET, &own, None)
                .await
                .json()["items"],
            json!([])
        );
    }
);

#[tokio::test]
async fn a_batchs_id_leads_to_its_events_and_many_deliveries_take_few_rows() {
    let mut world = World::new(Store::Postgres).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let single = world.subscribe(TOPIC, &[]).await;
    let batched = world.subscribe(TOPIC, &[("hub.batch_size", "100")]).await;
    world.act(&batched, "pause", None).await;
    world.broker.publish(TOPIC, observations(0..500)).await;
    single.receives(500).await;
    world.act(&batched, "resume", None).await;
    batched.receives_numbers(0..500).await;
    traced(
        &world,
        &[("position", "500")],
        json!(["delivered", "delivered"]),
    )
    .await;

    let posts = batched.accepted();
    let batch = posts
        .iter()
        .max_by_key(|post| post.numbers().len())
        .unwrap();
    let events = trace(&world, &[("id", batch.header("webhook-id"))]).await;
    assert!(events.len() > 1);
    assert_eq!(events.len(), batch.numbers().len());
    assert_eq!(events.last().unwrap()["position"], batch.position());
    assert!(world.count("hub_attempts").await < 100);

    world
        .ops(Method::DELETE, &world.path_of(&single).await, None)
        .await;
    let event = traced(
        &world,
        &[("position", "250")],
        json!(["delivered", "delivered"]),
    )
    .await;
    assert!(event["deliveries"][0]["callback"].is_null());
}

#[tokio::test]
async fn an_observation_is_traced_into_feeds() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BACKFILL_INTERVAL", "100ms")]);
    let frost = world.frost(Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let changes = [("hub.changes", "create,delete")];
    let subscriber = world
        .subscribe(&world.url("/feeds/default"), &changes)
        .await;
    let observation = frost.observe(&gauge, 1);
    let entity = world.topic(&format!("v1.1/{observation}"));
    subscriber.receives(1).await;
    frost.delete(&observation);
    for post in subscriber.receives(2).await {
        let id = post.header("webhook-id");
        until("the feed's delivery is traced", async || {
            let events = trace(&world, &[("entity", &entity)]).await;
            events
                .iter()
                .any(|it| it["id"] == id && it["deliveries"][0]["state"] == "delivered")
        })
        .await;
    }
}

#[tokio::test]
async fn a_question_that_makes_no_sense_is_refused_and_an_unknown_event_gives_nothing() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let collection = with_query("", &[("entity", &world.topic(TOPIC))]);
    for (query, cause) in [
        ("", "give one of"),
        ("?id=7", "UUID"),
        (&collection, "entity must be one at"),
    ] {
        assert_refused(
            &world
                .ops(Method::GET, &format!("/ops/trace{query}"), None)
                .await,
            400,
            cause,
        );
    }
    assert!(
        trace(&world, &[("entity", &world.topic("v1.1/Observations(1)"))])
            .await
            .is_empty()
    );
}
