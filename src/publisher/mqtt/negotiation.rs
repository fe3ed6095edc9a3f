//! Which version of MQTT a connection uses.
//!
//! Falling back to 3.1.1 costs the window, the broker's reasons and SensorThings 2.0's kinds of
//! change, for as long as the connection lasts. Deletes would then pass for data. So the hub falls
//! back only from a broker that does not speak 5. Most of those say so. Others hang up, garble
//! their answer or give none, just as any broker may while it restarts. They are told apart by
//! failing on 5 both before and after they have answered on 3.1.1.

use std::time::Duration;

use super::link::{Identity, Link, LinkError};
use super::wire::Version;
use crate::outbound::PublisherClient;
use crate::settings::{Broker, MqttVersion};

const PAUSE_AFTER_HANG_UP: Duration = Duration::from_millis(100);

/// Unless the settings name a version, it uses MQTT 5 with every broker that speaks it.
pub async fn open_link(
    client: &PublisherClient,
    broker: &Broker,
    identity: Identity<'_>,
) -> Result<Link, LinkError> {
    let open = |version| Link::open(client, broker, version, identity);
    match broker.version {
        MqttVersion::V5 => return open(Version::V5).await,
        MqttVersion::V311 => return open(Version::V311).await,
        MqttVersion::Auto => {}
    }

    let mut outcome = open(Version::V5).await;
    if let Err(LinkError::Closed | LinkError::Io(_)) = outcome {
        tokio::time::sleep(PAUSE_AFTER_HANG_UP).await;
        outcome = open(Version::V5).await;
    }
    if is_unanswered(&outcome) {
        if !answers_3_1_1(client, broker).await {
            return outcome;
        }
        outcome = open(Version::V5).await;
    }
    if is_unanswered(&outcome) || refuses_version(&outcome) {
        return open(Version::V311).await;
    }
    outcome
}

/// Whether the socket opened, and no CONNACK came.
fn is_unanswered(outcome: &Result<Link, LinkError>) -> bool {
    use LinkError::{Closed, Io, Malformed, Silent};
    matches!(outcome, Err(Closed | Io(_) | Malformed(_) | Silent))
}

fn refuses_version(outcome: &Result<Link, LinkError>) -> bool {
    match outcome {
        Err(LinkError::Refused(reason)) => reason.is_about_version(),
        Err(LinkError::OlderVersion) => true,
        _ => false,
    }
}

/// Asks under another client id. The hub's own would create its session, and so hide that the
/// broker had lost it.
async fn answers_3_1_1(client: &PublisherClient, broker: &Broker) -> bool {
    let client_id = format!("websubprobe{:08x}", rand::random::<u32>());
    let identity = Identity {
        client_id: &client_id,
        persistent: false,
    };
    let outcome = Link::open(client, broker, Version::V311, identity).await;
    matches!(outcome, Ok(_) | Err(LinkError::Refused(_)))
}
