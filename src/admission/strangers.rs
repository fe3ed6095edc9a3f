//! Asks a publisher, as a stranger, whether strangers may have a topic.
//!
//! This is for a hub without a token. It reads from the publisher what a stranger may not be able to:
//! with a login, or at an inner address that no gateway guards.

use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep, timeout};

use super::members::{Evidence, RECENT};
use crate::core::Core;
use crate::keys::{Condition, Offer, Party, Refusal, Use, Verdict, Withheld, decide};
use crate::model::topic::{Root, TopicKey, split_origin};
use crate::outbound::links::Links;
use crate::outbound::{Account, Fetched, Priority, PublisherClient, status_text};
use crate::settings::{Discovery, Publisher, PublisherId};
use crate::store;

/// A firewall may drop what the hub sends to the public root.
const PUBLIC_ROOT_WITHIN: Duration = Duration::from_secs(3);
const OUT_OF_REACH_FOR: Duration = Duration::from_secs(30);
/// Readers go on by an answer for this long, unless a sample shows that the publisher has changed.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// What a publisher does for a stranger.
pub enum Offering {
    /// It serves the URL, and names this hub for it.
    NamesHub,
    Serves,
    Refuses,
    /// Its public root cannot be reached from here.
    OutOfReach,
    Unavailable(String),
}

pub async fn confirm(
    core: &Core,
    topic: &TopicKey,
    url: &Arc<str>,
    evidence: Evidence,
) -> Result<(), Withheld> {
    let publisher = core.settings.publishers.behind(topic);
    let publisher = publisher.ok_or(Refusal::NotPublic)?.id;
    let offer = offer_for(core, publisher, url, evidence);
    let ask = || Box::pin(judge(core, core.client(publisher), url));
    offer.answer.get_or_init(ask).await.clone()
}

fn offer_for(
    core: &Core,
    publisher: PublisherId,
    url: &Arc<str>,
    evidence: Evidence,
) -> Arc<Offer> {
    let is_good = |offer: &Offer, evidence| {
        let good_for = match (offer.answer.get(), evidence) {
            (None, _) | (Some(Ok(())), Evidence::After(_) | Evidence::Routine) => KEPT_FOR,
            _ => RECENT,
        };
        offer.asked_at.elapsed() < good_for
    };
    let mut offers = core.answers.offers.lock();
    if let Some(offer) = offers.get(url).filter(|it| is_good(it, evidence)) {
        return Arc::clone(offer);
    }
    if offers.len() == offers.capacity() {
        offers.retain(|_, offer| is_good(offer, Evidence::Routine));
    }
    if offers.len() >= core.settings.limits.topics {
        offers.clear();
    }
    let offer = Arc::new(Offer {
        publisher,
        asked_at: Instant::now(),
        sampled_at: Instant::now().into(),
        answer: tokio::sync::OnceCell::new(),
    });
    offers.insert(Arc::clone(url), Arc::clone(&offer));
    offer
}

async fn judge(core: &Core, client: &PublisherClient, url: &str) -> Result<(), Withheld> {
    let publisher = &client.publisher;
    let out_of_reach = core.answers.out_of_reach.lock().get(&publisher.id).copied();
    let offering = match out_of_reach.filter(|at| at.elapsed() < OUT_OF_REACH_FOR) {
        Some(_) => Offering::OutOfReach,
        None => {
            let offering = ask_as_stranger(client, &core.settings.hub_url, url).await;
            if matches!(offering, Offering::OutOfReach) {
                let mut out_of_reach = core.answers.out_of_reach.lock();
                out_of_reach.insert(publisher.id, Instant::now());
            }
            offering
        }
    };
    if publisher.has_login() {
        return judge_with_login(core, client, url, offering).await;
    }
    let without_store = |_| Withheld::Unanswered("its store is unavailable".to_owned());
    let guarded_roots = core.store.guarded_roots();
    match offering {
        Offering::NamesHub | Offering::Serves => Ok(()),
        Offering::Refuses => {
            let noted = guarded_roots.add(&publisher.root).await;
            noted.map_err(without_store)?;
            Err(Refusal::RootRefusesStrangers.into())
        }
        Offering::Unavailable(reason) => Err(Withheld::Unanswered(reason)),
        // An outage of its gateway must not open it.
        Offering::OutOfReach
            if guarded_roots
                .has(&publisher.root)
                .await
                .map_err(without_store)? =>
        {
            let reason = "the publisher's public root does not answer";
            Err(Withheld::Unanswered(reason.to_owned()))
        }
        Offering::OutOfReach => Ok(()),
    }
}

