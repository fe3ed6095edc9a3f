//! What the lists for people have in common.

use crate::model::topic::FEED_PREFIX;
use crate::sensorthings::feed::Feed;

/// Which rows of a list to return: at most `limit`, starting past the row with this id.
#[derive(Clone, Copy, Debug)]
pub struct Paging {
    pub past: Option<i64>,
    pub limit: usize,
}

impl Paging {
    /// For a list of rising ids.
    pub(super) fn above(self) -> i64 {
        self.past.unwrap_or(i64::MIN)
    }

    /// For a list of falling ids.
    pub(super) fn below(self) -> i64 {
        self.past.unwrap_or(i64::MAX)
    }
}

/// A pattern for `LIKE … ESCAPE '!'` that finds text containing `search`, in which `%` and `_` are
/// text too.
pub(super) fn containing(search: Option<&str>) -> String {
    format!("%{}%", as_text(search.unwrap_or_default().trim()))
}

/// The same for the keys of the feeds that have these words, in their order.
pub(super) fn feed_with_words(search: Option<&str>) -> String {
    let words: Vec<_> = Feed::words_in_key(search.unwrap_or_default())
        .map(|it| as_text(&it))
        .collect();
    format!("{}%{}%", as_text(FEED_PREFIX), words.join("%"))
}

fn as_text(text: &str) -> String {
    let text = text.replace('\0', " ").replace('!', "!!");
    text.replace('%', "!%").replace('_', "!_")
}
