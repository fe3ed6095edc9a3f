//! The stored format of the log's blocks, written down a second time, so that a change of it fails tests.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    Named(String),
    Numbered(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kind {
    origin: String,
    pub change: Option<String>,
    content_type: Option<String>,
    sender: Option<String>,
    archive: bool,
}

#[derive(Clone, Debug)]
pub struct Logged {
    pub position: u64,
    pub topic: Topic,
    /// Its id has the same time.
    received_at: i64,
    id_maker: u32,
    id_serial: i64,
    pub kind: Kind,
    pub payload: Vec<u8>,
}

/// The ids' makers, the steps between their serial numbers, the kinds where they change, the steps
/// between the receipts, the ids' times after those, and the lengths of the payloads.
type Header = (
    Vec<u32>,
    Vec<i64>,
    Vec<Option<Kind>>,
    Vec<i64>,
    Vec<i64>,
    Vec<usize>,
);
/// The topics, and each event's place among them.
type Directory = (Vec<Topic>, Vec<u16>);

impl Logged {
    pub fn live(position: u64, topic: String, payload: String) -> Self {
        Self {
            position,
            topic: Topic::Named(topic),
            received_at: jiff::Timestamp::now().as_millisecond(),
            id_maker: 0x70_0080,
            id_serial: position as i64,
            kind: Kind {
                origin: "live".to_owned(),
                change: None,
                content_type: None,
                sender: None,
                archive: false,
            },
            payload: payload.into_bytes(),
        }
    }

    fn id(&self) -> Vec<u8> {
        let fold = |bits: u64| bits ^ (bits >> 28);
        let round = |bits: u64| fold(bits.wrapping_mul(0x58_476d_1ce4_e5b9) % (1 << 56));
        let serial = round(round(round(fold(self.id_serial as u64))));
        let parts: [&[u8]; 3] = [
            &self.received_at.to_be_bytes()[2..],
            &self.id_maker.to_be_bytes()[1..],
            &serial.to_be_bytes()[1..],
        ];
        parts.concat()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into_owned()
    }
}

pub fn read_block(first_position: u64, topics: &[u8], payload: &[u8]) -> Vec<Logged> {
    let (topics, places): Directory =
        postcard::from_bytes(&zstd::decode_all(topics).unwrap()).unwrap();
    let unpacked = zstd::decode_all(payload).unwrap();
    let (header, mut payloads) = postcard::take_from_bytes::<Header>(&unpacked).unwrap();
    let (makers, serial_steps, kinds, receipt_steps, _, lengths) = header;
    let mut events: Vec<Logged> = Vec::new();
    for (index, kind) in kinds.into_iter().enumerate() {
        let before = events.last();
        events.push(Logged {
            position: first_position + index as u64,
            topic: topics[usize::from(places[index])].clone(),
            received_at: before.map_or(0, |it| it.received_at) + receipt_steps[index],
            id_maker: makers[index],
            id_serial: before.map_or(0, |it| it.id_serial) + serial_steps[index],
            kind: kind.unwrap_or_else(|| before.unwrap().kind.clone()),
            payload: payloads.split_off(..lengths[index]).unwrap().to_vec(),
        });
    }
    events
}

/// Stores consecutive events as a commit does, but for the head. Returns that statement and the
/// bytes of the block. `literal` writes bytes in the store's dialect.
pub fn insert_block(events: &[Logged], literal: impl Fn(&[u8]) -> String) -> (String, usize) {
    let mut header = Header::default();
    let mut directory = Directory::default();
    let mut received_at = 0;
    let mut id_serial = 0;
    let mut kind = None;
    for event in events {
        if directory.0.last() != Some(&event.topic) {
            directory.0.push(event.topic.clone());
        }
        directory.1.push(directory.0.len() as u16 - 1);
        header.0.push(event.id_maker);
        header.1.push(event.id_serial - id_serial);
        let is_new_kind = kind.replace(&event.kind) != Some(&event.kind);
        header.2.push(is_new_kind.then(|| event.kind.clone()));
        header.3.push(event.received_at - received_at);
        header.4.push(0);
        header.5.push(event.payload.len());
        received_at = event.received_at;
        id_serial = event.id_serial;
    }
    let mut unpacked = postcard::to_allocvec(&header).unwrap();
    for event in events {
        unpacked.extend_from_slice(&event.payload);
    }
    let compress = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    let topics = compress(&postcard::to_allocvec(&directory).unwrap());
    let payload = compress(&unpacked);
    let (first, last) = (&events[0], &events[events.len() - 1]);
    let insert = format!(
        "INSERT INTO hub_events
             (last_position, first_position, received_at, bytes, last_id, topics, payload)
         VALUES ({}, {}, {received_at}, {}, {}, {}, {});",
        last.position,
        first.position,
        unpacked.len(),
        literal(&last.id()),
        literal(&topics),
        literal(&payload),
    );
    (insert, topics.len() + payload.len())
}

pub fn on_postgres(bytes: &[u8]) -> String {
    format!("decode('{}', 'hex')", hex::encode(bytes))
}
