//! The API of a publisher that is faster than FROST can be here. It answers the reconciler's
//! queries of `Observations`, which it computes from their ids.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use parking_lot::RwLock;

use crate::observation::{now_micros, stored_observation};

type QueryOptions = HashMap<String, String>;

/// Both ends belong to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ids {
    first: usize,
    last: usize,
}

pub struct Publisher {
    /// With its final slash.
    pub root: String,
    pub requests: AtomicUsize,
    datastreams: usize,
    page_size: usize,
    /// When each Observation was stored, from id 1 on.
    stored_at: RwLock<Vec<u128>>,
}

impl Publisher {
    /// It serves on a thread of its own.
    pub fn start(datastreams: usize, page_size: usize) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let publisher = Arc::new(Self {
            root: format!("http://{}/sta/", listener.local_addr().unwrap()),
            requests: AtomicUsize::new(0),
            datastreams,
            page_size,
            stored_at: RwLock::default(),
        });
        let router = Router::new()
            .route("/sta/v1.1/Observations", get(list))
            .with_state(Arc::clone(&publisher));
        let serve = async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            axum::serve(listener, router).await.unwrap();
        };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve));
        publisher
    }

    /// Returns the new Observation's id.
    pub fn store(&self) -> usize {
        let mut stored_at = self.stored_at.write();
        stored_at.push(now_micros());
        stored_at.len()
    }

    /// The Datastreams take turns.
    pub fn datastream_of(&self, id: usize) -> usize {
        (id - 1) % self.datastreams
    }

    pub fn observation(&self, id: usize) -> String {
        let n = (id - 1) / self.datastreams + 1;
        stored_observation(id, n, self.stored_at.read()[id - 1])
    }

    /// The hub's filters are alternatives, of which each is some bounds on the id.
    fn selected(&self, filter: &str) -> Vec<Ids> {
        let last = self.stored_at.read().len();
        let mut selected = Vec::new();
        for alternative in filter.replace(['(', ')'], "").split(" or ") {
            let mut ids = Ids { first: 1, last };
            for bound in alternative.split(" and ") {
                if let ["id", operator, number] = bound.split(' ').collect::<Vec<_>>()[..] {
                    ids.narrow(operator, number.parse().unwrap());
                }
            }
            if ids.first <= ids.last {
                selected.push(ids);
            }
        }
        selected.sort();
        selected
    }

    fn entity(&self, id: usize, options: &QueryOptions) -> String {
        let mut json = if options.contains_key("$select") {
            format!(r#"{{"@iot.id":{id}}}"#)
        } else {
            self.observation(id)
        };
        if options.contains_key("$expand") {
            json.pop();
            let datastream = self.datastream_of(id);
            json += &format!(r#","Datastream":{{"@iot.id":{datastream}}}}}"#);
        }
        json
    }
}

impl Ids {
    fn narrow(&mut self, operator: &str, id: usize) {
        if matches!(operator, "ge" | "eq") {
            self.first = self.first.max(id);
        }
        match operator {
            "le" | "eq" => self.last = self.last.min(id),
            "lt" => self.last = self.last.min(id - 1),
            _ => assert_eq!(operator, "ge"),
        }
    }
}

async fn list(
    State(publisher): State<Arc<Publisher>>,
    Query(options): Query<QueryOptions>,
) -> String {
    publisher.requests.fetch_add(1, Ordering::Relaxed);
    let option = |name: &str| options.get(name).map_or("", String::as_str);
    let selected = publisher.selected(option("$filter"));
    let count: usize = selected.iter().map(|ids| ids.last - ids.first + 1).sum();
    let top = publisher.page_size.min(option("$top").parse().unwrap());
    let rising = selected.iter().flat_map(|ids| ids.first..=ids.last);
    let page: Vec<usize> = if option("$orderby") == "id desc" {
        rising.rev().take(top).collect()
    } else {
        rising.take(top).collect()
    };
    let entities = page.iter().map(|id| publisher.entity(*id, &options));
    let entities = entities.collect::<Vec<_>>().join(",");
    // Where ids are numbers, the hub only looks at whether there is a link.
    let link = if count > top {
        r#","@iot.nextLink":"Observations?$skip=1""#
    } else {
        ""
    };
    format!(r#"{{"@iot.count":{count},"value":[{entities}]{link}}}"#)
}
