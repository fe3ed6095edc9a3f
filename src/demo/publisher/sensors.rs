//! Measures once a second, and tells the broker, except during an outage.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::archive::Archive;
use super::town::DATASTREAMS;
use crate::demo::broker::Broker;
use crate::demo::output::print_line;
use crate::model::time::Timestamp;

pub const ALL_OBSERVATIONS: &str = "v1.1/Observations";
/// What the hub's feeds read.
const SOURCE_OF_FEEDS: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";

const CYCLE_SECONDS: i32 = 40;
/// The seconds of each cycle in which Observations are stored but not published.
const OUTAGE: Range<i32> = 8..12;

pub fn start(archive: Arc<RwLock<Archive>>, broker: Broker) {
    tokio::spawn(keep_measuring(archive, broker));
}

async fn keep_measuring(archive: Arc<RwLock<Archive>>, broker: Broker) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for second in 0..i32::MAX {
        ticks.tick().await;
        let second_of_cycle = second % CYCLE_SECONDS;
        announce_outage(second_of_cycle);
        let observations = archive.write().measure(second, Timestamp::now());
        if OUTAGE.contains(&second_of_cycle) {
            continue;
        }
        let archive = archive.read();
        for (observation, datastream) in observations.iter().zip(&DATASTREAMS) {
            for topic in [&datastream.topic(), ALL_OBSERVATIONS, SOURCE_OF_FEEDS] {
                if let Some(message) = archive.message(observation, topic) {
                    broker.publish(topic, message.to_string());
                }
            }
        }
    }
}

fn announce_outage(second_of_cycle: i32) {
    if second_of_cycle == OUTAGE.start {
        let text = format!(
            "OUTAGE: for {} s, Observations are stored but not published. The hub will fetch them.",
            OUTAGE.len()
        );
        print_line("town", &text);
    } else if second_of_cycle == OUTAGE.end {
        print_line("town", "The outage is over.");
    }
}
