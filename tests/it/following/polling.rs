//! Topics of which no broker tells.

use super::*;

fn without_broker(world: &mut World) {
    world.set(&[("STA_KIND", "poll"), ("STA_MQTT_URL", "")]);
}

#[tokio::test]
async fn a_filter_that_the_broker_does_not_apply_is_served_by_polling() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    look_rarely(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let alarms = format!("{ALL}?$filter=result gt 3&$select=result");
    let alarms = world.subscribe(&alarms, &[]).await;
    let things = world
        .subscribe("v1.1/Things?$filter=name eq 'b'", &[])
        .await;
    frost.observe(&gauge, 1);
    frost.observe(&gauge, 4);
    frost.station("a", 0);
    let thing = frost.station("b", 0).thing;

    assert_eq!(alarms.receives(1).await[0].json(), json!({"result": 4}));
    things.receives(1).await;
    assert_eq!(changes(&things), [change("create", &thing)]);
    assert_eq!(world.record(&alarms).await["served_by"], "polling");
    assert_eq!(
        world.items("/ops/incidents?kind=missed").await,
        [Value::Null; 0]
    );
}

on_both_stores!(
    async fn a_server_without_mqtt_is_polled(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(3));
        without_broker(&mut world);
        let gauge = frost.datastream("gauge");
        frost.observe(&gauge, "before");
        let mut hub = world.start().await;
        let subscriber = world
            .subscribe(&observations_of(&gauge), EVERY_CHANGE)
            .await;
        let second_version = world.subscribe("v2.0/Observations", &[]).await;
        let first = frost.observe(&gauge, 1);
        let post = &subscriber.receives(1).await[0];
        assert_eq!(post.header("x-hub-backfill"), "");
        assert_eq!(
            second_version.receives(1).await[0].json()["id"],
            first.id.json()
        );
        hub.stop().await;

        frost.patch(&first, json!({"result": 2}));
        let _hub = world.start().await;
        until_checked(&world, &subscriber).await;
        assert_eq!(
            changes(&subscriber),
            ["create", "update"].map(|it| change(it, &first))
        );
    }
);

#[tokio::test]
async fn a_topic_that_cannot_be_polled_is_denied() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world, Options::default());
    without_broker(&mut world);
    let _hub = world.start().await;
    let reason = world.denial(&format!("{ALL}?$top=1"), &[]).await;
    checks::assert_mentions(&reason, "$top");
    checks::assert_mentions(reason, "cannot be polled");
}

#[tokio::test]
async fn a_polled_publisher_that_is_down_is_shown_as_that() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    without_broker(&mut world);
    let _hub = world.start().await;
    world.subscribe(ALL, &[]).await;
    let is_connected = async || world.items("/ops/publishers").await[0]["connected"] == true;
    frost.fail("", 502);
    until("it is down", async || !is_connected().await).await;
    frost.recover();
    until("it is up", async || is_connected().await).await;
}
