//! Runs the blocks of docs/recipes.md as they are written.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::support::checks::assert_mentions;
use crate::support::frost::{Entity, Frost, Options};
use crate::support::process::{free_port, listening};
use crate::support::received::Received;
use crate::support::reply::Reply;
use crate::support::shell::Shell;
use crate::support::wait::PATIENCE;
use crate::support::world::{OPS_TOKEN, Pairs};
use crate::support::*;

const PAGE: &str = include_str!("../../docs/recipes.md");
const SECRET: &str = "a secret & more";
/// Where a default FROST publishes what feeds read.
const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";

/// Makes a test of each recipe, and the list of their headings, so that none is only listed.
macro_rules! recipes {
    ($($heading:literal => $test:ident,)+) => {
        const TESTED: &[&str] = &[$($heading),+];

        mod recipe {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::block_under($heading)).await;
            }
        )+}
    };
}

recipes! {
    "A flood alarm in a polygon" => only_a_gauge_in_the_polygon_alarms_once_for_each_crossing,
    "Alarms in a chat" => a_chat_gets_a_sentence_in_which_names_stay_text,
    "Alarms by e-mail" => a_mail_has_the_sentence_as_its_subject,
    "A live map" => the_map_starts_with_the_latest_values_and_their_places,
    "Loading a warehouse with history" => the_warehouse_gets_history_and_then_live_batches,
    "Dead sensors" => a_dead_sensor_is_reported_and_then_its_return,
    "Fitting a trend in DuckDB" => duckdb_finds_each_gauges_trend,
    "A receiver in Python" => the_python_receiver_checks_signatures,
    "A receiver in JavaScript" => the_javascript_receiver_checks_signatures,
}

struct Block {
    heading: &'static str,
    script: String,
}

/// Every fenced block of the page, whatever its language.
fn blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut heading = "";
    let mut lines = PAGE.lines();
    let is_fence = |line: &str| line.trim_start().starts_with("```");
    while let Some(line) = lines.next() {
        if let Some(text) = line.strip_prefix("## ") {
            heading = text;
        } else if is_fence(line) {
            let script: Vec<_> = lines.by_ref().take_while(|it| !is_fence(it)).collect();
            let script = script.join("\n");
            blocks.push(Block { heading, script });
        }
    }
    blocks
}

fn block_under(heading: &str) -> Block {
    let block = blocks().into_iter().find(|it| it.heading == heading);
    block.unwrap_or_else(|| panic!("the page has no block under {heading:?}"))
}

#[test]
fn every_block_has_a_test() {
    let headings: Vec<_> = blocks().iter().map(|block| block.heading).collect();
    assert_eq!(headings, TESTED);
}

fn run(block: &Block, world: &World, variables: Pairs) -> Shell {
    let hub = world.url("");
    let mut all = vec![("HUB", hub.as_str()), ("SECRET", SECRET)];
    all.extend(variables);
    Shell::run(&block.script, &all)
}

async fn world_with_frost() -> (World, Frost) {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_REQUESTS_PER_SECOND", "1000"),
    ]);
    let frost = world.frost(Options {
        multi_datastreams: false,
        ..Options::default()
    });
    (world, frost)
}

fn gauge_at(frost: &Frost, name: &str, coordinates: [f64; 2]) -> Entity {
    let mut station = frost.station(name, 1);
    let point = json!({"type": "Point", "coordinates": coordinates});
    frost.patch(&station.location, json!({"location": point}));
    station.datastreams.remove(0)
}

async fn observe(frost: &Frost, gauge: &Entity, result: i64) {
    let observation = frost.observe(gauge, result);
    frost.announce(&observation, &[SOURCE]).await;
}

/// Runs a block that subscribes `$CALLBACK`, and waits for the challenge.
async fn subscribe(block: &Block, world: &World, variables: Pairs<'_>) -> Subscriber {
    let subscriber = Subscriber::new().await;
    let mut variables = variables.to_vec();
    variables.push(("CALLBACK", &subscriber.url));
    let mut shell = run(block, world, &variables);
    assert!(shell.process.exits().await.success());
    until("the hub calls", async || !subscriber.gets().is_empty()).await;
    let challenge = &subscriber.gets()[0];
    assert_eq!(
        challenge.parameter("hub.mode"),
        "subscribe",
        "{challenge:?}"
    );
    subscriber
}

