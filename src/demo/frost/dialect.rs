//! What depends on a request's version: the names in the answer, and the kinds that exist.

use super::kind::{Kind, Relation};
use super::options::Options;

/// Why a request gets no entities.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    NotFound(String),
}

impl Refusal {
    pub fn invalid_query(near: &str) -> Self {
        Self::BadRequest(format!("Query is not valid: an error at or near '{near}'"))
    }

    pub fn not_found() -> Self {
        Self::NotFound("Not Found".to_owned())
    }

    pub fn status(&self) -> u16 {
        match self {
            Self::BadRequest(_) => 400,
            Self::NotFound(_) => 404,
        }
    }
}

pub struct Dialect {
    /// The URL of the landing page.
    pub root: String,
    pub is_version_2: bool,
    has_multi_datastreams: bool,
}

impl Dialect {
    pub fn new(service_root: &str, version: &str, options: &Options) -> Result<Self, Refusal> {
        if !matches!(version, "v1.0" | "v1.1" | "v2.0") {
            return Err(Refusal::not_found());
        }
        let is_version_2 = version == "v2.0";
        Ok(Self {
            root: format!("{service_root}/{version}"),
            is_version_2,
            has_multi_datastreams: options.multi_datastreams && !is_version_2,
        })
    }

    pub fn id(&self) -> &'static str {
        if self.is_version_2 { "id" } else { "@iot.id" }
    }

    pub fn self_link(&self) -> &'static str {
        if self.is_version_2 {
            "@id"
        } else {
            "@iot.selfLink"
        }
    }

    /// Such as `Things@iot.count`, or `@iot.count` with an empty subject.
    pub fn annotation(&self, subject: &str, name: &str) -> String {
        let namespace = if self.is_version_2 { "" } else { "iot." };
        format!("{subject}@{namespace}{name}")
    }

    pub fn is_id(&self, name: &str) -> bool {
        name == "id" || name == self.id()
    }

    fn has(&self, kind: Kind) -> bool {
        kind != Kind::MultiDatastream || self.has_multi_datastreams
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|kind| self.has(*kind))
    }

    pub fn relations(&self, kind: Kind) -> impl Iterator<Item = Relation> {
        let relations = kind.relations().iter().copied();
        relations.filter(|relation| self.has(relation.target()))
    }

    pub fn relation(&self, kind: Kind, name: &str) -> Option<Relation> {
        self.relations(kind).find(|it| it.name() == name)
    }
}
