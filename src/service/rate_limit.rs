//! Requests per minute from one address, or with one key.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota};
use parking_lot::Mutex;

use crate::model::key::{Key, KeyId};

/// Idle addresses are forgotten once in this many requests.
const SWEEP_EVERY: u32 = 4096;
/// One IPv6 customer has a whole /64.
const IPV6_CUSTOMER_MASK: u128 = u128::MAX << 64;

pub fn customer_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & IPV6_CUSTOMER_MASK).into(),
        v4 => v4,
    }
}

pub struct RateLimit {
    /// `None` if the limit is off.
    limiter: Option<DefaultKeyedRateLimiter<IpAddr>>,
    requests: AtomicU32,
}

impl RateLimit {
    /// Zero turns the limit off.
    pub fn new(per_minute: u32) -> Self {
        let quota = NonZeroU32::new(per_minute).map(Quota::per_minute);
        Self {
            limiter: quota.map(DefaultKeyedRateLimiter::keyed),
            requests: AtomicU32::new(0),
        }
    }

    /// Counts a request. If it is one too many, returns how long its sender has to wait.
    pub fn count(&self, address: IpAddr) -> Option<Duration> {
        let limiter = self.limiter.as_ref()?;
        let requests = self.requests.fetch_add(1, Ordering::Relaxed);
        if requests.is_multiple_of(SWEEP_EVERY) {
            limiter.retain_recent();
        }
        let refusal = limiter.check_key(&customer_of(address)).err()?;
        Some(refusal.wait_time_from(limiter.clock().now()))
    }
}

/// Each key's limiter, with the quota that it was made for.
#[derive(Default)]
pub struct KeyRateLimit(Mutex<HashMap<KeyId, (Quota, DefaultDirectRateLimiter)>>);

impl KeyRateLimit {
    /// As [`RateLimit::count`].
    pub fn count(&self, key: &Key) -> Option<Duration> {
        let per_minute = key.definition.quotas.requests_per_minute?;
        let quota = Quota::per_minute(NonZeroU32::new(per_minute)?);
        let mut limiters = self.0.lock();
        if limiters
            .get(&key.id)
            .is_none_or(|(known, _)| *known != quota)
        {
            limiters.insert(key.id, (quota, DefaultDirectRateLimiter::direct(quota)));
        }
        let (_, limiter) = &limiters[&key.id];
        let refusal = limiter.check().err()?;
        Some(refusal.wait_time_from(limiter.clock().now()))
    }
}
