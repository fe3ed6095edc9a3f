//! How feeds read results, what they say of those they cannot, and where a value was measured.

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::{Kind, bodies};

#[tokio::test]
async fn a_gauge_that_cannot_be_judged_is_a_concern_until_it_can() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world
        .subscribe(&feed(&world, &[("when", "gt(result,3)")]), &[])
        .await;
    observe(&frost, &gauge, "NaN").await;
    observe(&frost, &gauge, "4,5").await;
    let counts = json!({"no_value": 1, "not_a_number": 1});
    let unjudged =
        json!({"observations": counts, "datastreams": {gauge.to_string(): "not_a_number"}});
    world.shows(&subscriber, "unjudged", unjudged).await;
    let record = world.record(&subscriber).await;
    assert_mentions(&record["concerns"], "unjudged");
    assert_mentions(&record["diagnosis"], "is no number");

    observe(&frost, &gauge, "4.5").await;
    world
        .shows(
            &subscriber,
            "unjudged",
            json!({"observations": counts, "datastreams": {}}),
        )
        .await;
    subscriber.receives(1).await;
    assert_eq!(results(&subscriber), ["4.5"]);
}

#[tokio::test]
async fn a_multi_datastream_is_judged_by_the_component_that_the_filter_selects() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        multi_datastreams: true,
        ..Options::default()
    };
    let frost = frost_with(&mut world, options);
    let mut body = bodies::multi_datastream("both", &frost.station("a", 0).thing);
    body["ObservedProperties"][1]["name"] = json!("level");
    let both = frost.create(Kind::MultiDatastream, body);
    let _hub = world.start().await;
    let high = ("when", "gt(result,3)");
    let selected = world
        .subscribe(
            &feed(
                &world,
                &[("datastreams", "ObservedProperty/name eq 'level'"), high],
            ),
            &[],
        )
        .await;
    let unselected = world.subscribe(&feed(&world, &[high]), &[]).await;
    for result in [json!([12.6, 1]), json!([12.6, 4])] {
        frost
            .announce(&frost.observe(&both, result), &[SOURCE_WITH_MULTI])
            .await;
    }
    selected.receives(1).await;
    assert_eq!(results(&selected), [json!([12.6, 4])]);
    until("both are counted", async || {
        world.record(&unselected).await["unjudged"]["observations"]["no_component"] == 2
    })
    .await;
    assert!(unselected.accepted().is_empty());
}

#[tokio::test]
async fn a_moving_thing_has_its_place_in_live_events_and_in_a_history() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    // So that no refresh of all metadata comes to its aid.
    world.set(&[("STA_BACKFILL_INTERVAL", "1h")]);
    let bus = frost.station("bus", 1);
    let _hub = world.start().await;
    let live = world.subscribe(&feed(&world, &[]), &[]).await;
    observe(&frost, &bus.datastreams[0], 0).await;
    live.receives(1).await;
    let mut stop = bodies::location("stop");
    stop["location"]["coordinates"] = json!([9.5, 49.5]);
    frost.patch(
        &bus.thing,
        json!({"Locations": [frost.create(Kind::Location, stop).reference()]}),
    );
    observing_until("its Locations follow", async || {
        observe(&frost, &bus.datastreams[0], 1).await;
        each(&live, "/Datastream/Thing/Locations/0/name").contains(&json!("stop"))
    })
    .await;

    let past = world
        .subscribe(
            &feed(&world, &[]),
            &[("hub.history", "2000-01-01T00:00:00Z")],
        )
        .await;
    past.receives(2).await;
    for subscriber in [&live, &past] {
        assert_eq!(
            each(subscriber, "/FeatureOfInterest/feature/coordinates/0")[..2],
            [8.4, 9.5]
        );
    }
}

#[tokio::test]
async fn a_forged_place_is_corrected() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[]), &[]).await;
    let mut message = frost
        .payload(&observe(&frost, &gauge, 1).await, SOURCE)
        .unwrap();
    message["FeatureOfInterest"]["feature"]["coordinates"][0] = json!(0.5);
    subscriber.receives(1).await;
    world.broker.publish(SOURCE, [message.to_string()]).await;
    subscriber.receives(3).await;
    assert_eq!(
        each(&subscriber, "/FeatureOfInterest/feature/coordinates/0"),
        [8.4, 0.5, 8.4]
    );
}
