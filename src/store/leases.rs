//! Which nodes are alive, and which holds what. Expiry goes by the database's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::error::Result;
use super::lane::Lane;
use super::migrate::FORMAT;
use super::sql::{Row, Rows, Sql, json, sql, values};
use crate::model::time::Timestamp;

/// Proof of holding a lease. A write that names it fails once another node has taken over.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fence {
    pub name: String,
    /// Rises each time the lease is taken.
    pub epoch: i64,
}

impl Fence {
    /// Returns a row if the fence holds, and then keeps a takeover waiting until the commit.
    /// Reading alone would let the transaction commit after the next holder had begun its work.
    pub fn lock(&self) -> Sql {
        sql("SELECT epoch FROM hub_leases WHERE name = $1 AND epoch = $2 {lock}")
            .bind(&self.name)
            .bind(self.epoch)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Lasts as long as the process.
    pub id: String,
    /// Outlasts a restart.
    pub name: String,
    pub version: String,
    pub started_at: Timestamp,
}

/// What the holder of a publisher's lease says of its connections, for every node to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub connected: bool,
    pub since: Timestamp,
    pub detail: String,
    /// Whether any of its topics come at QoS 0.
    pub has_qos_0: bool,
}

#[derive(Clone, Debug)]
pub struct LeaseRow {
    pub fence: Fence,
    /// The id of the node that holds it, unless it is free or has run out.
    pub holder: Option<String>,
    /// Whether it ran out, and was not given up.
    pub has_lapsed: bool,
    /// When its previous holder was last heard of.
    pub vacant_since: Option<Timestamp>,
    pub source_status: Option<SourceStatus>,
}

/// The live nodes and all leases.
pub struct Census {
    /// In the order of their ids.
    pub nodes: Vec<Node>,
    pub leases: Vec<LeaseRow>,
}

const LEASE_COLUMNS: &str = "name, epoch, vacant_since, source_status,
    (holder IS NOT NULL AND expires_at <= {now}) AS has_lapsed,
    CASE WHEN expires_at > {now} THEN holder END AS holder";

#[derive(Clone, Copy)]
pub struct Leases<'s>(pub(super) &'s Store);

