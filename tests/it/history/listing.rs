//! Which Observations a history has, and in what order.

use super::site::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::{Ids, Kind, Options, bodies};
use crate::support::*;

on_both_stores!(
    async fn a_history_comes_oldest_first_once_and_only_to_whoever_asked(world: World) {
        let site = Site::new(&mut world, Options::with_pages_of(3));
        site.observe_minutes((0..10).rev());
        let _hub = world.start().await;
        let bystander = world.subscribe(ALL, &[]).await;
        let from = minute(2);
        let history = [("hub.history", from.as_str())];
        let subscriber = world.subscribe(ALL, &history).await;
        site.observe_live(10, ALL).await;
        gets(&subscriber, 2..=10).await;
        let posts = subscriber.accepted();
        let (live, past) = posts.split_last().unwrap();
        for post in past {
            assert_eq!(post.header("x-hub-history"), "true");
            assert_eq!(post.header("x-hub-sequence"), "");
        }
        assert_eq!((live.header("x-hub-history"), live.position()), ("", 1));
        let sent = json!({
            "from": "2020-01-01T00:02:00.000Z", "observations": 8, "complete": true, "error": null,
        });
        world.shows(&subscriber, "history", sent).await;

        world.renew(&subscriber, ALL, &history).await;
        site.observe_live(11, ALL).await;
        gets(&subscriber, 2..=11).await;
        gets(&bystander, 10..=11).await;
    }
);

#[tokio::test]
async fn equal_times_and_intervals_span_pages_with_any_ids_in_either_version() {
    for (ids, topic) in [
        (Ids::Numbers, ALL),
        (Ids::Numbers, "v2.0/Observations"),
        (Ids::Uuids, ALL),
        (Ids::Text, "v2.0/Observations"),
    ] {
        let mut world = World::new(Store::Sqlite).await;
        let pages = Options::with_pages_of(2);
        let site = Site::new(&mut world, Options { ids, ..pages });
        let interval = |start, end| format!("{}/{}", minute(start), minute(end));
        let times = [interval(1, 9), minute(1), interval(1, 5), minute(2)];
        for (result, time) in (0..20).zip(times.iter().cycle()) {
            site.frost.observe_at(&site.gauge, result, time);
        }
        let _hub = world.start().await;
        let subscriber = world.subscribe(topic, &[EVERYTHING]).await;
        site.observe_live(20, topic).await;
        let mut results = results(&subscriber.receives(21).await);
        assert!(results[15..20].iter().all(|result| result % 4 == 3));
        results.sort_unstable();
        assert_eq!(results, (0..=20).collect::<Vec<_>>(), "{ids:?} {topic}");
    }
}

#[tokio::test]
async fn a_server_that_prints_whole_seconds_gives_each_observation_once() {
    let fraction = regex::Regex::new(r"\.\d+Z").unwrap();
    for page_size in [1, 2, 5] {
        let mut world = World::new(Store::Sqlite).await;
        let site = Site::new(&mut world, Options::with_pages_of(page_size));
        for result in (0..12).rev() {
            let time = format!("2020-01-01T00:00:0{}.{}00Z", result / 6, result % 6);
            site.frost.observe_at(&site.gauge, result, &time);
        }
        let fraction = fraction.clone();
        site.frost.interfere(move |request, answer| {
            if request.target.contains("Observations($filter%3D(") {
                return Answer::status(400);
            }
            answer.rewritten(|body| fraction.replace_all(body, "Z").into_owned())
        });
        let _hub = world.start().await;
        gets(&world.subscribe(ALL, &[EVERYTHING]).await, 0..12).await;
        gets(&world.subscribe(ALL, &[LATEST]).await, [11]).await;
    }
}

#[tokio::test]
async fn a_long_history_comes_in_full_batches_from_few_requests() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::default());
    site.frost.observe_many(&site.gauge, 0..3000);
    let _hub = world.start().await;
    let in_batches = [EVERYTHING, ("hub.batch_size", "500")];
    let subscriber = world.subscribe(ALL, &in_batches).await;
    assert_eq!(results(&subscriber.receives(6).await).len(), 3000);
    site.observe_live(3000, ALL).await;
    gets(&subscriber, 0..=3000).await;
    assert!(site.frost.requests(LATER_PAGE).len() <= 6);
}

