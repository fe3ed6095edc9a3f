//! A block's entries as bytes. Neighbours are alike, so each is stored as its difference from the
//! one before. Released stores hold these bytes: a change of `Packed` needs a migration.

use serde::{Deserialize, Serialize};

use super::ledger::{Entry, Presence};
use super::scope::Parent;
use crate::model::change::Change;
use crate::model::deltas::Deltas;
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;

#[derive(Serialize, Deserialize)]
struct Packed {
    key: i64,
    /// `None` if it is the key.
    id: Option<Id>,
    presence: Presence,
    time: Option<i64>,
    digest: Option<[u8; 8]>,
    parents: Vec<PackedParent>,
    former_parents: Vec<PackedParent>,
    is_created: bool,
    /// When it was created, changed and touched.
    revisions: [i64; 3],
}

#[derive(Serialize, Deserialize)]
enum Id {
    Number(i64),
    Text(String),
}

#[derive(Serialize, Deserialize)]
enum PackedParent {
    Of(Id),
    MultiDatastream(Id),
}

/// The values that the next entry's are counted from.
#[derive(Default)]
struct Previous {
    key: Deltas,
    time: Deltas,
    revisions: [Deltas; 3],
}

pub fn pack(entries: &[Entry]) -> Vec<u8> {
    let mut previous = Previous::default();
    let parents = |parents: &[Parent]| parents.iter().map(PackedParent::from).collect();
    let packed = entries.iter().map(|entry| {
        let revisions = [entry.created, entry.changed, entry.touched].map(u64::cast_signed);
        Packed {
            key: previous.key.to(entry.key),
            id: (entry.id.number() != Some(entry.key)).then(|| Id::from(&entry.id)),
            presence: entry.presence,
            time: entry.time.map(|time| previous.time.to(time.0)),
            digest: entry.digest.map(i64::to_be_bytes),
            parents: parents(&entry.parents),
            former_parents: parents(&entry.former_parents),
            is_created: entry.kind.is_some(),
            revisions: [0, 1, 2].map(|it| previous.revisions[it].to(revisions[it])),
        }
    });
    postcard::to_allocvec(&packed.collect::<Vec<_>>()).expect("a vector takes every write")
}

/// `None` if they are damaged.
pub fn unpack(bytes: &[u8]) -> Option<Vec<Entry>> {
    let mut previous = Previous::default();
    let parents = |parents: Vec<PackedParent>| parents.into_iter().map(Parent::from).collect();
    let all: Vec<Packed> = postcard::from_bytes(bytes).ok()?;
    let entries = all.into_iter().map(|packed| {
        let key = previous.key.by(packed.key);
        let revision = |it: usize| previous.revisions[it].by(packed.revisions[it]);
        let [created, changed, touched] = [0, 1, 2].map(revision).map(i64::cast_unsigned);
        Entry {
            id: packed.id.map_or(EntityId::Number(key), EntityId::from),
            key,
            presence: packed.presence,
            time: packed.time.map(|it| Timestamp(previous.time.by(it))),
            digest: packed.digest.map(i64::from_be_bytes),
            parents: parents(packed.parents),
            former_parents: parents(packed.former_parents),
            created,
            kind: packed.is_created.then_some(Change::Create),
            changed,
            touched,
        }
    });
    Some(entries.collect())
}

impl From<&EntityId> for Id {
    fn from(id: &EntityId) -> Self {
        match id {
            EntityId::Number(number) => Self::Number(*number),
            EntityId::Text(text) => Self::Text(text.to_string()),
        }
    }
}

impl From<Id> for EntityId {
    fn from(id: Id) -> Self {
        match id {
            Id::Number(number) => Self::Number(number),
            Id::Text(text) => Self::Text(text.into()),
        }
    }
}

impl From<&Parent> for PackedParent {
    fn from(parent: &Parent) -> Self {
        match parent {
            Parent::Of(id) => Self::Of(id.into()),
            Parent::MultiDatastream(id) => Self::MultiDatastream(id.into()),
        }
    }
}

impl From<PackedParent> for Parent {
    fn from(parent: PackedParent) -> Self {
        match parent {
            PackedParent::Of(id) => Self::Of(id.into()),
            PackedParent::MultiDatastream(id) => Self::MultiDatastream(id.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::ledger::POSTPONED;
    use super::*;

    #[test]
    fn entries_come_back_whole_and_a_cut_block_is_noticed() {
        let numbered = Entry {
            id: EntityId::Number(i64::MIN),
            key: i64::MIN,
            presence: Presence::Present,
            time: Some(Timestamp(-5)),
            digest: Some(-1),
            parents: vec![Parent::Of(EntityId::Number(7))],
            former_parents: Vec::new(),
            created: 0,
            kind: Some(Change::Create),
            changed: POSTPONED,
            touched: 9,
        };
        let named = Entry {
            id: EntityId::Text("it's".into()),
            key: i64::MAX,
            presence: Presence::Refuted,
            time: None,
            digest: None,
            former_parents: vec![Parent::MultiDatastream(EntityId::Text("m".into()))],
            kind: None,
            changed: 3,
            ..numbered.clone()
        };
        let entries = vec![numbered, named];
        let bytes = pack(&entries);
        assert_eq!(unpack(&bytes), Some(entries));
        assert_eq!(unpack(&bytes[..bytes.len() - 1]), None);
    }
}