async fn judge_with_login(
    core: &Core,
    client: &PublisherClient,
    url: &str,
    mut offering: Offering,
) -> Result<(), Withheld> {
    if let Offering::OutOfReach = offering
        && let Some(inner_url) = client.locate(url)
    {
        offering = match fetch(client, &inner_url).await {
            Ok(reply) => offering_in(&reply, &core.settings.hub_url, &[url, &inner_url]),
            Err(reason) => Offering::Unavailable(reason),
        };
    }
    match offering {
        Offering::NamesHub => Ok(()),
        // The root of a bare broker only names its topics, and will never answer.
        Offering::Unavailable(reason) if client.publisher.discovery != Discovery::None => {
            Err(Withheld::Unanswered(reason))
        }
        _ => Err(Refusal::ReadWithLogin.into()),
    }
}

/// `url` lies below the publisher's public root.
pub async fn ask_as_stranger(client: &PublisherClient, hub_url: &Root, url: &str) -> Offering {
    let ask = async {
        let reply = fetch(client, url).await?;
        match moved_to(&reply, url) {
            Some(location) => fetch(client, location).await,
            None => Ok(reply),
        }
    };
    match timeout(PUBLIC_ROOT_WITHIN, ask).await {
        Ok(Ok(reply)) => offering_in(&reply, hub_url, &[url]),
        Ok(Err(_)) | Err(_) => Offering::OutOfReach,
    }
}

async fn fetch(client: &PublisherClient, url: &str) -> Result<Fetched, String> {
    let fetching = client.fetch_as(Account::Stranger, Priority::Ordinary, Method::GET, url, 0);
    let reply = fetching.await;
    reply.map_err(|error| format!("the publisher cannot be reached: {error}"))
}

/// `urls` are the spellings of what was asked for, the public one first.
fn offering_in(reply: &Fetched, hub_url: &Root, urls: &[&str]) -> Offering {
    let status = reply.status;
    if reply.is_transient_failure() {
        return Offering::Unavailable(format!("the publisher answered {}", status_text(status)));
    }
    let needs_login = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
    // A redirect is taken to lead to a page for signing in.
    if needs_login || status.is_redirection() {
        return Offering::Refuses;
    }
    let offer = Links::read(&reply.headers, urls[0]).check_offer(hub_url, urls);
    if status.is_success() && offer.is_ok() {
        return Offering::NamesHub;
    }
    Offering::Serves
}

/// Where a redirect leads that changes only the origin, as from http to https.
fn moved_to<'r>(reply: &'r Fetched, url: &str) -> Option<&'r str> {
    let location = reply.headers.get(LOCATION)?.to_str().ok()?;
    let has_same_target = split_origin(location)?.1 == split_origin(url)?.1;
    (reply.status.is_redirection() && has_same_target).then_some(location)
}

/// Whether a publisher's public root refuses strangers now, or has ever.
pub async fn has_refused_strangers(core: &Core, publisher: &Publisher) -> store::Result<bool> {
    let observations = publisher.root.join("v1.1/Observations");
    if let Ok(Verdict::If(Condition::Offered(url))) =
        decide(&core.settings, Party::Stranger, Use::Read, &observations)
    {
        // It notes a refusal in the store.
        let _ = confirm(core, &observations, &url, Evidence::Recent).await;
    }
    core.store.guarded_roots().has(&publisher.root).await
}

/// Asks each publisher again about one of its answers at a time. A refusal outdates them all. It
/// never returns.
pub async fn keep_sampling(core: &Core) {
    loop {
        sleep(core.settings.publishers.recheck_every()).await;
        for client in &core.publishers {
            let id = client.publisher.id;
            let Some(url) = next_sample(core, id) else {
                continue;
            };
            if let Err(Withheld::Refused(_)) = judge(core, client, &url).await {
                let mut offers = core.answers.offers.lock();
                offers.retain(|_, offer| offer.publisher != id);
            }
        }
    }
}

fn next_sample(core: &Core, publisher: PublisherId) -> Option<Arc<str>> {
    let offers = core.answers.offers.lock();
    let in_force = offers.iter().filter(|(_, offer)| {
        let is_served = matches!(offer.answer.get(), Some(Ok(())));
        offer.publisher == publisher && is_served && offer.asked_at.elapsed() < KEPT_FOR
    });
    let (url, offer) = in_force.min_by_key(|(_, offer)| *offer.sampled_at.lock())?;
    *offer.sampled_at.lock() = Instant::now();
    Some(Arc::clone(url))
}
