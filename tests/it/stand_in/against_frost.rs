//! Writes the same to the stand-in and to a real FROST, and compares what they answer and publish.
//!
//! `scripts/interop stand-in` runs it, with an empty FROST that has MultiDatastreams switched on.

use std::env;
use std::time::Duration;

use http::Method;
use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, QoS};
use tokio::time::timeout;

use crate::support::frost::{Entity, Frost, Id, Kind, Options, bodies};
use crate::support::reply::Reply;
use crate::support::*;

/// One target a line, below `v1.1/`.
const QUERIES: &str = include_str!("queries.txt");

/// A new Observation of `Datastreams(1)` is published on some of these, and not on the others.
const TOPICS: [&str; 9] = [
    "v1.0/Observations",
    "v1.1/Observations",
    "v1.1/Observations?$select=id,result",
    "v1.1/Observations?$expand=Datastream($select=id)",
    "v1.1/Observations?$select=result&$expand=Datastream/Thing/Locations",
    "v1.1/Observations?$filter=result gt 0",
    "v1.1/Observations?$top=1",
    "v1.1/Datastreams(1)/Observations",
    "v1.1/Datastreams(2)/Observations",
];

/// The real FROST has published all that it will once it has been quiet for this long.
const QUIET: Duration = Duration::from_secs(3);

struct Pair {
    world: World,
    stand_in: Frost,
    real_root: String,
}

impl Pair {
    async fn write(&self, method: Method, path: &str, body: &Value) -> Reply {
        let url = format!("{}/v1.1/{path}", self.real_root);
        let reply = Reply::to(self.world.client.request(method, url).json(body)).await;
        assert!(reply.status < 300, "{path}: {reply:?}");
        reply
    }

    async fn create(&self, kind: Kind, body: Value) -> Entity {
        let reply = self.write(Method::POST, kind.plural(), &body).await;
        let entity = self.stand_in.create(kind, body);
        let is_same = reply.header("location").ends_with(&format!("/{entity}"));
        assert!(is_same, "the real FROST must be empty at first: {reply:?}");
        entity
    }

    async fn patch(&self, entity: &Entity, body: Value) {
        self.write(Method::PATCH, &entity.to_string(), &body).await;
        self.stand_in.patch(entity, body);
    }

    async fn delete(&self, entity: &Entity) {
        let path = entity.to_string();
        self.write(Method::DELETE, &path, &json!({})).await;
        self.stand_in.delete(entity);
    }

    fn stand_in_root(&self) -> String {
        self.world.topic("").trim_end_matches('/').to_owned()
    }

    /// The answer without the root in its links. Next links are replaced by where they lead,
    /// since their spelling is the server's own business.
    async fn read(&self, root: &str, url: &str) -> Value {
        let reply = Reply::to(self.world.client.get(url)).await;
        let mut body = without_root(&reply.text, root);
        // The rest of this message lists the tokens of FROST's parser.
        if reply.text.contains("Query is not valid") {
            body["message"] = json!("Query is not valid");
        }
        Box::pin(self.follow_next_links(root, &mut body)).await;
        json!({"status": reply.status, "body": body})
    }

    async fn follow_next_links(&self, root: &str, value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    Box::pin(self.follow_next_links(root, item)).await;
                }
            }
            Value::Object(object) => {
                for (key, member) in object {
                    if key.ends_with("@iot.nextLink") {
                        let url = format!("{root}{}", member.as_str().unwrap());
                        *member = self.read(root, &url).await;
                    } else {
                        Box::pin(self.follow_next_links(root, member)).await;
                    }
                }
            }
            _ => {}
        }
    }

    async fn differences_in_answers(&self) -> Vec<String> {
        let mut differences = Vec::new();
        for query in QUERIES.lines().filter(|line| !line.is_empty()) {
            let mut answers = Vec::new();
            for root in [&self.real_root, &self.stand_in_root()] {
                answers.push(self.read(root, &format!("{root}/v1.1/{query}")).await);
            }
            if answers[0] != answers[1] {
                differences.push(difference(query, &answers[0], &answers[1]));
            }
        }
        differences
    }

    async fn differences_in_messages(&self, datastream: &Entity) -> Vec<String> {
        let port = variable("TEST_FROST_MQTT_PORT").parse().unwrap();
        let options = MqttOptions::new("stand-in", "127.0.0.1", port);
        let (client, mut events) = AsyncClient::new(options, TOPICS.len());
        for topic in TOPICS {
            client.subscribe(topic, QoS::AtMostOnce).await.unwrap();
        }
        messages_until_quiet(&mut events).await;

        let body = bodies::observation_at(datastream, 1.5, "2021-01-01T01:00:00.120+01:00");
        let observation = self.create(Kind::Observation, body).await;
        let messages = messages_until_quiet(&mut events).await;
        let mut differences = Vec::new();
        for topic in TOPICS {
            let real = messages[topic].as_str().unwrap_or("null");
            let real = without_root(real, &self.real_root);
            let stand_in = json!(self.stand_in.payload(&observation, topic));
            let stand_in = without_root(&stand_in.to_string(), &self.stand_in_root());
            if real != stand_in {
                differences.push(difference(&format!("MQTT {topic}"), &real, &stand_in));
            }
        }
        differences
    }
}

