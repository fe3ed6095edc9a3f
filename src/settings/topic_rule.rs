//! `[[topics]]`: settings for some topics only.

use super::error::SettingsError;
use super::pace::PaceOverrides;
use super::parse;
use super::publisher::Content;
use super::raw::RawSettings;
use crate::model::topic::{Root, TopicError, TopicKey, TopicKind};

/// One `[[topics]]` table: settings for the topics whose URLs start with a prefix.
///
/// What a rule leaves unset comes from a rule with a shorter prefix.
#[derive(Clone, Debug)]
pub struct TopicRule {
    pub prefix: TopicKey,
    pub pace: PaceOverrides,
    /// Whether its events outlast retention.
    pub archive: Option<bool>,
    /// What the webhook subscribers of a hosted topic get.
    pub content: Option<Content>,
}

impl TopicRule {
    /// Every rule, the longest prefix first.
    pub(super) fn read_all(
        raw: &RawSettings,
        hosted_root: &Root,
    ) -> Result<Vec<Self>, SettingsError> {
        let mut rules = Vec::new();
        for table in raw.tables("TOPICS")? {
            rules.push(Self::read(table, hosted_root)?);
        }
        rules.sort_by_key(|rule| std::cmp::Reverse(rule.prefix.as_str().len()));
        Ok(rules)
    }

    fn read(table: &RawSettings, hosted_root: &Root) -> Result<Self, SettingsError> {
        let prefix = table.optional("PREFIX", |text| parse_prefix(text, hosted_root))?;
        let pace = PaceOverrides::read(table, "")?;
        let archive = table.optional("ARCHIVE", parse::flag)?;
        let content = table.optional("CONTENT", str::parse)?;
        // This comes first, so that a misspelled `prefix` is reported as that and not as missing.
        table.reject_unknown_keys()?;
        let Some(prefix) = prefix else {
            return Err(table.missing("PREFIX"));
        };
        Ok(Self {
            prefix,
            pace,
            archive,
            content,
        })
    }

    /// A hosted prefix counts by whole segments, as a subscription to it does.
    pub fn covers(&self, topic: &TopicKey) -> bool {
        let prefix = self.prefix.as_str();
        match topic.kind() {
            TopicKind::Hosted => topic.with_ancestors().any(|key| key == prefix),
            TopicKind::Feed => false,
            TopicKind::Publisher => topic.as_str().starts_with(prefix),
        }
    }
}

/// A URL, or for hosted topics only its path, such as `/topics/db`.
fn parse_prefix(text: &str, hosted_root: &Root) -> Result<TopicKey, TopicError> {
    if let Some(path) = text.strip_prefix("/topics")
        && (path.is_empty() || path.starts_with('/'))
    {
        return TopicKey::hosted(path);
    }
    TopicKey::of_url(text)?.hosted_under(hosted_root)
}
