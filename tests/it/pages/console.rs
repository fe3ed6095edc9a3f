//! The console's sessions, and how its pages behave.

use super::open;
use crate::support::browser::{Browser, ENTER, TAB};
use crate::support::checks::assert_mentions;
use crate::support::process::free_port;
use crate::support::reply::Reply;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

const PAGES: [&str; 8] = [
    "",
    "subscriptions",
    "subscriptions/1",
    "topics",
    "requests",
    "incidents",
    "trace",
    "keys",
];
const MARKUP: &str =
    r#"{"x":"</pre><img id=injected src=x onerror='window.ran=1'><script>window.ran=1</script>"}"#;

/// Presses Tab until the focus is on this text, checking that the focus can be seen on the way.
async fn tab_to(browser: &Browser, text: &str) {
    for _ in 0..40 {
        browser.press(TAB).await;
        let focus = "const at = document.activeElement; return [at.innerText, getComputedStyle(at).outlineStyle]";
        let focus = browser.execute(focus).await;
        assert_ne!(focus[1], "none", "{focus}");
        if focus[0] == text {
            return;
        }
    }
    panic!("Tab does not reach {text}");
}

/// Signs in without a browser. Returns the cookie, and the token that its forms carry.
async fn session(world: &World) -> (String, String) {
    let reply = Reply::to(
        world
            .client
            .post(world.url("/console/sign-in"))
            .form(&[("token", OPS_TOKEN)]),
    )
    .await;
    let cookie = reply
        .header("set-cookie")
        .split(';')
        .next()
        .unwrap()
        .to_owned();
    let page = Reply::to(
        world
            .client
            .get(world.url("/console/keys"))
            .header("cookie", &cookie),
    )
    .await
    .text;
    let csrf = page
        .split(r#"name="csrf" value=""#)
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .to_owned();
    (cookie, csrf)
}

#[tokio::test]
async fn only_the_ops_token_signs_in_and_an_empty_hub_says_what_to_expect() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let browser = Browser::new().await;
    open(&browser, &world, "subscriptions/1").await;
    for (token, text) in [
        ("wrong", "not this hub's ops token"),
        (OPS_TOKEN, "Sign out"),
    ] {
        browser
            .reaches("document.activeElement.name == 'token'")
            .await;
        browser.press(&format!("{token}{ENTER}")).await;
        browser.shows(text).await;
    }
    let asked_for = "/console/subscriptions/1";
    assert_eq!(browser.execute("return location.pathname").await, asked_for);
    assert_eq!(browser.execute("return document.cookie").await, "");
    for page in PAGES {
        open(&browser, &world, page).await;
        assert!(
            browser
                .execute("return document.querySelector('.empty').innerText")
                .await
                .is_string(),
            "{page}"
        );
    }
    browser.click("header button").await;
    browser.shows("Ops token").await;
    open(&browser, &world, "topics").await;
    assert_eq!(
        browser.execute("return location.pathname").await,
        "/console/sign-in"
    );
}

#[tokio::test]
async fn a_form_needs_the_token_of_its_own_session() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let (cookie, csrf) = session(&world).await;
    let (_, foreign) = session(&world).await;
    let pause = async |path: &str, cookie: &str, csrf: &str| {
        let request = world.client.post(world.url(path)).header("cookie", cookie);
        Reply::to(request.form(&[("action", "pause"), ("csrf", csrf)]))
            .await
            .status
    };
    let path = "/console/subscriptions/1";
    assert_eq!(pause(path, &cookie, "").await, 403);
    assert_eq!(pause(path, &cookie, &foreign).await, 403);
    assert_eq!(pause(path, "", &csrf).await, 303);
    assert_eq!(
        pause(path, &cookie.replacen('=', "=9", 1), &csrf).await,
        303
    );
    assert_eq!(
        pause("/ops/subscriptions/1/pause", &cookie, &csrf).await,
        401
    );
    let sign_in = world
        .client
        .post(world.url("/console/sign-in"))
        .form(&[("token", OPS_TOKEN)]);
    assert_eq!(
        Reply::to(sign_in.header("sec-fetch-site", "cross-site"))
            .await
            .status,
        403
    );
    assert_eq!(world.record(&subscriber).await["state"], "active");
    pause("/console/subscriptions/1", &cookie, &csrf).await;
    assert_eq!(world.record(&subscriber).await["state"], "paused");

    // An older tab has another session's token, and must still sign out. That ends copies of the cookie.
    assert_eq!(pause("/console/sign-out", &cookie, &foreign).await, 303);
    let with_copy = world
        .client
        .get(world.url("/console/topics"))
        .header("cookie", &cookie);
    assert_eq!(Reply::to(with_copy).await.status, 303);
}

