//! The order in which waiting jobs run: weighted fair queueing, among topics and within each.
//!
//! Imagine that all topics were served at once, at equal speed, and likewise all jobs of a topic.
//! The job that would then end first is the next to run. So a cheap job overtakes any number of
//! costly ones, a topic gains nothing by having many jobs, and no job waits for ever. The clocks
//! count the steps that each of those served at once would have had.

use std::collections::{BTreeMap, HashMap};

use crate::model::topic::TopicKey;

pub struct FairQueue<J> {
    topics: HashMap<TopicKey, TopicQueue<J>>,
    /// Each topic, at the place of its next job.
    order: BTreeMap<Place, TopicKey>,
    clock: u64,
    arrivals: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    ends_at: u64,
    /// Decides between equals.
    arrival: u64,
}

struct TopicQueue<J> {
    jobs: BTreeMap<Place, Waiting<J>>,
    clock: u64,
    /// When its next job starts, by the clock of all topics.
    starts_at: u64,
}

struct Waiting<J> {
    job: J,
    cost: u64,
}

impl<J> TopicQueue<J> {
    fn place(&self) -> Option<Place> {
        let (place, next) = self.jobs.first_key_value()?;
        Some(Place {
            ends_at: self.starts_at + next.cost,
            arrival: place.arrival,
        })
    }
}

impl<J> FairQueue<J> {
    pub fn new() -> Self {
        Self {
            topics: HashMap::new(),
            order: BTreeMap::new(),
            clock: 0,
            arrivals: 0,
        }
    }

    pub fn push(&mut self, topic: &TopicKey, cost: usize, job: J) {
        let cost = cost as u64;
        self.arrivals += 1;
        let queue = self.topics.entry(topic.clone()).or_insert(TopicQueue {
            jobs: BTreeMap::new(),
            clock: 0,
            starts_at: self.clock,
        });
        if let Some(place) = queue.place() {
            self.order.remove(&place);
        }
        let place = Place {
            ends_at: queue.clock + cost,
            arrival: self.arrivals,
        };
        queue.jobs.insert(place, Waiting { job, cost });
        if let Some(place) = queue.place() {
            self.order.insert(place, topic.clone());
        }
    }

    pub fn pop(&mut self) -> Option<J> {
        let topic_count = self.topics.len() as u64;
        let (_, topic) = self.order.pop_first()?;
        let queue = self.topics.get_mut(&topic)?;
        let job_count = queue.jobs.len() as u64;
        let (_, next) = queue.jobs.pop_first()?;
        self.clock += next.cost.div_ceil(topic_count);
        queue.clock += next.cost.div_ceil(job_count);
        queue.starts_at += next.cost;
        if let Some(place) = queue.place() {
            self.order.insert(place, topic);
        } else {
            self.topics.remove(&topic);
        }
        Some(next.job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(name: impl ToString) -> TopicKey {
        TopicKey::from_stored(&name.to_string())
    }

    #[test]
    fn a_cheap_job_overtakes_costly_ones_of_its_own_topic_and_of_others() {
        let mut queue = FairQueue::new();
        for number in 0..3000 {
            queue.push(&topic(number % 100), 1000, "costly");
        }
        queue.push(&topic(7), 10, "cheap");
        assert_eq!(queue.pop(), Some("cheap"));
    }

    #[test]
    fn a_topic_gains_nothing_by_many_jobs() {
        let mut queue = FairQueue::new();
        for _ in 0..3000 {
            queue.push(&topic("greedy"), 100, "greedy");
        }
        queue.push(&topic("modest"), 100, "modest");
        assert_eq!([queue.pop(), queue.pop()], [Some("greedy"), Some("modest")]);
    }

    #[test]
    fn a_stream_of_cheap_jobs_does_not_starve_a_costly_one() {
        for other in ["same", "other"] {
            let mut queue = FairQueue::new();
            queue.push(&topic("same"), 1000, "costly");
            let waited = (0..1000).position(|_| {
                queue.push(&topic(other), 10, "cheap");
                queue.pop() == Some("costly")
            });
            assert!(waited.is_some_and(|turns| turns <= 200), "{waited:?}");
        }
    }
}
