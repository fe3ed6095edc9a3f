//! Format 1 made a subscription's key from its callback as it was spelled.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use sha2::{Digest, Sha256};

use super::fixture::{
    FORMAT_2_ROOT, FORMAT_2_TOKEN, Fixture, OBSERVATIONS, SECRET_KEY, format_1_key, key_columns,
};
use super::format_2;
use crate::support::frost::Options;
use crate::support::*;

fn spelled(server: &Subscriber, path: &str) -> Subscriber {
    server.at(format!("{}/{path}", server.origin()))
}

/// Stores a subscriber's rows as if it had asked format 1 for the topic with another callback.
async fn respell(world: &World, stored: &Subscriber, topic: &str, new: &Subscriber) -> [u8; 32] {
    let key = format_1_key(topic, &new.url);
    let columns = key_columns(world, key);
    let (old, new) = (&stored.url, &new.url);
    for table in ["hub_subscriptions", "hub_requests"] {
        let update =
            format!("UPDATE {table} SET {columns}, callback = '{new}' WHERE callback = '{old}'");
        world.query(&update).await;
    }
    key
}

/// Gives the rows with this key a secret for signatures, which is sealed to the key.
async fn give_secret(world: &World, table: &str, key: [u8; 32]) {
    let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &SECRET_KEY).unwrap());
    let nonce = [7; 12];
    let mut text = json!({"secret": hex::encode("secret")})
        .to_string()
        .into_bytes();
    let unique = Nonce::assume_unique_for_key(nonce);
    let sealing = cipher.seal_in_place_append_tag(unique, Aad::from(key), &mut text);
    sealing.unwrap();
    let sealed = world.bytes(&[&nonce[..], &text].concat());
    let update = format!(
        "UPDATE {table} SET credentials = {sealed},
             key_id = (SELECT value FROM hub_meta WHERE name = 'key_id')
         WHERE pair = {}",
        world.bytes(&key)
    );
    world.query(&update).await;
}

fn is_signed(subscriber: &Subscriber) -> bool {
    !subscriber.accepted()[0]
        .header("x-hub-signature")
        .is_empty()
}

on_both_stores!(
    async fn any_spelling_finds_the_subscription_and_its_secret_stays(world: World) {
        let fixture = Fixture::load(&mut world, "fresh").await;
        let topic = world.topic(OBSERVATIONS);
        let server = &fixture.subscribers["paused"];
        let old = spelled(server, "%7Eme%2fa");
        let key = respell(&world, server, &topic, &old).await;
        give_secret(&world, "hub_subscriptions", key).await;
        let note = format!("imported {}", hex::encode(key));
        let insert = format!("INSERT INTO hub_meta VALUES ('{note}', '1')");
        world.query(&insert).await;

        let filtered = &fixture.subscribers["filtered"];
        let find = "SELECT topic_url FROM hub_subscriptions WHERE custom_event IS NOT NULL";
        let custom_event = world.query(find).await.remove(0);
        respell(&world, filtered, &custom_event, &spelled(filtered, "%7e")).await;

        let _hub = world.start().await;
        let id = world.record(&old).await["id"].clone();
        world.act(&old, "resume", None).await;
        server.receives_numbers(0..5).await;
        assert!(is_signed(server));
        let new_key = format_1_key(&topic, &spelled(server, "~me%2Fa").url);
        let notes = "SELECT name FROM hub_meta WHERE name LIKE 'imported %'";
        let new_note = format!("imported {}", hex::encode(new_key));
        assert_eq!(world.query(notes).await, [new_note]);

        world.renew(&spelled(server, "~me%2Fa"), &topic, &[]).await;
        assert_eq!(world.record(&old).await["id"], id);
        assert_eq!(world.count("hub_subscriptions").await, 6);
        world
            .settle("unsubscribe", &spelled(filtered, "~"), &custom_event, &[])
            .await;
        assert_eq!(world.count("hub_subscriptions").await, 5);
    }

    async fn spellings_of_one_callback_are_merged_and_lose_no_event(world: World) {
        let fixture = Fixture::load(&mut world, "fresh").await;
        let topic = world.topic(OBSERVATIONS);
        let server = Subscriber::new().await;
        // `picky` asked last. It has had all events but one that is set aside, and the others none.
        for (name, path) in [("disabled", "~me"), ("paused", "%7eme"), ("picky", "%7Eme")] {
            let new = spelled(&server, path);
            respell(&world, &fixture.subscribers[name], &topic, &new).await;
        }
        let to_disabled = "UPDATE hub_set_aside SET subscription_id =
            (SELECT id FROM hub_subscriptions WHERE state = 'disabled')";
        world.query(to_disabled).await;
        world
            .query("UPDATE hub_subscriptions SET credentials = NULL, key_id = NULL")
            .await;

        server.answer(503);
        let _hub = world.start().await;
        let merged = spelled(&server, "%7Eme");
        assert_eq!(world.record(&merged).await["set_aside"], 1);
        server.answer(200);
        world.act(&merged, "resume", None).await;
        server.receives_numbers(0..5).await;
        world.shows(&merged, "set_aside", 0).await;
        assert_eq!(world.count("hub_subscriptions").await, 4);
        world
            .settle("unsubscribe", &spelled(&server, "~me"), &topic, &[])
            .await;
        assert!(world.record(&merged).await.is_null());
    }

    async fn a_pending_request_gets_the_new_key(world: World) {
        let fixture = Fixture::load(&mut world, "trimmed").await;
        let topic = world.topic(OBSERVATIONS);
        let server = &fixture.subscribers["pending"];
        let old = spelled(server, "%7Eme");
        let key = respell(&world, server, &topic, &old).await;
        give_secret(&world, "hub_requests", key).await;

        let _hub = world.start().await;
        server.receives_numbers(2..5).await;
        assert!(is_signed(server));
        world
            .settle("unsubscribe", &spelled(server, "~me"), &topic, &[])
            .await;
        assert!(world.record(&old).await.is_null());
    }

    async fn what_format_2_has_tied_to_an_old_key_moves_with_it(world: World) {
        format_2::fill(&world.frost(Options::default()));
        let fixture = Fixture::load_format_2(&mut world).await;
        let [mirror, history] = ["mirror", "history"].map(|name| &fixture.subscribers[name]);

        let renewed = spelled(mirror, "%7Eme");
        let topic = format!("{FORMAT_2_ROOT}/{OBSERVATIONS}");
        let key = respell(&world, mirror, &topic, &renewed).await;
        let digest = Sha256::digest([&key, FORMAT_2_TOKEN.as_bytes()].concat());
        let mark = u32::from_be_bytes(digest[..4].try_into().unwrap());
        let options = json!({"renewed_for": 850_000_000, "token_mark": mark});
        let make_due = format!(
            "UPDATE hub_subscriptions SET options = '{options}', renew_at = 0 WHERE id = 1"
        );
        world.query(&make_due).await;

        let topic = format!("{FORMAT_2_ROOT}/{TOPIC}");
        respell(&world, history, &topic, &spelled(history, "%7Eme")).await;
        let unsubscribe = format!(
            "UPDATE hub_requests SET mode = 'unsubscribe', status = 'pending', queued = FALSE,
                 callback = '{}', created_at = {}
             WHERE subscription_id = 5",
            spelled(history, "~me").url,
            jiff::Timestamp::now().as_millisecond()
        );
        world.query(&unsubscribe).await;

        let _hub = world.start().await;
        world.holds(0, "hub_subscriptions WHERE id = 5").await;
        world
            .holds(1, "hub_subscriptions WHERE id = 1 AND renew_at > 0")
            .await;
    }
);