#[tokio::test]
async fn a_session_holds_on_every_node_and_ends_with_the_ops_token() {
    let mut world = World::new(Store::Postgres).await;
    let _hub = world.start().await;
    let (cookie, _) = session(&world).await;
    for (token, status) in [(OPS_TOKEN, 200), ("another-token-for-tests", 303)] {
        world.set(&[("HUB_OPS_TOKEN", token)]);
        let port = free_port();
        let _node = world.start_node(port, "/healthz").await;
        for page in PAGES {
            let request = world
                .client
                .get(format!("http://127.0.0.1:{port}/console/{page}"));
            assert_eq!(
                Reply::to(request.header("cookie", &cookie)).await.status,
                status,
                "{page}"
            );
        }
    }
}

#[tokio::test]
async fn every_page_shows_markup_as_text_keeps_its_csp_and_fits_a_phone() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let server = Subscriber::new().await;
    let topic = format!("<b id=injected>{}", "long".repeat(30));
    let subscriber = server.at(format!(
        "{}?'\"><img id=injected src=x>&lt;{}",
        server.url,
        "long".repeat(30)
    ));
    let accepted = world
        .ask("subscribe", &subscriber, &topic, &[("hub.secret", "hush")])
        .await;
    assert_eq!(world.outcome_of(&accepted).await["status"], "verified");
    let stored = server.at(world.items("/ops/subscriptions").await[0]["callback"]
        .as_str()
        .unwrap());
    world.set_aside(&stored, &topic, MARKUP).await;
    world
        .broker
        .publish(
            &topic,
            [&format!("<i id=injected>{}", "x".repeat(99)), MARKUP],
        )
        .await;
    world.shows(&stored, "state", "inactive").await;
    world.denial(&format!("{topic}?$top=1"), &[]).await;
    let long_name = "Landesanstalt für Umwelt Baden-Württemberg (Hochwasser)";
    world.key(long_name, json!({})).await;

    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    let search = "subscriptions?q=%22%3E%3Cimg+id%3Dinjected%3E";
    let console = PAGES
        .into_iter()
        .chain([
            search,
            "sign-in",
            "subscriptions/1/next",
            "subscriptions/1/replay?last=1h",
        ])
        .map(|page| world.url(&format!("/console/{page}")));
    for (number, url) in console
        .chain([world.url("/"), accepted.header("location").to_owned()])
        .enumerate()
    {
        browser.open(&url).await;
        for (width, scheme) in [(1200, "light"), (920, "light"), (320, "dark")] {
            browser.emulate(width, scheme).await;
            browser
                .screenshot(&format!("page-{number}-{width}-{scheme}"))
                .await;
            let overflow =
                "const page = document.documentElement; return page.scrollWidth - page.clientWidth";
            assert_eq!(
                browser.execute(overflow).await,
                0,
                "{url} scrolls sideways at {width}"
            );
        }
        let harm = "return [window.ran, document.querySelector('#injected'), document.body.innerHTML.includes('hush')]";
        assert_eq!(
            browser.execute(harm).await,
            json!([null, null, false]),
            "{url}"
        );
        assert_eq!(browser.complaints().await, [""; 0], "{url}");
    }
    for (page, text) in [
        ("topics", MARKUP),
        ("subscriptions/1", MARKUP),
        ("subscriptions", &stored.url),
    ] {
        open(&browser, &world, page).await;
        browser.shows(text).await;
    }

    let inline = "const script = document.createElement('script'); script.text = 'window.ran = 1';
        document.body.append(script); return window.ran";
    assert_eq!(browser.execute(inline).await, Value::Null);
    assert_mentions(
        browser.complaints().await.concat(),
        "Content Security Policy",
    );
}