#[tokio::test]
async fn latest_is_one_observation_of_each_datastream_that_has_any() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        multi_datastreams: true,
        ..Options::with_pages_of(2)
    };
    let Site { frost, .. } = Site::new(&mut world, options);
    let station = frost.station("many", 8);
    let multi = bodies::multi_datastream("multi", &station.thing);
    let multi = frost.create(Kind::MultiDatastream, multi);
    let observed = station.datastreams[4..].iter().chain([&multi]);
    for (result, datastream) in (0..).zip(observed) {
        frost.observe_at(datastream, result, &minute(2));
        frost.observe_at(datastream, 100 + result, &minute(1));
    }
    let _hub = world.start().await;
    gets(&world.subscribe(ALL, &[LATEST]).await, 0..5).await;

    let of_one = format!("v1.1/{}/Observations", station.datastreams[5]);
    let subscriber = world.subscribe(&of_one, &[LATEST]).await;
    let live = frost.observe(&station.datastreams[5], 7);
    frost.announce(&live, &[&of_one]).await;
    gets(&subscriber, [1, 7]).await;

    let of_none = format!("v1.1/{}/Observations", station.datastreams[0]);
    let subscriber = world.subscribe(&of_none, &[LATEST]).await;
    let live = frost.observe(&station.datastreams[0], 8);
    frost.announce(&live, &[&of_none]).await;
    gets(&subscriber, [8]).await;
}

#[tokio::test]
async fn a_history_has_the_topics_query_and_passes_the_subscribers_filter() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        mqtt_filter: true,
        ..Options::with_pages_of(2)
    };
    let site = Site::new(&mut world, options);
    let observations = site.observe_minutes(0..8);
    let _hub = world.start().await;
    let topic =
        "v1.1/Observations?$filter=result lt 5&$select=result&$expand=Datastream($select=name)";
    let url = topic.replace(' ', "%20");
    let subscriber = world.subscribe(&url, &[EVERYTHING]).await;
    gets(&subscriber, 0..5).await;
    let as_live = site.frost.payload(&observations[4], topic).unwrap();
    assert_eq!(subscriber.accepted()[4].json(), as_live);
    let latest = world.subscribe(&url, &[LATEST]).await;
    assert_eq!(latest.receives(1).await[0].json(), as_live);

    let custom = world.filtered(ALL, "gt(result,5)").await;
    let subscriber = world.subscribe(&custom, &[EVERYTHING]).await;
    site.observe_live(9, ALL).await;
    gets(&subscriber, [6, 7, 9]).await;
}

#[tokio::test]
async fn a_history_that_cannot_be_had_is_refused_with_the_reason() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::default());
    site.observe_minutes(0..4);
    world.set(&[("HUB_MAX_HISTORY", "3")]);
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    let refused: [(&str, &[_], &str); 5] = [
        ("v1.1/Things", &[LATEST], "only for the Observations"),
        (&world.hosted("/a"), &[LATEST], "only for the Observations"),
        (
            "v1.1/Sensors(1)/Observations",
            &[LATEST],
            "can be latest only",
        ),
        (ALL, &[("hub.history", "17")], "expected all, latest"),
        (ALL, &[LATEST, ("hub.since", "0")], "not both"),
    ];
    for (topic, parameters, reason) in refused {
        let reply = world.ask("subscribe", &subscriber, topic, parameters).await;
        assert_eq!(reply.status, 400);
        assert_mentions(&reply.text, "hub.history");
        assert_mentions(&reply.text, reason);
    }
    let reason = world.denial(ALL, &[EVERYTHING]).await;
    assert_mentions(
        &reason,
        "3 Observations that this hub allows (HUB_MAX_HISTORY)",
    );

    let from = minute(1);
    let at_the_limit = world.subscribe(ALL, &[("hub.history", &from)]).await;
    gets(&at_the_limit, 1..4).await;
    world.renew(&at_the_limit, ALL, &[EVERYTHING]).await;

    site.frost.fail("$count", 400);
    let uncounted = world.subscribe(ALL, &[EVERYTHING]).await;
    until("it is told", async || uncounted.gets().len() == 2).await;
    let reason = uncounted.gets()[1].parameter("hub.reason");
    assert_mentions(&reason, "HUB_MAX_HISTORY");
}
