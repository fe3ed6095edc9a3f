//! What a feed's URL asks for, and its one spelling.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::form_urlencoded;

use super::spelling::tidy_rql;
use crate::model::key::{KeyId, Viewer};
use crate::model::time::parse_duration;
use crate::model::topic::{FEED_PREFIX, Root, TopicKey};
use crate::sensorthings::odata::{self, Expression};

const OPTIONS: [&str; 10] = [
    "datastreams",
    "when",
    "edge",
    "every",
    "silent",
    "alarm",
    "clear",
    "for",
    "max_age",
    "granted",
];
const USUAL_MAX_AGE: Duration = Duration::from_secs(86_400);
/// Ends the key of a feed that is narrowed. No URL has it, and no value, since `&` is escaped.
const VIEWER_MARK: &str = "&key=";
const SHORTEST: Duration = Duration::from_secs(1);
/// A value that is held back has to outlast retention.
const LONGEST_EVERY: Duration = Duration::from_secs(86_400);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'(')
    .remove(b')')
    .remove(b',')
    .remove(b'-')
    .remove(b'.')
    .remove(b'/')
    .remove(b':')
    .remove(b'_');

/// Each follows the name of the parameter that held the URL.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FeedError {
    #[error("has the unknown option {0:?}; a feed takes {all}", all = OPTIONS.join(", "))]
    UnknownOption(String),
    #[error("has the option {0} twice")]
    Repeated(&'static str),
    #[error("has a wrong {option}: {problem}")]
    Invalid {
        option: &'static str,
        problem: String,
    },
    #[error("needs when for edge=true, to say what is to turn true")]
    EdgeWithoutWhen,
    #[error("cannot have {0} together with edge or every, since it then carries no Observations")]
    NoticesWithOthers(&'static str),
    #[error("has {0}, which needs {1}")]
    Needs(&'static str, &'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Feed {
    /// An OData filter over the publisher's Datastreams, in the spelling of `odata::tidy`.
    pub datastreams: Option<String>,
    /// RQL over the event.
    pub when: Option<String>,
    pub edge: bool,
    pub every: Option<Duration>,
    pub silent: Option<Duration>,
    /// These two are RQL too.
    pub alarm: Option<String>,
    pub clear: Option<String>,
    /// The option `for`.
    pub hold: Option<Duration>,
    /// `None` for the usual one.
    pub max_age: Option<Duration>,
    /// Whether a key may have it narrowed to the Things and Datastreams that its prefixes name.
    pub granted: bool,
    /// Set if it is narrowed to one key's Datastreams. It is no part of the URL.
    pub viewer: Option<Viewer>,
}

fn invalid(option: &'static str, problem: impl ToString) -> FeedError {
    let problem = problem.to_string();
    FeedError::Invalid { option, problem }
}

impl Feed {
    /// An option with an empty value counts as absent, as a form sends it so.
    pub fn parse(query: &str) -> Result<Self, FeedError> {
        let mut feed = Self::default();
        let mut seen = Vec::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let is_it = |option: &&str| option.eq_ignore_ascii_case(name.trim());
            let Some(option) = OPTIONS.into_iter().find(is_it) else {
                return Err(FeedError::UnknownOption(name.into_owned()));
            };
            if seen.contains(&option) {
                return Err(FeedError::Repeated(option));
            }
            seen.push(option);
            if !value.trim().is_empty() {
                feed.set(option, value.trim())?;
            }
        }
        feed.check()?;
        Ok(feed)
    }

    fn check(&self) -> Result<(), FeedError> {
        let has_alarm = self.raising().is_some();
        if self.has_notices() && (self.edge || self.every.is_some()) {
            let option = if self.alarm.is_some() {
                "alarm"
            } else {
                "silent"
            };
            Err(FeedError::NoticesWithOthers(option))
        } else if self.edge && self.when.is_none() {
            Err(FeedError::EdgeWithoutWhen)
        } else if self.clear.is_some() && !has_alarm {
            Err(FeedError::Needs("clear", "alarm or edge"))
        } else if self.hold.is_some() && !has_alarm {
            Err(FeedError::Needs("for", "alarm or edge"))
        } else if self.max_age.is_some() && !has_alarm && self.silent.is_none() {
            Err(FeedError::Needs("max_age", "alarm, edge or silent"))
        } else {
            Ok(())
        }
    }

    fn set(&mut self, option: &'static str, value: &str) -> Result<(), FeedError> {
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(invalid(option, "it must be UTF-8"));
        }
        // The parser of RQL has the better words for one that does not match.
        let rql = || Some(tidy_rql(value).unwrap_or_else(|| value.to_owned()));
        match option {
            "datastreams" => {
                let problem = || invalid(option, "its quotes or parentheses do not match");
                self.datastreams = Some(odata::tidy(value).ok_or_else(problem)?);
            }
            "when" => self.when = rql(),
            "alarm" => self.alarm = rql(),
            "clear" => self.clear = rql(),
            "for" if parse_duration(value) == Ok(Duration::ZERO) => {}
            "for" => self.hold = Some(duration(option, value, Duration::MAX)?),
            "max_age" => {
                let max_age = duration(option, value, Duration::MAX)?;
                self.max_age = (max_age != USUAL_MAX_AGE).then_some(max_age);
            }
            "edge" => self.edge = flag(option, value)?,
            "granted" => self.granted = flag(option, value)?,
            "every" => self.every = Some(duration(option, value, LONGEST_EVERY)?),
            _ => self.silent = Some(duration(option, value, Duration::MAX)?),
        }
        Ok(())
    }

    /// The same for all spellings of it. It is part of a stored key, so it must never change.
    pub fn query(&self) -> String {
        let millis = |time: Duration| match time.as_millis() {
            millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
            millis => format!("{millis}ms"),
        };
        let values = [
            self.datastreams.clone(),
            self.when.clone(),
            self.edge.then(|| "true".to_owned()),
            self.every.map(millis),
            self.silent.map(millis),
            self.alarm.clone(),
            self.clear.clone(),
            self.hold.map(millis),
            self.max_age.map(millis),
            self.granted.then(|| "true".to_owned()),
        ];
        let options = OPTIONS.iter().zip(values).filter_map(|(name, value)| {
            Some(format!("{name}={}", utf8_percent_encode(&value?, ESCAPED)))
        });
        options.collect::<Vec<_>>().join("&")
    }

    /// It goes by the publisher's root, so that it outlasts a new name and a new `HUB_URL`.
    pub fn key(&self, publisher: &Root) -> TopicKey {
        let mut key = format!("{}{}", Self::key_prefix(publisher), self.query());
        if let Some(viewer) = self.viewer {
            key.push_str(&format!("{VIEWER_MARK}{}.{}", viewer.key, viewer.epoch));
        }
        TopicKey::from_stored(&key)
    }

    /// What the keys of a publisher's feeds start with.
    pub fn key_prefix(publisher: &Root) -> String {
        format!("{FEED_PREFIX}{}?", publisher.as_str())
    }

    /// `None` unless it is the key of one of this publisher's feeds.
    pub fn of_key(publisher: &Root, key: &TopicKey) -> Option<Self> {
        let query = key.as_str().strip_prefix(&Self::key_prefix(publisher))?;
        let Some((query, viewer)) = query.split_once(VIEWER_MARK) else {
            return Self::parse(query).ok();
        };
        let (id, epoch) = viewer.split_once('.')?;
        let viewer = Viewer {
            key: KeyId(id.parse().ok()?),
            epoch: epoch.parse().ok()?,
        };
        Some(Self {
            viewer: Some(viewer),
            ..Self::parse(query).ok()?
        })
    }

    /// False if the key is certainly not that of a feed with a viewer.
    pub fn may_be_narrowed(key: &TopicKey) -> bool {
        key.as_str().contains(VIEWER_MARK)
    }

    pub fn filter(&self) -> Option<Expression> {
        self.datastreams.as_deref().map(Expression::of_tidy)
    }

    /// The feed that carries every Observation of the same Datastreams.
    pub fn of_all_observations(&self) -> Self {
        Self {
            datastreams: self.datastreams.clone(),
            viewer: self.viewer,
            ..Self::default()
        }
    }

    pub fn has_all_datastreams(&self) -> bool {
        self.datastreams.is_none() && self.viewer.is_none()
    }

    /// Whether it passes on each Observation by itself, and remembers nothing of earlier ones.
    pub fn is_plain(&self) -> bool {
        !self.edge && self.every.is_none() && !self.has_notices()
    }

    /// Whether it carries notices in place of Observations.
    pub fn has_notices(&self) -> bool {
        self.alarm.is_some() || self.silent.is_some()
    }

    /// What an Observation has to pass in order to count at all.
    pub fn filtering(&self) -> Option<&str> {
        self.when.as_deref().filter(|_| !self.edge)
    }

    /// What raises an alarm. With `edge`, only the raises are shown.
    pub fn raising(&self) -> Option<&str> {
        let of_edge = self.when.as_deref().filter(|_| self.edge);
        self.alarm.as_deref().or(of_edge)
    }

    pub fn max_age(&self) -> Duration {
        self.max_age.unwrap_or(USUAL_MAX_AGE)
    }
}

fn flag(option: &'static str, text: &str) -> Result<bool, FeedError> {
    let flag = text.to_lowercase().parse();
    flag.map_err(|_| invalid(option, "expected true or false"))
}

fn duration(option: &'static str, text: &str, longest: Duration) -> Result<Duration, FeedError> {
    let duration = parse_duration(text).map_err(|problem| invalid(option, problem))?;
    if duration < SHORTEST {
        return Err(invalid(option, "it must be at least 1s"));
    }
    if duration > longest {
        return Err(invalid(option, "it must be at most 1d"));
    }
    Ok(Duration::from_millis(duration.as_millis() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(text: &str) -> String {
        Feed::parse(text).unwrap().query()
    }

    #[test]
    fn spellings_of_one_question_are_one_feed() {
        let plain = query("datastreams=name eq 'a  b'&when=gt(result,3)&every=1m");
        for other in [
            "every=60&When=gt( result , 3 )&datastreams=(+name%20%20eq%0A'a++b'+)&edge=FALSE",
            "datastreams=name eq 'a  b'&when=gt(result,3)&every=60s&silent=",
        ] {
            assert_eq!(query(other), plain, "{other}");
        }
        assert_ne!(
            query("datastreams=name eq 'a b'&when=gt(result,3)&every=1m"),
            plain
        );
        assert_eq!(query(&plain), plain);
    }

    #[test]
    fn a_value_cannot_add_an_option() {
        let feed = Feed::parse("datastreams=name eq 'a%26edge=true%2B%25'").unwrap();
        let root = "http://a.example/sta".parse().unwrap();
        assert_eq!(Feed::of_key(&root, &feed.key(&root)), Some(feed));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("wen=gt(a,1)", "\"wen\""),
            ("when=a&when=b", "when twice"),
            ("edge=true", "needs when"),
            ("edge=1&when=a", "true or false"),
            ("every=0", "at least"),
            ("every=2d", "at most"),
            ("silent=1m&every=1m", "silent together"),
            ("datastreams=id eq 1) or (true", "parentheses"),
        ] {
            let message = Feed::parse(text).unwrap_err().to_string();
            assert!(message.contains(named), "{text}: {message}");
        }
    }
}
