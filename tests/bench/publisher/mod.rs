//! The load behind the stand-in's queries: more entities than its tables could hold or serve in time.
//! They are computed from their ids. `tests/it/stand_in/benchmark.rs` checks its replies.
//!
//! Datastreams count from 0, and each Observation goes to the next. They lie in the districts in
//! turn too, so a district's Observations can be numbered.

mod entities;
mod selecting;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use http::StatusCode;
use parking_lot::RwLock;
use selecting::{is_only_of_ids, passes, ranges};

use crate::support::frost::model::dialect::Dialect;
use crate::support::frost::model::filter::Filter;
use crate::support::frost::model::kind::Kind;
use crate::support::frost::model::operand::{PropertyPath, Scalar};
use crate::support::frost::model::options::Options;
use crate::support::frost::model::period::Period;
use crate::support::frost::model::query;

type QueryOptions = BTreeMap<String, String>;

const DEFAULT_TOP: usize = 100;

#[derive(Clone, Copy)]
pub struct Size {
    pub datastreams: usize,
    /// A divisor of the Datastreams.
    pub districts: usize,
    /// No page is longer, whatever its `$top`.
    pub max_top: usize,
}

impl Size {
    /// With FROST's pages, and a district for each Datastream.
    pub fn of(datastreams: usize) -> Self {
        Self {
            datastreams,
            districts: datastreams,
            max_top: 10_000,
        }
    }
}

pub struct Publisher {
    /// With its final slash.
    pub root: String,
    pub requests: AtomicUsize,
    size: Size,
    /// When each Observation was stored, from id 1 on.
    stored_at: RwLock<Vec<u64>>,
}

impl Publisher {
    /// It serves on a thread of its own.
    pub fn start(size: Size) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let publisher = Arc::new(Self {
            root: format!("http://{}/sta/", listener.local_addr().unwrap()),
            requests: AtomicUsize::new(0),
            size,
            stored_at: RwLock::default(),
        });
        let refuse = async || StatusCode::BAD_REQUEST;
        let router = Router::new()
            .route("/sta/v1.1", get(async || entities::LANDING_PAGE))
            .route("/sta/v1.1/{*resource}", get(list).head(refuse))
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
    pub fn store(&self, now_micros: u64) -> usize {
        let mut stored_at = self.stored_at.write();
        stored_at.push(now_micros);
        stored_at.len()
    }

    pub fn datastream_of(&self, id: usize) -> usize {
        (id - 1) % self.size.datastreams
    }

    fn list_observations(&self, resource: &str, filter: &Filter, options: &QueryOptions) -> String {
        let all = 1..=self.stored_at.read().len() as i64;
        let datastreams = self.size.datastreams as i64;
        let is_of_stream = |path: &PropertyPath| !path.through.is_empty();
        let (first, step) = match &ranges(filter, is_of_stream, &(0..=datastreams - 1))[..] {
            [one] if one.start() == one.end() => (*one.start() + 1, datastreams),
            _ => (1, 1),
        };
        let candidates = ranges(filter, PropertyPath::is_own_id, &all)
            .into_iter()
            .flat_map(|range| {
                let start = range.start() + (first - range.start()).rem_euclid(step);
                (start as usize..*range.end() as usize + 1).step_by(step as usize)
            });
        let is_exact = is_only_of_ids(filter);
        let ids = candidates.filter(|&id| {
            let value_of = |path: &PropertyPath| match path.property {
                "phenomenonTime" => Scalar::Time(Period::instant(entities::phenomenon_time(id))),
                _ if path.through.is_empty() => Scalar::Number(id.into()),
                _ => Scalar::Number(self.datastream_of(id).into()),
            };
            is_exact || passes(filter, &value_of)
        });
        self.page(resource, options, ids, |id| {
            let mut json = match options.get("$select") {
                Some(fields) => entities::part_of_observation(id, fields),
                None if expands(options, "FeatureOfInterest") => {
                    return self.observation_for_feeds(id);
                }
                None if options.contains_key("$expand") => {
                    return self.observation_with_datastream(id);
                }
                None => return self.observation(id),
            };
            if options.contains_key("$expand") {
                self.add_datastream(&mut json, id);
            }
            json
        })
    }

