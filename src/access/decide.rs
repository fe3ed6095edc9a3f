//! Who may read or publish which topic. Every way in and out of the hub comes through [`decide`].

use std::sync::Arc;

use crate::model::key::{Key, Scope};
use crate::model::sensorthings::{Stream, StreamKind, Version};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::ApiRequest;
use crate::sensorthings::feed::Feed;
use crate::sensorthings::odata::{Options, Path, Resource, Segment};
use crate::sensorthings::reach::{self, NamedStreams, Overreach, Relations};
use crate::settings::{Cover, Publisher, Settings, covers_publisher, feeds_have_publisher};

#[derive(Clone, Copy)]
pub enum Party<'k> {
    /// It has one of the three tokens.
    Unlimited,
    /// It has neither a token nor a key.
    Stranger,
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
    If(Condition),
    /// It gets this feed in place of the one that it asked for.
    Narrowed(TopicKey),
}

/// What only the publisher can say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// This is one of the key's Datastreams.
    Granted(Version, Stream),
    /// The last entity of this path belongs to those before it.
    Linked(Resource),
    /// It offers this URL to strangers.
    Offered(Arc<str>),
    /// The settings have it again. Until then nothing can be decided.
    Configured,
}

impl Condition {
    /// For when it does not hold.
    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Granted(_, stream) => Refusal::OtherDatastream(stream.clone()),
            Self::Linked(link) => Refusal::Unlinked(link.below_version()),
            Self::Offered(_) => Refusal::NotPublic,
            Self::Configured => Refusal::NotGranted,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this topic is not public; send a key as a bearer token or as hub.token")]
    NotPublic,
    #[error(
        "the hub reads this topic with a login, so it needs a key or the subscribe token, unless \
         the operator lists it in HUB_PUBLIC_TOPICS"
    )]
    ReadWithLogin,
    #[error(
        "the publisher refuses strangers, so this topic needs a key or the subscribe token, unless \
         the operator lists it in HUB_PUBLIC_TOPICS"
    )]
    RootRefusesStrangers,
    #[error("the publisher has no {0}, so the topic lies outside what is granted")]
    Unlinked(String),
    #[error(
        "only this feed's events are granted, and the latest Observations need not be among them"
    )]
    OnlyThisFeed,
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
    #[error("the key has only some of this feed's sensors; add granted=true to get those")]
    OnlyGranted,
    #[error(
        "the key names more Things and Datastreams than one feed can ask the publisher for; its \
         operator can grant them with a filter"
    )]
    TooManyPrefixes,
    #[error("{0} is not among the key's Datastreams")]
    OtherDatastream(Stream),
    #[error("the topic could reach beyond what is granted: {0}")]
    Overreach(#[from] Overreach),
    #[error("the key has been narrowed; ask again to get what it still covers")]
    Narrowed,
    #[error("the key now has all of this feed, and not only a part; ask again to get that")]
    Outgrown,
    #[error("the publisher does not accept the key's credentials")]
    LoginRefused,
    #[error("the subscription of this topic and callback belongs to someone else")]
    NotOwner,
    #[error("this pull belongs to someone else")]
    OthersPull,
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
        Party::Stranger if settings.is_open() => return on_open_hub(settings, topic),
        Party::Stranger => None,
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

    let granted = key.map_or(&[][..], Key::prefixes);
    let public = match wanted {
        Use::Read => &settings.public_prefixes[..],
        Use::Publish => &[],
    };
    let mut refusal = key.map_or(Refusal::NotPublic, |_| Refusal::NotGranted);
    let mut link = None;
    for prefix in granted.iter().chain(public) {
        match settings.cover(prefix, topic) {
            Cover::Whole => return Ok(Verdict::Allowed),
            Cover::WhileLinked(resource) => link = Some(resource),
            Cover::Exceeded(overreach) if key.is_some() => refusal = overreach.into(),
            Cover::Exceeded(_) | Cover::None => {}
        }
    }
    if let Some(link) = link {
        return Ok(Verdict::If(Condition::Linked(link)));
    }

    let Some((key, publisher)) = key.zip(settings.publishers.behind(topic)) else {
        return Err(refusal);
    };
    let grant = key.definition.datastreams.as_ref();
    if grant.is_some_and(|it| it.publisher == publisher.root.as_str()) {
        return by_datastreams(key, publisher, topic);
    }
    if let Some(feed) = Feed::of_key(&publisher.root, topic)
        && !NamedStreams::of(key.prefixes_in_feeds(), &publisher.root).is_empty()
    {
        if !feed.granted {
            return Err(Refusal::OnlyGranted);
        }
        return narrowed(key, publisher, feed, Relations::Describing);
    }
    Err(refusal)
}