/// An object with the last payload of each topic, as text.
async fn messages_until_quiet(events: &mut EventLoop) -> Value {
    let mut messages = json!({});
    while let Ok(event) = timeout(QUIET, events.poll()).await {
        if let Event::Incoming(Packet::Publish(publish)) = event.unwrap() {
            messages[publish.topic] = json!(String::from_utf8_lossy(&publish.payload));
        }
    }
    messages
}

fn without_root(text: &str, root: &str) -> Value {
    serde_json::from_str(&text.replace(root, "")).unwrap_or_else(|_| json!({"text": text}))
}

fn difference(subject: &str, real: &Value, stand_in: &Value) -> String {
    format!("{subject}\n  FROST:    {real}\n  stand-in: {stand_in}")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/interop stand-in"))
}

/// Three Things with two Datastreams each, of which the last Thing is deleted again.
async fn populate(pair: &Pair) {
    let mut things = Vec::new();
    let mut datastreams = Vec::new();
    for name in ["weir", "o'clock", "gone"] {
        let location = pair.create(Kind::Location, bodies::location(name)).await;
        let body = bodies::thing(name, &location);
        let thing = pair.create(Kind::Thing, body).await;
        for name in ["level", "flow"] {
            let body = bodies::datastream(name, &thing);
            datastreams.push(pair.create(Kind::Datastream, body).await);
        }
        things.push(thing);
    }
    let mut observations = Vec::new();
    for (number, datastream) in datastreams.iter().cycle().take(30).enumerate() {
        // Times go up and down, and some are equal.
        let time = format!("2020-01-{:02}T00:00:00Z", 1 + number * 7 % 11);
        let body = bodies::observation_at(datastream, number % 7, &time);
        observations.push(pair.create(Kind::Observation, body).await);
    }
    let body = bodies::multi_datastream("both", &things[0]);
    let multi_datastream = pair.create(Kind::MultiDatastream, body).await;
    let body = bodies::observation_at(&multi_datastream, [1, 2], "2020-02-01T00:00:00.500Z");
    pair.create(Kind::Observation, body).await;
    let interval = "2020-01-04T00:00:00Z/2020-01-06T00:00:00Z";
    let body = bodies::observation_at(&datastreams[1], "dry", interval);
    pair.create(Kind::Observation, body).await;

    let correction = json!({"result": 2.5, "parameters": {"checked": true}});
    pair.patch(&observations[0], correction).await;
    let owner = json!({"properties": {"owner": "city"}});
    pair.patch(&things[0], owner).await;
    pair.delete(&observations[6]).await;
    pair.delete(&things[2]).await;
}

#[tokio::test]
#[ignore = "needs a real FROST: scripts/interop stand-in"]
async fn it_answers_and_publishes_as_frost_does() {
    let mut world = World::new(Store::Sqlite).await;
    let stand_in = world.frost(Options {
        multi_datastreams: true,
        ..Options::default()
    });
    let pair = Pair {
        world,
        stand_in,
        real_root: variable("TEST_FROST_URL"),
    };
    populate(&pair).await;
    let mut differences = pair.differences_in_answers().await;
    let datastream = Entity::new(Kind::Datastream, &Id::Number(1));
    differences.extend(pair.differences_in_messages(&datastream).await);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
