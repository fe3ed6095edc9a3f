//! What the nodes have done in the last day, a few seconds at a time.

use std::time::Duration;

use super::Store;
use super::error::Result;
use super::sql::sql;
use crate::model::time::Timestamp;

const KEPT_FOR: Duration = Duration::from_secs(25 * 3600);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Activity {
    pub events: u64,
    pub deliveries: u64,
    pub failures: u64,
    pub longest_wait: Duration,
}

#[derive(Clone, Copy)]
pub struct Samples<'s>(pub(super) &'s Store);

impl Samples<'_> {
    pub async fn add(self, began: Timestamp, activity: Activity) -> Result<()> {
        let statement = sql("INSERT INTO hub_samples VALUES ($1, $2, $3, $4, $5)")
            .bind(began)
            .bind(activity.events as i64)
            .bind(activity.deliveries as i64)
            .bind(activity.failures as i64)
            .bind(activity.longest_wait.as_millis() as i64);
        self.0.lanes.write.execute(statement).await
    }

    /// That of all nodes, in each of some steps from a time on.
    pub async fn in_steps(
        self,
        from: Timestamp,
        step: Duration,
        steps: usize,
    ) -> Result<Vec<Activity>> {
        let statement = sql("SELECT (sampled_at - $1) / $2 AS step,
                 CAST(sum(events) AS BIGINT) AS events, CAST(sum(deliveries) AS BIGINT) AS deliveries,
                 CAST(sum(failures) AS BIGINT) AS failures, max(lag_millis) AS lag_millis
             FROM hub_samples WHERE sampled_at >= $1 GROUP BY 1");
        let statement = statement.bind(from).bind(step.as_millis() as i64);
        let mut activities = vec![Activity::default(); steps];
        for row in self.0.lanes.report.run(statement).await?.iter() {
            if let Some(activity) = activities.get_mut(row.count("step")?) {
                *activity = Activity {
                    events: row.count("events")? as u64,
                    deliveries: row.count("deliveries")? as u64,
                    failures: row.count("failures")? as u64,
                    longest_wait: Duration::from_millis(row.count("lag_millis")? as u64),
                };
            }
        }
        Ok(activities)
    }

    pub async fn prune(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_samples WHERE sampled_at < $1");
        self.0
            .lanes
            .upkeep
            .execute(statement.bind(Timestamp::now().minus(KEPT_FOR)))
            .await
    }
}