async fn only_a_gauge_in_the_polygon_alarms_once_for_each_crossing(block: Block) {
    let (world, frost) = world_with_frost().await;
    let inside = gauge_at(&frost, "inside", [8.4, 49.5]);
    let west = gauge_at(&frost, "west", [7.0, 49.5]);
    let north = gauge_at(&frost, "north", [8.4, 51.0]);
    let _hub = world.start().await;
    let subscriber = subscribe(&block, &world, &[]).await;
    observe(&frost, &west, 9).await;
    observe(&frost, &north, 9).await;
    for level in [1, 4, 6, 2, 5] {
        observe(&frost, &inside, level).await;
    }

    let alarms = subscriber.receives(3).await;
    let levels: Vec<_> = alarms
        .iter()
        .map(|it| it.json()["Observation"]["result"].take())
        .collect();
    assert_eq!(levels, [4, 2, 5]);
    world.shows(&subscriber, "renewed_by_hub", true).await;
    for alarm in alarms {
        assert_eq!(alarm.json()["Datastream"]["Thing"]["name"], "inside");
        assert!(alarm.is_signed_with(SECRET));
    }
}

async fn a_chat_gets_a_sentence_in_which_names_stay_text(block: Block) {
    let (world, frost) = world_with_frost().await;
    let gauge = frost.datastream("<!channel>");
    let _hub = world.start().await;
    let chat = Subscriber::new().await;
    let folder = world.folder.path().join("subscriptions");
    let variables = [
        ("HUB_OPS_TOKEN", OPS_TOKEN),
        ("CHAT", &chat.url),
        ("SUBSCRIPTIONS", folder.to_str().unwrap()),
    ];
    assert!(
        run(&block, &world, &variables)
            .process
            .exits()
            .await
            .success()
    );
    observe(&frost, &gauge, 4).await;
    assert_mentions(
        &chat.receives(1).await[0].json()["text"],
        "Alarm at ＜!channel＞: ",
    );
}

/// Takes one session's mails, and returns all that the client has written.
async fn relay(listener: TcpListener) -> String {
    let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
    writer.write_all(b"220 relay\r\n").await.unwrap();
    let mut lines = BufReader::new(reader).lines();
    let (mut written, mut is_in_mail) = (String::new(), false);
    while let Some(line) = lines.next_line().await.unwrap() {
        written += &line;
        let answer = match line.to_uppercase().as_str() {
            "." => "250 sent\r\n",
            _ if is_in_mail => continue,
            "DATA" => "354 go on\r\n",
            "QUIT" => "221 bye\r\n",
            _ => "250 fine\r\n",
        };
        is_in_mail = answer.starts_with("354");
        writer.write_all(answer.as_bytes()).await.unwrap();
    }
    written
}

async fn a_mail_has_the_sentence_as_its_subject(block: Block) {
    let (world, frost) = world_with_frost().await;
    frost.observe(&frost.datastream("Old\r\nBridge"), 4);
    let _hub = world.start().await;
    let feed = world.url("/feeds/default?alarm=gt(result,3)&clear=lt(result,2.5)&silent=1h");
    world.subscribe(&feed, &[]).await.receives(1).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let file = world.folder.path().join("pull.json");
    let variables = [
        ("SMTP", address.as_str()),
        ("MAIL_FROM", "hub@example.org"),
        ("MAIL_TO", "duty@example.org"),
        ("PULL_FILE", file.to_str().unwrap()),
    ];
    let session = tokio::spawn(relay(listener));
    assert!(
        run(&block, &world, &variables)
            .process
            .exits()
            .await
            .success()
    );
    assert_mentions(
        timeout(PATIENCE, session).await.unwrap().unwrap(),
        "Subject: Alarm at Old Bridge: ",
    );
}

async fn the_map_starts_with_the_latest_values_and_their_places(block: Block) {
    let (world, frost) = world_with_frost().await;
    let bridge = gauge_at(&frost, "bridge", [8.4, 49.5]);
    let weir = gauge_at(&frost, "weir", [7.5, 48.5]);
    frost.observe_at(&bridge, 1, "2025-01-01T00:00:00Z");
    frost.observe_at(&bridge, 2, "2025-01-02T00:00:00Z");
    frost.observe_at(&weir, 3, "2025-01-01T00:00:00Z");
    let _hub = world.start().await;
    let shell = run(&block, &world, &[]);
    shell.prints(2, "data: ").await;
    observe(&frost, &bridge, 4).await;

    let mut markers = Vec::new();
    for event in shell.prints(3, "data: ").await {
        let place = &event["Datastream"]["Thing"]["Locations"][0]["location"];
        markers.push(json!([event["result"], place["coordinates"]]));
    }
    let expected = json!([[2, [8.4, 49.5]], [3, [7.5, 48.5]], [4, [8.4, 49.5]]]);
    assert_eq!(json!(markers), expected);
}

fn results_in(batch: &Received) -> Vec<Value> {
    let events: Vec<Value> = serde_json::from_slice(&batch.body).expect("a batch is an array");
    events.iter().map(|it| it["result"].clone()).collect()
}

