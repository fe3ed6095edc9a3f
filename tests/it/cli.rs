//! `subscriptions`, completions and exit codes.

use std::process::Command;

use crate::support::checks::{assert_mentions, fields};
use crate::support::process::free_port;
use crate::support::*;

#[tokio::test]
async fn subscriptions_are_listed_and_shown_as_text_and_as_json() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETRY_FOR", "0")]);
    let _hub = world.start().await;
    assert_eq!(
        world.run_ok(&["subscriptions", "list"]).await,
        "No subscription matches.\n"
    );
    let healthy = world.subscribe("a&b", &[]).await;
    let failing = world.subscribe(TOPIC, &[]).await;
    failing.answer(502);
    world.broker.publish(TOPIC, numbered(0..3)).await;
    world.shows(&failing, "state", "disabled").await;
    world.shows(&failing, "lag", 3).await;

    let table = world.run_ok(&["subscriptions", "list"]).await;
    let rows: Vec<_> = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let error = "the callback answered 502 Bad Gateway";
    assert_eq!(rows[0], "ID STATE LAG TOPIC CALLBACK HEALTH ERROR");
    assert_eq!(
        rows[2],
        format!(
            "2 disabled 3 {} {} failing {error}",
            world.topic(TOPIC),
            failing.url
        )
    );
    // What the hub has checked moves on, so two readings agree only if nothing came between them.
    for (filter, subscriber) in [("--state=disabled", &failing), ("a&b", &healthy)] {
        until("the list has the API's record", async || {
            let listed = world.run_json(0, &["subscriptions", "list", filter]).await;
            listed["items"] == json!([world.record(subscriber).await])
        })
        .await;
    }
    until("show gives the API's record", async || {
        let shown = world.run_json(0, &["subscriptions", "show", "2"]).await;
        shown == world.record(&failing).await
    })
    .await;
    let shown = world.run_ok(&["subscriptions", "show", "2"]).await;
    assert_mentions(&shown, "The hub has stopped retrying");
    assert_mentions(&shown, &format!("at position 1: {error}"));
}

#[tokio::test]
async fn each_action_of_subscriptions_takes_effect() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.set_aside(&subscriber, TOPIC, r#"{"n":0}"#).await;
    assert_eq!(
        world.run_ok(&["subscriptions", "pause", "1"]).await,
        "paused by an operator\n"
    );
    assert_eq!(world.record(&subscriber).await["state"], "paused");
    assert_eq!(
        world.run_json(0, &["subscriptions", "resume", "1"]).await["ok"],
        true
    );
    subscriber.answer(200);
    world.run_ok(&["subscriptions", "retry", "1"]).await;
    subscriber.receives_numbers([1, 0]).await;
    for (since, total) in [("1", 3), ("2001-01-01T00:00:00Z", 5)] {
        world
            .run_ok(&["subscriptions", "replay", "1", "--since", since])
            .await;
        assert_eq!(subscriber.receives(total).await[total - 1].numbers(), [1]);
    }
    assert_mentions(
        world.run_ok(&["subscriptions", "test", "1"]).await,
        "accepted",
    );
    subscriber.answer(500);
    assert_eq!(
        fields(
            &world.run_json(1, &["subscriptions", "test", "1"]).await,
            &["ok"]
        ),
        json!([false])
    );
    world.run_ok(&["subscriptions", "remove", "1"]).await;
    assert_mentions(
        world.run_failing(&["subscriptions", "show", "1"]).await,
        "there is no subscription 1",
    );
}

#[tokio::test]
async fn subscriptions_says_what_keeps_it_from_the_hub() {
    let mut world = World::new(Store::Sqlite).await;
    assert_mentions(
        world.run_failing(&["subscriptions", "list"]).await,
        "is it running?",
    );
    let port = free_port();
    let _hub = world.start_node(port, "/readyz").await;
    let list = [
        "subscriptions",
        "list",
        "--url",
        &format!("http://127.0.0.1:{port}/api/subscriptions"),
    ];
    world.run_ok(&list).await;
    world.set(&[("HUB_OPS_TOKEN", "not-the-token-of-this-hub")]);
    assert_mentions(world.run_failing(&list).await, "401");
    world.set(&[("HUB_OPS_TOKEN", "")]);
    assert_mentions(world.run_failing(&list).await, "set HUB_OPS_TOKEN");
}

#[tokio::test]
async fn wrong_use_exits_with_2_and_help_with_0() {
    let world = World::new(Store::Sqlite).await;
    for line in [
        "nonsense",
        "subscriptions",
        "subscriptions show one",
        "subscriptions list --state asleep",
        "subscriptions replay 1 --since soon",
        "listen",
        "completions cmd",
    ] {
        let arguments: Vec<_> = line.split(' ').collect();
        let output = world.run(&arguments).await;
        assert!(
            output.status.code() == Some(2) && output.stdout.is_empty(),
            "{line}: {output:?}"
        );
    }
    let help = world.run_ok(&["--help"]).await;
    assert_mentions(&help, "Exit status");
    for command in ["check", "subscriptions", "listen", "import", "completions"] {
        assert_mentions(&help, command);
        assert_mentions(
            world.run_ok(&[command, "--help"]).await,
            &format!("Usage: websub-hub {command}"),
        );
    }
}

#[tokio::test]
async fn completions_complete_whatever_the_settings() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_PORT", "many")]);
    for shell in ["zsh", "fish"] {
        assert_mentions(world.run_ok(&["completions", shell]).await, "dry-run");
    }
    world.write("completions", world.run_ok(&["completions", "bash"]).await);
    let script = r#"source completions; COMP_WORDS=(websub-hub subscriptions pa); COMP_CWORD=2
        $(complete -p websub-hub | sed 's/.*-F \([^ ]*\).*/\1/') websub-hub pa subscriptions; echo "${COMPREPLY[*]}""#;
    let output = Command::new("bash")
        .args(["-c", script])
        .current_dir(&world.folder)
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"pause\n", "{output:?}");
}
