//! Lets callers that run the same statement, each for one row, share one run of it.
//!
//! Most of a short statement's cost is its round trip and its commit. So while one run is under
//! way, the rows of further callers gather, and the first of those callers then runs them all. A
//! lone caller waits for nobody. If a shared run fails or is dropped, each caller runs its row
//! alone, so that one bad row fails no other. The statement must therefore be safe to repeat.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::error::Result;
use super::sql::{Row, Value};

const MOST_ROWS: usize = 500;
/// From the start of a run that was shared to that of the next, so that in a flood more gather.
const LEAST_PAUSE: Duration = Duration::from_millis(3);
/// The column of a result that has the key of the row that it answers.
const KEY_COLUMN: &str = "asked_for";

/// Its first cell is its key. Callers with the same key share the row of the first of them.
pub type Cells = Vec<Value>;
/// Gets the rows in the order of their keys.
pub type RunAll<'r> = &'r (dyn Fn(Vec<Cells>) -> BoxFuture<'r, Result<Vec<Row>>> + Sync);
pub type Answer = Option<Arc<Row>>;

struct Waiting {
    cells: Cells,
    reply: oneshot::Sender<Result<Answer>>,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<VecDeque<Waiting>>,
    /// Holds the time before which no run starts.
    turn: tokio::sync::Mutex<Option<Instant>>,
}

/// A queue for each statement.
#[derive(Clone, Default)]
pub struct Together(Arc<Mutex<HashMap<String, Arc<Queue>>>>);

impl Together {
    /// The run that answers begins after this call, so a read is as fresh as one of its own.
    pub async fn run(&self, name: &str, cells: Cells, run_all: RunAll<'_>) -> Result<Answer> {
        let queue = Arc::clone(self.0.lock().entry(name.to_owned()).or_default());
        let (reply, mut answer) = oneshot::channel();
        queue.waiting.lock().push_back(Waiting {
            cells: cells.clone(),
            reply,
        });
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => return match answer {
                    Ok(answer) => answer,
                    Err(_) => Ok(run_all(vec![cells]).await?.pop().map(Arc::new)),
                },
                mut turn = queue.turn.lock() => queue.run_waiting(&mut turn, run_all).await,
            }
        }
    }
}

impl Queue {
    async fn run_waiting(&self, not_before: &mut Option<Instant>, run_all: RunAll<'_>) {
        if let Some(time) = not_before.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        let callers = self.take_waiting();
        *not_before = (callers.len() > 1).then(|| Instant::now() + LEAST_PAUSE);
        run_for(callers, run_all).await;
    }

    /// Whoever has given up has told its own caller that nothing was done.
    fn take_waiting(&self) -> Vec<Waiting> {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(MOST_ROWS);
        let taken = waiting.drain(..count);
        taken.filter(|it| !it.reply.is_closed()).collect()
    }
}

async fn run_for(mut callers: Vec<Waiting>, run_all: RunAll<'_>) {
    let mut rows = BTreeMap::new();
    for Waiting { cells, .. } in &callers {
        rows.entry(&cells[0]).or_insert(cells);
    }
    let Some(any_key) = rows.keys().next().copied().cloned() else {
        return;
    };
    let outcome = run_all(rows.into_values().cloned().collect()).await;
    match outcome.and_then(|found| by_key(found, &any_key)) {
        Ok(answers) => {
            for Waiting { cells, reply } in callers {
                let _ = reply.send(Ok(answers.get(&cells[0]).cloned()));
            }
        }
        Err(error) if callers.len() == 1 => {
            let _ = callers.remove(0).reply.send(Err(error));
        }
        Err(_) => {}
    }
}

fn by_key(found: Vec<Row>, any_key: &Value) -> Result<BTreeMap<Value, Arc<Row>>> {
    let mut answers = BTreeMap::new();
    for row in found {
        let key = match any_key {
            Value::Bytes(_) => row.get::<Vec<u8>>(KEY_COLUMN)?.into(),
            _ => row.get::<i64>(KEY_COLUMN)?.into(),
        };
        answers.insert(key, Arc::new(row));
    }
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::store::StoreError;
    use crate::store::sql::values;

    const BAD: i64 = 13;

    /// Returns each caller's success, and the number of rows in each run.
    async fn run_keys(keys: &[i64]) -> (Vec<bool>, Vec<usize>) {
        let runs = Mutex::new(Vec::new());
        let run_all = |rows: Vec<Cells>| -> BoxFuture<'_, Result<Vec<Row>>> {
            runs.lock().push(rows.len());
            Box::pin(async move {
                tokio::task::yield_now().await;
                if rows.contains(&values![BAD]) {
                    return Err(StoreError::Stalled);
                }
                Ok(Vec::new())
            })
        };
        let together = Together::default();
        let calls = keys
            .iter()
            .map(|key| together.run("", values![*key], &run_all));
        let outcomes = join_all(calls).await;
        let runs = runs.lock().clone();
        (outcomes.iter().map(Result::is_ok).collect(), runs)
    }

    #[tokio::test]
    async fn those_who_come_during_a_run_share_the_next() {
        assert_eq!(
            run_keys(&[1, 2, 3, 3, 1]).await,
            (vec![true; 5], vec![1, 3])
        );
    }

    #[tokio::test]
    async fn a_bad_row_fails_only_its_own_caller() {
        let (outcomes, _) = run_keys(&[1, 2, BAD, 4]).await;
        assert_eq!(outcomes, [true, true, false, true]);
    }
}
