//! Lists come a page at a time.

use crate::store::{Paging, StoreError};

/// Which part of a list is wanted.
#[derive(Clone, Copy)]
pub struct PageRequest {
    /// The `next` of the page before.
    pub after: Option<i64>,
    pub limit: usize,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<i64>,
    /// On all pages together, if that is known.
    pub total: Option<usize>,
}

impl<T> Listing<T> {
    pub(super) fn with_items<U>(self, items: Vec<U>) -> Listing<U> {
        Listing {
            items,
            next: self.next,
            total: self.total,
        }
    }

    /// `count` is run unless this page has all.
    pub(super) async fn counted(
        mut self,
        count: impl Future<Output = Result<usize, StoreError>>,
    ) -> Result<Self, StoreError> {
        if self.total.is_none() {
            self.total = Some(count.await?);
        }
        Ok(self)
    }
}

impl PageRequest {
    pub fn first(limit: usize) -> Self {
        Self { after: None, limit }
    }

    /// Asks for one row more than a page, to learn whether there is another.
    pub(super) fn paging(self) -> Paging {
        Paging {
            past: self.after,
            limit: self.limit + 1,
        }
    }

    /// For lists in which the next page starts past the id of this page's last row.
    pub(super) fn cut_by_id<T>(self, mut rows: Vec<T>, id_of: impl Fn(&T) -> i64) -> Listing<T> {
        let mut next = None;
        if rows.len() > self.limit {
            rows.truncate(self.limit);
            next = rows.last().map(id_of);
        }
        let total = (self.after.is_none() && next.is_none()).then_some(rows.len());
        Listing {
            items: rows,
            next,
            total,
        }
    }

    /// The page of a list that is at hand as a whole, with `after` as in `cut_by_offset`.
    pub(super) fn count_off<T>(self, all: Vec<T>) -> Listing<T> {
        let total = Some(all.len());
        let before = self.after.unwrap_or(0).max(0) as usize;
        Listing {
            total,
            ..self.cut_by_offset(all.into_iter().skip(before).collect())
        }
    }

    /// For lists in which `after` counts the rows before the page.
    pub(super) fn cut_by_offset<T>(self, rows: Vec<T>) -> Listing<T> {
        let next_offset = self.after.unwrap_or(0).saturating_add(self.limit as i64);
        self.cut_by_id(rows, |_| next_offset)
    }
}
