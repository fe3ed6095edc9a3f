//! Moments in four bytes, for a cache with several for each of many Datastreams.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// So many of them last for six years, and ages stay right beyond that.
const TICK: Duration = Duration::from_millis(50);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(NonZeroU32);

impl Moment {
    pub fn now() -> Self {
        let ticks = START.elapsed().as_millis() / TICK.as_millis();
        Self(NonZeroU32::MIN.saturating_add(ticks as u32))
    }

    pub fn elapsed(self) -> Duration {
        TICK * Self::now().0.get().wrapping_sub(self.0.get())
    }
}
