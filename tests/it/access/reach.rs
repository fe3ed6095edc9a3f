//! Whatever the hub allows a caller with limits tells nothing of rows outside its grant.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::support::frost::{Kind, bodies};
use crate::support::server::Server;

const CASES: u64 = 600;
/// Each entity set, with the relations that lead on from it and their sets.
const MODEL: [(&str, &[(&str, &str)]); 7] = [
    (
        "Things",
        &[("Datastreams", "Datastreams"), ("Locations", "Locations")],
    ),
    ("Locations", &[("Things", "Things")]),
    (
        "Datastreams",
        &[
            ("Thing", "Things"),
            ("Sensor", "Sensors"),
            ("ObservedProperty", "ObservedProperties"),
            ("Observations", "Observations"),
        ],
    ),
    ("Sensors", &[("Datastreams", "Datastreams")]),
    ("ObservedProperties", &[("Datastreams", "Datastreams")]),
    (
        "Observations",
        &[
            ("Datastream", "Datastreams"),
            ("FeatureOfInterest", "FeaturesOfInterest"),
        ],
    ),
    ("FeaturesOfInterest", &[("Observations", "Observations")]),
];

/// Thing 1 has the Datastreams 1 and 2, and Thing 2 has the third. They share all else, so that every
/// way up leads down to the others. `secret` is in all that lies beyond the first few Datastreams.
fn fill(frost: &Frost, granted_datastreams: usize, secret: i64) {
    let location = frost.create(Kind::Location, bodies::location("0"));
    let names = ["0".to_owned(), secret.to_string()];
    let things = names.map(|name| frost.create(Kind::Thing, bodies::thing(&name, &location)));
    for (index, thing) in [0, 0, 1].into_iter().enumerate() {
        let value = if index < granted_datastreams {
            0
        } else {
            secret
        };
        let mut body = bodies::datastream(&value.to_string(), &things[thing]);
        if index > 0 {
            body["Sensor"] = json!({"@iot.id": 1});
            body["ObservedProperty"] = json!({"@iot.id": 1});
        }
        let stream = frost.create(Kind::Datastream, body);
        frost.observe_at(&stream, value, "2026-01-01T00:00:00Z");
    }
}

struct Generator(StdRng);

impl Generator {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).unwrap()
    }

    /// A relation's name, at times after a space, and the set that it leads to.
    fn relation(&mut self, set: &str) -> (String, &'static str) {
        let (_, relations) = MODEL.iter().find(|(name, _)| *name == set).unwrap();
        let (name, next) = self.pick(relations);
        (format!("{}{name}", self.pick(&["", "", "", "", " "])), next)
    }

    fn path(&mut self, mut set: &'static str) -> (String, &'static str) {
        let mut path = String::new();
        for steps_left in (0..self.0.random_range(0..4)).rev() {
            let (name, next) = self.relation(set);
            path.push_str(&format!("/{name}"));
            if name.ends_with('s') && steps_left > 0 {
                path.push_str(&format!("({})", self.0.random_range(1..=3)));
            }
            set = next;
        }
        (path, set)
    }

    fn filter(&mut self, mut set: &'static str) -> String {
        let mut path = String::new();
        for _ in 0..self.0.random_range(0..4) {
            let (name, next) = self.relation(set);
            path.push_str(&format!("{}/", name.trim()));
            set = next;
        }
        let comparison = match set {
            "Observations" => format!("{path}result eq 7"),
            _ => format!("{path}name eq '7'"),
        };
        let shape = self.pick(&["?", "?", "not (?)", "id lt 0 or ?", "id lt 0) or (?"]);
        shape.replace('?', &comparison)
    }

    fn options(&mut self, set: &'static str, depth: usize) -> Vec<String> {
        let mut options = Vec::new();
        if self.0.random_bool(0.4) {
            options.push(format!("$filter={}", self.filter(set)));
        }
        if depth < 3 && self.0.random_bool(0.6) {
            let (name, next) = self.relation(set);
            let inner = self.options(next, depth + 1).join(";");
            let inner = if inner.is_empty() {
                inner
            } else {
                format!("({inner})")
            };
            let start = self.pick(&["$expand=", "$expand=", "$expand=", "$select=id;$expand="]);
            options.push(format!("{start}{}{inner}", name.trim()));
        }
        options
    }
}

/// Two publishers that differ only outside a grant.
struct Twins([Server; 2]);

impl Twins {
    async fn new(granted_datastreams: usize) -> Self {
        let servers = [Server::new().await, Server::new().await];
        for (server, secret) in servers.iter().zip([7, 8]) {
            let frost = Frost::serve(server, 0, Options::default());
            fill(&frost, granted_datastreams, secret);
        }
        Self(servers)
    }

    async fn differ_on(&self, world: &World, request: &str) -> bool {
        let mut answers = Vec::new();
        for origin in self.0.iter().map(Server::origin) {
            let reply = Reply::to(world.client.get(format!("{origin}/sta/{request}"))).await;
            answers.push((reply.status, reply.text.replace(&origin, "")));
        }
        answers[0] != answers[1]
    }
}

#[tokio::test]
async fn what_is_allowed_does_not_depend_on_rows_outside_the_grant() {
    let mut world = World::new(Store::Sqlite).await;
    fill(&frost(&mut world), 1, 7);
    let public = world.topic("v1.1/Datastreams(1)");
    world.set(&[
        ("HUB_PUBLIC_TOPICS", &public),
        ("HUB_RATE_LIMIT_PER_MINUTE", "0"),
    ]);
    let _hub = world.start().await;
    let of_thing = json!({"topics": [world.topic("v1.1/Things(1)")]});
    let of_thing = world.key("thing", of_thing).await.token;
    let of_datastream = world
        .key("datastream", json!({"datastreams": "id eq 1"}))
        .await
        .token;
    let twins = [Twins::new(1).await, Twins::new(2).await];
    let callback = Subscriber::new().await;

    let (mut allowed, mut leaks_refused) = (0, 0);
    for seed in 0..CASES {
        let mut generator = Generator(StdRng::seed_from_u64(seed));
        let (token, set, twins) = generator.pick(&[
            ("", "Datastreams", &twins[0]),
            (&of_datastream, "Datastreams", &twins[0]),
            (&of_thing, "Things", &twins[1]),
        ]);
        let (path, last_set) = generator.path(set);
        let options = generator.options(last_set, 0).join("&");
        let mut request = format!("v1.1/{set}(1){path}?{options}");
        let mut topic = request.trim_end_matches('?').to_owned();
        if token == of_datastream && generator.0.random_bool(0.5) {
            let filter = generator.filter("Datastreams");
            request = format!("v1.1/Datastreams?$filter=(id eq 1) and ({filter})");
            topic = world.url(&with_query("/feeds/default", &[("datastreams", &filter)]));
        }
        // It is judged as a subscription is, and starts nothing.
        let reply = world
            .ask("unsubscribe", &callback, &topic, &[("hub.token", token)])
            .await;
        let would_leak = twins.differ_on(&world, &request).await;
        if reply.status == 202 {
            assert!(!would_leak, "seed {seed}: {topic}");
            allowed += 1;
        } else {
            assert!(
                [400, 401, 403].contains(&reply.status),
                "seed {seed}: {reply:?}"
            );
            leaks_refused += u64::from(would_leak);
        }
    }
    assert!(allowed > CASES / 5, "only {allowed} were allowed");
    assert!(
        leaks_refused > CASES / 20,
        "only {leaks_refused} would have leaked"
    );
}
