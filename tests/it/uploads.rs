//! `DATA`, and listing, reading and pruning the archive.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;

use crate::support::checks::{assert_mentions, column};
use crate::support::line::Line;
use crate::support::*;

async fn upload(line: &mut Line, address: &str, format: &str, data: impl AsRef<[u8]>) {
    let command = format!("DATA {address} {format} {}", BASE64_STANDARD.encode(data));
    assert_eq!(line.ask(&command).await, "ACK");
}

on_both_stores!(
    async fn an_upload_notifies_nobody_and_is_listed_read_and_pruned(world: World) {
        world.allow_publishing();
        let mut hub = world.start().await;
        let subscriber = world.subscribe(&world.hosted("/pipelines/air"), &[]).await;
        let mut line = world.line().await;
        upload(&mut line, "air:pm10", "JSON", r#"{"n":7}"#).await;
        upload(&mut line, "air:cam", "photo", [0xff, 0xd8, 0]).await;
        upload(&mut line, "water:pm10", "CSV", "a,b\r\n").await;
        assert_mentions(
            line.ask("DATA air:cam GIF AA").await,
            "invalid_argument:format",
        );
        line.push("air:pm10", r#"{"n":1}"#).await;
        subscriber.receives_numbers([1]).await;

        for (query, formats) in [
            ("pipeline=air", json!(["JSON", "PHOTO"])),
            ("tag=pm10", json!(["JSON", "CSV"])),
            ("format=csv", json!(["CSV"])),
        ] {
            let listed = world.items(&format!("/ops/archive?{query}")).await;
            assert_eq!(column(&listed, "format"), formats, "{query}");
        }
        assert_eq!(
            world.run(&["archive", "read", "2"]).await.stdout,
            [0xff, 0xd8, 0]
        );

        hub.stop().await;
        world.close();
        let _hub = world.start().await;
        let key = world
            .key(
                "water",
                json!({"topics": [world.hosted("/pipelines/water")]}),
            )
            .await;
        let get = async |path| world.with_key(&key, Method::GET, path, None).await;
        assert_eq!(
            get("/api/archive").await.json()["items"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert_eq!(get("/api/archive/3").await.text, "a,b\r\n");
        assert_eq!(get("/api/archive/1").await.status, 404);

        for unsafe_query in ["pipeline=air", "pipelin=air&before=0s"] {
            let reply = world
                .ops(
                    Method::DELETE,
                    &format!("/ops/archive?{unsafe_query}"),
                    None,
                )
                .await;
            assert_eq!(reply.status, 400);
        }
        let prune = ["archive", "prune", "--pipeline", "air", "--before", "0s"];
        assert_eq!(world.run_json(0, &prune).await["events"], 2);
        assert_eq!(
            column(&world.items("/ops/archive").await, "pipeline"),
            json!(["water"])
        );
    }

    async fn over_its_size_the_archive_drops_the_oldest(world: World) {
        world.allow_publishing();
        world.set(&[("HUB_ARCHIVE_SIZE", "250KB"), ("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        let mut line = world.line().await;
        for _ in 0..5 {
            upload(&mut line, "air:cam", "FILE", vec![0; 100_000]).await;
        }
        assert_eq!(
            column(&world.lists(2, "/ops/archive").await, "position"),
            json!([4, 5])
        );
    }
);