/// A stranger gets through the hub no more than the publisher would give it.
fn on_open_hub(settings: &Settings, topic: &TopicKey) -> Result<Verdict, Refusal> {
    let publisher = settings.publishers.behind(topic);
    let Some(publisher) = publisher.filter(|it| it.may_be_guarded()) else {
        return Ok(Verdict::Allowed);
    };
    let root = &publisher.public_root;
    let observations = Resource::set(Version::V1_1, "Observations");
    // Without a login only a gateway can refuse, which goes by the URL. So the answer can be short.
    let first_of = |resource, options: Options| {
        // The publisher might read its whole table for the first entity that passes a filter.
        let most = if options.filter.is_some() { 0 } else { 1 };
        let request = ApiRequest::new(resource, options.limited_to(most));
        format!("{root}/{request}")
    };
    let url = match Path::of(&publisher.root, topic) {
        // Its filter and its metadata reach beyond any topic that the publisher could offer.
        _ if topic.is_feed() && publisher.has_api_login() => return Err(Refusal::ReadWithLogin),
        _ if topic.is_feed() && publisher.has_login() && publisher.http_root != *root => {
            return Err(Refusal::ReadWithLogin);
        }
        _ if topic.is_feed() && publisher.has_login() => format!("{root}/{observations}"),
        _ if topic.is_feed() => first_of(observations, all_that_feeds_carry()),
        Some(path) if path.is_collection() && !publisher.has_login() => {
            first_of(path.resource, path.options)
        }
        _ => publisher.url_of(topic),
    };
    Ok(Verdict::If(Condition::Offered(url.into())))
}

/// A gateway that refuses any of it refuses feeds. The publisher itself need not understand it.
fn all_that_feeds_carry() -> Options {
    let with = |options: Options, relation| options.expanding(relation, Options::default());
    let thing = with(Options::default(), "Locations");
    let stream = |property| with(Options::default(), property).expanding("Thing", thing.clone());
    Options::default()
        .expanding("Datastream", stream("ObservedProperty"))
        .expanding("MultiDatastream", stream("ObservedProperties"))
}

/// `None` unless the topic is a feed that has been narrowed for this key.
fn of_own_feed(
    settings: &Settings,
    key: &Key,
    topic: &TopicKey,
) -> Option<Result<Verdict, Refusal>> {
    let (publisher, feed) = settings.publishers.of_feed(topic)?;
    let viewer = feed.viewer.filter(|viewer| viewer.key == key.id)?;
    if viewer != key.viewer() {
        return Some(Err(Refusal::Narrowed));
    }
    let has_feed = |prefix: &TopicKey| {
        (prefix.is_feed() || covers_publisher(prefix, &publisher.root))
            && matches!(settings.cover(prefix, topic), Cover::Whole)
    };
    // It would go on with less than the same request gets now.
    if key.prefixes().iter().any(has_feed) && !feeds_have_publisher(key, &publisher.root) {
        return Some(Err(Refusal::Outgrown));
    }
    Some(Ok(Verdict::Allowed))
}

fn by_datastreams(key: &Key, publisher: &Publisher, topic: &TopicKey) -> Result<Verdict, Refusal> {
    if let Some(feed) = Feed::of_key(&publisher.root, topic) {
        // The publisher knows what a key's own account may see, but not what a filter takes from that.
        let grant = key.definition.datastreams.as_ref();
        let allowed = match grant.and_then(|grant| grant.filter.as_ref()) {
            Some(_) => Relations::Describing,
            None => Relations::Any,
        };
        return narrowed(key, publisher, feed, allowed);
    }

    let path = Path::of(&publisher.root, topic).ok_or(Refusal::NotOneDatastream)?;
    let stream = one_datastream(&path).ok_or(Refusal::NotOneDatastream)?;
    // Such a topic is read with the hub's account, which may see more of the metadata.
    let allowed = match key.login {
        Some(_) => Relations::OnlyDatastream,
        None => Relations::Describing,
    };
    reach::check_options(&path.options, allowed)?;
    Ok(Verdict::If(Condition::Granted(path.version(), stream)))
}

fn narrowed(
    key: &Key,
    publisher: &Publisher,
    mut feed: Feed,
    allowed: Relations,
) -> Result<Verdict, Refusal> {
    if let Some(filter) = feed.filter() {
        reach::check_datastream_filter(&filter, allowed)?;
    }
    let named = || NamedStreams::of(key.prefixes_in_feeds(), &publisher.root);
    if feed.granted && !named().fit_in_a_request() {
        return Err(Refusal::TooManyPrefixes);
    }
    feed.viewer = Some(key.viewer());
    Ok(Verdict::Narrowed(feed.key(&publisher.root)))
}

/// Of a path to a Datastream, or to its Observations.
fn one_datastream(path: &Path) -> Option<Stream> {
    let parent = match path.segments() {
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
