//! Keeps subscribers' filters from filling a publisher's database with queries.
//!
//! FROST goes on with a query after its client has left, and has 20 connections for everything. So the
//! hub never hangs up on a filter: the open request is how it knows that the query is still running.
//! This decides, without I/O, whether another may start.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::outbound::publisher::TIMEOUT;

/// A request that takes longer is lingering, and gives up its place in the queue.
pub const QUICK: Duration = Duration::from_secs(1);
/// While any are lingering, this many run of the filters that have not proved quick.
const MOST_UNPROVEN: usize = 7;
/// With this many lingering, only the filters of grants start.
const MOST_LINGERING: usize = 10;
/// Of one filter that has been quick, so that a long listing does not hold up a short one.
const MOST_LINGERING_OF_ONE: usize = 2;
const LONGEST_REST: Duration = Duration::from_secs(300);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// Who wrote a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Author {
    Subscriber,
    /// As a grant. Subscribers' filters do not crowd it out.
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub author: Author,
    /// The same for all requests that have it, whatever conditions the hub adds.
    pub text: String,
}

/// Why a filter may not start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// It is running already.
    Running,
    /// Too many others are.
    Crowded,
    /// It is running, and its caller has given up.
    Overdue,
    /// It has been found too slow, and is running or resting.
    Suspended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Evaluated,
    /// The publisher may not have run the filter, as when it refuses a HEAD.
    Unclear,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unproven,
    Quick,
    TooSlow,
    RestingUntil(Instant),
}

struct Record {
    standing: Standing,
    /// When each of its requests began, oldest first.
    running: Vec<Instant>,
    used_at: Instant,
}

#[derive(Default)]
pub struct Filters {
    records: HashMap<Filter, Record>,
    /// The requests of subscribers' filters, so that no decision goes through all the records.
    running: Vec<Running>,
}

struct Running {
    filter: Filter,
    began_at: Instant,
    was_quick: bool,
}

impl Filters {
    pub fn may_start(&self, filter: &Filter, now: Instant) -> Result<(), Hold> {
        let record = self.records.get(filter);
        let standing = record.map_or(Standing::Unproven, |it| it.standing);
        let own = record.map_or(&[][..], |it| &it.running);
        let is_lingering = |began_at: &Instant| now - *began_at >= QUICK;
        let is_quick = standing == Standing::Quick;
        match standing {
            Standing::TooSlow => return Err(Hold::Suspended),
            Standing::RestingUntil(end) if now < end => return Err(Hold::Suspended),
            _ if own.first().is_some_and(|it| now - *it >= TIMEOUT) => return Err(Hold::Overdue),
            _ if !is_quick && !own.is_empty() => return Err(Hold::Running),
            _ => {}
        }
        if own.iter().filter(|it| is_lingering(it)).count() >= MOST_LINGERING_OF_ONE {
            return Err(Hold::Running);
        }
        if filter.author == Author::Operator {
            return Ok(());
        }
        let running = self.running.iter();
        let lingering = running
            .clone()
            .filter(|it| is_lingering(&it.began_at))
            .count();
        let unproven = running.filter(|it| !it.was_quick).count();
        if lingering >= MOST_LINGERING || (!is_quick && lingering > 0 && unproven >= MOST_UNPROVEN)
        {
            return Err(Hold::Crowded);
        }
        Ok(())
    }

    pub fn start(&mut self, filter: &Filter, now: Instant) -> Result<(), Hold> {
        self.may_start(filter, now)?;
        if self.records.len() == self.records.capacity() {
            let is_in_use =
                |it: &Record| !it.running.is_empty() || now - it.used_at < FORGOTTEN_AFTER;
            self.records.retain(|_, record| is_in_use(record));
        }
        let record = self.records.entry(filter.clone()).or_insert(Record {
            standing: Standing::Unproven,
            running: Vec::new(),
            used_at: now,
        });
        record.running.push(now);
        if filter.author == Author::Subscriber {
            self.running.push(Running {
                filter: filter.clone(),
                began_at: now,
                was_quick: record.standing == Standing::Quick,
            });
        }
        Ok(())
    }

