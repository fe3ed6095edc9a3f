//! The stand-in as a test uses it.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::announcer::{self, Message};
use super::bodies;
use super::model::database::Database;
use super::model::dialect::Refusal;
use super::model::entity::Entity;
use super::model::kind::Kind;
use super::model::options::Options;
use super::model::reading;
use crate::support::answer::Answer;
use crate::support::received::Received;
use crate::support::server::Server;

/// The service's root on the server.
const ROOT_PATH: &str = "/sta";

/// Gets a request with its proper answer, and returns the answer to send.
type Interference = Box<dyn FnMut(&Received, Answer) -> Answer + Send>;

pub struct Station {
    pub thing: Entity,
    pub location: Entity,
    pub datastreams: Vec<Entity>,
}

#[derive(Clone)]
pub struct Frost {
    root: String,
    server: Server,
    broker_port: u16,
    database: Arc<Mutex<Database>>,
    interferences: Arc<Mutex<Vec<Interference>>>,
}

impl Frost {
    /// Takes over the server's GETs.
    pub fn serve(server: &Server, broker_port: u16, options: Options) -> Self {
        let frost = Self {
            root: format!("{}{ROOT_PATH}", server.origin()),
            server: server.clone(),
            broker_port,
            database: Arc::new(Mutex::new(Database::new(options))),
            interferences: Arc::default(),
        };
        let serving = frost.clone();
        server.on_get(move |request| {
            let mut answer = serving.answer(request);
            for interference in serving.interferences.lock().iter_mut() {
                answer = interference(request, answer);
            }
            answer
        });
        frost
    }

    fn answer(&self, request: &Received) -> Answer {
        if request.method != Method::GET {
            return Answer::status(400);
        }
        let outcome = match request.target.strip_prefix(&format!("{ROOT_PATH}/")) {
            Some(target) => reading::get(&self.database.lock(), &self.root, target),
            None => Err(Refusal::not_found()),
        };
        match outcome {
            Ok(body) => json_answer(200, &body),
            Err(refusal) => error_answer(refusal.status(), &refusal.to_string()),
        }
    }

    /// The answer for an account that may not see the Datastreams whose names start with `hidden`.
    pub fn answer_without(&self, request: &Received, hidden: &str) -> Answer {
        let target = request
            .target
            .trim_start_matches(ROOT_PATH)
            .trim_start_matches('/');
        let Ok(mut page) = reading::get(&self.database.lock(), &self.root, target) else {
            return self.answer(request);
        };
        if target.contains("/Datastreams?") {
            let ids = format!(
                "v1.1/Datastreams?$select=id,name&$top={}",
                usize::from(u16::MAX)
            );
            let all = self.get(&ids)["value"].as_array().unwrap().clone();
            let is_hidden = |id: &Value| {
                all.iter().any(|it| {
                    it["@iot.id"] == *id && it["name"].as_str().unwrap().starts_with(hidden)
                })
            };
            page["value"]
                .as_array_mut()
                .unwrap()
                .retain(|it| !is_hidden(&it["@iot.id"]));
        }
        json_answer(200, &page)
    }

    /// What a GET of `v1.1/Things?$top=1` or the like gives. It does not count as a request.
    pub fn get(&self, target: &str) -> Value {
        let outcome = reading::get(&self.database.lock(), &self.root, target);
        outcome.unwrap_or_else(|refusal| panic!("{target}: {refusal}"))
    }
}

/// Writes. None of them is announced.
impl Frost {
    /// `body` is as in a POST to FROST. It may choose the `@iot.id`.
    pub fn create(&self, kind: Kind, body: Value) -> Entity {
        self.database.lock().create(kind, &body)
    }

    /// A relation in `body` replaces the entity's links of that kind.
    pub fn patch(&self, entity: &Entity, body: Value) {
        self.database.lock().patch(entity, &body);
    }

    /// Also deletes what cannot exist without it, such as a Datastream's Observations.
    pub fn delete(&self, entity: &Entity) {
        self.delete_many(std::slice::from_ref(entity));
    }

    /// In one transaction.
    pub fn delete_many(&self, entities: &[Entity]) {
        self.database.lock().delete(entities);
    }

    /// Uses up an id, as a transaction does that has yet to commit.
    pub fn reserve(&self, kind: Kind) -> Entity {
        self.database.lock().reserve(kind)
    }

    pub fn commit(&self, reserved: &Entity, body: Value) {
        self.database.lock().commit(reserved, &body);
    }

