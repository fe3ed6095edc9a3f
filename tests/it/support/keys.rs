//! Keys, and requests that carry one.

use http::Method;
use serde_json::{Value, json};

use super::reply::Reply;
use super::subscriber::Subscriber;
use super::wait::until;
use super::world::World;

pub const SUBSCRIBE_TOKEN: &str = "subscribe-token-for-tests";

pub struct Key {
    pub id: i64,
    pub token: String,
}

impl Key {
    /// For a request to subscribe.
    pub fn field(&self) -> (&'static str, &str) {
        ("hub.token", &self.token)
    }

    pub fn path(&self) -> String {
        format!("/ops/keys/{}", self.id)
    }
}

impl World {
    /// Nobody may subscribe without a token.
    pub fn close(&mut self) {
        self.set(&[("HUB_SUBSCRIBE_TOKEN", SUBSCRIBE_TOKEN)]);
    }

    /// Its scope is `subscribe` and it has every topic, unless `members` says otherwise.
    pub async fn key(&self, name: &str, members: Value) -> Key {
        let mut body = json!({"name": name, "scopes": ["subscribe"]});
        for (name, value) in members.as_object().unwrap() {
            body[name] = value.clone();
        }
        let grants = ["topics", "datastreams", "publisher_credentials"];
        body["all_topics"] = json!(grants.iter().all(|grant| members[grant].is_null()));
        let reply = self.ops(Method::POST, "/ops/keys", Some(body)).await;
        assert_eq!(reply.status, 201, "{reply:?}");
        Key {
            id: reply.json()["id"].as_i64().unwrap(),
            token: reply.json()["token"].as_str().unwrap().to_owned(),
        }
    }

    pub async fn change_key(&self, key: &Key, members: Value) -> Value {
        let reply = self.ops(Method::PATCH, &key.path(), Some(members)).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    pub async fn with_key(
        &self,
        key: &Key,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Reply {
        let mut request = self
            .client
            .request(method, self.url(path))
            .bearer_auth(&key.token);
        if let Some(body) = body {
            request = request.json(&body);
        }
        Reply::to(request).await
    }
}

impl Subscriber {
    /// Waits for a denial, and returns its reason.
    pub async fn is_denied(&self) -> String {
        let find = || {
            self.gets()
                .into_iter()
                .find(|get| get.parameter("hub.mode") == "denied")
        };
        until("the subscriber is denied", async || find().is_some()).await;
        find().unwrap().parameter("hub.reason")
    }
}
