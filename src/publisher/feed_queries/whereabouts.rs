//! When to read a Thing's Locations again, since no message tells of a move.
//!
//! An Observation's FeatureOfInterest is usually made from its Thing's Location, so another one is a
//! sign. A Thing that has moved before needs no sign.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::time::Duration;

use super::moment::Moment;
use crate::model::sensorthings::{Entity, Version};

const FRESH_FOR: Duration = Duration::from_millis(500);
const MOBILE_FOR: Duration = Duration::from_secs(600);

/// The digest of a geometry as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(NonZeroU64);

impl Place {
    fn of(geometry: &str) -> Self {
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(geometry);
        Self(NonZeroU64::MIN | digest)
    }

    pub fn of_observation(observation: &Entity<'_>) -> Option<Self> {
        let feature = Entity::parse(
            Version::V1_1,
            observation.member("FeatureOfInterest")?.as_bytes(),
        )?;
        Some(Self::of(feature.member("feature")?))
    }

    /// The first of its Thing's Locations.
    fn of_metadata(member: &[u8]) -> Option<Self> {
        let json = &member[member.iter().position(|it| *it == b':')? + 1..];
        let stream = Entity::parse(Version::V1_1, json)?;
        let thing = Entity::parse(Version::V1_1, stream.member("Thing")?.as_bytes())?;
        let locations: Vec<&serde_json::value::RawValue> =
            serde_json::from_str(thing.member("Locations")?).ok()?;
        let location = Entity::parse(Version::V1_1, locations.first()?.get().as_bytes())?;
        Some(Self::of(location.member("location")?))
    }
}

#[derive(Clone, Copy)]
pub struct Whereabouts {
    asked_at: Moment,
    moved_at: Option<Moment>,
    /// Of the last Observation that was looked into.
    place: Option<Place>,
}

impl Whereabouts {
    pub fn new() -> Self {
        Self {
            asked_at: Moment::now(),
            moved_at: None,
            place: None,
        }
    }

    /// The two are versions of its metadata.
    pub fn note_change(&mut self, earlier: &[u8], later: &[u8]) {
        if Place::of_metadata(earlier) != Place::of_metadata(later) {
            self.moved_at = Some(Moment::now());
        }
    }

    /// If so, it counts as read from now on.
    pub fn may_have_moved(
        &mut self,
        place: Option<Place>,
        metadata: impl FnOnce() -> Vec<u8>,
    ) -> bool {
        let is_mobile = self.moved_at.is_some_and(|at| at.elapsed() < MOBILE_FOR);
        if (place == self.place && !is_mobile) || self.asked_at.elapsed() < FRESH_FOR {
            return false;
        }
        self.place = place;
        let may_have_moved =
            is_mobile || (place.is_some() && place != Place::of_metadata(&metadata()));
        if may_have_moved {
            self.asked_at = Moment::now();
        }
        may_have_moved
    }
}