    fn list_datastreams(&self, filter: &Filter, options: &QueryOptions) -> String {
        let Size {
            datastreams,
            districts,
            ..
        } = self.size;
        let is_district = |path: &PropertyPath| path.property == "properties";
        let ids = ranges(
            filter,
            PropertyPath::is_own_id,
            &(0..=datastreams as i64 - 1),
        );
        let mut ids: Vec<_> = match &ranges(filter, is_district, &(0..=districts as i64 - 1))[..] {
            [one] if one.start() == one.end() => (*one.start() as usize..datastreams)
                .step_by(districts)
                .collect(),
            _ => ids.into_iter().flatten().map(|id| id as usize).collect(),
        };
        ids.retain(|&id| {
            let number = |path: &PropertyPath| {
                if is_district(path) {
                    id % districts
                } else {
                    id
                }
            };
            passes(filter, &|path| Scalar::Number(number(path).into()))
        });
        self.page("Datastreams", options, ids.into_iter(), |id| {
            if expands(options, "Observations") {
                self.with_latest(id)
            } else if options.contains_key("$expand") {
                self.described_datastream(id)
            } else {
                format!(r#"{{"@iot.id":{id}}}"#)
            }
        })
    }

    /// Times rise with the ids, so every order is by id.
    fn page(
        &self,
        resource: &str,
        options: &QueryOptions,
        rising: impl DoubleEndedIterator<Item = usize> + Clone,
        entity: impl Fn(usize) -> String,
    ) -> String {
        let option = |name: &str| options.get(name).map_or("", String::as_str);
        let top = option("$top")
            .parse()
            .unwrap_or(DEFAULT_TOP)
            .min(self.size.max_top);
        let skip = option("$skip").parse().unwrap_or(0);
        let mut json = String::from("{");
        if option("$count") == "true" {
            json += &format!(r#""@iot.count":{},"#, rising.clone().count());
        }
        let ids: Vec<_> = if option("$orderby").ends_with("desc") {
            rising.rev().skip(skip).take(top + 1).collect()
        } else {
            rising.skip(skip).take(top + 1).collect()
        };
        let entities: Vec<_> = ids.iter().take(top).map(|id| entity(*id)).collect();
        json += &format!(r#""value":[{}]"#, entities.join(","));
        if ids.len() > top && top > 0 {
            let mut next = options.clone();
            next.insert("$skip".to_owned(), (skip + top).to_string());
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(next)
                .finish();
            let query = query.replace("%24", "$");
            json += &format!(r#","@iot.nextLink":"{}v1.1/{resource}?{query}""#, self.root);
        }
        json + "}"
    }
}

fn expands(options: &QueryOptions, relation: &str) -> bool {
    options
        .get("$expand")
        .is_some_and(|it| it.contains(relation))
}

async fn list(
    State(publisher): State<Arc<Publisher>>,
    Path(resource): Path<String>,
    Query(options): Query<QueryOptions>,
) -> Result<String, StatusCode> {
    publisher.requests.fetch_add(1, Ordering::Relaxed);
    let dialect = Dialect::new("", "v1.1", &Options::default()).unwrap();
    let parse = |kind, conditions: &[&String]| {
        let of = |text| {
            query::Query::parse([format!("$filter={text}")], kind, &dialect)
                .unwrap()
                .filter
        };
        Filter::All(conditions.iter().filter_map(of).collect())
    };
    let mut conditions = Vec::from_iter(options.get("$filter"));
    if resource == "Datastreams" {
        return Ok(publisher.list_datastreams(&parse(Kind::Datastream, &conditions), &options));
    }
    let parent = resource
        .strip_prefix("Datastreams(")
        .and_then(|it| it.strip_suffix(")/Observations"));
    let of_parent = parent.map(|id| format!("Datastream/id eq {id}"));
    if of_parent.is_none() && resource != "Observations" {
        return Err(StatusCode::NOT_FOUND);
    }
    conditions.extend(&of_parent);
    Ok(publisher.list_observations(&resource, &parse(Kind::Observation, &conditions), &options))
}
