//! Asks a publisher, as a stranger, whether strangers may have a topic.
//!
//! This is for a hub without a token. It reads from the publisher what a stranger may not be able to:
//! with a login, or at an inner address that no gateway guards.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::members::{Evidence, RECENT};
use super::offering::{Offering, ask_as_stranger};
use crate::access::{Condition, Offer, Party, Refusal, Use, Verdict, Withheld, decide};
use crate::core::Core;
use crate::model::sensorthings::Version;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::Purpose;
use crate::outbound::{PublisherClient, status_text};
use crate::settings::{Publisher, PublisherId};
use crate::store;

/// The more answers there are, the longer each lasts, so that renewing them stays a light load.
const LIFETIME_PER_OFFER: Duration = Duration::from_millis(200);
const LONGEST_LIFETIME: Duration = Duration::from_secs(600);

/// Why strangers may have a topic.
#[derive(PartialEq, Eq)]
enum Openness {
    Served,
    /// There is nothing to keep from them yet. That can end with its first event.
    Missing,
}

pub async fn confirm(
    core: &Core,
    topic: &TopicKey,
    url: &Arc<str>,
    evidence: Evidence,
) -> Result<(), Withheld> {
    if let Some(known) = known(core, url, evidence) {
        return known;
    }
    let _turn = core.answers.offers.turns(evidence.asker()).acquire().await;
    if let Some(known) = known(core, url, evidence) {
        return known;
    }
    let publisher = core.settings.publishers.behind(topic);
    Box::pin(ask(core, publisher.ok_or(Refusal::NotPublic)?.id, url)).await
}

fn lifetime(core: &Core, offers: usize) -> Duration {
    let least = core.settings.publishers.recheck_every() * 2;
    let spread = LIFETIME_PER_OFFER * offers.try_into().unwrap_or(u32::MAX);
    spread.clamp(least, LONGEST_LIFETIME)
}

fn known(core: &Core, url: &str, evidence: Evidence) -> Option<Result<(), Withheld>> {
    let offers = &core.answers.offers;
    let mut served = offers.served.lock();
    let mut good_for = lifetime(core, served.len());
    if let Evidence::Recent = evidence {
        good_for = good_for.min(RECENT);
    }
    if let Some(offer) = served
        .get_mut(url)
        .filter(|it| it.asked_at.elapsed() < good_for)
    {
        offer.is_used |= matches!(evidence, Evidence::After(_));
        return Some(Ok(()));
    }
    let withheld = offers.withheld.lock();
    let (at, reason) = withheld.get(url)?;
    (at.elapsed() < RECENT).then(|| Err(reason.clone()))
}

async fn ask(core: &Core, publisher: PublisherId, url: &Arc<str>) -> Result<(), Withheld> {
    let offers = &core.answers.offers;
    let asked_at = Instant::now();
    let reason = match judge(core, core.client(publisher), url).await {
        Ok(Openness::Missing) => {
            offers.served.lock().remove(url);
            return Ok(());
        }
        Ok(Openness::Served) => {
            let offer = Offer {
                publisher,
                asked_at,
                is_used: false,
            };
            offers.served.lock().insert(Arc::clone(url), offer);
            return Ok(());
        }
        Err(reason) => reason,
    };
    if let Withheld::Refused(_) = reason {
        offers.served.lock().remove(url);
    }
    let withheld = (Instant::now(), reason.clone());
    offers.withheld.lock().insert(Arc::clone(url), withheld);
    Err(reason)
}

async fn judge(
    core: &Core,
    client: &PublisherClient,
    url: &Arc<str>,
) -> Result<Openness, Withheld> {
    let publisher = &client.publisher;
    let mut offering = offering_of(core, client, url).await?;
    if publisher.has_login() && matches!(offering, Offering::Fails(_) | Offering::Silent(_)) {
        // That is a refusal only from a server that is up, such as one that wants a certificate.
        if !is_up(client).await {
            return Err(Withheld::Unanswered("the publisher is not up".to_owned()));
        }
        offering = offering_of(core, client, url).await?;
    }
    match offering {
        Offering::NamesHub => Ok(Openness::Served),
        Offering::Unavailable(status) => Err(Withheld::Unanswered(format!(
            "the publisher answered {}",
            status_text(status)
        ))),
        Offering::Silent(reason) if publisher.tls.identity.is_none() => {
            Err(Withheld::Unanswered(reason))
        }
        // The root of a bare broker only names its topics, and will never answer.
        Offering::OutOfReach if publisher.has_login() && publisher.is_sensorthings => Err(
            Withheld::Unanswered("the publisher cannot be reached".to_owned()),
        ),
        _ if publisher.has_login() => Err(Refusal::ReadWithLogin.into()),
        Offering::Refuses => Err(Refusal::RootRefusesStrangers.into()),
        Offering::OutOfReach if publisher.is_sensorthings => Err(Withheld::Unanswered(
            "the hub cannot reach the publisher's public root to see what strangers may read there; \
             its operator can list that in HUB_PUBLIC_TOPICS"
                .to_owned(),
        )),
        Offering::Fails(StatusCode::NOT_FOUND) if publisher.is_sensorthings => Ok(Openness::Missing),
        _ => Ok(Openness::Served),
    }
}

