//! The schnedale line protocol.

use tokio::io::AsyncWriteExt;

use crate::support::*;

async fn world() -> World {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    world
}

#[tokio::test]
async fn a_push_reaches_the_lines_streams_and_webhooks_of_its_pipeline_and_tag() {
    let world = world().await;
    let _hub = world.start().await;
    let topic = world.hosted("/pipelines/air/pm10");
    let webhook = world.subscribe(&topic, &[]).await;
    let mut stream = world.stream(&topic, &[]).await;
    let mut reader = world.line().await;
    let mut writer = world.line().await;
    for command in ["HEALTH", "SUBS air:pm10", "subs air:pm10\r"] {
        assert_eq!(reader.ask(command).await, "ACK");
    }
    writer.push("air:pm1", r#"{"n":9}"#).await;
    let source = writer.socket.get_ref().local_addr().unwrap();
    for (sent, heard) in [
        ("eyJuIjowfQ**", "eyJuIjowfQ**"),
        ("eyJuIjoxfQ==", "eyJuIjoxfQ**"),
        ("eyJuIjoyfQ", "eyJuIjoyfQ**"),
    ] {
        assert_eq!(writer.ask(&format!("PUSH air:pm10 {sent}")).await, "ACK");
        assert_eq!(
            reader.hear().await,
            format!("NOTI Message(source={source},pipeline=air,data={heard})")
        );
    }
    webhook.receives_numbers(0..3).await;
    stream.receives_numbers(0..3).await;
}

on_both_stores!(
    async fn webhooks_get_other_bytes_than_json_only_where_the_operator_allows_it(world: World) {
        world.allow_publishing();
        world.use_settings_file("[[topics]]\nprefix = '/topics/pipelines/photos'\ncontent = 'any'");
        let hub = world.start().await;
        let mut line = world.line().await;
        line.push("photos2:a", b"\xff\x00").await;
        line.push("photos:a", b"\xff\x00").await;
        line.push("photos:a", "21,5").await;
        line.push("photos2:a", "{}").await;
        drop(hub);
        let _hub = world.start().await;
        let posts = world
            .subscribe(&world.hosted("/pipelines"), &[("hub.since", "0")])
            .await
            .receives(3)
            .await;
        let contents: Vec<_> = posts
            .iter()
            .map(|post| (post.header("content-type"), &post.body[..]))
            .collect();
        assert_eq!(
            contents,
            [
                ("application/octet-stream", &b"\xff\x00"[..]),
                ("text/plain; charset=utf-8", b"21,5"),
                ("application/json", b"{}")
            ]
        );
    }
);

#[tokio::test]
async fn a_wrong_line_gets_its_error_and_the_connection_goes_on() {
    let mut world = world().await;
    world.set(&[("HUB_MAX_CONTENT_SIZE", "300")]);
    let _hub = world.start().await;
    let mut line = world.line().await;
    for (command, error) in [
        ("PULL a:b", "1001 command_not_found"),
        ("PUSH a:b", "1002 invalid_number_of_arguments"),
        ("PUSH a:b e30 1 1", "1002 invalid_number_of_arguments"),
        ("SUBS a", "1003 pipeline_tag_not_specified"),
        ("SUBS ..:b", "1004 invalid_argument:pipeline"),
        ("SUBS a/b:c", "1004 invalid_argument:pipeline"),
        ("PUSH a:b {}", "1004 invalid_argument:base64"),
        ("PUSH a:b e30 2", "1004 invalid_argument:storage_flag"),
        (
            &format!("PUSH a:b {}", "A".repeat(100_000)),
            "1005 line_too_long:912",
        ),
        (
            &format!("PUSH a:b {}", "A".repeat(404)),
            "1006 event_rejected",
        ),
    ] {
        let answer = line.ask(command).await;
        assert!(
            answer.starts_with(&format!("ERR {error}")),
            "{error}: {answer}"
        );
    }
    assert_eq!(world.events().await, 0);
    line.push_archived("a:b", [0; 300]).await;
    for tag in 0..256 {
        assert_eq!(line.ask(&format!("SUBS many:{tag}")).await, "ACK");
    }
    assert_eq!(
        line.ask("SUBS many:more").await,
        "ERR 1007 too_many_subscriptions"
    );
}

#[tokio::test]
async fn neither_half_a_line_nor_the_body_of_an_http_request_is_a_command() {
    let mut world = world().await;
    world.set(&[("HUB_MAX_CONTENT_SIZE", "300")]);
    let _hub = world.start().await;
    let request =
        |path: &str| format!("POST /{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\nPUSH a:b e30\n");
    for text in [
        "PUSH a:b e30".to_owned(),
        request(""),
        request(&"x".repeat(2000)),
    ] {
        let mut line = world.line().await;
        line.socket.write_all(text.as_bytes()).await.unwrap();
        let _ = line.socket.shutdown().await;
        while !line.hear().await.is_empty() {}
    }
    assert_eq!(world.events().await, 0);
}

#[tokio::test]
async fn the_port_is_on_loopback_and_a_stop_hangs_up() {
    let world = world().await;
    let port: u16 = world.environment["HUB_LINE_PORT"].parse().unwrap();
    let mut hub = world.start().await;
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(
        sockets.contains(&format!("0100007F:{port:04X} 00000000:0000 0A")),
        "{sockets}"
    );
    let mut line = world.line().await;
    assert_eq!(line.ask("SUBS a:b").await, "ACK");
    hub.stop().await;
    assert_eq!(line.hear().await, "");
}
