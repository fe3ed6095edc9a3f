//! A feed's events in a spreadsheet.

use super::*;
use crate::support::checks::assert_mentions;

#[tokio::test]
async fn a_table_has_a_column_for_each_field_and_text_stays_text() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("=Süd");
    frost.patch(&gauge, json!({"unitOfMeasurement": {"symbol": "°C"}}));
    let _hub = world.start().await;
    let feed = feed(&world, &[]);
    let subscriber = world.subscribe(&feed, &[]).await;
    for result in [json!(-1.5), json!("@say \"hi\", twice")] {
        observe(&frost, &gauge, result).await;
    }
    let posts = subscriber.receives(2).await;

    let text = world.run_ok(&["export", &feed, "--format", "table"]).await;
    let rows: Vec<_> = text.split_terminator("\r\n").collect();
    let columns = "id,datastream,phenomenonTime,result,resultTime,resultQuality,validTime,parameters,\
                   unit,datastream_name,observed_property,thing,change,received_at,other";
    assert_eq!((rows[0], rows.len()), (&*format!("\u{feff}{columns}"), 3));
    for (index, result) in [r#""-1.5""#, r#""'@say ""hi"", twice""#]
        .into_iter()
        .enumerate()
    {
        let sent = posts[index].json();
        let start = format!(
            r#""{}","Datastreams({})",{},{result},"","","","","°C","'=Süd"#,
            sent["@iot.id"],
            gauge.id.json(),
            sent["phenomenonTime"]
        );
        assert!(rows[index + 1].starts_with(&start), "{start}\n{text}");
    }
}

#[tokio::test]
async fn an_alarm_has_the_columns_of_the_observation_that_raised_it() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let feed = feed(&world, &[("alarm", "gt(result,3)")]);
    let subscriber = world.subscribe(&feed, &[]).await;
    observe(&frost, &gauge, 4).await;
    let sent = &subscriber.receives(1).await[0].json()["Observation"];

    let text = world.run_ok(&["export", &feed, "--format", "table"]).await;
    let (id, time) = (&sent["@iot.id"], &sent["phenomenonTime"]);
    assert_mentions(&text, &format!(r#""{id}","{gauge}",{time},"4","#));
}

#[tokio::test]
async fn an_export_says_if_its_feed_had_no_reader_for_some_of_its_time() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world).datastream("gauge");
    let _hub = world.start().await;
    let feed = feed(&world, &[]);
    let warning = async |since: &str| {
        let output = world.run(&["export", &feed, "--since", since]).await;
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_mentions(warning("1h").await, "this one has none");
    world.subscribe(&feed, &[]).await;
    assert_mentions(warning("1h").await, "without a break only since");
    assert_eq!(warning(&jiff::Timestamp::now().to_string()).await, "");
}