#[tokio::test]
async fn the_overview_follows_the_hub_without_a_reload_and_says_when_it_cannot() {
    let world = World::new(Store::Sqlite).await;
    let mut hub = world.start().await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    browser.shows("no subscription is failing").await;
    browser.execute("window.kept = true").await;
    world.subscribe(TOPIC, &[]).await;
    world.subscribe(TOPIC, &[]).await.answer(503);
    world.broker.publish(TOPIC, numbered(0..5)).await;
    browser.shows("1 subscription is failing").await;
    for chart in ["ingest", "deliveries", "failures", "lag"] {
        let points = format!("[...document.querySelector('.{chart} polyline').points]");
        browser
            .reaches(&format!("{points}.some((point) => point.y < 100)"))
            .await;
    }
    assert_eq!(browser.complaints().await, [""; 0]);

    hub.stop().await;
    browser.shows("This page is out of date").await;
    let _hub = world.start().await;
    browser
        .reaches("window.kept && !document.querySelector('#stale').textContent")
        .await;
    // The positions that a start skips are no events.
    open(&browser, &world, "").await;
    assert_mentions(browser.text_of("#log").await, "7 days");
}

#[tokio::test]
async fn the_keyboard_alone_finds_and_pauses_a_subscription_while_the_page_refreshes() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    world.subscribe("other", &[]).await;
    let subscriber = world.subscribe("needle", &[]).await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    tab_to(&browser, "Subscriptions").await;
    browser.press(ENTER).await;
    browser.shows("Topic or callback").await;
    tab_to(&browser, "Skip to the content").await;
    browser.press(&format!("{ENTER}{TAB}needle{ENTER}")).await;
    browser
        .reaches("document.querySelectorAll('tbody tr').length == 1")
        .await;
    tab_to(&browser, &subscriber.url).await;

    world.broker.publish("needle", numbered(0..1)).await;
    browser
        .reaches("!document.querySelector('tbody').innerText.includes('none yet')")
        .await;
    assert_eq!(
        browser
            .execute("return document.activeElement.innerText")
            .await,
        subscriber.url
    );
    browser.press(ENTER).await;
    browser.shows("Actions").await;
    tab_to(&browser, "Pause").await;
    browser.press(ENTER).await;
    world.shows(&subscriber, "state", "paused").await;
}

#[tokio::test]
async fn a_page_says_that_selected_text_is_not_updated() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    open(&browser, &world, "subscriptions/1").await;
    browser
        .execute("getSelection().selectAllChildren(document.querySelector('#diagnosis'))")
        .await;
    world.act(&subscriber, "pause", None).await;
    browser
        .shows("the text that you have selected is not updated")
        .await;
    browser.execute("getSelection().removeAllRanges()").await;
    browser.shows("has paused it").await;
    browser
        .reaches("!document.querySelector('#stale').textContent")
        .await;
}

#[tokio::test]
async fn the_overview_shows_a_loss_until_it_is_marked_as_seen() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.act(&subscriber, "pause", None).await;
    world.broker.publish(TOPIC, numbered(0..3)).await;
    world.lists(1, "/ops/incidents?kind=gap").await;
    world
        .ops(
            http::Method::DELETE,
            &world.path_of(&subscriber).await,
            None,
        )
        .await;

    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    browser.shows("Events were lost").await;
    assert!(
        !browser
            .text_of("#attention")
            .await
            .contains("no subscription is failing")
    );
    let as_of_long_ago = r#"document.querySelector('[name=shown_at]').value = 1;
        document.querySelector('[value=acknowledge]').click()"#;
    browser.execute(as_of_long_ago).await;
    browser.shows("marked the incidents until 1970").await;
    browser.shows("Events were lost").await;
    browser.click_on("Mark as seen").await;
    browser.shows("no subscription is failing").await;
}
