//! Plays the rounds, and notes in the ledger what each may repeat.

use std::time::{Duration, Instant};

use http::Method;

use super::chores;
use super::events::{TOPICS, message, topic};
use super::faults::{self, Blow, CURSOR_LAG, Fault};
use super::ledger::Excuse;
use super::plan::Round;
use super::site::{CALLBACK_TIMEOUT, Site};
use crate::support::replica::Replica;
use crate::support::sensor::{Feed, Sensor};
use crate::support::*;

pub async fn play(site: &mut Site, round: &Round) {
    site.ledger.read_log(&site.world).await;
    site.ledger.backlogs.push(site.ledger.first_not_stored());
    match round {
        Round::Failover { victim } => fail_over(site, *victim).await,
        Round::Faults {
            chore,
            victim,
            blows,
            length,
        } => {
            let port = site.nodes[victim % site.nodes.len()].port;
            site.neighbour.act(&site.world, port).await;
            let excuse = chores::begin(site, *chore, *victim).await;
            strike_and_repair(site, blows, *length).await;
            // The faults may have put the chore off until now.
            if let Some(mut excuse) = excuse {
                excuse.window = site.started..=Instant::now() + CURSOR_LAG;
                site.ledger.excuses.push(excuse);
            }
        }
    }
    site.look_at_nodes();
}

async fn strike_and_repair(site: &mut Site, blows: &[Blow], length: Duration) {
    let has = |fault| blows.iter().any(|blow| blow.fault == fault);
    // What a broker forgets before it has passed it on, no hub can get from it.
    if has(Fault::BrokerForgets) {
        site.ledger.wait_until_all_is_stored(&site.world).await;
    } else {
        site.burst().await;
    }
    let mut feed = None;
    if !has(Fault::BrokerRestarts) && !has(Fault::BrokerForgets) {
        let sensor = Sensor::connect(site.world.broker.port).await;
        feed = Some(Feed::of(sensor, site.ledger.published, message));
    }
    site.look_at_nodes();

    let mut struck = Vec::new();
    for blow in blows {
        struck.push(Instant::now());
        faults::strike(site, *blow).await;
    }
    let subscribes_before = subscribes(site);
    tokio::time::sleep(length).await;
    for blow in blows.iter().rev() {
        faults::repair(site, *blow).await;
    }
    for (blow, struck) in blows.iter().zip(struck) {
        let excuse = faults::excuse(site, *blow, struck);
        site.ledger.excuses.extend(excuse);
    }

    if has(Fault::BrokerForgets) {
        until("the hub subscribes again", async || {
            let mut counts = subscribes(site).into_iter().zip(&subscribes_before);
            counts.all(|(count, before)| count > *before)
        })
        .await;
        site.burst().await;
    }
    if let Some(feed) = feed {
        site.ledger.published = feed.stop().await;
    }
    for blow in blows {
        if blow.fault.can_break_the_session() {
            allow_a_resend(site);
        }
    }
}

/// How often the broker has been asked for each topic.
fn subscribes(site: &Site) -> Vec<usize> {
    let of_topic = |index| site.world.broker.subscribes_to(&topic(index));
    (0..TOPICS).map(of_topic).collect()
}

/// A PUBACK follows its commit closely, so what was stored a whole round ago has had its own.
fn allow_a_resend(site: &mut Site) {
    let ledger = &mut site.ledger;
    let first = ledger.backlogs.iter().nth_back(1).unwrap_or(&0);
    ledger.unacknowledged.push(*first..ledger.published);
}

/// Loses one burst, of which one member has had nothing.
async fn fail_over(site: &mut Site, victim: usize) {
    let began = Instant::now();
    let primary = site.postgres.as_ref().unwrap();
    let replica = Replica::of(primary).await;
    replica.fall_behind(primary).await;
    let rewinds_before = site.world.rewinds().await.len();
    let failing = site.members[site.pick_member(victim)].subscriber.clone();
    failing.answer(503);
    site.burst().await;
    site.ledger.wait_until_all_is_stored(&site.world).await;

    let primary = site.postgres.as_mut().unwrap();
    replica.take_over_from(primary);
    let port = primary.port;
    site.world.database.as_mut().unwrap().port = port;
    for link in site.links() {
        link.point_at(port);
    }
    site.ledger.read_from_the_start_again();
    allow_a_resend(site);
    site.burst().await;
    // A node that was slow to follow the log has seen nothing that is lost, and records nothing.
    until("the rewind is recorded", async || {
        site.world.rewinds().await.len() > rewinds_before
    })
    .await;
    for node in &site.nodes {
        site.world.is_ready(node.port).await;
    }
    failing.answer(200);
    // Copying and promoting block the test's thread, so its callbacks hang meanwhile.
    let timeouts = began.elapsed().div_duration_f64(CALLBACK_TIMEOUT) as usize;
    site.ledger.excuses.push(Excuse {
        subscriber: None,
        window: began - CURSOR_LAG..=Instant::now() + CURSOR_LAG,
        after: 0,
        times: 1 + timeouts,
    });
}

/// Sees to it that the sleeper has lost events to a trim, and wakes it. A last burst then gives
/// every gap a delivery to be told with.
pub async fn finish(site: &mut Site) {
    site.ledger.wait_until_all_is_stored(&site.world).await;
    let each_topic_has_one = site.ledger.positions_of(TOPICS)[0];
    let first_events = format!("hub_segments WHERE after_position < {each_topic_has_one}");
    until("the first events are trimmed", async || {
        if site.world.count(&first_events).await == 0 {
            return true;
        }
        chores::trim(site).await;
        false
    })
    .await;
    // A node that had read those events before the trim would still deliver them.
    for victim in 0..site.nodes.len() {
        let fault = Fault::NodeStopped;
        strike_and_repair(site, &[Blow { fault, victim }], Duration::ZERO).await;
    }
    let resume = format!("{}/resume", site.sleeper().path);
    until("the sleeper is resumed", async || {
        site.world.ops(Method::POST, &resume, None).await.status < 300
    })
    .await;
    site.burst().await;
    site.ledger.wait_until_all_is_stored(&site.world).await;
}
