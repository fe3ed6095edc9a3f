//! The search of the lists of subscriptions, requests and topics.
//!
//! It runs here, and not in the store, which can neither decode a URL nor, in SQLite, fold the case
//! of more than ASCII. The store also knows the parts of callbacks that a caller may not see, and
//! would confirm guesses at them by its result or by the time that it takes.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::model::subscription::SubscriptionId;
use crate::store::Paging;

/// The rows that are read from the store at once.
pub const FIRST_ROWS: Paging = Paging {
    past: None,
    limit: 2000,
};

/// Finds what has all of its words, in any order, case or escaping, and with or without accents.
pub struct Search {
    words: Vec<String>,
}

impl Search {
    /// `None` if nothing was typed.
    pub fn of(typed: Option<&str>) -> Option<Self> {
        let mut text = typed?.to_owned();
        if text.contains('=') {
            // It is a query, where that is a space.
            text = text.replace('+', " ");
        }
        let text = as_read(&text).replace(['"', '“', '”', '„'], " ");
        let words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
        (!words.is_empty()).then_some(Self { words })
    }

    pub fn subscription(&self) -> Option<SubscriptionId> {
        let [word] = self.words.as_slice() else {
            return None;
        };
        let number = word.trim_start_matches('#').parse();
        number.ok().map(SubscriptionId)
    }

    pub fn finds(&self, texts: &[&str]) -> bool {
        let text = as_read(&texts.join(" "));
        self.words.iter().all(|word| text.contains(word))
    }
}

/// A URL as a person would read it out. OData doubles an apostrophe, and a phone's keyboard curls it.
fn as_read(text: &str) -> String {
    let mut text = percent_decode_str(text).decode_utf8_lossy();
    if !text.is_ascii() {
        let bare = text.nfkd().filter(|it| !is_combining_mark(*it));
        text = String::from_iter(bare).replace('’', "'").into();
    }
    // Capitals have no ß, and one sigma.
    text.to_uppercase().replace("''", "'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feed_is_found_by_the_words_of_its_filter_however_they_are_typed() {
        let feed = "http://hub/feeds/default?datastreams=name%20eq%20%27O%27%27Brien%20%C3%9Cberlingen%20Stra%C3%9Fe%27";
        let finds = |typed| Search::of(Some(typed)).unwrap().finds(&[feed, "a pull"]);
        for typed in [
            "O'Brien",
            "o’brien",
            "'O''Brien",
            "überlingen PULL",
            "u\u{308}berlingen",
            "\"uberlingen STRASSE\"",
            "datastreams=name+eq+%27O",
            feed,
        ] {
            assert!(finds(typed), "{typed}");
        }
        for typed in ["O'Brian", "brien webhook", "%", "o_brien", "o++"] {
            assert!(!finds(typed), "{typed}");
        }
        assert!(Search::of(Some(" \t")).is_none());
    }
}
