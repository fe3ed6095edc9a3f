//! A publisher whose public root changes.
//!
//! Topics, ledgers, feeds and grants are stored under its first root, and stay there. URLs are
//! translated on their way in and out. A publisher is the same if it has the same root as at the last
//! start, or else the same name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Publisher, Settings};
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::feed::Feed;

/// What the store remembers of one publisher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownPublisher {
    pub name: String,
    pub key_root: Root,
    /// The latest last.
    pub public_roots: Vec<Root>,
}

impl KnownPublisher {
    pub fn is_at(&self, publisher: &Publisher) -> bool {
        self.public_roots.last() == Some(&publisher.public_root)
    }
}

impl Settings {
    /// Finds its publishers among the known ones. Returns all that are known from now on.
    pub fn recognise_publishers(
        &mut self,
        mut unclaimed: Vec<KnownPublisher>,
    ) -> Vec<KnownPublisher> {
        let mut claim = |is_same: &dyn Fn(&KnownPublisher) -> bool| {
            Some(unclaimed.remove(unclaimed.iter().position(is_same)?))
        };
        let publishers = &mut self.publishers.0;
        let by_root: Vec<_> = publishers
            .iter()
            .map(|it| claim(&|known| known.is_at(it)))
            .collect();
        let by_name = |(known, it): (Option<_>, &Arc<Publisher>)| {
            known.or_else(|| claim(&|known| known.name == it.name))
        };
        let claimed: Vec<_> = by_root.into_iter().zip(&*publishers).map(by_name).collect();
        let taken: Vec<_> = claimed
            .iter()
            .flatten()
            .map(|it| it.key_root.clone())
            .collect();

        let mut all = Vec::new();
        for (publisher, known) in publishers.iter_mut().zip(claimed) {
            let publisher = Arc::make_mut(publisher);
            if let Some(known) = known {
                publisher.root = known.key_root;
                publisher.former_roots = known.public_roots;
                publisher
                    .former_roots
                    .retain(|root| *root != publisher.public_root);
            } else if taken.contains(&publisher.root) {
                // It has come to where another used to be.
                let apart = format!(
                    "http://{}.invalid",
                    publisher.root.join(&publisher.name).hash64().unsigned_abs()
                );
                publisher.root = apart.parse().expect("it is a URL");
            }
            unclaimed
                .retain(|known| known.key_root != publisher.root && known.name != publisher.name);
            all.push(KnownPublisher {
                name: publisher.name.clone(),
                key_root: publisher.root.clone(),
                public_roots: publisher
                    .former_roots
                    .iter()
                    .chain([&publisher.public_root])
                    .cloned()
                    .collect(),
            });
        }
        self.translate_prefixes();
        all.extend(unclaimed);
        all
    }

    /// They were read before the key roots were known.
    fn translate_prefixes(&mut self) {
        let prefixes = self
            .public_prefixes
            .iter()
            .flat_map(|it| self.stored_prefixes(it));
        self.public_prefixes = prefixes.collect();
        let rules = self.topic_rules.iter().flat_map(|rule| {
            let prefixes = self.stored_prefixes(&rule.prefix).into_iter();
            prefixes.map(|prefix| super::TopicRule {
                prefix,
                ..rule.clone()
            })
        });
        self.topic_rules = rules.collect();
    }

    /// What the keys start with of the topics whose URLs start with a prefix.
    pub(super) fn stored_prefixes(&self, prefix: &TopicKey) -> Vec<TopicKey> {
        let mut prefixes = Vec::new();
        for moved in self
            .publishers
            .iter()
            .filter(|it| it.root != it.public_root)
        {
            if let Some(rest) = prefix
                .as_str()
                .strip_prefix(&Feed::key_prefix(&moved.public_root))
            {
                return vec![TopicKey::from_stored(
                    &(Feed::key_prefix(&moved.root) + rest),
                )];
            }
            let above = format!("{}/", prefix.as_str().trim_end_matches('/'));
            if !prefix.is_hosted() && moved.public_root.as_str().starts_with(&above) {
                prefixes.push(TopicKey::from_stored(moved.root.as_str()));
            }
        }
        prefixes.push(self.stored_key(prefix.clone()));
        prefixes
    }

    /// Under the longest root above it. A present one comes before a former one.
    pub(super) fn stored_key(&self, key: TopicKey) -> TopicKey {
        let roots = self
            .publishers
            .iter()
            .flat_map(|it| it.public_roots().map(move |root| (it, root)));
        let above = roots.filter(|(_, root)| root.below(&key).is_some());
        let closest =
            above.max_by_key(|(it, root)| (root.as_str().len(), **root == it.public_root));
        closest
            .and_then(|(it, root)| root.transplant(&key, &it.root))
            .unwrap_or(key)
    }
}
