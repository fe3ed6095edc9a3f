//! The line protocol on a closed hub.

use super::*;
use crate::support::send::PUBLISH_TOKEN;

const NOT_ALLOWED: &str = "ERR 1009 not_allowed";

#[tokio::test]
async fn each_command_needs_its_token_except_on_public_topics() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.allow_publishing();
    world.set(&[("HUB_PUBLIC_TOPICS", "/topics/pipelines/open")]);
    let _hub = world.start().await;
    let mut line = world.line().await;
    let [as_reader, as_sender] = [SUBSCRIBE_TOKEN, PUBLISH_TOKEN].map(|it| format!("AUTH {it}"));
    for (command, reply) in [
        ("HEALTH", "ACK"),
        ("SUBS open:a", "ACK"),
        ("SUBS air:a", NOT_ALLOWED),
        ("PUSH open:b e30=", NOT_ALLOWED),
        ("AUTH wrong", NOT_ALLOWED),
        (&as_reader, "ACK"),
        ("SUBS air:a", "ACK"),
        ("DATA air:b json e30=", NOT_ALLOWED),
        (&as_sender, "ACK"),
        ("PUSH air:b e30=", "ACK"),
        ("SUBS air:c", "ACK"),
    ] {
        let heard = line.ask(command).await;
        assert!(heard.starts_with(reply), "{command}: {heard}");
    }
}

#[tokio::test]
async fn a_key_has_its_grants_and_its_quota_until_it_is_revoked() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    world.allow_publishing();
    let _hub = world.start().await;
    let members = json!({
        "scopes": ["subscribe", "publish"],
        "topics": [world.hosted("/pipelines/air")],
        "quotas": {"streams": 1},
    });
    let key = world.key("lab", members).await;
    let [mut reader, mut sender] = [world.line().await, world.line().await];
    for line in [&mut reader, &mut sender] {
        assert_eq!(line.ask(&format!("AUTH {}", key.token)).await, "ACK");
        assert_mentions(line.ask("SUBS water:a").await, "no grant");
        assert_mentions(line.ask("PUSH water:a e30=").await, "no grant");
    }
    assert_eq!(reader.ask("SUBS air:a").await, "ACK");
    assert_mentions(reader.ask("SUBS air:b").await, "quota");
    sender.push("air:a", "{}").await;
    assert_mentions(reader.hear().await, "NOTI");

    world.ops(Method::DELETE, &key.path(), None).await;
    assert_mentions(reader.hear().await, "revoked");
    assert_eq!(reader.hear().await, "");
    assert_mentions(sender.ask("PUSH air:a e30=").await, NOT_ALLOWED);
}
