//! `websub-hub demo`.
#![cfg(feature = "demo")]

use std::fs::File;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::support::process::{Process, free_port};
use crate::support::*;

const REPAIRED: &str = "repaired (X-Hub-Backfill)";

struct Demo {
    process: Process,
    /// Its working and temporary directory, which also has its output.
    folder: TempDir,
}

impl Demo {
    /// Returns once it has delivered.
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_websub-hub"));
        command
            .args(["demo", "--port", &free_port().to_string()])
            .env("POSTGRES_PORT", "none")
            .env("TMPDIR", folder.path())
            .current_dir(&folder)
            .stdout(File::create(folder.path().join("output")).unwrap());
        let process = Process::spawn(&mut command);
        let demo = Self { process, folder };
        until("a delivery is printed", async || {
            !demo.deliveries("steady").is_empty()
        })
        .await;
        demo
    }

    fn output(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("output")).unwrap()
    }

    /// The lines for the rightly signed deliveries to a subscriber.
    fn deliveries(&self, name: &str) -> Vec<String> {
        self.output()
            .lines()
            .filter(|line| line.starts_with(name) && line.contains("signature ok"))
            .map(str::to_owned)
            .collect()
    }

    /// The introduction's command that has this text.
    fn command(&self, text: &str) -> String {
        self.output()
            .split("\n\n")
            .map(str::trim)
            .find(|paragraph| paragraph.starts_with("curl") && paragraph.contains(text))
            .unwrap()
            .to_owned()
    }
}

fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("exec {line}")])
        .env("no_proxy", "*");
    command
}

fn run(line: &str) -> String {
    String::from_utf8(shell(line).output().unwrap().stdout).unwrap()
}

/// The JSON object in a line of output.
fn payload(line: &str) -> Value {
    let start = line.find('{').unwrap();
    let end = line.rfind('}').unwrap();
    serde_json::from_str(&line[start..=end]).unwrap()
}

/// Runs a command for a stream up to its first live event, and returns the history before that.
async fn history_from(line: &str) -> Vec<Value> {
    let output = NamedTempFile::new().unwrap();
    let _curl = Process::spawn(shell(line).stdout(output.reopen().unwrap()));
    let mut history = Vec::new();
    until("a live event follows the history", async || {
        history.clear();
        let text = std::fs::read_to_string(&output).unwrap();
        for event in text.split_inclusive("\n\n") {
            if !event.ends_with("\n\n") || !event.contains("phenomenonTime") {
                continue;
            }
            if !event.contains("history: true") {
                return true;
            }
            history.push(payload(event));
        }
        false
    })
    .await;
    history
}

#[tokio::test]
async fn the_demo_delivers_and_its_curl_line_works_whatever_the_environment_says() {
    let mut demo = Demo::start().await;
    assert!(run(&demo.command("hub.mode=subscribe")).starts_with("Accepted"));
    until("the new subscription gets one", async || {
        !demo.deliveries("yours").is_empty()
    })
    .await;

    demo.process.signal("INT");
    assert!(demo.process.exits().await.success());
    assert_eq!(
        std::fs::read_dir(&demo.folder).unwrap().count(),
        1,
        "the demo left its data behind"
    );
}

#[tokio::test]
async fn the_river_raises_an_alarm_and_an_outage_is_repaired() {
    let demo = Demo::start().await;
    until("the alarm fires", async || {
        !demo.deliveries("alarm").is_empty()
    })
    .await;
    let alarm = payload(&demo.deliveries("alarm")[0]);
    assert!(alarm["Observation"]["result"].as_f64().unwrap() > 3.0);
    let gauge = &alarm["Datastream"];
    assert_eq!(gauge["unitOfMeasurement"]["symbol"], "m");
    assert_eq!(gauge["Thing"]["name"], "Old Bridge");
    assert_eq!(gauge["Thing"]["Locations"][0]["location"]["type"], "Point");

    until("the outage has left no gap", async || {
        let output = demo.output();
        let Some((_, since_outage)) = output.split_once("OUTAGE") else {
            return false;
        };
        let is_repair = |line: &&str| line.starts_with("steady") && line.ends_with(REPAIRED);
        let repairs = since_outage.lines().filter(is_repair).count();
        let mut ids: Vec<_> = demo
            .deliveries("steady")
            .iter()
            .map(|line| payload(line)["@iot.id"].as_u64().unwrap())
            .collect();
        ids.sort_unstable();
        // The outage lasts four seconds, and each second has ten Observations.
        repairs >= 4 && ids.windows(2).all(|pair| pair[1] - pair[0] == 10)
    })
    .await;
}

#[tokio::test]
async fn the_preview_filters_the_town_or_says_what_it_understands() {
    let demo = Demo::start().await;
    let command = demo.command("datastreams=properties");
    let preview = payload(&run(&command));
    assert_eq!(preview["count"], 3);
    let first = &preview["datastreams"][0];
    assert_eq!(first["name"], "Old Bridge water level");
    assert!(first["latest"]["result"].is_number());

    let with_filter = |filter| run(&command.replace("properties/district eq 'riverside'", filter));
    for (filter, count) in [
        ("id eq 1 or id gt 8 and ObservedProperty/name eq 'noise'", 2),
        ("(id eq 1 or id gt 8) and Thing/name ne 'Town Hall'", 2),
        ("not (name eq 'Town Hall humidity')", 9),
        ("name eq 'Miller''s (old) weir'", 0),
    ] {
        assert_eq!(payload(&with_filter(filter))["count"], count, "{filter}");
    }
    for filter in ["startswith(name,'Old')", "id eq 1 id", "x eq 1"] {
        let refusal = with_filter(filter);
        checks::assert_mentions(&refusal, "400 Bad Request (the demo understands only");
    }
}

#[tokio::test]
async fn the_stream_has_the_history_of_the_river_and_goes_on_live() {
    let demo = Demo::start().await;
    let command = demo.command("/api/stream");
    let history = history_from(&command).await;
    // A minute of two gauges.
    assert!((118..240).contains(&history.len()), "{}", history.len());
    assert!(history.is_sorted_by_key(|event| event["@iot.id"].as_u64()));
    for event in &history {
        let property = &event["Datastream"]["ObservedProperty"];
        assert_eq!(property["name"], "water level");
    }

    let mut words = command.split(' ');
    let from_a_time = words.find(|word| word.starts_with("history=")).unwrap();
    let latest = history_from(&command.replace(from_a_time, "history=latest")).await;
    let gauges: Vec<_> = latest
        .iter()
        .map(|event| event["Datastream"]["@iot.id"].clone())
        .collect();
    assert_eq!(gauges, [4, 5]);
}
