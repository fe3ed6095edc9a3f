//! A `since` that lies before what the hub holds.

use crate::support::checks::assert_mentions;
use crate::support::*;

const LONG_AGO: &str = "2001-01-01T00:00:00Z";
const GAPS: &str = "hub_incidents WHERE kind = 'gap'";

on_both_stores!(
    async fn a_since_from_before_a_topic_was_collected_is_told(world: World) {
        let mut hub = world.start().await;
        let since = [("hub.since", LONG_AGO)];
        let first = Subscriber::new().await;
        let status = world.settle("subscribe", &first, "early", &since).await;
        assert_mentions(status["diagnosis"].as_str().unwrap(), "hub.history");
        assert_eq!(status["gap"], Value::Null);
        world.broker.publish("early", numbered(0..2)).await;
        first.receives_numbers(0..2).await;

        let second = Subscriber::new().await;
        let status = world.settle("subscribe", &second, "late", &since).await;
        assert_eq!(status["gap"], json!({"first": 1, "last": 2}));
        world.holds(2, GAPS).await;
        hub.stop().await;
        let _hub = world.start().await;
        world.broker.publish("late", numbered(0..2)).await;
        let posts = second.receives(2).await;
        assert_eq!((posts[0].gap(), posts[1].gap()), (Some(1..=2), None));
        world.shows(&second, "gap", Value::Null).await;

        let mut stream = world.stream("late", &[("since", "1")]).await;
        let notice = stream.next().await.unwrap();
        assert_eq!(notice.event, "shortfall");
        assert_eq!(notice.json()["gap"], json!({"first": 2, "last": 2}));
        stream.receives_numbers(0..2).await;
        world.holds(3, GAPS).await;

        for held in [2, posts[0].position()] {
            let subscriber = world
                .subscribe("late", &[("hub.since", &held.to_string())])
                .await;
            assert_eq!(subscriber.receives(1).await[0].gap(), None);
            assert_eq!(world.record(&subscriber).await["shortfall"], Value::Null);
        }
    }
);

#[tokio::test]
async fn a_since_among_trimmed_events_stays_on_the_status() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let mut hub = world.start().await;
    let first = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..2)).await;
    first.receives_numbers(0..2).await;
    world.holds_events(0).await;
    // The node lets go of them a moment after the store.
    hub.stop().await;
    let _hub = world.start().await;

    let late = world.subscribe(TOPIC, &[("hub.since", "1")]).await;
    let record = world.record(&late).await;
    let shortfall = record["shortfall"].as_str().unwrap();
    assert_mentions(shortfall, "trimmed events among positions 2-2");
    assert_mentions(shortfall, "hub.history");
    world.holds(1, GAPS).await;
    let mut stream = world.stream(TOPIC, &[("since", "1")]).await;
    assert_eq!(stream.next().await.unwrap().event, "gap");
    world.holds(2, GAPS).await;
}
