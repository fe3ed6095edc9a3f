//! A store in format 2 loses nothing by being opened, and goes on following its publisher.

use http::Method;

use super::fixture::Fixture;
use crate::following::{changes, frost, results, until_checked};
use crate::support::frost::{Entity, Frost, Kind, Options, bodies};
use crate::support::keys::Key;
use crate::support::*;

const FEEDS_SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id)";

pub struct Stored {
    pub gauge: Entity,
    pub car_park: Entity,
    pub observations: [Entity; 4],
}

/// Gives the stand-in what the release's publisher had.
pub fn fill(frost: &Frost) -> Stored {
    let datastream = |name: &str, property: &str| {
        let thing = frost.station(name, 0).thing;
        let mut body = bodies::datastream(name, &thing);
        body["ObservedProperty"]["name"] = json!(property);
        frost.create(Kind::Datastream, body)
    };
    let gauge = datastream("gauge", "water level");
    let car_park = datastream("car park", "occupancy");
    let levels = [
        (json!(1), 10),
        (json!(2), 20),
        (json!(2.5), 25),
        (json!(4), 40),
    ];
    let observations = levels.map(|(level, second)| {
        frost.observe_at(&gauge, level, &format!("2026-12-31T05:00:{second}Z"))
    });
    Stored {
        gauge,
        car_park,
        observations,
    }
}

on_both_stores!(
    async fn every_subscription_goes_on_from_where_it_was(world: World) {
        let frost = frost(&mut world, Options::default());
        let stored = fill(&frost);
        let fixture = Fixture::load_format_2(&mut world).await;
        let [mirror, filtered, alarm, company, history] =
            ["mirror", "filtered", "alarm", "company", "history"]
                .map(|name| &fixture.subscribers[name]);
        frost.observe(&stored.gauge, 5);
        frost.patch(&stored.observations[2], json!({"result": 2.6}));
        frost.delete(&stored.observations[0]);

        let _hub = world.start().await;
        for (name, recorded) in fixture.recorded["records"].as_object().unwrap() {
            let record = world.record(&fixture.subscribers[name]).await;
            for (field, value) in recorded.as_object().unwrap() {
                assert_eq!(&record[field], value, "{field} of {name}");
            }
        }
        let traced = world.items("/ops/trace?position=2").await;
        let delivery = &traced[0]["deliveries"][0];
        assert!(delivery["delivered_at"].is_string(), "{delivery}");

        until_checked(&world, mirror).await;
        let mut meanwhile = changes(mirror);
        meanwhile.sort();
        assert_eq!(meanwhile, ["create 5", "delete 1", "update 3"]);
        until_checked(&world, filtered).await;
        assert_eq!(results(filtered), [5]);

        let key = Key {
            id: 1,
            token: fixture.recorded["token"].as_str().unwrap().to_owned(),
        };
        let id = &fixture.recorded["records"]["company"]["id"];
        let resume = format!("/api/subscriptions/{id}/resume");
        let resumed = world.with_key(&key, Method::POST, &resume, None).await;
        assert!(resumed.status < 300, "{resumed:?}");
        let posts = company.receives(4).await;
        let waiting = posts[..2].iter().map(|post| {
            assert_eq!(post.header("authorization"), "Bearer mine");
            json!([
                post.header("webhook-id"),
                str::from_utf8(&post.body).unwrap()
            ])
        });
        assert_eq!(waiting.collect::<Value>(), fixture.recorded["waiting"]);

        world.act(history, "resume", None).await;
        until("its history and what followed arrive", async || {
            let received = results(history);
            [2, 4, 5].iter().all(|it| received.contains(&json!(it)))
        })
        .await;

        for (stream, result) in [
            (&stored.car_park, 99),
            (&stored.gauge, 1),
            (&stored.gauge, 6),
        ] {
            let observation = frost.observe(stream, result);
            frost.announce(&observation, &[FEEDS_SOURCE]).await;
        }
        let has_6 = |subscriber| results(subscriber).contains(&json!(6));
        until("the next crossing arrives", async || {
            has_6(alarm) && has_6(company)
        })
        .await;
        assert_eq!(results(alarm), [6], "the gauge was above the limit already");
        assert!(!results(company).contains(&json!(99)));
        for (name, subscriber) in &fixture.subscribers {
            assert!(subscriber.gets().is_empty(), "{name} was challenged again");
        }
    }

    async fn a_replay_that_was_waiting_is_sent(world: World) {
        fill(&frost(&mut world, Options::default()));
        let fixture = Fixture::load_format_2(&mut world).await;
        let ask = "UPDATE hub_subscriptions SET replays_asked = replays_asked + 1, replay_after = 0
             WHERE id = 1";
        world.query(ask).await;
        let _hub = world.start().await;
        let posts = fixture.subscribers["mirror"].receives(1).await;
        assert_eq!(posts[0].position(), 2);
    }
);

#[tokio::test]
async fn a_start_that_forgets_the_token_leaves_the_store_as_it_was() {
    let mut world = World::new(Store::Sqlite).await;
    fill(&frost(&mut world, Options::default()));
    let fixture = Fixture::load_format_2(&mut world).await;
    for arguments in [&["check"][..], &[]] {
        let mut command = tokio::process::Command::from(world.command());
        command.env_remove("HUB_SUBSCRIBE_TOKEN").args(arguments);
        let output = command.output().await.unwrap();
        assert!(!output.status.success());
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("has not been upgraded"), "{said}");
    }
    let _hub = world.start().await;
    assert!(world.log().contains("upgraded the store from format 2"));
    until_checked(&world, &fixture.subscribers["mirror"]).await;
}
