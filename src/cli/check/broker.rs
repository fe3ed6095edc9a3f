//! Whether the hub can connect to a broker, and subscribe there.

use super::finding::Finding;
use crate::cli::explore::connect;
use crate::model::certificate::CertificateProblem;
use crate::outbound::PublisherClient;
use crate::publisher::mqtt::LinkError;
use crate::settings::Broker;

/// `advertised` are the brokers that the publisher's landing page names.
pub async fn examine(
    client: &PublisherClient,
    broker: &Broker,
    topic: Option<&str>,
    advertised: &[String],
) -> Finding {
    let name = format!("{} ({})", broker.address, client.publisher.name);
    let examined = async {
        let mut link = connect(client, broker).await?;
        let mut detail = format!("{name} speaks {}", link.protocol());
        if let Some(topic) = topic {
            if let Some(reason) = link.try_topic(topic).await? {
                let remedy =
                    "Let the hub's user read the publisher's topics in the broker's access rules.";
                return Ok(Finding::failed(
                    "broker",
                    format!("{name} refuses {topic}: {reason}"),
                    remedy,
                ));
            }
            detail += &format!(", and grants {topic}");
        }
        Ok(Finding::ok("broker", detail))
    };
    examined.await.unwrap_or_else(|error: LinkError| {
        let mut detail = format!("{name}: {error}");
        if !advertised.is_empty() {
            detail += &format!(
                "; the publisher's landing page names {}",
                advertised.join(" and ")
            );
        }
        Finding::failed("broker", detail, remedy(&error))
    })
}

fn remedy(error: &LinkError) -> &'static str {
    match error {
        LinkError::Refused(reason) if reason.is_about_credentials() => {
            "Check STA_MQTT_USER and STA_MQTT_PASSWORD, or the publisher's mqtt_user and mqtt_password."
        }
        LinkError::Refused(_) | LinkError::OlderVersion => {
            "Look at the broker's log, and check STA_MQTT_VERSION and STA_MQTT_CLIENT_ID."
        }
        LinkError::Unreachable(cause) if CertificateProblem::behind(cause).is_some() => {
            "Change the broker's certificate as that says. STA_CA_FILE makes the hub trust an issuer."
        }
        _ => {
            "See that the broker is running; check the scheme, host and port in STA_MQTT_URL or the \
             publisher's mqtt_url."
        }
    }
}