    /// For one that is overdue while the publisher answers without it. It then rests for as long as it
    /// ran. False if it has ended meanwhile, as it would with a publisher that had only hung.
    pub fn suspend(&mut self, filter: &Filter) -> bool {
        let record = self.records.get_mut(filter);
        let Some(record) = record.filter(|it| !it.running.is_empty()) else {
            return false;
        };
        record.standing = Standing::TooSlow;
        true
    }

    pub fn end(&mut self, filter: &Filter, ending: Ending, began_at: Instant, now: Instant) {
        let is_this = |it: &Running| it.began_at == began_at && it.filter == *filter;
        if let Some(place) = self.running.iter().position(is_this) {
            self.running.remove(place);
        }
        let Some(record) = self.records.get_mut(filter) else {
            return;
        };
        if let Some(place) = record.running.iter().position(|it| *it == began_at) {
            record.running.remove(place);
        }
        let took = now - began_at;
        record.used_at = now;
        record.standing = match record.standing {
            Standing::TooSlow if !record.running.is_empty() => Standing::TooSlow,
            Standing::TooSlow => Standing::RestingUntil(now + took.min(LONGEST_REST)),
            _ if took >= QUICK => Standing::Unproven,
            _ if ending == Ending::Evaluated => Standing::Quick,
            standing => standing,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter(number: usize) -> Filter {
        Filter {
            author: Author::Subscriber,
            text: number.to_string(),
        }
    }

    #[test]
    fn a_slow_filter_runs_once_at_a_time_and_then_rests_as_long_as_it_ran() {
        let (mut filters, slow, start) = (Filters::default(), filter(0), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        filters.start(&slow, start).unwrap();
        filters.end(&slow, Ending::Unclear, start, start);
        assert_eq!(filters.start(&slow, start), Ok(()));
        assert_eq!(filters.start(&slow, start), Err(Hold::Running));
        assert_eq!(filters.start(&slow, at(15)), Err(Hold::Overdue));
        filters.suspend(&slow);
        filters.end(&slow, Ending::Evaluated, start, at(60));
        assert_eq!(filters.start(&slow, at(119)), Err(Hold::Suspended));
        assert_eq!(filters.start(&slow, at(120)), Ok(()));
        assert_eq!(filters.start(&slow, at(120)), Err(Hold::Running));
    }

    #[test]
    fn one_that_waited_for_a_publisher_that_hung_starts_again_at_once() {
        let (mut filters, start) = (Filters::default(), Instant::now());
        let back_at = start + TIMEOUT * 10;
        filters.start(&filter(0), start).unwrap();
        filters.end(&filter(0), Ending::Evaluated, start, back_at);
        assert_eq!(filters.start(&filter(0), back_at), Ok(()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The queue lets a few start at once, and each keeps its place until it lingers.
        #[test]
        fn filters_that_never_end_are_bounded_and_hold_up_no_quick_one_and_no_grant(
            seconds in prop::collection::vec(prop::collection::vec(1_usize..40, 0..6), 1..40),
        ) {
            let (mut filters, quick, mut now) = (Filters::default(), filter(0), Instant::now());
            let grant = Filter { author: Author::Operator, ..filter(1) };
            filters.start(&quick, now).unwrap();
            filters.end(&quick, Ending::Evaluated, now, now);
            let mut hanging = Vec::new();
            for numbers in seconds {
                hanging.extend(numbers.into_iter().filter(|it| filters.start(&filter(*it), now).is_ok()));
                now += QUICK;
                prop_assert!(hanging.len() <= MOST_UNPROVEN);
                prop_assert_eq!(std::collections::HashSet::<_>::from_iter(&hanging).len(), hanging.len());
                prop_assert_eq!(filters.may_start(&quick, now), Ok(()));
                prop_assert_eq!(filters.may_start(&grant, now), Ok(()));
            }
        }
    }
}
