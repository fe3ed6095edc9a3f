//! Slows down whoever tries one token after another.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::key::TokenDigest;
use crate::service::rate_limit::customer_of;

/// Only different tokens count, so that a client with an outdated one locks nobody out.
const WRONG_TOKENS_PER_PERIOD: usize = 20;
const PERIOD: Duration = Duration::from_secs(60);

struct Wrong {
    since: Instant,
    tokens: Vec<TokenDigest>,
}

#[derive(Default)]
pub struct Guesses(Mutex<HashMap<IpAddr, Wrong>>);

impl Guesses {
    /// Fails with the time to wait if the address has guessed too often. It does so for the right
    /// token too, or the guessing could go on at full speed.
    pub fn count(
        &self,
        address: IpAddr,
        wrong: impl IntoIterator<Item = TokenDigest>,
        now: Instant,
    ) -> Result<(), Duration> {
        let customer = customer_of(address);
        let mut all = self.0.lock();
        let is_current = |it: &Wrong| now < it.since + PERIOD;
        match all.get(&customer) {
            Some(known) if !is_current(known) => drop(all.remove(&customer)),
            Some(known) if known.tokens.len() >= WRONG_TOKENS_PER_PERIOD => {
                return Err(known.since + PERIOD - now);
            }
            _ => {}
        }
        for token in wrong {
            if all.len() == all.capacity() {
                all.retain(|_, it| is_current(it));
            }
            let known = all.entry(customer).or_insert(Wrong {
                since: now,
                tokens: Vec::new(),
            });
            if !known.tokens.contains(&token) {
                known.tokens.push(token);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_wrong_tokens_lock_an_address_out_and_only_for_a_while() {
        let guesses = Guesses::default();
        let start = Instant::now();
        let [guesser, other] = ["2001:db8::1", "192.0.2.1"].map(|it| it.parse().unwrap());
        for guess in 0..WRONG_TOKENS_PER_PERIOD {
            let token = TokenDigest::of(&guess.to_be_bytes());
            assert_eq!(guesses.count(guesser, [token], start), Ok(()));
            assert_eq!(
                guesses.count(other, [TokenDigest::of(b"old")], start),
                Ok(())
            );
        }
        let neighbour = "2001:db8::2".parse().unwrap();
        assert_eq!(guesses.count(neighbour, [], start), Err(PERIOD));
        assert_eq!(guesses.count(other, [], start), Ok(()));
        assert_eq!(guesses.count(guesser, [], start + PERIOD), Ok(()));
    }
}
