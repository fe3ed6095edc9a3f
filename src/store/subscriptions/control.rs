//! An operator's or an owner's changes to a subscription. Each raises its generation, which its
//! worker hears of.

use super::{CURSOR, Subscriptions};
use crate::model::event::Position;
use crate::model::state::Health;
use crate::model::subscription::SubscriptionId;
use crate::store::error::Result;
use crate::store::sql::{Rows, Sql, sql};

/// What has become of the latest replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayState {
    /// The worker has not stored its answer. It will start here, or later if it has got further.
    Asked {
        at_earliest: Position,
    },
    Started {
        after: Position,
    },
}

/// An operator's pause is not the owner's to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauser {
    Operator,
    Owner,
}

/// Like a renewal, this gives a failing subscription a fresh start. `assignments` can use `$3`.
fn revive(id: SubscriptionId, assignments: &[&str]) -> Sql {
    let fresh_start = [
        "generation = generation + 1",
        "state = CASE WHEN failing_since IS NULL AND unreadable IS NULL THEN state ELSE $2 END",
        "failing_since = NULL",
        "revived_at = {now}",
    ];
    let assignments = [&fresh_start, assignments].concat().join(", ");
    sql(format!(
        "UPDATE hub_subscriptions SET {assignments} WHERE id = $1 RETURNING paused"
    ))
    .bind(id)
    .bind(Health::RENEWED.state.as_str())
}

/// Leaves a message for the worker, which alone knows how far it has got. If an earlier one is still
/// waiting, the replay covers both. `assignments` can use `$3` for `after`.
fn replay(id: SubscriptionId, after: Position, through: Position, assignments: &[&str]) -> Sql {
    let go_back = [
        "replays_asked = replays_asked + 1",
        "skipped_through = CASE WHEN skipped_through < $3 THEN skipped_through ELSE $3 END",
        "replay_after = CASE WHEN replays_started < replays_asked AND replay_after < $3
                             THEN replay_after ELSE $3 END",
        "replay_through = CASE WHEN replays_started < replays_asked AND replay_through > $4
                               THEN replay_through ELSE $4 END",
        "rejoins_after = position",
    ];
    revive(id, &[&go_back, assignments].concat())
        .bind(after)
        .bind(through)
}

/// A replay with no events of its own. What retention has taken from it is a loss, since a later
/// version may have been among that.
fn replay_later_versions(id: SubscriptionId, after: Position) -> Sql {
    let is_a_loss = [
        "beyond_replay_through = CASE WHEN beyond_replay_through < $3 THEN beyond_replay_through ELSE $3 END",
        "gap_noted_through = CASE WHEN gap_noted_through < $3 THEN gap_noted_through ELSE $3 END",
    ];
    replay(id, after, Position::START, &is_a_loss)
}

impl Subscriptions<'_> {
    pub async fn pause(self, id: SubscriptionId, by: Pauser) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET generation = generation + 1,
                 paused_by_owner = $2 AND (paused_by_owner OR NOT paused), paused = TRUE
             WHERE id = $1");
        let statement = statement.bind(id).bind(by == Pauser::Owner);
        self.0.lanes.write.execute(statement).await
    }

    /// False if it stays paused.
    pub async fn resume(self, id: SubscriptionId, by: Pauser) -> Result<bool> {
        let assignment = "paused = paused AND $3 AND NOT paused_by_owner";
        let statement = revive(id, &[assignment]).bind(by == Pauser::Owner);
        let rows = self.0.lanes.write.run(statement).await?;
        Ok(rows.optional(|row| row.get("paused"))? != Some(true))
    }

    /// Tells the worker that the events up to a position are set aside.
    pub async fn skip_through(self, id: SubscriptionId, position: Position) -> Result<()> {
        let statement = revive(id, &["skipped_through = $3"]).bind(position);
        self.0.lanes.write.execute(statement).await
    }

    pub async fn request_replay(
        self,
        id: SubscriptionId,
        after: Position,
        through: Position,
        trimmed_through: Position,
    ) -> Result<()> {
        let is_no_loss = format!(
            "beyond_replay_through = CASE WHEN $5 < {CURSOR} THEN $5
             WHEN beyond_replay_through < {CURSOR} THEN {CURSOR} ELSE beyond_replay_through END"
        );
        let statement = replay(id, after, through, &[&is_no_loss]).bind(trimmed_through);
        self.0.lanes.write.execute(statement).await
    }

    pub async fn request_resync(self, ids: &[SubscriptionId]) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET generation = generation + 1,
                 resync_asked_at = CASE WHEN resync_asked_at < {now} THEN {now}
                                        ELSE resync_asked_at + 1 END
             WHERE id IN ({rows})");
        self.0
            .lanes
            .write
            .execute(statement.column(ids.iter().copied()))
            .await
    }

    /// `None` if the subscription is gone.
    pub async fn replay_state(self, id: SubscriptionId) -> Result<Option<ReplayState>> {
        let statement = sql(
            "SELECT position, replay_after, replays_started = replays_asked AS started
             FROM hub_subscriptions WHERE id = $1",
        );
        let rows = self.0.lanes.read.run(statement.bind(id)).await?;
        rows.optional(|row| {
            let after = row.position("replay_after")?;
            if row.get("started")? {
                return Ok(ReplayState::Started { after });
            }
            let at_earliest = after.min(row.position("position")?);
            Ok(ReplayState::Asked { at_earliest })
        })
    }

    /// Of the event at a position, or of all. Returns those that are to be tried again.
    pub async fn retry_set_aside(
        self,
        id: SubscriptionId,
        only: Option<Position>,
        later_versions_after: Option<Position>,
    ) -> Result<Vec<Position>> {
        let mark = sql("UPDATE hub_set_aside SET retry = TRUE
             WHERE subscription_id = $1 AND ($2 IS NULL OR position = $2) RETURNING position");
        let tell_worker = match later_versions_after {
            Some(after) => replay_later_versions(id, after),
            None => revive(id, &[]),
        };
        let mut transaction = self.0.lanes.write.begin().await?;
        transaction.run(tell_worker).await?;
        let marked = transaction.run(mark.bind(id).bind(only)).await?;
        transaction.commit().await?;
        marked.each(|row| row.position("position"))
    }
}
