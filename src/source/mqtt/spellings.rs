//! Topics that are one query in different spellings, and share one subscription at the broker.
//!
//! From 2.8 on, FROST normalises a topic's query, and keeps one subscription for each client and
//! normalised topic. A second spelling would silence the first, and one UNSUBSCRIBE would end both.
//! So a session subscribes to the first spelling only, gives its messages to all, and keeps it
//! until the last has gone. That is right for any SensorThings server, normalising or not.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::topic::TopicKey;
use crate::settings::Publisher;

/// Options that are nested deeper in `$expand` are compared as they are written.
const MAX_DEPTH: usize = 8;

#[derive(Clone)]
pub struct Group {
    /// The spelling that the broker has. It need not be among the topics any more.
    pub subscribed: TopicKey,
    pub topics: Vec<TopicKey>,
}

pub struct Spellings {
    publisher: Arc<Publisher>,
    by_normal_form: Mutex<HashMap<String, Group>>,
    /// Of the topics that were added, so that it is not worked out for each message.
    normal_forms: Mutex<HashMap<TopicKey, String>>,
}

impl Spellings {
    pub fn new(publisher: &Arc<Publisher>) -> Self {
        Self {
            publisher: Arc::clone(publisher),
            by_normal_form: Mutex::default(),
            normal_forms: Mutex::default(),
        }
    }

    pub fn add(&self, topic: &TopicKey) {
        let Some(normal_form) = self.normal_form(topic) else {
            return;
        };
        self.normal_forms
            .lock()
            .insert(topic.clone(), normal_form.clone());
        let mut groups = self.by_normal_form.lock();
        let group = groups.entry(normal_form).or_insert_with(|| Group {
            subscribed: topic.clone(),
            topics: Vec::new(),
        });
        if !group.topics.contains(topic) {
            group.topics.push(topic.clone());
        }
    }

    /// Returns the spelling to unsubscribe from, unless other topics need it.
    pub fn remove(&self, topic: &TopicKey) -> Option<TopicKey> {
        self.normal_forms.lock().remove(topic);
        let mut groups = self.by_normal_form.lock();
        if let Some(normal_form) = self.normal_form(topic)
            && let Some(group) = groups.get_mut(&normal_form)
        {
            group.topics.retain(|other| other != topic);
            if !group.topics.is_empty() {
                return None;
            }
            return groups.remove(&normal_form).map(|group| group.subscribed);
        }
        Some(topic.clone())
    }

    /// The group that has, or would have, this spelling.
    pub fn group_of(&self, topic: &TopicKey) -> Option<Group> {
        let known = self.normal_forms.lock().get(topic).cloned();
        let normal_form = known.or_else(|| self.normal_form(topic))?;
        self.by_normal_form.lock().get(&normal_form).cloned()
    }

    /// `None` unless it is a SensorThings topic with a query.
    fn normal_form(&self, topic: &TopicKey) -> Option<String> {
        let options = topic.options();
        if options.is_empty() {
            return None;
        }
        self.publisher.path_of(topic)?;
        let query = normal_options(options, 0);
        Some(format!("{}?{query}", topic.resource()))
    }
}

fn normal_options(options: Vec<(&str, &str)>, depth: usize) -> String {
    let mut written = Vec::new();
    for (name, value) in options {
        let name = name.trim().to_lowercase();
        let value = match name.as_str() {
            "$select" | "$expand" => normal_list(value, depth),
            "$filter" => normal_filter(value),
            _ => value.to_owned(),
        };
        written.push(format!("{name}={value}"));
    }
    written.sort();
    written.join("&")
}

/// For items such as `name` and `Datastreams($select=id;$top=1)`.
fn normal_list(list: &str, depth: usize) -> String {
    let mut items = Vec::new();
    for item in split(list, ',') {
        let item = item.trim();
        if depth < MAX_DEPTH
            && let Some((name, rest)) = item.split_once('(')
            && let Some(nested) = rest.strip_suffix(')')
        {
            let options = split(nested, ';').into_iter();
            let options = options.map(|option| option.split_once('=').unwrap_or((option, "")));
            let options = normal_options(options.collect(), depth + 1);
            items.push(format!("{name}({options})"));
        } else {
            items.push(item.to_owned());
        }
    }
    items.sort();
    items.join(",")
}

/// Without parentheses around the whole, and without spaces that separate nothing.
fn normal_filter(filter: &str) -> String {
    let mut filter = filter.trim();
    if let [only] = split(filter, ' ')[..]
        && let Some(inner) = only.strip_prefix('(').and_then(|it| it.strip_suffix(')'))
    {
        filter = inner.trim();
    }
    let mut normal = String::new();
    let mut in_quotes = false;
    for character in filter.chars() {
        if !in_quotes {
            if character == ' ' && normal.ends_with([' ', '(', ',']) {
                continue;
            }
            if matches!(character, ')' | ',') && normal.ends_with(' ') {
                normal.pop();
            }
        }
        in_quotes ^= character == '\'';
        normal.push(character);
    }
    normal
}

/// A separator inside quotes or parentheses does not count.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0_i32;
    let mut in_quotes = false;
    let separates = |character| {
        match character {
            '\'' => in_quotes = !in_quotes,
            '(' if !in_quotes => depth += 1,
            ')' if !in_quotes => depth -= 1,
            _ => {}
        }
        character == separator && depth == 0 && !in_quotes
    };
    text.split(separates).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(query: &str) -> String {
        let topic = TopicKey::from_stored(&format!("http://a.example/v1.1/Things?{query}"));
        normal_options(topic.options(), 0)
    }

    #[test]
    fn order_and_spacing_make_no_other_query() {
        for (one, other) in [
            ("$select=a&$filter=b gt 1", "$filter=b gt 1&$select=a"),
            ("$select=a,b", "$select=b, a"),
            ("$filter=( f(a , b)  eq 1 )", "$filter=f(a,b) eq 1"),
            (
                "$expand=A($top=1;$select=a,b),B",
                "$expand=B,A($select=b,a;$top=1)",
            ),
        ] {
            assert_eq!(normal(one), normal(other));
        }
    }

    #[test]
    fn what_can_change_the_answer_does() {
        for (one, other) in [
            ("$filter=a eq 'x  y'", "$filter=a eq 'x y'"),
            ("$filter=(a or b) and (c)", "$filter=a or b and c"),
            ("$expand=A($orderby=a,b)", "$expand=A($orderby=b,a)"),
            ("$expand=A($top=1),B", "$expand=A,B($top=1)"),
        ] {
            assert_ne!(normal(one), normal(other));
        }
    }
}
