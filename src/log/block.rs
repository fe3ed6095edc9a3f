//! Consecutive events as compressed bytes.
//!
//! A block is small, so that reading one event costs about what a page of the database does. It has
//! the events in the log's order, so that an Observation on several topics is mostly stored once.
//! Its directory lies apart, so that a topic's events can be found without unpacking any.
//!
//! Released stores hold these bytes: a change of `Header` or `Directory` needs a migration.

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::change::Change;
use crate::model::deltas::Deltas;
use crate::model::event::{EventId, NewEvent};
use crate::model::event_id::IdParts;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::compression::{self, Effort};

/// A search for the block that has a position relies on this.
pub const MOST_EVENTS: usize = 1024;
/// Unpacked. Only a block with one event has more.
pub const MOST_BYTES: usize = 64 << 10;
const BYTES_BESIDE_PAYLOAD: usize = 32;

/// A commit names its topics. Packing numbers them, which is shorter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    Named(TopicKey),
    Numbered(i64),
}

/// The topic of each event in a block.
#[derive(Default, Serialize, Deserialize)]
pub struct Directory {
    topics: Vec<Topic>,
    /// Among those.
    places: Vec<u16>,
}

impl Directory {
    pub fn of(topics: impl Iterator<Item = Topic>) -> Self {
        let mut directory = Self::default();
        let mut places = FxHashMap::default();
        for topic in topics {
            let place = places.entry(topic).or_insert_with_key(|topic| {
                directory.topics.push(topic.clone());
                directory.topics.len() as u16 - 1
            });
            directory.places.push(*place);
        }
        directory
    }

    pub fn pack(&self, effort: Effort) -> Vec<u8> {
        compression::pack(self, effort)
    }

    /// `None` if it is damaged, or is not of that many events.
    pub fn unpack(packed: &[u8], events: u64) -> Option<Self> {
        compression::unpack::<Self>(packed).filter(|it| it.places.len() as u64 == events)
    }

    /// Each once.
    pub fn topics(&self) -> &[Topic] {
        &self.topics
    }

    pub fn of_each_event(&self) -> impl Iterator<Item = &Topic> {
        let places = self.places.iter();
        places.map(|place| &self.topics[usize::from(*place)])
    }
}

/// An event without its topic.
#[derive(Clone, Copy)]
pub struct Item<'b> {
    pub id: EventId,
    pub received_at: Timestamp,
    kind: Kind<'b>,
    pub payload: &'b [u8],
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Kind<'b> {
    origin: &'b str,
    change: Option<&'b str>,
    content_type: Option<&'b str>,
    sender: Option<&'b str>,
    archive: bool,
}

/// What comes before the payloads. Like values lie together, where they compress best.
#[derive(Default, Serialize, Deserialize)]
struct Header<'b> {
    id_makers: Vec<u32>,
    id_serial_deltas: Vec<i64>,
    /// `None` for the same as the event before.
    #[serde(borrow)]
    kinds: Vec<Option<Kind<'b>>>,
    receipt_deltas: Vec<i64>,
    id_times_after_receipt: Vec<i64>,
    payload_lengths: Vec<usize>,
}

impl<'b> Item<'b> {
    pub fn of(event: &'b NewEvent) -> Self {
        Self {
            id: event.id,
            received_at: event.received_at,
            kind: Kind {
                origin: event.origin.as_str(),
                change: event.change.map(Change::as_str),
                content_type: event.content_type.as_deref(),
                sender: event.sender.as_deref(),
                archive: event.archive,
            },
            payload: &event.payload,
        }
    }

    pub fn bytes(&self) -> usize {
        self.payload.len() + BYTES_BESIDE_PAYLOAD
    }

    /// It copies the payload, so that the event does not keep its block in memory.
    pub fn on(self, topic: TopicKey) -> Option<NewEvent> {
        Some(NewEvent {
            id: self.id,
            topic,
            received_at: self.received_at,
            origin: self.kind.origin.parse().ok()?,
            change: self.kind.change.map(str::parse).transpose().ok()?,
            content_type: self.kind.content_type.map(Into::into),
            sender: self.kind.sender.map(Into::into),
            archive: self.kind.archive,
            payload: Bytes::copy_from_slice(self.payload),
            seen_entity: None,
        })
    }
}

