//! What an event says has happened to an entity.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::word::word_enum;

word_enum! {
    Change {
        Create = "create",
        Update = "update",
        /// The entity was deleted, or no longer belongs to the topic.
        Delete = "delete",
        /// The mark before or after a history that is sent again. It is in no log.
        Resync = "resync",
    }
}

/// The kinds of change that a reader asks for. As text they are a list with commas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Changes {
    create: bool,
    update: bool,
    delete: bool,
    resync: bool,
}

impl Changes {
    /// The default, so that no reader takes a delete for data unless it knows of deletes.
    pub const DATA: Self = Self {
        create: true,
        update: true,
        delete: false,
        resync: false,
    };
    pub const ALL: Self = Self {
        delete: true,
        ..Self::DATA
    };
    const NONE: Self = Self {
        create: false,
        update: false,
        delete: false,
        resync: false,
    };

    /// An event of unknown kind may be a create or an update.
    pub fn includes(self, change: Option<Change>) -> bool {
        match change {
            Some(Change::Create) => self.create,
            Some(Change::Update) => self.update,
            Some(Change::Delete) => self.delete,
            Some(Change::Resync) => self.resync,
            None => self.create || self.update,
        }
    }

    /// For traces, which know only the log.
    pub fn to_bits(self) -> u8 {
        u8::from(self.create) | u8::from(self.update) << 1 | u8::from(self.delete) << 2
    }

    pub fn from_bits(bits: u8) -> Self {
        Self {
            create: bits & 1 != 0,
            update: bits & 2 != 0,
            delete: bits & 4 != 0,
            resync: false,
        }
    }

    pub fn takes_all_data(self) -> bool {
        self.create && self.update && self.delete
    }

    pub fn is_default(&self) -> bool {
        *self == Self::DATA
    }
}

impl Default for Changes {
    fn default() -> Self {
        Self::DATA
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected one or more of create, update, delete and resync, with commas between them")]
pub struct BadChanges;

impl FromStr for Changes {
    type Err = BadChanges;

    fn from_str(text: &str) -> Result<Self, BadChanges> {
        let mut changes = Self::NONE;
        for word in text.split(',') {
            match word.parse().map_err(|_| BadChanges)? {
                Change::Create => changes.create = true,
                Change::Update => changes.update = true,
                Change::Delete => changes.delete = true,
                Change::Resync => changes.resync = true,
            }
        }
        Ok(changes)
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = Vec::new();
        for change in Change::ALL {
            if self.includes(Some(*change)) {
                words.push(change.as_str());
            }
        }
        f.write_str(&words.join(","))
    }
}

impl TryFrom<String> for Changes {
    type Error = BadChanges;

    fn try_from(text: String) -> Result<Self, BadChanges> {
        text.parse()
    }
}

impl From<Changes> for String {
    fn from(changes: Changes) -> Self {
        changes.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_a_list_in_any_order_and_case() {
        let changes: Changes = "Delete, create,create".parse().unwrap();
        assert_eq!(changes.to_string(), "create,delete");
        for bad in ["", ",", "create,", "create update", "all"] {
            assert!(bad.parse::<Changes>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_unknown_kind_counts_as_a_create_or_an_update() {
        for (asked, is_included) in [("create", true), ("update", true), ("delete", false)] {
            let changes: Changes = asked.parse().unwrap();
            assert_eq!(changes.includes(None), is_included);
        }
    }
}
