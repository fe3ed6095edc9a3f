//! A hub's surroundings: its folder, settings, store, broker and publisher.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::answer::Answer;
use super::broker::Broker;
use super::database::Database;
use super::frost::{Frost, Options};
use super::process::free_port;
use super::proxy::Proxy;
use super::reply::Reply;
use super::server::Server;

pub const OPS_TOKEN: &str = "ops-token-for-tests";

/// How much of the hub's log a failing test prints.
const LOG_LINES_ON_FAILURE: usize = 40;

/// Names with their values: settings, form fields or query parameters.
pub type Pairs<'p> = &'p [(&'p str, &'p str)];

#[derive(Clone, Copy)]
pub enum Store {
    Postgres,
    Sqlite,
}

pub struct World {
    /// The hub's working directory.
    pub folder: TempDir,
    /// Requests go to the node on this port.
    pub port: u16,
    pub hub_url: String,
    pub broker: Broker,
    pub publisher: Server,
    /// `None` on SQLite.
    pub database: Option<Database>,
    /// The environment of the nodes and commands that are started from now on.
    pub environment: BTreeMap<String, String>,
    /// Follows no redirect, and makes a new connection for each request.
    pub client: reqwest::Client,
}

impl World {
    pub async fn new(store: Store) -> Self {
        let port = free_port();
        let hub_url = format!("http://127.0.0.1:{port}/api/subscriptions");
        let mut world = Self {
            folder: TempDir::new().unwrap(),
            port,
            hub_url: hub_url.clone(),
            broker: Broker::new().await,
            publisher: Server::new().await,
            database: None,
            environment: BTreeMap::new(),
            client: new_client(),
        };
        world.offer_every_topic(&world.publisher);
        world.set(&[
            ("HUB_BIND", "127.0.0.1"),
            ("HUB_PORT", &port.to_string()),
            ("HUB_URL", &hub_url),
            ("HUB_OPS_TOKEN", OPS_TOKEN),
            ("STA_ROOT_URL", &world.topic("")),
            ("STA_MQTT_URL", &world.broker.url()),
            ("CALLBACK_ALLOW_PRIVATE_NETS", "true"),
        ]);
        if let Store::Postgres = store {
            world.use_database(Database::on_shared_server().await);
        }
        world
    }

    /// An empty value unsets.
    pub fn set(&mut self, variables: Pairs) {
        for (name, value) in variables {
            self.environment.insert(name.to_string(), value.to_string());
        }
    }

    pub fn use_database(&mut self, database: Database) {
        self.set(&[("DATABASE_URL", &database.url())]);
        self.database = Some(database);
    }

    /// Nodes that are started from now on reach the database at this port.
    pub fn reach_database_at(&mut self, port: u16) {
        let mut database = self.database.clone().unwrap();
        database.port = port;
        self.set(&[("DATABASE_URL", &database.url())]);
    }

    pub async fn proxy_broker(&mut self) -> Proxy {
        let proxy = Proxy::to(self.broker.port).await;
        self.set(&[("STA_MQTT_URL", &format!("mqtt://127.0.0.1:{}", proxy.port))]);
        proxy
    }

    pub async fn proxy_database(&mut self) -> Proxy {
        let proxy = Proxy::to(self.database.as_ref().unwrap().port).await;
        self.reach_database_at(proxy.port);
        proxy
    }

    /// Writes a file in the hub's working directory.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn use_settings_file(&mut self, text: &str) {
        self.write("settings.toml", text);
        self.set(&[("HUB_CONFIG", "settings.toml")]);
    }

    /// Makes a publisher answer every GET with the links that offer its URL through this hub.
    pub fn offer_every_topic(&self, publisher: &Server) {
        let hub_url = self.hub_url.clone();
        let origin = publisher.origin();
        publisher.on_get(move |get| {
            let target = &get.target;
            let links = format!("<{hub_url}>; rel=\"hub\", <{origin}{target}>; rel=\"self\"");
            Answer::status(200)
                .header("link", links)
                .body(r#"{"value":[]}"#)
        });
    }

    /// Makes the publisher a stand-in for FROST, which has no WebSub plugin to send links.
    pub fn frost(&mut self, options: Options) -> Frost {
        self.set(&[("STA_DISCOVERY", "exists")]);
        Frost::serve(&self.publisher, self.broker.port, options)
    }

    /// The URL of a path under the publisher's root. A full URL stays as it is.
    pub fn topic(&self, path: &str) -> String {
        if path.starts_with("http") {
            path.to_owned()
        } else {
            format!("{}/sta/{path}", self.publisher.origin())
        }
    }

    /// The URL of a hosted topic, such as `/db/orders`.
    pub fn hosted(&self, path: &str) -> String {
        self.url(&format!("/topics{path}"))
    }

    /// The URL of a path on the hub.
    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.client.get(self.url(path))).await
    }

    pub fn log_file(&self) -> PathBuf {
        self.folder.path().join("hub.log")
    }

    /// What all nodes have logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap_or_default()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let first = lines.len().saturating_sub(LOG_LINES_ON_FAILURE);
        eprintln!("The end of the hub's log:\n{}", lines[first..].join("\n"));
    }
}

fn new_client() -> reqwest::Client {
    // Fails if another test has installed the provider, which is as good.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([])
        .build()
        .unwrap()
}
