//! The benchmark's publisher answers as the stand-in does, and so as FROST.

#[allow(dead_code)]
#[path = "../../bench/publisher/mod.rs"]
mod publisher;

use publisher::{Publisher, Size};

use crate::support::frost::{Frost, Kind, Options, bodies};
use crate::support::reply::Reply;
use crate::support::*;

const DATASTREAMS: usize = 6;
const DISTRICTS: usize = 2;
const PAGE: usize = 4;

const QUERIES: [&str; 11] = [
    "Datastreams?$select=id&$orderby=id asc&$count=false&$top=5000",
    "Datastreams?$select=id&$orderby=id asc&$count=false&$filter=(properties/district eq 1)",
    "Datastreams?$select=id,name,unitOfMeasurement,properties&$orderby=id asc&$count=false\
     &$expand=ObservedProperty,Thing($expand=Locations)&$filter=(id eq 0 or id eq 5)",
    "Observations?$filter=(id ge 3)&$select=id&$count=false&$orderby=id desc&$top=1000",
    "Observations?$filter=((id ge 2 and id le 9))&$count=true&$top=0",
    "Observations?$filter=(id eq 1 or (id ge 4 and id le 9))&$orderby=id asc&$count=false",
    "Observations?$filter=(id lt 7)&$orderby=id desc&$expand=Datastream($select=id)&$count=false",
    "Observations?$filter=(id ge 2) and (Datastream/id eq 0 or Datastream/id eq 3)\
     &$orderby=id asc&$select=id&$expand=Datastream($select=id)&$count=false",
    "Observations?$filter=((id ge -3 and id le 9) or id eq 20) and (Datastream/id eq 0 or id eq 20)\
     &$orderby=id desc&$select=id,phenomenonTime&$expand=Datastream($select=id)&$count=false",
    "Datastreams(1)/Observations?$select=id,phenomenonTime&$orderby=id desc&$count=false&$top=1",
    "Datastreams(0)/Observations?$orderby=phenomenonTime asc,id asc&$count=false\
     &$filter=(id le 13) and (phenomenonTime ge 2023-11-14T22:13:21Z and \
     (phenomenonTime gt 2023-11-14T22:13:21Z or id ge 1 or \
     not (phenomenonTime le 2023-11-14T22:13:21Z)))",
];

fn fill_alike(frost: &Frost, publisher: &Publisher) {
    let mut datastreams = Vec::new();
    for id in 0..DATASTREAMS {
        let name = format!("Gauge {id}");
        let with_id = |mut body: Value| {
            body["@iot.id"] = json!(id);
            body
        };
        let location = frost.create(Kind::Location, with_id(bodies::location(&name)));
        let thing = frost.create(Kind::Thing, with_id(bodies::thing(&name, &location)));
        let mut body = with_id(bodies::datastream(&name, &thing));
        let property = with_id(body["ObservedProperty"].take());
        frost.create(Kind::ObservedProperty, property);
        body["ObservedProperty"] = json!({"@iot.id": id});
        body["properties"] = json!({"district": id % DISTRICTS, "limit": 30});
        datastreams.push(frost.create(Kind::Datastream, body));
    }
    for _ in 0..20 {
        let id = publisher.store(7);
        let written: Value = serde_json::from_str(&publisher.observation(id)).unwrap();
        let time = written["phenomenonTime"].as_str().unwrap();
        let mut body = bodies::observation_at(
            &datastreams[publisher.datastream_of(id)],
            written["result"].clone(),
            time,
        );
        body["parameters"] = written["parameters"].clone();
        frost.create(Kind::Observation, body);
    }
}

/// Without their next links, and with the root left out of all other links.
async fn pages(world: &World, root: &str, query: &str) -> Vec<Value> {
    let mut pages = Vec::new();
    let mut next = Some(format!("{root}v1.1/{query}"));
    while let Some(url) = next {
        let reply = Reply::to(world.client.get(url)).await;
        next = reply.json()["@iot.nextLink"].as_str().map(str::to_owned);
        let mut page: Value = serde_json::from_str(&reply.text.replace(root, "")).unwrap();
        page.as_object_mut().unwrap().remove("@iot.nextLink");
        pages.push(page);
        if query.ends_with("$top=0") {
            break;
        }
    }
    pages
}

#[tokio::test]
async fn its_publisher_gives_the_same_pages_for_the_queries_of_the_hub() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::with_pages_of(PAGE));
    let publisher = Publisher::start(Size {
        datastreams: DATASTREAMS,
        districts: DISTRICTS,
        max_top: PAGE,
    });
    fill_alike(&frost, &publisher);
    for query in QUERIES {
        let expected = pages(&world, &world.topic(""), query).await;
        assert_eq!(
            pages(&world, &publisher.root, query).await,
            expected,
            "{query}"
        );
    }
}