impl Leases<'_> {
    /// Makes sure that the leases exist, and frees those of this node's earlier lives.
    pub async fn join(self, node: &Node, names: &[String]) -> Result<()> {
        let lane = &self.0.lanes.write;
        let create = sql("INSERT INTO hub_leases (name) {rows} ON CONFLICT (name) DO NOTHING");
        lane.execute(create.column(names)).await?;

        // SQLite's process lock proves that no other node is alive, whatever its name.
        let is_only_node = !self.0.is_shared();
        let is_dead = "name = $1 OR $2 OR expires_at < {now} - 60000";
        let free_leases = sql(format!(
            "UPDATE hub_leases SET holder = NULL
             WHERE holder IN (SELECT id FROM hub_nodes WHERE {is_dead})"
        ));
        let forget_nodes = sql(format!("DELETE FROM hub_nodes WHERE {is_dead}"));
        for statement in [free_leases, forget_nodes] {
            lane.execute(statement.bind(&node.name).bind(is_only_node))
                .await?;
        }
        Ok(())
    }

    /// Renews the node and every lease that nobody has taken from it, and returns those leases.
    pub async fn heartbeat(self, node: &Node, term: Duration) -> Result<Vec<LeaseRow>> {
        let renewed = self.renew(node, term).await;
        *self.0.heartbeat_failure.lock() = renewed.as_ref().err().map(ToString::to_string);
        renewed
    }

    /// Why this node's latest heartbeat failed. It is the one commit that an idle node makes.
    pub fn heartbeat_failure(self) -> Option<String> {
        self.0.heartbeat_failure.lock().clone()
    }

    async fn renew(self, node: &Node, term: Duration) -> Result<Vec<LeaseRow>> {
        let lane = &self.0.lanes.heartbeat;
        let renew_node = sql(
            "INSERT INTO hub_nodes (id, name, version, format, started_at, expires_at, is_failing)
             VALUES ($1, $2, $3, $4, $5, {now} + $6, $7)
             ON CONFLICT (id) DO UPDATE
             SET expires_at = excluded.expires_at, is_failing = excluded.is_failing",
        )
        .bind(&node.id)
        .bind(&node.name)
        .bind(&node.version)
        .bind(FORMAT)
        .bind(node.started_at)
        .bind(term)
        .bind(self.0.latest_commit.keeps_failing());
        lane.execute(renew_node).await?;

        let renew_leases = sql(format!(
            "UPDATE hub_leases SET renewed_at = {{now}}, expires_at = {{now}} + $2
             WHERE holder = $1 RETURNING {LEASE_COLUMNS}"
        ))
        .bind(&node.id)
        .bind(term);
        lane.run(renew_leases).await?.each(read_lease)
    }

    /// Whether some node's commits of events keep failing.
    pub async fn has_failing_node(self) -> Result<bool> {
        let is_failing_here = self.0.latest_commit.keeps_failing();
        if is_failing_here || !self.0.is_shared() {
            return Ok(is_failing_here);
        }
        let statement = sql("SELECT 1 FROM hub_nodes WHERE is_failing AND expires_at > {now}");
        Ok(!self.0.lanes.read.run(statement).await?.is_empty())
    }

    /// For sharing out the work.
    pub async fn census(self) -> Result<Census> {
        census(&self.0.lanes.heartbeat).await
    }

    /// For showing, which must not hold up a heartbeat.
    pub async fn census_to_show(self) -> Result<Census> {
        census(&self.0.lanes.read).await
    }

    /// The leases whose names start with `prefix`.
    pub async fn named(self, prefix: &str) -> Result<Vec<LeaseRow>> {
        let statement = sql(format!(
            "SELECT {LEASE_COLUMNS} FROM hub_leases WHERE substr(name, 1, length($1)) = $1"
        ));
        let rows = self.0.lanes.health.run(statement.bind(prefix)).await?;
        rows.each(read_lease)
    }

    /// Takes those of the leases that are free or have run out.
    pub async fn take(self, node: &Node, names: &[&str], term: Duration) -> Result<Vec<LeaseRow>> {
        let statement = sql(format!(
            "UPDATE hub_leases SET holder = $1, epoch = epoch + 1, source_status = NULL,
                 vacant_since = renewed_at, renewed_at = {{now}}, expires_at = {{now}} + $2
             WHERE name IN ({{rows}}) AND (holder IS NULL OR expires_at <= {{now}})
             RETURNING {LEASE_COLUMNS}"
        ))
        .bind(&node.id)
        .bind(term)
        .column(names.iter().copied());
        let rows = self.0.lanes.heartbeat.run(statement).await?;
        rows.each(read_lease)
    }

    pub async fn release(self, fences: &[Fence]) -> Result<()> {
        let statement = sql("UPDATE hub_leases SET holder = NULL, renewed_at = {now}
             WHERE (name, epoch) IN ({rows})")
        .rows(fences.iter().map(|fence| values![&fence.name, fence.epoch]));
        self.0.lanes.heartbeat.execute(statement).await
    }

    pub async fn leave(self, node: &Node) -> Result<()> {
        let statement = sql("DELETE FROM hub_nodes WHERE id = $1").bind(&node.id);
        self.0.lanes.heartbeat.execute(statement).await
    }

    pub async fn holds(self, fence: &Fence) -> Result<bool> {
        Ok(!self.0.lanes.read.run(fence.lock()).await?.is_empty())
    }

    pub async fn set_source_status(self, fence: &Fence, status: &SourceStatus) -> Result<()> {
        let statement = sql("UPDATE hub_leases SET source_status = $3
             WHERE name = $1 AND epoch = $2 AND source_status IS DISTINCT FROM $3")
        .bind(&fence.name)
        .bind(fence.epoch)
        .bind(json(status));
        self.0.lanes.write.execute(statement).await
    }
}

async fn census(lane: &Lane) -> Result<Census> {
    let nodes = sql("SELECT id, name, version, started_at FROM hub_nodes
         WHERE expires_at > {now} ORDER BY id");
    let leases = sql(format!(
        "SELECT {LEASE_COLUMNS} FROM hub_leases ORDER BY name"
    ));
    Ok(Census {
        nodes: lane.run(nodes).await?.each(read_node)?,
        leases: lane.run(leases).await?.each(read_lease)?,
    })
}

fn read_lease(row: &Row) -> Result<LeaseRow> {
    Ok(LeaseRow {
        fence: Fence {
            name: row.get("name")?,
            epoch: row.get("epoch")?,
        },
        holder: row.get("holder")?,
        has_lapsed: row.get("has_lapsed")?,
        vacant_since: row.optional_time("vacant_since")?,
        // Its holder writes it again within seconds.
        source_status: row.json("source_status").unwrap_or_default(),
    })
}

fn read_node(row: &Row) -> Result<Node> {
    Ok(Node {
        id: row.get("id")?,
        name: row.get("name")?,
        version: row.get("version")?,
        started_at: row.time("started_at")?,
    })
}
