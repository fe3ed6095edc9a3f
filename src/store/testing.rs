//! For tests that run on SQLite and on the Postgres that `scripts/test` starts.

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions};

use super::Store;
use super::leases::{Fence, Node};
use crate::model::callback::Callback;
use crate::model::credentials::random_token;
use crate::model::event::Position;
use crate::model::key::Admission;
use crate::model::request::{Mode, Request};
use crate::model::subscription::{Beginning, Subscription, SubscriptionKey, Terms};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::{Database, Settings};

pub const LONG: Duration = Duration::from_secs(3600);
const LEASE: &str = "work";

/// Makes a test for each store out of each function, which takes an `&Arc<Store>`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::settings::Database;
            use $crate::store::testing::{new_postgres_database, open};

            #[tokio::test]
            async fn postgres() {
                let store = open(new_postgres_database().await).await;
                super::$name(&store).await
            }

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::TempDir::new().unwrap();
                let store = open(Database::Sqlite(folder.path().into())).await;
                super::$name(&store).await
            }
        }
    )+};
}
pub(crate) use on_both_stores;

pub async fn open(database: Database) -> std::sync::Arc<Store> {
    let mut settings = Settings::from_values(&[]).unwrap();
    settings.store.database = database;
    Store::open(&settings).await.unwrap().into()
}

pub async fn new_postgres_database() -> Database {
    let port = std::env::var("TEST_POSTGRES_PORT").expect("scripts/test sets TEST_POSTGRES_PORT");
    let url = format!("postgres://websub@127.0.0.1:{port}/postgres?sslmode=disable");
    let server: PgConnectOptions = url.parse().unwrap();
    let name = format!("contract_{:x}", rand::random::<u64>());
    let mut connection = server.connect().await.unwrap();
    let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
    create.execute(&mut connection).await.unwrap();
    Database::Postgres(server.database(&name).into())
}

pub async fn join(store: &Store, name: &str) -> Node {
    let node = Node {
        id: random_token(),
        name: name.into(),
        version: String::new(),
        started_at: Timestamp::now(),
    };
    store.leases().join(&node, &[LEASE.into()]).await.unwrap();
    store.leases().heartbeat(&node, LONG).await.unwrap();
    node
}

pub async fn take_lease(store: &Store, node: &Node, term: Duration) -> Option<Fence> {
    let mut taken = store.leases().take(node, &[LEASE], term).await.unwrap();
    taken.pop().map(|row| row.fence)
}

/// The fences of a holder that has been replaced, and of its successor.
pub struct Takeover {
    pub stale: Fence,
    pub current: Fence,
}

pub async fn takeover(store: &Store) -> Takeover {
    let old = join(store, "old").await;
    let new = join(store, "new").await;
    Takeover {
        stale: take_lease(store, &old, Duration::ZERO).await.unwrap(),
        current: take_lease(store, &new, LONG).await.unwrap(),
    }
}

/// The first call subscribes at that cursor, and later ones renew.
pub async fn subscribe_to(store: &Store, topic: &str, cursor: i64) -> Subscription {
    let topic = TopicKey::from_stored(topic);
    let callback = Callback::from_stored("http://localhost/callback");
    let key = SubscriptionKey::of(&topic, &callback);
    let request = Request {
        mode: Mode::Subscribe,
        terms: Terms {
            key,
            topic_url: topic.to_string(),
            topic,
            callback,
            credentials: Default::default(),
            options: Default::default(),
            admission: Admission::Stranger,
        },
        params: Default::default(),
    };
    let requests = store.requests();
    requests.add(&request).await.unwrap();
    let id = requests.oldest_pending(key).await.unwrap().unwrap().id;
    let expires_at = Timestamp::now().plus(LONG);
    let beginning = Beginning::after(Position(cursor));
    let confirm = || requests.confirm_subscribe(id, &request.terms, &beginning, expires_at);
    let activation = confirm().await.unwrap().unwrap();
    assert_eq!(confirm().await.unwrap(), None, "a repeat does nothing");
    let stored = store.subscriptions().get(activation.id).await;
    stored.unwrap().unwrap()
}
