//! Who could subscribe to one of a publisher's topics.

use super::finding::Finding;
use crate::access::{Condition, Party, Use, Verdict, decide};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::publisher::admission::{Offering, ask_as_stranger};
use crate::settings::Settings;

const SUBJECT: &str = "access";
const CLOSE_OR_PUBLISH: &str = "Set HUB_SUBSCRIBE_TOKEN and give out keys, or list what anyone may \
    read in HUB_PUBLIC_TOPICS.";

pub async fn examine(settings: &Settings, client: &PublisherClient, topic: &TopicKey) -> Finding {
    let publisher = &client.publisher;
    let open = || {
        Finding::ok(
            SUBJECT,
            "anyone can subscribe to that topic, without a token",
        )
    };
    let url = match decide(settings, Party::Stranger, Use::Read, topic) {
        Ok(Verdict::If(Condition::Offered(url))) => url,
        Ok(_) => return open(),
        Err(_) => return Finding::ok(SUBJECT, "that topic needs a key or the subscribe token"),
    };
    let asked = settings.key_of(&url).unwrap_or_else(|_| topic.clone());
    let detail = match ask_as_stranger(client, &settings.hub_url, &asked, &url).await {
        Offering::NamesHub => return open(),
        Offering::Serves | Offering::Fails(_) if !publisher.has_login() => return open(),
        Offering::Serves | Offering::Fails(_) => {
            "the hub reads the publisher with a login, so only keys can subscribe".to_owned()
        }
        Offering::Refuses => {
            "the publisher refuses strangers that topic, so only keys can subscribe to it"
                .to_owned()
        }
        Offering::OutOfReach if !publisher.is_sensorthings && !publisher.has_login() => {
            return open();
        }
        Offering::OutOfReach | Offering::Silent(_) | Offering::Unavailable(_) => format!(
            "the hub cannot find out at {} what strangers may read, so only keys can subscribe",
            publisher.root
        ),
    };
    Finding::warning(SUBJECT, detail, CLOSE_OR_PUBLISH)
}