async fn the_warehouse_gets_history_and_then_live_batches(block: Block) {
    let (world, frost) = world_with_frost().await;
    let gauge = frost.datastream("gauge");
    frost.observe_at(&gauge, 0, "2024-12-31T00:00:00Z");
    for day in 1..=5 {
        frost.observe_at(&gauge, day, &format!("2025-01-0{day}T00:00:00Z"));
    }
    let _hub = world.start().await;
    let subscriber = subscribe(&block, &world, &[]).await;
    let history = subscriber.receives(1).await.remove(0);
    assert_eq!(history.header("x-hub-history"), "true");
    assert_eq!(results_in(&history), [1, 2, 3, 4, 5]);

    observe(&frost, &gauge, 6).await;
    let last = frost.observe(&gauge, 7);
    let loaded = || -> Vec<Value> { subscriber.accepted().iter().flat_map(results_in).collect() };
    until("the last has come", async || loaded().contains(&json!(7))).await;
    assert_eq!(loaded(), [1, 2, 3, 4, 5, 6, 7]);
    for batch in &subscriber.accepted()[1..] {
        assert_eq!(batch.header("x-hub-history"), "");
        assert!(batch.is_signed_with(SECRET));
    }
    frost.delete(&last);
    until("the delete has come", async || {
        subscriber
            .accepted()
            .iter()
            .any(|it| it.header("x-hub-change") == "delete")
    })
    .await;
}

async fn a_dead_sensor_is_reported_and_then_its_return(block: Block) {
    let (world, frost) = world_with_frost().await;
    let dead = frost.datastream("dead");
    let alive = frost.datastream("alive");
    let _hub = world.start().await;
    let subscriber = subscribe(&block, &world, &[("SILENCE", "5s")]).await;
    let keep_alive_until = async |notices| {
        observing_until("a notice has come", async || {
            observe(&frost, &alive, 1).await;
            subscriber.accepted().len() >= notices
        })
        .await;
    };
    keep_alive_until(1).await;
    observe(&frost, &dead, 1).await;
    keep_alive_until(2).await;

    for (notice, event) in subscriber.accepted().iter().zip(["silent", "resumed"]) {
        assert_eq!(notice.json()["event"], event);
        assert_eq!(notice.json()["Datastream"]["Thing"]["name"], "dead");
        assert!(notice.is_signed_with(SECRET));
    }
}

async fn duckdb_finds_each_gauges_trend(block: Block) {
    let (world, frost) = world_with_frost().await;
    let rising = frost.datastream("rising");
    let falling = frost.datastream("falling");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&world.url("/feeds/default"), &[]).await;
    for hour in 0..5 {
        let time = format!("2025-01-01T0{hour}:00:00Z");
        for (gauge, level) in [(&rising, 10 + 2 * hour), (&falling, 10 - hour)] {
            frost
                .announce(&frost.observe_at(gauge, level, &time), &[SOURCE])
                .await;
        }
    }
    subscriber.receives(10).await;

    let folder = world.folder.path().to_str().unwrap();
    let variables = [("HUB_OPS_TOKEN", OPS_TOKEN), ("TMPDIR", folder)];
    let mut shell = run(&block, &world, &variables);
    assert!(shell.process.exits().await.success());
    assert_eq!(shell.output(), "falling 0 -1.0 5\nrising 0 2.0 5\n");
}

async fn the_python_receiver_checks_signatures(block: Block) {
    check_receiver(&block).await;
}

async fn the_javascript_receiver_checks_signatures(block: Block) {
    check_receiver(&block).await;
}

async fn check_receiver(block: &Block) {
    let (world, frost) = world_with_frost().await;
    let gauge = frost.datastream("Mühlbach");
    let _hub = world.start().await;
    let port = free_port();
    let callback = format!("http://127.0.0.1:{port}/hook");
    let port_text = port.to_string();
    let variables = [("CALLBACK", callback.as_str()), ("PORT", &port_text)];
    let shell = run(block, &world, &variables);
    until("the receiver listens", async || listening(port)).await;

    let elsewhere = format!("http://127.0.0.1:{port}/other?hub.challenge=1");
    assert_eq!(Reply::to(world.client.get(elsewhere)).await.status, 404);
    let request = [
        ("hub.mode", "subscribe"),
        ("hub.topic", &world.url("/feeds/default")),
        ("hub.callback", &callback),
        ("hub.secret", SECRET),
    ];
    let accepted = world.post_form(&request).await;
    assert_eq!(world.outcome_of(&accepted).await["status"], "verified");

    let unsigned = || world.client.post(&callback).json(&json!({"result": 9}));
    assert_eq!(Reply::to(unsigned()).await.status, 403);
    for signature in [format!("sha256={}", "0".repeat(64)), "sha256=0".to_owned()] {
        let wrongly_signed = unsigned().header("x-hub-signature", signature);
        assert_eq!(Reply::to(wrongly_signed).await.status, 403);
    }
    observe(&frost, &gauge, 1).await;
    let printed = shell.prints(1, "").await;
    assert_eq!(printed.len(), 1);
    assert_eq!(printed[0]["result"], 1);
    assert_eq!(printed[0]["Datastream"]["Thing"]["name"], "Mühlbach");
}
