//! An event's id, which subscribers see as `Webhook-Id`.
//!
//! Released stores hold ids as `IdParts`: a change of those or of `scramble` needs a migration.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use uuid::{Builder, Uuid};

use super::time::Timestamp;

const TIME_SHIFT: u32 = 80;
const SERIAL_BITS: u32 = 56;
const SERIAL_MASK: u64 = (1 << SERIAL_BITS) - 1;
const MAKER_MASK: u32 = (1 << (TIME_SHIFT - SERIAL_BITS)) - 1;
const SCRAMBLE_ROUNDS: usize = 3;
const MULTIPLIER: u64 = 0x0058_476d_1ce4_e5b9;
/// Modulo 2 to the power of `SERIAL_BITS`.
const INVERSE_MULTIPLIER: u64 = 0x00de_1b17_3f11_9089;

/// A UUID of version 7. Its time lets a trace find the event without an index.
/// Format 1 has ids of version 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub Uuid);

/// The ids that a process makes one after another have parts that differ by little, so a block
/// stores them in next to no room. Any other id has parts too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdParts {
    pub time: Timestamp,
    /// The version, the variant, and bits that the process drew at its start.
    pub maker: u32,
    pub serial: i64,
}

impl EventId {
    /// For what is no event. A serial number would tell how many events this node has had.
    pub fn random() -> Self {
        let millis = Timestamp::now().0 as u64;
        Self(Builder::from_unix_timestamp_millis(millis, &rand::random()).into_uuid())
    }

    pub(super) fn at(time: Timestamp) -> Self {
        static MAKER: LazyLock<u32> = LazyLock::new(rand::random);
        static SERIAL: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(rand::random()));
        let id = Self::of_parts(IdParts {
            time,
            maker: *MAKER,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        });
        Self::of_version_7(id.0.as_u128())
    }

    fn of_version_7(bits: u128) -> Self {
        let builder = Builder::from_u128(bits)
            .with_variant(uuid::Variant::RFC4122)
            .with_version(uuid::Version::SortRand);
        Self(builder.into_uuid())
    }

    pub fn of_parts(parts: IdParts) -> Self {
        let time = (parts.time.0 as u128) << TIME_SHIFT;
        let maker = u128::from(parts.maker & MAKER_MASK) << SERIAL_BITS;
        let serial = u128::from(scramble(parts.serial as u64, MULTIPLIER));
        Self(Uuid::from_u128(time | maker | serial))
    }

    pub fn parts(self) -> IdParts {
        let bits = self.0.as_u128();
        IdParts {
            time: self.time(),
            maker: (bits >> SERIAL_BITS) as u32 & MAKER_MASK,
            serial: scramble(bits as u64, INVERSE_MULTIPLIER) as i64,
        }
    }

    pub fn has_time(self) -> bool {
        self.0.get_version() == Some(uuid::Version::SortRand)
    }

    /// What stands where an id of version 7 has its time.
    pub fn time(self) -> Timestamp {
        Timestamp((self.0.as_u128() >> TIME_SHIFT) as i64)
    }

    /// The id of one POST with these events. A single event keeps its own, and the same events
    /// always give the same. It has the time of the first, if that has one.
    pub fn of_batch(mut ids: impl Iterator<Item = Self>) -> Self {
        let first = ids.next().unwrap_or(Self(Uuid::nil()));
        if first.has_time() {
            return ids.fold(first, Self::joined_by);
        }
        let mixed = ids.fold(first.0.as_u128(), |all, id| all ^ id.0.as_u128());
        Self(Uuid::from_u128(mixed))
    }

    /// For a batch whose first event has a time: its id with one more event.
    pub fn joined_by(self, next: Self) -> Self {
        let without_time = next.0.as_u128() & !(u128::MAX << TIME_SHIFT);
        Self(Uuid::from_u128(self.0.as_u128() ^ without_time))
    }

    /// The id of what a custom event makes of this event.
    pub fn salted(self, salt: u128) -> Self {
        let mixed = self.0.as_u128() ^ salt;
        Self(Builder::from_random_bytes(mixed.to_be_bytes()).into_uuid())
    }

    /// The reverse of `salted`, for an event whose id has a time.
    pub fn unsalted(self, salt: u128) -> Self {
        Self::of_version_7(self.0.as_u128() ^ salt)
    }
}

/// A batch's id is the XOR of its events' ids, in which plain serial numbers would cancel out. The
/// multiplier's inverse undoes this.
fn scramble(serial: u64, multiplier: u64) -> u64 {
    let fold = |bits: u64| bits ^ (bits >> (SERIAL_BITS / 2));
    let mut bits = fold(serial & SERIAL_MASK);
    for _ in 0..SCRAMBLE_ROUNDS {
        bits = fold(bits.wrapping_mul(multiplier) & SERIAL_MASK);
    }
    bits
}

#[derive(Debug, thiserror::Error)]
#[error("expected a Webhook-Id, which is a UUID")]
pub struct BadEventId;

impl FromStr for EventId {
    type Err = BadEventId;

    fn from_str(text: &str) -> Result<Self, BadEventId> {
        text.trim().parse().map(Self).map_err(|_| BadEventId)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_id_comes_back_from_its_parts() {
        let mut random = StdRng::seed_from_u64(1);
        let drawn = (0..1000).map(|_| random.random());
        for bits in drawn.chain([0, u128::MAX]) {
            let id = EventId(Uuid::from_u128(bits));
            assert_eq!(EventId::of_parts(id.parts()), id);
        }
    }

    #[test]
    fn stored_parts_keep_their_id() {
        let parts = IdParts {
            time: Timestamp(1),
            maker: 0x70_0080,
            serial: 1,
        };
        let id = EventId::of_parts(parts).to_string();
        assert_eq!(id, "00000000-0001-7000-807d-16b093478107");
    }

    #[test]
    fn no_two_batches_of_one_millisecond_have_the_same_id() {
        let ids: Vec<_> = (0..300).map(|_| EventId::at(Timestamp(1))).collect();
        assert!(ids.iter().all(|id| id.has_time()));
        let mut seen = HashSet::new();
        for first in 0..ids.len() {
            for last in first..ids.len() {
                let batch = ids[first..=last].iter().copied();
                assert!(seen.insert(EventId::of_batch(batch)), "{first} to {last}");
            }
        }
    }
}
