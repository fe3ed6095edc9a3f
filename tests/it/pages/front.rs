//! The front page: what it shows, and what it claims.

use super::town::{SOURCE, Town};
use crate::support::browser::{Browser, ENTER};
use crate::support::*;

const ARROW_LEFT: &str = "\u{e012}";
const FIRST_PLOT: &str = "#plots > :first-child";
const GO_OFFLINE: &str = "window.online = fetch; window.fetch = () => Promise.reject()";

async fn town() -> Town {
    Town::new(World::new(Store::Sqlite).await).await
}

async fn topic_ends_with(browser: &Browser, end: &str) {
    let topic = "decodeURIComponent(document.querySelector('#topic').value)";
    browser
        .reaches(&format!("{topic}.endsWith({})", json!(end)))
        .await;
}

#[tokio::test]
async fn values_come_on_arrival_and_a_late_one_does_not_replace_the_latest() {
    let town = town().await;
    town.frost.observe(&town.west, 4);
    let browser = town.visit("").await;
    browser.shows("3 sensors match").await;
    browser.shows_in("#plots", "4 m").await;
    browser.shows_in("#watching", "Live.").await;
    town.observe(&town.west, 8).await;
    browser.shows_in("#plots", "8 m").await;

    let late = town
        .frost
        .observe_at(&town.west, 99, "2020-01-01T00:00:00Z");
    town.frost.announce(&late, &[SOURCE]).await;
    town.observe(&town.east, 77).await;
    browser.shows_in("#plots", "77 m").await;
    let newcomer = town.frost.datastream("Newcomer");
    observing_until("a new sensor joins", async || {
        town.observe(&newcomer, 1).await;
        browser.text_of("#count").await.contains("4 sensors match")
    })
    .await;
    let list = browser.text_of("#sensors").await;
    assert!(list.contains("8 m") && !list.contains("99"), "{list}");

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
async fn the_value_that_is_shown_is_the_one_that_is_judged_whatever_its_date() {
    let town = town().await;
    town.frost.observe_at(&town.west, 0, "2099-01-01T00:00:00Z");
    town.frost.observe(&town.west, 9);
    town.frost.observe(&town.east, 1);
    let browser = town.visit("?send=when&limit=3").await;
    browser.shows_in("#sensors", "9 m (matches)").await;
    browser.shows_in("#watching", "Live.").await;

    let ahead = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let of_fast_clock = town.frost.observe_at(&town.east, 7, &ahead.to_string());
    town.frost.announce(&of_fast_clock, &[SOURCE]).await;
    browser
        .shows_in("#sensors", "7 m (matches, dated ahead)")
        .await;
    town.observe(&town.east, 2).await;
    browser.shows_in("#sensors", "2 m").await;
    browser.shows_in("#watching", "1 known to meet").await;
    let by_another_feed = town.visit("?send=when&limit=4").await;
    by_another_feed.shows_in("#sensors", "2 m").await;
    by_another_feed
        .shows_in("#watching", "1 known to meet")
        .await;

    town.observe(&town.west, "error").await;
    browser
        .shows_in("#sensors", "matched earlier, not judged")
        .await;
    browser.shows_in("#watching", "0 known to meet").await;
}

#[tokio::test]
async fn the_map_moves_ignores_a_stray_and_counts_those_without_a_place() {
    let town = town().await;
    let ring = json!([[[8.2, 49.2], [8.3, 49.2], [8.3, 49.3], [8.2, 49.2]]]);
    for (name, location) in [
        ("stray", json!({"type": "Point", "coordinates": [-60, -30]})),
        ("no fix", json!({"type": "Point", "coordinates": [0, 0]})),
        ("field", json!({"type": "Polygon", "coordinates": ring})),
        ("cellar", json!("behind the boiler")),
    ] {
        let station = town.frost.station(name, 1);
        town.frost
            .patch(&station.location, json!({"location": location}));
    }
    let browser = town.visit("").await;
    browser.shows("7 sensors match. 2 have no place.").await;
    browser.shows("1 place lies outside this view").await;
    browser
        .reaches("document.querySelector('#map .polygon')")
        .await;
    browser.shows_in("#map .scale", "km").await;

    let middle = "return document.querySelector('#degrees').textContent";
    let before = browser.execute(middle).await;
    browser
        .execute("document.querySelector('#map').focus()")
        .await;
    browser.press(ARROW_LEFT).await;
    assert_ne!(browser.execute(middle).await, before);
    browser.press("++++").await;
    browser.shows("5 places lie outside this view").await;
    browser.click("#zoom-all").await;
    browser
        .reaches("!document.querySelector('#outside').textContent")
        .await;
    browser.drag("#map", [0, 0], [-200, 0]).await;
    browser.shows("outside this view").await;

    browser.open(&town.world.url("/?q=west")).await;
    browser.shows("1 sensor matches").await;
    browser.click("#use-view").await;
    browser.fill("q", "").await;
    browser
        .reaches("location.search.startsWith('?area=')")
        .await;
    browser
        .reaches("!document.querySelector('#explorer').ariaBusy")
        .await;
    browser.shows("1 sensor matches").await;
    browser
        .shows("Street map, from tile.openstreetmap.org")
        .await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn two_fingers_move_the_map_and_one_scrolls_the_page() {
    let town = town().await;
    let browser = town.visit("").await;
    browser.emulate(360, "light").await;
    browser.shows("3 sensors match").await;
    let centre =
        "const map = document.querySelector('#map'); map.scrollIntoView({block: 'center'});
        const box = map.getBoundingClientRect(); return Math.round(box.y + box.height / 2)";
    let y = browser.execute(centre).await.as_i64().unwrap();
    let place = || {
        let script = "const dot = document.querySelector('#map circle'); return [dot.cx, dot.cy].map((it) => it.baseVal.value)";
        browser.execute(script)
    };
    let scale = || browser.text_of("#map .scale");

    let before = place().await;
    browser
        .swipe(&[[[100, y], [120, y]], [[140, y], [160, y]]])
        .await;
    assert_ne!(place().await, before);
    let before = scale().await;
    browser
        .swipe(&[[[60, y], [140, y]], [[240, y], [160, y]]])
        .await;
    assert_ne!(scale().await, before);

    let (before, top) = (place().await, browser.execute("return scrollY").await);
    browser.swipe(&[[[150, y], [150, y - 100]]]).await;
    browser.reaches(&format!("scrollY > {top}")).await;
    assert_eq!(place().await, before);
}

#[tokio::test]
async fn a_search_forgives_and_its_question_survives_back() {
    let town = town().await;
    let browser = town.visit("").await;
    browser.fill("q", "WATERS").await;
    browser.reaches("location.search.includes('WATERS')").await;
    browser.shows("2 sensors match").await;
    browser.shows_in("#suggestions", "East water's <b>").await;
    let snippet = browser.text_of("#snippet").await;
    browser.fill("q", "water-at-west").await;
    browser.shows("1 sensor matches").await;
    for part in ["#plots", "#suggestions"] {
        assert!(!browser.text_of(part).await.contains("East"), "{part}");
    }

    browser.execute("history.back()").await;
    browser.shows("2 sensors match").await;
    browser
        .reaches("document.querySelector('[name=q]').value == 'WATERS'")
        .await;
    assert_eq!(browser.text_of("#snippet").await, snippet);
    browser.open(&town.world.url("/openapi.json")).await;
    browser.execute("history.back()").await;
    browser.shows("2 sensors match").await;
    assert_eq!(browser.text_of("#snippet").await, snippet);
}

#[tokio::test]
async fn a_condition_is_read_as_typed_and_those_in_alarm_stand_out() {
    let town = town().await;
    let browser = town.visit("?send=when").await;
    browser.shows("3 sensors match").await;
    browser.fill("limit", "high").await;
    browser.shows("“high” is no number").await;
    assert!(!browser.text_of("#snippet").await.contains("curl"));
    browser.fill("is", "eq").await;
    topic_ends_with(&browser, r#"when=eq(result,"high")"#).await;

    for (name, value) in [
        ("send", "alarm"),
        ("is", "gt"),
        ("limit", "3,5"),
        ("clear", "2"),
    ] {
        browser.fill(name, value).await;
    }
    topic_ends_with(&browser, "alarm=gt(result,3.5)&clear=lt(result,2)").await;
    browser.reaches("location.search.includes('clear=2')").await;
    browser
        .shows("0 known to be in alarm. 3 cannot be judged: no recent value.")
        .await;
    town.observe(&town.west, "7,5").await;
    browser.shows("a value that is no number").await;
    town.observe(&town.west, 3).await;
    town.observe(&town.east, 3.6).await;
    browser.shows("1 known to be in alarm").await;
    browser.shows_in(FIRST_PLOT, "East").await;
    browser.shows_in("#map circle.raised", "East").await;
    browser
        .reaches("document.querySelector('#plots .limit')")
        .await;
}

#[tokio::test]
async fn it_is_not_called_live_after_a_gap_or_while_the_publisher_is_dead() {
    let mut town = town().await;
    let browser = town.visit("").await;
    browser.shows_in("#watching", "Live.").await;
    town.frost.fail("", 503);
    town.world.broker.stop().await;
    browser.shows_in("#watching", "Not live: the hub").await;
    town.frost.recover();
    town.world.broker.start().await;
    browser.shows_in("#watching", "Live.").await;

    // The next stream opens with a gap, as after retention has overtaken a sleeping tab.
    let add_gap = r#"const real = fetch;
        window.fetch = async (url, options) => {
            const reply = await real(url, options);
            const start = (stream) => stream.enqueue(new TextEncoder().encode('event: gap\ndata: {}\n\n'));
            return url.includes('api/stream') ? new Response(reply.body.pipeThrough(new TransformStream({start}))) : reply;
        }"#;
    browser.execute(add_gap).await;
    town.restart().await;
    browser
        .shows_in("#watching", "some events are missing")
        .await;
}

#[tokio::test]
async fn a_key_sees_its_own_sensors_and_tends_its_subscriptions() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let town = Town::new(world).await;
    let world = &town.world;
    let filter = format!("id eq {}", town.west.id.json());
    let key = world.key("west", json!({"datastreams": filter})).await;
    let subscriber = world
        .subscribe(&world.url("/feeds/default"), &[key.field()])
        .await;
    let browser = town.visit("").await;
    browser.shows("Give your key to see the sensors").await;
    browser.click("[name=key]").await;
    browser.press(&format!("{}{ENTER}", key.token)).await;
    browser.shows("1 sensor matches").await;
    browser.shows(&subscriber.url).await;
    assert!(!browser.text_of("main").await.contains("East water"));
    browser.screenshot("front-with-key").await;

    browser.click_on("Pause").await;
    browser.shows("Its owner has paused it").await;
    browser
        .reaches("document.activeElement.dataset.field == 'outcome'")
        .await;
    browser.click_on("Resume").await;
    world.shows(&subscriber, "state", "active").await;
    browser.click_on("Remove").await;
    browser.click_on("No, keep it").await;
    world.act(&subscriber, "pause", None).await;
    browser.click_on("Look again").await;
    browser.shows("operator").await;
    browser
        .reaches("document.querySelector('#owned-list [value=resume]').hidden")
        .await;
    browser.click_on("Forget it").await;
    browser
        .reaches("document.querySelector('#owned').hidden")
        .await;
    assert!(!browser.text_of("main").await.contains("West"));

    let topic = world.topic(&format!("v1.1/Datastreams({})", town.east.id.json()));
    let by_topic = world.key("east", json!({"topics": [topic]})).await;
    browser.click("[name=key]").await;
    browser.press(&format!("{}{ENTER}", by_topic.token)).await;
    browser.shows("1 sensor matches").await;
    browser.shows_in("#watching", "Live.").await;
    town.observe(&town.east, 6).await;
    browser.shows_in("#plots", "6 m").await;
}

#[tokio::test]
async fn what_a_key_loses_leaves_the_screen() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let mut town = Town::new(world).await;
    let grant = |filter: &str| json!({"datastreams": filter});
    let key = town.world.key("all", grant("id gt 0")).await;
    let browser = town.visit("").await;
    browser.click("[name=key]").await;
    browser.press(&format!("{}{ENTER}", key.token)).await;
    browser.shows("3 sensors match").await;
    browser.shows_in("#watching", "Live.").await;

    let waters = grant("Thing/name ne 'Air'");
    town.world.change_key(&key, waters).await;
    browser.shows("What you may read has changed").await;
    browser.shows("2 sensors match").await;
    browser.shows_in("#watching", "Live.").await;
    assert!(!browser.text_of("#explorer").await.contains("Air"));
    town.observe(&town.west, 6).await;
    browser.shows_in("#plots", "6 m").await;

    // A tab without a connection hears of no change.
    browser.execute(GO_OFFLINE).await;
    town.restart().await;
    browser.shows_in("#watching", "Not live").await;
    let west = grant("Thing/name eq 'West Water'");
    town.world.change_key(&key, west).await;
    browser.execute("window.fetch = online").await;
    browser.shows("1 sensor matches").await;
    browser.shows_in("#watching", "Live.").await;
    assert!(!browser.text_of("main").await.contains("East"));

    town.world
        .change_key(&key, grant("Thing/name ne 'Air'"))
        .await;
    let come_back = "dispatchEvent(new Event('focus'))";
    browser.execute(come_back).await;
    browser.shows("2 sensors match").await;
    observing_until("the stream has the other too", async || {
        town.observe(&town.east, 9).await;
        browser.text_of("#plots").await.contains("9 m")
    })
    .await;

    let revoked = town
        .world
        .ops(http::Method::DELETE, &key.path(), None)
        .await;
    assert!(revoked.status < 300);
    browser.shows("revoked").await;
    assert!(!browser.text_of("main").await.contains("West"));
}

#[tokio::test]
async fn names_are_found_as_a_keyboard_has_them_and_further_suggestions_are_counted() {
    let town = town().await;
    town.frost.station("PM2.5 Hauptstraße", 1);
    town.frost.station("PM1.0 NO₂", 1);
    for number in 0..15 {
        town.frost.station(&format!("Well {number}"), 1);
    }
    let browser = town.visit("").await;
    for (typed, found) in [("pm25 hauptstrasse", "PM2.5"), ("no2", "NO₂")] {
        browser.fill("q", typed).await;
        browser.shows("1 sensor matches").await;
        browser.shows_in("#suggestions", found).await;
    }
    browser.fill("q", "pm10").await;
    browser.shows("0 sensors match").await;
    browser.fill("q", "well").await;
    browser.shows_in("#suggestions", "more, as you type").await;
}

#[tokio::test]
async fn it_stays_live_while_deletes_are_held_and_says_so() {
    let town = town().await;
    let browser = town.visit("").await;
    browser.shows_in("#watching", "Live.").await;
    let stored = town.frost.observe_many(&town.west, 0..20);
    browser.shows_in("#plots", "19 m").await;
    town.world.holds(1, "hub_ledger").await;
    town.frost.delete_many(&stored);
    browser
        .shows_in("#watching", "Live, but entities have vanished")
        .await;
}

#[tokio::test]
async fn the_map_takes_in_an_alarm_far_away_and_says_when_its_tiles_fail() {
    let mut world = World::new(Store::Sqlite).await;
    let tiles = world.url("/missing/{z}/{x}/{y}.png");
    world.set(&[("HUB_MAP_TILES", &tiles), ("HUB_MAP_ATTRIBUTION", "Town")]);
    let town = Town::new(world).await;
    let stray = town.frost.station("Stray", 1);
    let far_away = json!({"type": "Point", "coordinates": [-60, -30]});
    town.frost
        .patch(&stray.location, json!({"location": far_away}));
    town.frost.datastream("Nearby");
    let browser = town.visit("?send=alarm&limit=3").await;
    browser.shows("1 place lies outside this view.").await;
    browser.shows("The street map cannot be loaded").await;
    browser.shows("0 known to be in alarm").await;

    town.observe(&stray.datastreams[0], 4).await;
    browser.shows_in("#map circle.raised", "Stray").await;
    browser
        .execute("document.querySelector('#map').focus()")
        .await;
    browser.press("++++").await;
    browser.shows("outside this view, 1 beyond the limit").await;
}

#[tokio::test]
async fn the_alarms_are_read_anew_after_a_gap() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let mut town = Town::new(world).await;
    town.frost.observe(&town.west, 5);
    let browser = town.visit("?send=alarm&limit=3").await;
    browser.shows_in("#map circle.raised", "West").await;
    let feed = browser.execute("return document.querySelector('#topic').value");
    let witness = town
        .world
        .subscribe(feed.await.as_str().unwrap(), &[("hub.history", "latest")])
        .await;
    witness.receives(1).await;
    browser.execute(GO_OFFLINE).await;
    town.restart().await;

    town.observe(&town.west, 1).await;
    town.observe(&town.east, 7).await;
    witness.receives(3).await;
    town.world.holds_events(0).await;
    browser.execute("window.fetch = online").await;
    browser.shows_in("#sensors", "7 m (in alarm)").await;
    browser
        .shows_in("#watching", "1 known to be in alarm")
        .await;
}

