//! The front page, from a question to code that runs.

use crate::support::browser::{Browser, ENTER};
use crate::support::frost::{Entity, Frost, Options};
use crate::support::process::Process;
use crate::support::shell::Shell;
use crate::support::*;

const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id)";

/// Two gauges at opposite corners of the map, and a thermometer between them.
struct Town {
    world: World,
    frost: Frost,
    west: Entity,
    east: Entity,
    _hub: Process,
}

impl Town {
    async fn new(mut world: World) -> Self {
        let frost = world.frost(Options {
            multi_datastreams: false,
            ..Options::default()
        });
        let [west, east, _] = [
            ("West Water", [8.0, 49.0]),
            ("East water's <b>", [9.0, 50.0]),
            ("Air", [8.5, 49.5]),
        ]
        .map(|(name, coordinates)| {
            let mut station = frost.station(name, 1);
            let point = json!({"type": "Point", "coordinates": coordinates});
            frost.patch(&station.location, json!({"location": point}));
            station.datastreams.remove(0)
        });
        let _hub = world.start().await;
        Self {
            world,
            frost,
            west,
            east,
            _hub,
        }
    }

    async fn visit(&self) -> Browser {
        let browser = Browser::new().await;
        browser.emulate(1200, "light").await;
        browser.open(&self.world.url("/")).await;
        browser
    }

    async fn observe(&self, gauge: &Entity, level: i64) {
        self.frost
            .announce(&self.frost.observe(gauge, level), &[SOURCE])
            .await;
    }
}

async fn snippet(browser: &Browser, language: &str) -> String {
    browser
        .click(&format!("[name=language][value={language}]"))
        .await;
    browser.text_of("#snippet").await
}

#[tokio::test]
async fn a_measure_an_area_and_a_condition_make_a_feed_that_is_plotted() {
    let town = Town::new(World::new(Store::Sqlite).await).await;
    let browser = town.visit().await;
    browser.shows("3 sensors match").await;
    browser.fill("measure", "WATER'S").await;
    browser.shows("1 sensor matches").await;
    browser.shows("East water's <b>").await;
    browser.fill("measure", "water").await;
    browser.shows("2 sensors match").await;
    let height = browser
        .execute("return document.querySelector('#map').clientHeight")
        .await;
    let half = height.as_i64().unwrap() as i32 / 2 - 5;
    browser.drag("#map", [0, 0], [-half, half]).await;
    browser.shows("1 sensor matches").await;
    browser.fill("threshold", "3").await;
    browser
        .reaches("document.querySelector('#snippet').textContent.includes('when=')")
        .await;
    // A change of the question stops the watching a moment later, so this may take a second click.
    until("values are plotted", async || {
        if browser.text_of("#watch").await == "Watch" {
            browser.click("#watch").await;
        }
        for (gauge, level) in [
            (&town.east, 77),
            (&town.west, 5),
            (&town.west, 8),
            (&town.west, 1),
        ] {
            town.observe(gauge, level).await;
        }
        browser.text_of("#plots").await.contains("8 m")
    })
    .await;
    assert!(!browser.text_of("#plots").await.contains("East"));

    for (width, scheme) in [(1200, "light"), (320, "dark")] {
        browser.emulate(width, scheme).await;
        browser.screenshot(&format!("front-{width}-{scheme}")).await;
        let page = "document.documentElement";
        browser
            .reaches(&format!("{page}.scrollWidth == {page}.clientWidth"))
            .await;
    }
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn every_snippet_runs_as_it_is_copied() {
    let town = Town::new(World::new(Store::Sqlite).await).await;
    let browser = town.visit().await;
    browser.fill("measure", "water's").await;
    browser.shows("1 sensor matches").await;

    let subscriber = Subscriber::new().await;
    let variables = [
        ("YOUR_CALLBACK_URL", subscriber.url.as_str()),
        ("YOUR_SECRET", "hush"),
    ];
    let _webhook = Shell::run(&snippet(&browser, "webhook").await, &variables);
    let curl = Shell::run(&snippet(&browser, "curl").await, &[]);
    let code = snippet(&browser, "python").await;
    let python = Shell::run(r#"python3 -c "$CODE""#, &[("CODE", &code)]);
    let code = snippet(&browser, "javascript").await;
    browser
        .execute(&format!(
            "console.log = (event) => window.got = event.result;\n{code}"
        ))
        .await;

    until("each has an event", async || {
        town.observe(&town.west, 1).await;
        town.observe(&town.east, 42).await;
        curl.output().contains(r#""result":42"#)
            && python.output().contains(" 42\n")
            && browser.execute("return window.got").await == 42
            && !subscriber.accepted().is_empty()
    })
    .await;
    assert!(!curl.output().contains("West") && !python.output().contains("West"));
    assert!(subscriber.accepted()[0].is_signed_with("hush"));
}

#[tokio::test]
async fn a_key_sees_its_own_sensors_and_tends_its_subscriptions() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let town = Town::new(world).await;
    let world = &town.world;
    let key = world
        .key(
            "west",
            json!({"datastreams": format!("id eq {}", town.west.id.json())}),
        )
        .await;
    let subscriber = world
        .subscribe(&world.url("/feeds/default"), &[key.field()])
        .await;
    let browser = town.visit().await;
    browser.shows("The sensors cannot be shown").await;
    browser.click("[name=key]").await;
    browser.press(&format!("{}{ENTER}", key.token)).await;
    browser.shows("1 sensor matches").await;
    browser.shows(&subscriber.url).await;
    assert!(!browser.text_of("main").await.contains("East water"));
    browser.screenshot("front-with-key").await;

    browser.click_on("Pause").await;
    browser.shows("Its owner has paused it").await;
    browser.click_on("Resume").await;
    world.shows(&subscriber, "state", "active").await;
    browser.click_on("Forget it").await;
    browser
        .reaches("document.querySelector('#owned').hidden")
        .await;
}
