//! A table of Observations, and what its API answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use crate::model::received::Received;
use crate::model::sensorthings::{Digests, EntityId};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::*;
use crate::sensorthings::odata::Direction;

pub const STREAMS: i64 = 3;
/// Strangers do not see its Observations.
const PRIVATE: i64 = 0;
/// A filter has the values from this on.
pub const THRESHOLD: i64 = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub id: EntityId,
    /// Tells it from others that had its id.
    pub serial: i64,
    pub time: Option<Timestamp>,
    pub stream: i64,
    pub value: i64,
    pub corrections: i64,
}

impl Observation {
    pub fn parent(&self) -> Parent {
        Parent::Of(EntityId::Number(self.stream))
    }

    pub fn digests(&self, is_narrower: bool) -> Digests {
        let own = (self.serial * 10_000 + self.corrections * 100 + self.value + 2)
            * if is_narrower { -1 } else { 1 };
        Digests { own, whole: own }
    }

    pub fn is_in(&self, view: ViewSpec) -> bool {
        view.filter == Filter::None || self.value >= THRESHOLD
    }

    pub fn row(&self, depth: Depth) -> Row {
        Row {
            id: self.id.clone(),
            time: self.time,
            parents: vec![self.parent()],
            digest: (depth == Depth::Content).then(|| self.digests(false).own),
        }
    }
}

pub type Table = BTreeMap<EntityId, Observation>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counts {
    Exact,
    EstimatedAbove(usize),
    Never,
}

/// What is wrong with every answer for a while.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Down,
    Empty,
    WrongPassword,
}

pub struct Publisher {
    pub table: Table,
    /// Each change with what it replaced, oldest first.
    past: Vec<(Tick, EntityId, Option<Observation>)>,
    pub deleted_streams: BTreeSet<i64>,
    pub page: usize,
    pub counts: Counts,
    pub trouble: Option<Trouble>,
}

impl Publisher {
    pub fn new(page: usize, counts: Counts) -> Self {
        Self {
            table: Table::new(),
            past: Vec::new(),
            deleted_streams: BTreeSet::new(),
            page,
            counts,
            trouble: None,
        }
    }

    pub fn write(
        &mut self,
        now: Tick,
        id: &EntityId,
        new: Option<Observation>,
    ) -> Option<Observation> {
        let old = match new {
            Some(new) => self.table.insert(id.clone(), new),
            None => self.table.remove(id),
        };
        self.past.push((now, id.clone(), old.clone()));
        old
    }

    /// What the hub's account sees at a replica that is this far behind.
    fn visible(&self, now: Tick, lag: Duration) -> Vec<&Observation> {
        let mut replaced = BTreeMap::new();
        for (_, id, old) in self
            .past
            .iter()
            .rev()
            .take_while(|(at, ..)| *at + lag > now)
        {
            replaced.insert(id, old);
        }
        let kept = self
            .table
            .values()
            .filter(|it| !replaced.contains_key(&it.id));
        let mut rows: Vec<_> = kept.chain(replaced.values().copied().flatten()).collect();
        match self.trouble {
            Some(Trouble::Empty) => rows.clear(),
            Some(Trouble::WrongPassword) => rows.retain(|it| it.stream != PRIVATE),
            _ => {}
        }
        rows
    }

    pub fn answer(
        &self,
        question: &Question,
        views: &[ViewSpec],
        now: Tick,
        lag: Duration,
    ) -> Result<Answer, Failure> {
        if self.trouble == Some(Trouble::Down) {
            let reason = "down".to_owned();
            return Err(Failure {
                reason,
                is_permanent: false,
            });
        }
        let rows = self.visible(now, lag);
        Ok(match question {
            Question::List(_, selection, listing) => {
                let page = self.page(rows, selection, |_| true, listing.direction, listing.limit);
                let rows = page.rows.iter().map(|it| it.row(listing.depth)).collect();
                Answer::Listed(Page {
                    rows,
                    reached: page.reached,
                })
            }
            Question::Count(_, selection) => {
                let exact = rows.iter().filter(|it| selects(selection, it)).count();
                Answer::Counted(match self.counts {
                    Counts::Never => None,
                    Counts::EstimatedAbove(limit) if exact > limit => Some(exact + 1000),
                    _ => Some(exact),
                })
            }
            Question::Fetch(id, selection) => {
                let view = *views.iter().find(|view| view.id == *id).unwrap();
                let page = self.page(
                    rows,
                    selection,
                    |it| it.is_in(view),
                    Direction::Ascending,
                    usize::MAX,
                );
                let rows = page.rows.iter().map(|it| Fetched {
                    id: it.id.clone(),
                    time: it.time,
                    parents: Some(vec![it.parent()]),
                    digests: it.digests(view.is_narrower),
                    payload: Received::Whole(Bytes::new()),
                });
                Answer::Fetched(Page {
                    rows: rows.collect(),
                    reached: page.reached,
                })
            }
            Question::Newest(_) => {
                let newest = rows.iter().max_by_key(|it| (it.id.number(), it.time));
                Answer::Newest(newest.map(|it| it.row(Depth::Ids)))
            }
            Question::Explain(_, parents, witness) => {
                let is_there =
                    |row: &Row| rows.iter().any(|it| it.id == row.id && it.time == row.time);
                let is_gone =
                    |it: &Parent| self.deleted_streams.contains(&it.id().number().unwrap());
                let are_gone = !parents.is_empty() && parents.iter().all(is_gone);
                Answer::Explained(witness.as_ref().is_some_and(is_there) || are_gone)
            }
            Question::Account => Answer::Account(match self.trouble {
                Some(Trouble::WrongPassword) => Standing::LikeStrangers,
                _ => Standing::SeesMore,
            }),
        })
    }

    /// As the pager gives it, which goes on until it has all entities of some key.
    fn page<'o>(
        &self,
        mut rows: Vec<&'o Observation>,
        selection: &Selection,
        matches: impl Fn(&Observation) -> bool,
        direction: Direction,
        limit: usize,
    ) -> Page<&'o Observation> {
        rows.retain(|it| {
            (selects(selection, it) && matches(it)) || selection.canary.as_ref() == Some(&it.id)
        });
        let Among::Keys(keying, _) = selection.among else {
            return Page {
                rows,
                reached: None,
            };
        };
        let key = |it: &Observation| keying.key_of(&it.id, it.time);
        rows.sort_by_key(|it| key(it));
        if direction == Direction::Descending {
            rows.reverse();
        }
        let size = limit.min(self.page);
        let reached = rows
            .get(size - 1)
            .and_then(|it| key(it))
            .filter(|_| keying != Keying::Same);
        if reached.is_some() {
            let ties = rows[size..]
                .iter()
                .take_while(|it| key(it) == reached)
                .count();
            rows.truncate(size + ties);
        }
        Page { rows, reached }
    }
}

pub fn selects(selection: &Selection, observation: &Observation) -> bool {
    let is_among = match &selection.among {
        Among::Keys(keying, keys) => match keying.key_of(&observation.id, observation.time) {
            Some(key) => keys.contains(key),
            None => keys.span() == Some(KeyRange::ALL),
        },
        Among::Ids(ids) => ids.contains(&observation.id),
    };
    is_among
        && selection
            .parents
            .as_ref()
            .is_none_or(|it| it.contains(&observation.parent()))
}
