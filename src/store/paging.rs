//! What the lists for people have in common.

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
