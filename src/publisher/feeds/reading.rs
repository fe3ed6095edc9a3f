//! An Observation as a feed's rules see it.

use serde::{Deserialize, Serialize};

use crate::model::change::Change;
use crate::model::event::Origin;
use crate::model::reference::Reference;
use crate::model::time::Timestamp;

/// An Observation as a feed would send it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub reference: Reference,
    pub change: Option<Change>,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub value: Value,
    pub phenomenon_time: Option<Timestamp>,
    pub satisfies_when: bool,
}

#[cfg(test)]
impl Reading {
    /// Its position is its phenomenon time.
    pub fn at(time: i64, satisfies_when: bool) -> Self {
        let reference = Reference {
            observation: crate::model::event::Position(time),
            metadata: 0,
            bytes: 0,
        };
        Self {
            value: Value {
                reference,
                change: None,
                origin: Origin::Live,
            },
            phenomenon_time: Some(Timestamp(time)),
            satisfies_when,
        }
    }
}
