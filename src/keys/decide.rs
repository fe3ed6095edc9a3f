//! Who may read or publish which topic. Every way in and out of the hub comes through [`decide`].

use super::prefix::{Cover, cover};
use super::relations::{self, Overreach, Relations};
use crate::model::feed::{Feed, Stream, StreamKind};
use crate::model::key::{Key, Scope};
use crate::model::sensorthings::{Path, Segment, Version};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::{Publisher, Settings};

#[derive(Clone, Copy)]
pub enum Party<'k> {
    /// It has one of the three tokens, or the hub is open.
    Unlimited,
    /// It has no token, and the hub has public topics.
    Public,
    Key(&'k Key),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Publish,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    /// If the publisher says that this is one of the key's Datastreams.
    IfGranted(Version, Stream),
    /// It gets this feed in place of the one that it asked for.
    Narrowed(TopicKey),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this topic is not public; send a key as a bearer token or as hub.token")]
    NotPublic,
    #[error("the key has been revoked")]
    Revoked,
    #[error("the key's token has been rotated")]
    Rotated,
    #[error("the hub needs a token that this subscription did not come with; subscribe again")]
    OtherToken,
    #[error("the key expired at {0}")]
    Expired(Timestamp),
    #[error("the key does not have the scope {0}")]
    LacksScope(Scope),
    #[error("the key has no grant for this topic")]
    NotGranted,
    #[error(
        "the key has only some Datastreams; it can have Datastreams(…)/Observations of each, or a \
         feed"
    )]
    NotOneDatastream,
    #[error("{0} is not among the key's Datastreams")]
    OtherDatastream(Stream),
    #[error("the topic could reach beyond what is granted: {0}")]
    Overreach(#[from] Overreach),
    #[error("the key has been narrowed; ask again to get what it still covers")]
    Narrowed,
    #[error("the publisher does not accept the key's credentials")]
    LoginRefused,
    #[error("the subscription of this topic and callback belongs to someone else")]
    NotOwner,
}

/// For a custom event, `topic` is its source.
pub fn decide(
    settings: &Settings,
    party: Party<'_>,
    wanted: Use,
    topic: &TopicKey,
) -> Result<Verdict, Refusal> {
    let key = match party {
        Party::Unlimited => return Ok(Verdict::Allowed),
        Party::Public => None,
        Party::Key(key) => Some(key),
    };
    if let Some(key) = key {
        if let Some(end) = key
            .definition
            .expires_at
            .filter(|end| *end <= Timestamp::now())
        {
            return Err(Refusal::Expired(end));
        }
        if let Some(verdict) = of_own_feed(settings, key, topic) {
            return verdict;
        }
        if !key.is_limited() {
            return Ok(Verdict::Allowed);
        }
    }

    let granted = key.and_then(|key| key.definition.topics.as_ref());
    let granted = granted.map_or(&[][..], |grant| &grant.prefixes);
    let public = match wanted {
        Use::Read => &settings.public_prefixes[..],
        Use::Publish => &[],
    };
    let mut refusal = key.map_or(Refusal::NotPublic, |_| Refusal::NotGranted);
    for prefix in granted.iter().chain(public) {
        match cover(settings, prefix, topic) {
            Cover::Whole => return Ok(Verdict::Allowed),
            Cover::Exceeded(overreach) if key.is_some() => refusal = overreach.into(),
            Cover::Exceeded(_) | Cover::None => {}
        }
    }

    if let Some(key) = key
        && let Some(grant) = &key.definition.datastreams
        && let Some(publisher) = settings.publishers.behind(topic)
        && publisher.root.as_str() == grant.publisher
    {
        return by_datastreams(key, publisher, topic);
    }
    Err(refusal)
}

/// `None` unless the topic is a feed that has been narrowed for this key.
fn of_own_feed(
    settings: &Settings,
    key: &Key,
    topic: &TopicKey,
) -> Option<Result<Verdict, Refusal>> {
    let (_, feed) = settings.publishers.of_feed(topic)?;
    let viewer = feed.viewer.filter(|viewer| viewer.key == key.id)?;
    if viewer != key.viewer() {
        return Some(Err(Refusal::Narrowed));
    }
    Some(Ok(Verdict::Allowed))
}

fn by_datastreams(key: &Key, publisher: &Publisher, topic: &TopicKey) -> Result<Verdict, Refusal> {
    if let Some(mut feed) = Feed::of_key(&publisher.root, topic) {
        // The publisher evaluates the filter, and knows what a key's own account may see.
        if let Some(filter) = &feed.datastreams
            && key.login.is_none()
        {
            relations::check_datastream_filter(filter)?;
        }
        feed.viewer = Some(key.viewer());
        return Ok(Verdict::Narrowed(feed.key(&publisher.root)));
    }

    let path = Path::of(&publisher.root, topic).ok_or(Refusal::NotOneDatastream)?;
    let stream = one_datastream(&path).ok_or(Refusal::NotOneDatastream)?;
    // Such a topic is read with the hub's account, which may see more of the metadata.
    let allowed = match key.login {
        Some(_) => Relations::OnlyDatastream,
        None => Relations::Describing,
    };
    relations::check_options(topic, allowed)?;
    Ok(Verdict::IfGranted(path.version, stream))
}

/// Of a path to a Datastream, or to its Observations.
fn one_datastream(path: &Path) -> Option<Stream> {
    let parent = match path.segments.as_slice() {
        [parent] => parent,
        [parent, _] if path.is_observations() => parent,
        _ => return None,
    };
    let Segment { name, id } = parent;
    Some(Stream {
        kind: StreamKind::ALL.into_iter().find(|it| it.set() == name)?,
        id: id.clone()?,
    })
}
