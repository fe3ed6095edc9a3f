//! A store in format 1 loses nothing by being opened, and goes on from where it was.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha512;
use url::Url;

use super::fixture::{Fixture, OBSERVATIONS, allow_renewal, export};
use crate::support::checks::{column, fields};
use crate::support::received::Received;
use crate::support::reply::Reply;
use crate::support::*;

/// Checks that the ops API shows each subscription as the release did.
async fn assert_records_are_kept(world: &World, fixture: &Fixture) {
    for (name, recorded) in fixture.recorded["records"].as_object().unwrap() {
        let record = world.record(&fixture.subscribers[name]).await;
        for (field, value) in recorded.as_object().unwrap() {
            if field == "topic" {
                assert_eq!(record[field], world.topic(OBSERVATIONS), "{name}");
            } else {
                assert_eq!(&record[field], value, "{field} of {name}");
            }
        }
    }
}

/// Checks that these are the events that the release exported, but for the ports of their topics.
fn assert_events_are_kept(fixture: &Fixture, events: &[Value]) {
    let recorded = fixture.recorded["events"].as_array().unwrap();
    assert_eq!(column(events, "sequence"), column(recorded, "sequence"));
    let topic_path = |event: &Value| {
        let topic = Url::parse(event["topic"].as_str().unwrap()).unwrap();
        topic.path().to_owned()
    };
    let names = ["id", "time", "content_type", "data"];
    for (event, recorded) in events.iter().zip(recorded) {
        assert_eq!(fields(event, &names), fields(recorded, &names));
        assert_eq!(topic_path(event), topic_path(recorded));
    }
}

async fn request_status(world: &World, fixture: &Fixture) -> Value {
    let path = fixture.recorded["status_path"].as_str().unwrap();
    world.get(path).await.json()["status"].clone()
}

async fn resume(world: &World, subscriber: &Subscriber) {
    let reply = world.act(subscriber, "resume", None).await;
    assert!(reply.status < 300, "{reply:?}");
}

fn sha512_signature(secret: &str, post: &Received) -> String {
    let mut mac = Hmac::<Sha512>::new_from_slice(secret.as_bytes()).unwrap();
    mac.update(&post.body);
    format!("sha512={}", hex::encode(mac.finalize().into_bytes()))
}

fn first_gap(subscriber: &Subscriber) -> String {
    subscriber.accepted()[0].header("x-hub-gap").to_owned()
}

