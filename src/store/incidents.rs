//! The latest incidents of each kind.

use super::Store;
use super::error::Result;
use super::paging::Paging;
use super::sql::{Rows, Sql, sql, values};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

/// By kind, so that a flood of one cannot push out the others.
const KEPT_PER_KIND: i64 = 20_000;

/// Without a kind or a subscription it leaves out `History`, which is routine.
#[derive(Clone, Copy, Default)]
pub struct IncidentFilter<'f> {
    pub kind: Option<IncidentKind>,
    pub subscription: Option<SubscriptionId>,
    pub topic: Option<&'f TopicKey>,
}

impl IncidentFilter<'_> {
    /// `rest` can use `$4` on.
    fn select(self, columns: &str, rest: &str) -> Sql {
        sql(format!(
            "SELECT {columns} FROM hub_incidents
             WHERE (kind = $1 OR $1 IS NULL AND (kind <> 'history' OR $2 IS NOT NULL))
               AND ($2 IS NULL OR subscription_id = $2)
               AND ($3 IS NULL OR topic = $3) {rest}"
        ))
        .bind(self.kind.map(IncidentKind::as_str))
        .bind(self.subscription)
        .bind(self.topic)
    }
}

pub struct StoredIncident {
    pub id: i64,
    pub incident: Incident,
}

/// The latest of the incidents that have all else in common.
pub struct LatestIncident {
    pub kind: IncidentKind,
    pub topic: TopicKey,
    pub subscription: Option<SubscriptionId>,
    /// Whether the hub is repairing what it tells of.
    pub is_open: bool,
    pub at: Timestamp,
}

pub(super) fn insert(incidents: &[Incident]) -> Sql {
    let rows = incidents.iter().map(|incident| {
        values![
            incident.at,
            incident.kind.as_str(),
            &incident.topic,
            incident.subscription,
            &incident.detail,
            incident.repaired,
        ]
    });
    sql(
        "INSERT INTO hub_incidents (happened_at, kind, topic, subscription_id, detail, repaired)
         {rows} RETURNING id",
    )
    .rows(rows)
}

const IS_OPEN: &str = "repaired IS NOT NULL AND closed_at IS NULL";
/// As `Incident::of_hold_up` words it.
const IS_HELD_UP: &str =
    "kind = 'missed' AND closed_at IS NULL AND detail LIKE '% backfill cannot repair for now: %'";

#[derive(Clone, Copy)]
pub struct Incidents<'s>(pub(super) &'s Store);

