//! The Grafana dashboard, against a Prometheus that scrapes a hub.

use std::process::Command;

use crate::support::frost::Options;
use crate::support::process::{Process, free_port, open_log};
use crate::support::world::OPS_TOKEN;
use crate::support::*;

fn start_prometheus(world: &World, port: u16) -> Process {
    let job = json!({
        "job_name": "websub-hub",
        "scrape_interval": "200ms",
        "authorization": {"credentials": OPS_TOKEN},
        "static_configs": [{"targets": [format!("127.0.0.1:{}", world.port)]}],
    });
    world.write(
        "prometheus.yml",
        json!({"scrape_configs": [job]}).to_string(),
    );
    let mut command = Command::new("prometheus");
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
        .arg(format!("--web.listen-address=127.0.0.1:{port}"))
        .current_dir(&world.folder)
        .stderr(open_log(&world.log_file()));
    Process::spawn(&mut command)
}

/// `None` until Prometheus answers with a series.
async fn first_value(world: &World, port: u16, query: &str) -> Option<f64> {
    let request = world
        .client
        .get(format!("http://127.0.0.1:{port}/api/v1/query"));
    let reply = request.query(&[("query", query)]).send().await.ok()?;
    let answer: Value = reply.json().await.ok()?;
    assert_ne!(answer["errorType"], "bad_data", "{query}: {answer}");
    answer["data"]["result"][0]["value"][1]
        .as_str()?
        .parse()
        .ok()
}

#[tokio::test]
async fn every_query_of_the_dashboard_gives_a_number() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    world.subscribe(TOPIC, &[]).await;
    let port = free_port();
    let _prometheus = start_prometheus(&world, port);

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana-dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets: Vec<_> = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .collect();
    assert!(targets.len() > panels.len());
    for target in targets {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$job", "websub-hub")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        until(&format!("{query} gives a number"), async || {
            frost.announce(&frost.observe(&gauge, 1), &[TOPIC]).await;
            first_value(&world, port, &query)
                .await
                .is_some_and(f64::is_finite)
        })
        .await;
    }
}