on_both_stores!(
    async fn subscriptions_go_on_with_their_secrets_and_options(world: World) {
        let fixture = Fixture::load(&mut world, "fresh").await;
        let subscribers = &fixture.subscribers;
        let _hub = world.start().await;
        assert_records_are_kept(&world, &fixture).await;
        assert_eq!(request_status(&world, &fixture).await, "verified");
        let events = export(&world, &world.topic(OBSERVATIONS)).await;
        assert_events_are_kept(&fixture, &events);

        let picky = &subscribers["picky"];
        assert_eq!(world.act(picky, "set-aside/retry", None).await.status, 202);
        let retried = picky.receives(1).await;
        assert_eq!(events[1]["id"], retried[0].header("webhook-id"));

        for name in ["paused", "disabled", "batched", "filtered", "declared"] {
            resume(&world, &subscribers[name]).await;
        }
        world.broker.publish(OBSERVATIONS, numbered(5..6)).await;
        for name in ["paused", "disabled", "batched"] {
            subscribers[name].receives_numbers(0..6).await;
        }
        picky.receives_numbers([1, 5]).await;
        subscribers["filtered"].receives_numbers(3..6).await;
        subscribers["declared"].receives_numbers([1]).await;
        assert!(subscribers["batched"].accepted()[0].json().is_array());

        let posts = subscribers["paused"].accepted();
        for (post, event) in posts.iter().zip(&events) {
            assert_eq!(event["id"], post.header("webhook-id"));
            assert_eq!(event["sequence"].to_string(), post.header("x-hub-sequence"));
            assert_eq!(
                post.header("x-hub-signature"),
                sha512_signature("old", post)
            );
            assert_eq!(post.header("api-key"), "key");
        }
        assert!(posts[5].position() > 8 && posts[5].gap().is_none());
        for (name, subscriber) in subscribers {
            assert!(subscriber.gets().is_empty(), "{name} was challenged again");
        }
    }

    async fn gaps_and_cursors_hold_in_every_state(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        let subscribers = &fixture.subscribers;
        subscribers["failing"].answer(503);
        allow_renewal(&world, &subscribers["expired"]).await;
        let _hub = world.start().await;
        assert_records_are_kept(&world, &fixture).await;

        for name in ["behind", "below", "archived"] {
            resume(&world, &subscribers[name]).await;
        }
        subscribers["failing"].answer(200);
        resume(&world, &subscribers["failing"]).await;
        world
            .renew(&subscribers["expired"], OBSERVATIONS, &[])
            .await;
        world.broker.publish(OBSERVATIONS, numbered(5..6)).await;
        world.broker.publish("v1.1/Things", numbered(0..1)).await;
        world.send("/db/new", [3]).await;

        for (name, numbers, gap) in [
            ("behind", 2..6, "1-5"),
            ("failing", 2..6, ""),
            ("expired", 2..6, ""),
            ("below", 1..4, "1-2"),
            ("archived", 0..3, ""),
            ("renewed", 0..1, ""),
        ] {
            subscribers[name].receives_numbers(numbers).await;
            assert_eq!(first_gap(&subscribers[name]), gap, "{name}");
        }
    }

    async fn a_schema_is_listed_and_enforced(world: World) {
        Fixture::load(&mut world, "fresh").await;
        let _hub = world.start().await;
        let listed = world.get("/api/events").await.json();
        let events: Vec<Value> = listed["events"]
            .as_object()
            .unwrap()
            .values()
            .cloned()
            .collect();
        assert_eq!(column(&events, "description"), json!(["Saw"]));

        let wrong = json!({"source": "/saw", "force": "strong"});
        assert_eq!(
            Reply::to(world.sending(wrong.to_string())).await.status,
            400
        );
        world.send_json(json!({"source": "/saw", "force": 3})).await;
    }

    async fn events_are_read_from_the_archive_and_from_every_segment(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        let _hub = world.start().await;
        let mut events = export(&world, &world.topic(OBSERVATIONS)).await;
        events.extend(export(&world, &world.hosted("")).await);
        assert_events_are_kept(&fixture, &events);

        for (path, positions) in [("/db", [7, 10]), ("/kept/a", [3, 11])] {
            let events = export(&world, &world.hosted(path)).await;
            assert_eq!(column(&events, "sequence"), json!(positions), "{path}");
        }
        assert_eq!(world.get("/topics/kept/b").await.json()["n"], 1);
    }

    async fn retention_trims_and_archives_the_old_segments(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        world.use_settings_file("[[topics]]\nprefix = '/topics/kept'\narchive = true");
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        world.holds_events(0).await;

        let events = export(&world, &world.hosted("")).await;
        assert_eq!(column(&events, "sequence"), json!([3, 4, 11]));
        let below = world.record(&fixture.subscribers["below"]).await;
        assert_eq!(below["gap"], json!({"first": 1, "last": 10}));
    }

    async fn a_lower_size_keeps_the_newest_of_the_old_events(world: World) {
        let _fixture = Fixture::load(&mut world, "fresh").await;
        let positions = "SELECT CAST(position AS TEXT) AS shown FROM hub_events ORDER BY position";
        let stored = world.query(positions).await;
        if world.database.is_some() {
            world
                .query("CREATE PUBLICATION all_of_it FOR ALL TABLES")
                .await;
        }
        let bytes = world
            .query("SELECT CAST(bytes - 1 AS TEXT) FROM hub_log")
            .await;
        world.set(&[("HUB_RETENTION_SIZE", &bytes[0])]);
        let _hub = world.start().await;
        world
            .holds(1, "hub_segments WHERE id = 1 AND after_position > 0")
            .await;

        let kept = world
            .query(&positions.replace("hub_events", "hub_old_events"))
            .await;
        assert_eq!(kept, stored[1..]);
    }

    async fn an_idempotency_key_still_names_its_event(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        let _hub = world.start().await;
        let send = async |n: u64| {
            let message = json!({"source": "/db/items/7", "n": n});
            Reply::to(
                world
                    .sending(message.to_string())
                    .header("idempotency-key", "once"),
            )
            .await
        };
        assert_eq!(send(2).await.json(), fixture.recorded["receipt"]);
        assert_eq!(send(3).await.status, 409);
        assert_eq!(world.events().await, 7);
    }

    async fn a_pending_request_is_verified(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        let subscriber = &fixture.subscribers["pending"];
        allow_renewal(&world, subscriber).await;
        let _hub = world.start().await;
        subscriber.receives_numbers(2..5).await;
        assert_eq!(first_gap(subscriber), "1-5");
        assert_eq!(request_status(&world, &fixture).await, "verified");
    }
);
