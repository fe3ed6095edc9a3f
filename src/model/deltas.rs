//! Neighbouring numbers are alike, and their differences take less room.

/// The number before the next.
#[derive(Default)]
pub struct Deltas(pub i64);

impl Deltas {
    pub fn to(&mut self, value: i64) -> i64 {
        value.wrapping_sub(std::mem::replace(&mut self.0, value))
    }

    pub fn by(&mut self, difference: i64) -> i64 {
        self.0 = self.0.wrapping_add(difference);
        self.0
    }
}