impl Incidents<'_> {
    pub async fn add(self, incidents: &[Incident]) -> Result<()> {
        self.0.lanes.write.execute(insert(incidents)).await
    }

    /// Adds to the count of the topic's latest open incident. False if it has none.
    pub async fn count_repaired(self, topic: &TopicKey, events: usize) -> Result<bool> {
        let statement = sql(format!(
            "UPDATE hub_incidents SET repaired = repaired + $2
             WHERE id = (SELECT max(id) FROM hub_incidents WHERE {IS_OPEN} AND topic = $1)
             RETURNING id"
        ));
        let statement = statement.bind(topic).bind(events);
        Ok(!self.0.lanes.write.run(statement).await?.is_empty())
    }

    /// Closes the topic's open incidents from before a time.
    pub async fn close(self, topic: &TopicKey, checked_through: Timestamp) -> Result<()> {
        let statement = sql(format!(
            "UPDATE hub_incidents SET closed_at = $3,
                 detail = detail || '; closed, with ' || repaired || ' event(s) repaired'
             WHERE {IS_OPEN} AND topic = $1 AND happened_at <= $2"
        ))
        .bind(topic)
        .bind(checked_through)
        .bind(Timestamp::now());
        self.0.lanes.write.execute(statement).await
    }

    /// The topics whose incidents say that backfill is held up, each with the time of its latest.
    pub async fn held_up(self) -> Result<Vec<(TopicKey, Timestamp)>> {
        let statement = sql(format!(
            "SELECT topic, max(happened_at) AS at FROM hub_incidents WHERE {IS_HELD_UP} GROUP BY topic"
        ));
        let rows = self.0.lanes.upkeep.run(statement).await?;
        rows.each(|row| Ok((row.topic()?, row.time("at")?)))
    }

    pub async fn close_held_up(self, topic: &TopicKey, checked_through: Timestamp) -> Result<()> {
        let statement = sql(format!(
            "UPDATE hub_incidents SET closed_at = {{now}},
                 detail = detail || '; closed, since the hub has now checked that time'
             WHERE {IS_HELD_UP} AND topic = $1 AND happened_at <= $2"
        ));
        self.0
            .lanes
            .upkeep
            .execute(statement.bind(topic).bind(checked_through))
            .await
    }

    /// The last line of a subscription's history, which outlives it. What became of its notice is left out.
    pub async fn last_history(self, id: SubscriptionId) -> Result<Option<String>> {
        let statement = sql("SELECT detail FROM hub_incidents
             WHERE subscription_id = $1 AND kind = 'history' AND detail NOT LIKE 'the notice %'
             ORDER BY id DESC LIMIT 1");
        let rows = self.0.lanes.read.run(statement.bind(id)).await?;
        rows.optional(|row| row.get("detail"))
    }

    /// Those that tell of events which some subscriptions have not got, or should not have: their
    /// own, and those of their topics and of every hosted one. Closed ones are left out.
    pub async fn latest_losses(
        self,
        ids: &[SubscriptionId],
        topics: &[TopicKey],
    ) -> Result<Vec<LatestIncident>> {
        let select = |condition: &str| {
            sql(format!(
                "SELECT kind, topic, subscription_id, count(repaired) AS open, max(happened_at) AS at
                 FROM hub_incidents
                 WHERE kind IN ('gap', 'missed', 'rejected', 'retracted') AND closed_at IS NULL
                   AND {condition}
                 GROUP BY kind, topic, subscription_id, repaired IS NULL"
            ))
        };
        let own = select("subscription_id IN ({rows})").column(ids.iter().copied());
        let of_topics =
            select("subscription_id IS NULL AND (topic IN ({rows}) OR topic LIKE '/%')");
        let mut latest = Vec::new();
        for statement in [own, of_topics.column(topics)] {
            for row in self.0.lanes.report.run(statement).await? {
                latest.push(LatestIncident {
                    kind: row.word("kind")?,
                    topic: row.topic()?,
                    subscription: row.optional_subscription_id()?,
                    is_open: row.count("open")? > 0,
                    at: row.time("at")?,
                });
            }
        }
        Ok(latest)
    }

    /// When events were last lost, rejected or possibly missed, for each subscription and for none
    /// in particular. The latest comes first, and those that are marked as seen are left out.
    pub async fn unseen_losses(self) -> Result<Vec<(Option<SubscriptionId>, Timestamp)>> {
        let acknowledged_at = self.acknowledged_at().await?.unwrap_or(Timestamp(0));
        let statement = sql(
            "SELECT subscription_id, max(happened_at) AS at FROM hub_incidents
             WHERE kind IN ('gap', 'missed', 'rejected', 'unreadable')
               AND repaired IS NULL AND closed_at IS NULL AND happened_at > $1
             GROUP BY subscription_id ORDER BY at DESC",
        )
        .bind(acknowledged_at);
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| Ok((row.optional_subscription_id()?, row.time("at")?)))
    }

    /// Notes that an operator has seen every incident up to a time.
    pub async fn acknowledge(self, through: Timestamp) -> Result<()> {
        if self.acknowledged_at().await? >= Some(through) {
            return Ok(());
        }
        let statement = sql("INSERT INTO hub_meta VALUES ('acknowledged_at', $1)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value");
        let statement = statement.bind(through.to_string());
        self.0.lanes.write.execute(statement).await
    }

    pub async fn acknowledged_at(self) -> Result<Option<Timestamp>> {
        let statement = sql("SELECT value FROM hub_meta WHERE name = 'acknowledged_at'");
        let rows = self.0.lanes.report.run(statement).await?;
        Ok(rows.first().and_then(|row| row.word("value").ok()))
    }

    /// Newest first.
    pub async fn list(
        self,
        filter: IncidentFilter<'_>,
        paging: Paging,
    ) -> Result<Vec<StoredIncident>> {
        let statement = filter.select("*", "AND id < $4 ORDER BY id DESC LIMIT $5");
        let statement = statement.bind(paging.below()).bind(paging.limit);
        self.0.lanes.report.run(statement).await?.each(|row| {
            let repaired: Option<i64> = row.get("repaired")?;
            Ok(StoredIncident {
                id: row.get("id")?,
                incident: Incident {
                    at: row.time("happened_at")?,
                    kind: row.word("kind").unwrap_or(IncidentKind::Unreadable),
                    topic: row.topic()?,
                    subscription: row.optional_subscription_id()?,
                    detail: row.get("detail")?,
                    repaired: repaired.map(|count| count as usize),
                    closed_at: row.optional_time("closed_at")?,
                },
            })
        })
    }

    pub async fn count(self, filter: IncidentFilter<'_>) -> Result<usize> {
        let rows = self
            .0
            .lanes
            .report
            .run(filter.select("count(*) AS total", ""))
            .await?;
        rows.one()?.count("total")
    }

    pub async fn prune(self) -> Result<()> {
        for kind in IncidentKind::ALL {
            let statement = sql("DELETE FROM hub_incidents WHERE kind = $1 AND id <= (
                 SELECT id FROM hub_incidents WHERE kind = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)")
            .bind(kind.as_str())
            .bind(KEPT_PER_KIND);
            self.0.lanes.upkeep.execute(statement).await?;
        }
        Ok(())
    }
}