/// How many of the items go into the next block.
pub fn fitting(items: &[Item<'_>]) -> usize {
    let mut bytes = 0;
    let fitting = items.iter().take(MOST_EVENTS).take_while(|item| {
        bytes += item.bytes();
        bytes <= MOST_BYTES
    });
    fitting.count().max(1)
}

pub fn pack(items: &[Item<'_>], effort: Effort) -> Vec<u8> {
    let mut header = Header::default();
    let mut receipts = Deltas::default();
    let mut serials = Deltas::default();
    let mut kind_before = None;
    for item in items {
        let id = item.id.parts();
        header.id_makers.push(id.maker);
        header.id_serial_deltas.push(serials.to(id.serial));
        let is_new_kind = kind_before.replace(item.kind) != Some(item.kind);
        header.kinds.push(is_new_kind.then_some(item.kind));
        header.receipt_deltas.push(receipts.to(item.received_at.0));
        let id_time = id.time.0.wrapping_sub(item.received_at.0);
        header.id_times_after_receipt.push(id_time);
        header.payload_lengths.push(item.payload.len());
    }
    let room = Vec::with_capacity(items.iter().map(Item::bytes).sum());
    let mut bytes = postcard::to_extend(&header, room).expect("a vector takes every write");
    for item in items {
        bytes.extend_from_slice(item.payload);
    }
    compression::compress(&bytes, effort)
}

pub struct Unpacked(Vec<u8>);

impl Unpacked {
    /// `None` if it is damaged.
    pub fn of(packed: &[u8]) -> Option<Self> {
        compression::decompress(packed).map(Self)
    }

    /// `None` unless it has that many.
    pub fn items(&self, events: u64) -> Option<Vec<Item<'_>>> {
        let (header, mut payloads) = postcard::take_from_bytes::<Header<'_>>(&self.0).ok()?;
        let mut items = Vec::with_capacity(header.id_makers.len());
        let mut serials = Deltas::default();
        let mut receipts = Deltas::default();
        let mut kind = None;
        for (index, maker) in header.id_makers.iter().enumerate() {
            let received_at = receipts.by(*header.receipt_deltas.get(index)?);
            let id_time = received_at.wrapping_add(*header.id_times_after_receipt.get(index)?);
            let id = IdParts {
                time: Timestamp(id_time),
                maker: *maker,
                serial: serials.by(*header.id_serial_deltas.get(index)?),
            };
            kind = header.kinds.get(index)?.or(kind);
            items.push(Item {
                id: EventId::of_parts(id),
                received_at: Timestamp(received_at),
                kind: kind?,
                payload: payloads.split_off(..*header.payload_lengths.get(index)?)?,
            });
        }
        (items.len() as u64 == events).then_some(items)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::model::event::Origin;

    fn event(payload: &[u8]) -> NewEvent {
        NewEvent::new(TopicKey::from_stored("/a"), Bytes::copy_from_slice(payload))
    }

    #[test]
    fn every_field_comes_back() {
        let odd = NewEvent {
            id: EventId(Uuid::max()),
            received_at: Timestamp(-5),
            origin: Origin::Upload,
            change: Some(Change::Delete),
            content_type: Some("text/ü".into()),
            sender: Some("::1".into()),
            archive: true,
            ..event(&[0, 0xff])
        };
        let events = [event(b"1"), event(b""), odd, event(b"{}")];
        let unpacked =
            Unpacked::of(&pack(&events.each_ref().map(Item::of), Effort::Usual)).unwrap();
        let items = unpacked.items(4).unwrap().into_iter();
        let read: Vec<_> = items
            .flat_map(|it| it.on(events[0].topic.clone()))
            .collect();
        assert_eq!(format!("{read:?}"), format!("{events:?}"));
        assert!(unpacked.items(3).is_none());
    }

    #[test]
    fn a_block_ends_by_number_or_by_size_and_is_never_empty() {
        let fitting_of = |payload_bytes, count| {
            let event = event(&vec![0; payload_bytes]);
            fitting(&vec![Item::of(&event); count])
        };
        assert_eq!(fitting_of(1, 2000), MOST_EVENTS);
        assert_eq!(fitting_of(MOST_BYTES / 3, 9), 2);
        assert_eq!(fitting_of(MOST_BYTES * 2, 9), 1);
    }
}