/// At the public root. If that is out of reach, a hub with a login asks at its own address for it.
async fn offering_of(
    core: &Core,
    client: &PublisherClient,
    url: &Arc<str>,
) -> Result<Offering, Withheld> {
    let publisher = &client.publisher;
    let out_of_reach = &core.answers.offers.out_of_reach;
    let guarded_roots = core.store.guarded_roots();
    if publisher.http_root == publisher.public_root && publisher.has_login() {
        return ask_in_turn(core, client, url, url).await;
    }
    if !out_of_reach.lock().contains_key(&publisher.id) {
        match ask_in_turn(core, client, url, url).await? {
            Offering::OutOfReach => {
                let earlier = out_of_reach.lock().insert(publisher.id, Arc::clone(url));
                if earlier.is_none() && publisher.is_sensorthings {
                    tracing::warn!(
                        "the hub cannot reach {} to see what strangers may read there, so the events of \
                         subscribers without a token wait; list it in HUB_PUBLIC_TOPICS if it is open to all",
                        publisher.public_root
                    );
                }
            }
            Offering::Refuses => return note_refusal(core, publisher).await,
            offering => return Ok(offering),
        };
    }
    // An outage of a gateway must not open what it guards.
    if guarded_roots
        .has(&publisher.root)
        .await
        .map_err(without_store)?
    {
        let reason = "the publisher's public root does not answer";
        return Err(Withheld::Unanswered(reason.to_owned()));
    }
    match client.locate(url).filter(|_| publisher.has_login()) {
        Some(inner_url) => ask_in_turn(core, client, &inner_url, url).await,
        None => Ok(Offering::OutOfReach),
    }
}

/// So that the root stays closed while it is out of reach.
async fn note_refusal(core: &Core, publisher: &Publisher) -> Result<Offering, Withheld> {
    let noted = core.store.guarded_roots().add(&publisher.root).await;
    noted.map_err(without_store)?;
    Ok(Offering::Refuses)
}

fn without_store(_: store::StoreError) -> Withheld {
    Withheld::Unanswered("its store is unavailable".to_owned())
}

/// `public_url` is `url` under the publisher's public root.
async fn ask_in_turn(
    core: &Core,
    client: &PublisherClient,
    url: &str,
    public_url: &str,
) -> Result<Offering, Withheld> {
    let topic = core
        .settings
        .key_of(public_url)
        .map_err(|_| Refusal::NotPublic)?;
    let hub_url = core.settings.hub_url.clone();
    let (url, asked_topic) = (url.to_owned(), topic.clone());
    let ask =
        move |client| async move { ask_as_stranger(&client, &hub_url, &asked_topic, &url).await };
    let asked = core
        .api(client, Purpose::Begin)
        .for_topic(&topic, ask)
        .await;
    asked.map_err(|error| Withheld::Unanswered(error.to_string()))
}

async fn is_up(client: &PublisherClient) -> bool {
    if !client.publisher.is_sensorthings {
        return true;
    }
    for version in Version::ALL {
        let url = format!("{}/{}", client.publisher.http_root, version.as_str());
        match client.fetch(Method::GET, &url, 0).await {
            Ok(reply) if reply.status.is_success() => return true,
            Ok(_) => {}
            Err(_) => break,
        }
    }
    false
}

/// Whether a publisher keeps anything from the strangers of an open hub.
pub async fn is_guarded(core: &Core, publisher: &Publisher) -> store::Result<bool> {
    if publisher.has_login() {
        return Ok(true);
    }
    let observations = publisher.root.join("v1.1/Observations");
    if let Ok(Verdict::If(Condition::Offered(url))) =
        decide(&core.settings, Party::Stranger, Use::Read, &observations)
    {
        match confirm(core, &observations, &url, Evidence::Recent).await {
            Ok(()) => return Ok(false),
            Err(Withheld::Refused(_)) => return Ok(true),
            Err(Withheld::Unanswered(_) | Withheld::Undecidable(_)) => {}
        }
    }
    core.store.guarded_roots().has(&publisher.root).await
}

/// Renews the answers that are in use before they run out, so that no event waits for that, and tries
/// the roots that were out of reach. It never returns.
pub async fn keep_offers_fresh(core: &Core) {
    let offers = &core.answers.offers;
    loop {
        sleep(core.settings.publishers.recheck_every() / 3).await;
        let out_of_reach = offers.out_of_reach.lock().clone();
        for (publisher, url) in out_of_reach {
            let offering = ask_in_turn(core, core.client(publisher), &url, &url).await;
            if !matches!(offering, Ok(Offering::OutOfReach)) {
                offers.out_of_reach.lock().remove(&publisher);
            }
        }
        offers
            .withheld
            .lock()
            .retain(|_, (at, _)| at.elapsed() < RECENT);
        for (publisher, url) in due_for_renewal(core) {
            let _ = ask(core, publisher, &url).await;
        }
    }
}

/// It also drops those that have run out.
fn due_for_renewal(core: &Core) -> Vec<(PublisherId, Arc<str>)> {
    let mut served = core.answers.offers.served.lock();
    let lifetime = lifetime(core, served.len());
    served.retain(|_, offer| offer.asked_at.elapsed() < lifetime);
    let due = served
        .iter()
        .filter(|(_, it)| it.is_used && it.asked_at.elapsed() > lifetime / 2);
    due.map(|(url, offer)| (offer.publisher, Arc::clone(url)))
        .collect()
}
