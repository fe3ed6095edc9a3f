//! The front page's code, run as it is copied.

use super::town::Town;
use crate::support::browser::Browser;
use crate::support::checks::assert_mentions;
use crate::support::shell::Shell;
use crate::support::*;

async fn snippet(browser: &Browser, way: &str) -> String {
    browser.click(&format!("[name=way][value={way}]")).await;
    browser.text_of("#snippet").await
}

#[tokio::test]
async fn every_snippet_runs_as_it_is_copied() {
    let town = Town::new(World::new(Store::Sqlite).await).await;
    let browser = town.visit("?thing=East+water's+<b>").await;
    browser.shows("1 sensor matches").await;

    let subscriber = Subscriber::new().await;
    let webhook = snippet(&browser, "webhook").await;
    let careless = Shell::run(
        r#"sh -c "$CODE" 2>&1"#,
        &[("CODE", &webhook), ("CALLBACK", &subscriber.url)],
    );
    until("a secret is asked for", async || {
        careless.output().contains("a secret of your own")
    })
    .await;
    let deaf = town.world.url("/nowhere");
    let refused = Shell::run(
        r#"while sh -c "$CODE"; do :; done; echo 'it has failed'"#,
        &[("CODE", &webhook), ("CALLBACK", &deaf), ("SECRET", "hush")],
    );
    until("a failed subscription fails the snippet", async || {
        refused.output().contains("it has failed")
    })
    .await;
    let folder = town.world.folder.path().to_str().unwrap();
    let run = |script: &str, code: &str| {
        let variables = [
            ("CALLBACK", &*subscriber.url),
            ("SECRET", "hush"),
            ("CODE", code),
            ("FOLDER", folder),
        ];
        Shell::run(&format!("cd \"$FOLDER\" || exit\n{script}"), &variables)
    };
    let webhook = run(&webhook, "");
    let readers = [
        run(&snippet(&browser, "curl").await, ""),
        run(r#"python3 -c "$CODE""#, &snippet(&browser, "python").await),
        run(r#"node -e "$CODE""#, &snippet(&browser, "javascript").await),
        run(
            r#"while python3 -c "$CODE"; do sleep 0.3; done"#,
            &snippet(&browser, "pull").await,
        ),
    ];
    observing_until("each has an event", async || {
        town.observe(&town.west, 1).await;
        town.observe(&town.east, 4242.5).await;
        readers
            .iter()
            .all(|reader| reader.output().contains("4242.5"))
            && webhook.output().contains("verified")
            && !subscriber.accepted().is_empty()
    })
    .await;
    assert!(
        readers
            .iter()
            .all(|reader| !reader.output().contains("West"))
    );
    assert!(subscriber.accepted()[0].is_signed_with("hush"));

    let query = "import sqlite3; print('has', *sqlite3.connect('sensors.db').execute('SELECT DISTINCT result FROM observations'))";
    let mirror = snippet(&browser, "mirror").await;
    let mirror = run(&format!(r#"{mirror} --once && python3 -c "$CODE""#), query);
    until("the table is filled", async || {
        mirror.output().contains("has (4242.5,)\n")
    })
    .await;
}

#[tokio::test]
async fn the_pull_fails_after_a_gap() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let mut town = Town::new(world).await;
    let topic = town.world.hosted("/plain");
    let browser = town.visit(&format!("?topic={topic}")).await;
    browser.shows_in("#snippet", "plain").await;
    let code = snippet(&browser, "pull").await;
    let folder = town.world.folder.path().to_str().unwrap().to_owned();
    let pull = async || {
        let script = r#"cd "$FOLDER" && python3 -c "$CODE" 2>&1; echo "exit $?.""#;
        let shell = Shell::run(script, &[("CODE", &code), ("FOLDER", &folder)]);
        until("it has ended", async || shell.output().contains("exit ")).await;
        shell.output()
    };
    assert_mentions(pull().await, "exit 0.");

    town.world.send("/plain", 0..2).await;
    town.world.set(&[("HUB_RETENTION_AGE", "1s")]);
    town.restart().await;
    town.world.holds_events(0).await;
    // A read would otherwise leave the pull only a second to live.
    town.world.set(&[("HUB_RETENTION_AGE", "1h")]);
    town.restart().await;
    assert_mentions(pull().await, "incomplete: some events are missing\nexit 1.");
    assert_mentions(pull().await, "exit 0.");
}
