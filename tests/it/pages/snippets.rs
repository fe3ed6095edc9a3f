//! The front page's code, run as it is copied.

use super::town::Town;
use crate::support::browser::Browser;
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
    until("each has an event", async || {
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
