//! Lists come in pages, and each page links to the next.

use axum::extract::{FromRequestParts, Query};
use http::Uri;
use http::request::Parts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::adapters::http::problem::{Problem, Reply};
use crate::service::paging::{Listing, PageRequest};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageParameters {
    /// Items on a page: 100 by default, and at most 1,000.
    limit: Option<usize>,
    /// Where the page starts. Follow `next` instead of setting it.
    after: Option<i64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The path and query of the next page, or null on the last.
    pub next: Option<String>,
    /// On all pages together, for the lists that count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
}

impl<T> Page<T> {
    /// For a list that is always short.
    pub fn whole(items: Vec<T>) -> Self {
        Self {
            items,
            next: None,
            total: None,
        }
    }

    /// The next page's link from the same path.
    pub fn next_query(&self) -> Option<&str> {
        let next = self.next.as_deref()?;
        Some(&next[next.find('?')?..])
    }
}

/// The page that a request asks for, and the URL that it asks at.
pub struct Pager {
    pub request: PageRequest,
    uri: Uri,
}

impl<S: Sync> FromRequestParts<S> for Pager {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let Query(asked) = Query::<PageParameters>::try_from_uri(&parts.uri)
            .map_err(|error| Problem::bad(error.body_text()))?;
        let request = PageRequest {
            after: asked.after,
            limit: asked.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT),
        };
        Ok(Self {
            request,
            uri: parts.uri.clone(),
        })
    }
}

impl Pager {
    pub fn page<T>(&self, listing: Listing<T>) -> Page<T> {
        Page {
            items: listing.items,
            next: listing.next.map(|after| self.link(after)),
            total: listing.total,
        }
    }

    /// The request's own path and query, with another `after`.
    fn link(&self, after: i64) -> String {
        let mut link = format!("{}?", self.uri.path());
        for parameter in self.uri.query().unwrap_or_default().split('&') {
            if !parameter.is_empty() && !parameter.starts_with("after=") {
                link.push_str(parameter);
                link.push('&');
            }
        }
        format!("{link}after={after}")
    }
}