#[tokio::test]
async fn no_alarm_outlasts_a_hub_that_has_lost_its_store() {
    let mut town = town().await;
    let browser = town.visit("?send=alarm&limit=3").await;
    browser
        .shows_in("#watching", "0 known to be in alarm")
        .await;
    town.observe(&town.west, 6).await;
    browser.shows_in("#sensors", "6 m (in alarm)").await;
    browser.execute(GO_OFFLINE).await;
    town.restart_with_empty_store().await;
    town.frost.observe(&town.west, 1);
    browser.execute("window.fetch = online").await;
    browser.shows_in("#sensors", "1 m").await;
    browser
        .shows_in("#watching", "0 known to be in alarm")
        .await;
    browser.shows_in("#watching", "events are missing").await;
}

#[tokio::test]
async fn an_alarm_that_outlasts_its_limit_says_so() {
    let town = town().await;
    let set_limit = |limit| {
        town.frost
            .patch(&town.west, json!({"properties": {"limit": limit}}))
    };
    set_limit(3);
    town.frost.observe(&town.west, 5);
    let browser = town
        .visit("?send=alarm&limit=Datastream/properties/limit")
        .await;
    browser.shows_in("#sensors", "5 m (in alarm)").await;
    set_limit(20);
    until("the page has the new limit", async || {
        browser.execute("dispatchEvent(new Event('focus'))").await;
        browser
            .text_of("#sensors")
            .await
            .contains("by its earlier limit")
    })
    .await;
}