    pub fn station(&self, name: &str, datastreams: usize) -> Station {
        let location = self.create(Kind::Location, bodies::location(name));
        let thing = self.create(Kind::Thing, bodies::thing(name, &location));
        let body_of = |number| bodies::datastream(&format!("{name} {number}"), &thing);
        let datastreams = (0..datastreams)
            .map(|number| self.create(Kind::Datastream, body_of(number)))
            .collect();
        Station {
            thing,
            location,
            datastreams,
        }
    }

    /// The one Datastream of a new station.
    pub fn datastream(&self, name: &str) -> Entity {
        self.station(name, 1).datastreams.remove(0)
    }

    /// Its `phenomenonTime` is the present.
    pub fn observe(&self, stream: &Entity, result: impl Into<Value>) -> Entity {
        self.create(Kind::Observation, bodies::observation(stream, result))
    }

    pub fn observe_at(&self, stream: &Entity, result: impl Into<Value>, time: &str) -> Entity {
        let body = bodies::observation_at(stream, result, time);
        self.create(Kind::Observation, body)
    }

    /// In one transaction: a request sees all of them or none.
    pub fn observe_many(
        &self,
        stream: &Entity,
        results: impl IntoIterator<Item: Into<Value>>,
    ) -> Vec<Entity> {
        let mut database = self.database.lock();
        let create = |it| database.create(Kind::Observation, &bodies::observation(stream, it));
        results.into_iter().map(create).collect()
    }
}

/// The broker's side. A topic is as in `v1.1/Observations?$select=result`.
impl Frost {
    /// What FROST sends on the topic for the entity as it is. `None` if it sends nothing.
    pub fn payload(&self, entity: &Entity, topic: &str) -> Option<Value> {
        let outcome = reading::message(&self.database.lock(), &self.root, entity, topic);
        outcome.unwrap_or_else(|refusal| panic!("{topic}: {refusal}"))
    }

    /// Publishes the entity's latest write on those of the topics on which FROST would.
    pub async fn announce(&self, entity: &Entity, topics: &[&str]) {
        let is_patched = self.database.lock().patched.contains(entity);
        let change = if is_patched { "update" } else { "create" };
        announcer::publish(self.broker_port, self.messages(entity, topics, change)).await;
    }

    /// Only SensorThings 2.0 announces a delete, so topics of other versions stay silent.
    pub async fn delete_and_announce(&self, entity: &Entity, topics: &[&str]) {
        let mut messages = self.messages(entity, topics, "delete");
        messages.retain(|message| message.change.is_some());
        self.delete(entity);
        announcer::publish(self.broker_port, messages).await;
    }

    fn messages(&self, entity: &Entity, topics: &[&str], change: &'static str) -> Vec<Message> {
        let mut messages = Vec::new();
        for topic in topics {
            if let Some(payload) = self.payload(entity, topic) {
                messages.push(Message {
                    topic: topic.to_string(),
                    payload,
                    change: topic.starts_with("v2.0/").then_some(change),
                });
            }
        }
        messages
    }
}

/// Requests. Each `text` is looked for in the unescaped path and query, and "" is in all.
impl Frost {
    pub fn requests(&self, text: &str) -> Vec<Received> {
        let mut requests = self.server.gets();
        requests.retain(|request| mentions(request, text));
        requests
    }

    pub fn fail(&self, text: &str, status: u16) {
        let text = text.to_owned();
        self.interfere(move |request, answer| {
            if mentions(request, &text) {
                return error_answer(status, "Failed to execute query.");
            }
            answer
        });
    }

    /// Holds answers back until the token is cancelled. They tell of the time of the request.
    pub fn hang(&self, text: &str) -> CancellationToken {
        let text = text.to_owned();
        let release = CancellationToken::new();
        let gate = release.clone();
        self.interfere(move |request, answer| {
            if mentions(request, &text) {
                return answer.after(&gate);
            }
            answer
        });
        release
    }

    /// `change` gets each request with its answer, and returns the answer to send. It may write
    /// to the stand-in, which then happens between this request and the next.
    pub fn interfere(&self, change: impl FnMut(&Received, Answer) -> Answer + Send + 'static) {
        self.interferences.lock().push(Box::new(change));
    }

    /// Ends `fail`, `hang` and `interfere` for the requests to come.
    pub fn recover(&self) {
        self.interferences.lock().clear();
    }
}

fn mentions(request: &Received, text: &str) -> bool {
    reading::unescaped(&request.target).contains(text)
}

fn json_answer(status: u16, body: &Value) -> Answer {
    Answer::status(status)
        .header("content-type", "application/json;charset=UTF-8")
        .body(body.to_string())
}

fn error_answer(status: u16, message: &str) -> Answer {
    let body = json!({"code": status, "type": "error", "message": message});
    json_answer(status, &body)
}