#[tokio::test]
async fn a_key_for_a_part_of_the_values_or_for_no_sensor_is_told_so() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let town = Town::new(world).await;
    let world = &town.world;
    let browser = town.visit("").await;
    let enter = async |topic: String| {
        let key = world
            .key(&format!("of {}", topic.len()), json!({"topics": [topic]}))
            .await;
        browser.click_on("Forget it").await;
        browser.click("[name=key]").await;
        browser.press(&format!("{}{ENTER}", key.token)).await;
    };
    enter(world.topic("v1.1/Observations")).await;
    browser.shows("This key is valid").await;
    topic_ends_with(&browser, "v1.1/Observations").await;

    enter(world.url("/feeds/default?when=gt(result,3)")).await;
    browser
        .shows_in("#watching", "Live. This feed has when=gt(result,3)")
        .await;
    town.observe(&town.west, 9).await;
    browser.shows_in("#sensors", "9 m (in this feed)").await;
    browser.open(&world.url("/?q=east")).await;
    browser.shows_in("#mistake", "only as it is").await;
}

#[tokio::test]
async fn an_owner_is_asked_before_a_retry_that_may_put_an_older_version_back() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let _hub = world.start().await;
    let topic = "v1.1/Things";
    let key = world
        .key("owner", json!({"topics": [world.topic(topic)]}))
        .await;
    let subscriber = world.subscribe(topic, &[key.field()]).await;
    world.set_aside(&subscriber, topic, r#"{"n":0}"#).await;
    world.holds_events(0).await;
    world.forget_successors().await;
    subscriber.answer(200);
    let browser = Browser::new().await;
    browser.open(&world.url("/")).await;
    browser
        .execute(&format!("sessionStorage.setItem('key', '{}')", key.token))
        .await;
    browser.open(&world.url("/")).await;

    let retry = "#owned-list [value='set-aside/retry']";
    browser
        .execute("confirm = (text) => void (window.asked = text)")
        .await;
    browser.click(retry).await;
    browser
        .reaches("window.asked.includes('older version')")
        .await;
    assert_eq!(subscriber.accepted().len(), 1);
    browser.execute("confirm = () => true").await;
    browser.click(retry).await;
    browser.shows("1 set-aside event(s) retried").await;
    subscriber.receives(2).await;
}
