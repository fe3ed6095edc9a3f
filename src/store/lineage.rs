//! Notices at a start that the store is a copy of itself, as after a restore.
//!
//! The store holds a description of where it lives, which a copy takes along although it is no longer
//! true. For Postgres that is the cluster, the database, a table and the timeline. For SQLite it is
//! the file's time of birth. A file that is overwritten keeps that, so there the store also counts
//! a pulse, which is repeated in a file beside it.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::pool::Target;
use super::sql::{Rows, Sql, json, sql};
use super::{Store, private_files};

const PULSE_EXTENSION: &str = "pulse";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Home {
    place: String,
    /// It also changes in a failover, which running nodes judge by the commits that they have seen.
    timeline: String,
    pulse: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descent {
    /// The store is new, or from a version that did not note where it lives.
    Unknown,
    Unbroken,
    Restored,
}

pub struct Lineage {
    pub descent: Descent,
    stored: Option<String>,
    present: Home,
}

impl Lineage {
    /// Stores where the store lives now. It returns a row unless another node has just done that.
    pub fn claim(&self) -> Sql {
        sql("INSERT INTO hub_meta VALUES ('home', $1) ON CONFLICT (name)
             DO UPDATE SET value = excluded.value WHERE hub_meta.value = $2 RETURNING name")
        .bind(json(&self.present))
        .bind(self.stored.clone())
    }

    fn stored_home(&self) -> Option<Home> {
        serde_json::from_str(self.stored.as_ref()?).ok()
    }
}

impl Store {
    pub async fn lineage(&self) -> Result<Lineage> {
        let find = sql("SELECT value FROM hub_meta WHERE name = 'home'");
        let stored = self.lanes.read.run(find).await?;
        let mut lineage = Lineage {
            descent: Descent::Unknown,
            stored: stored.optional(|row| row.get("value"))?,
            present: match self.file() {
                Some(file) => home_of_file(file),
                None => self.home_on_server().await?,
            },
        };
        if let Some(stored) = lineage.stored_home() {
            let present = &mut lineage.present;
            let is_same = stored.place == present.place
                && stored.timeline == present.timeline
                && stored.pulse >= present.pulse;
            lineage.descent = if is_same {
                Descent::Unbroken
            } else {
                Descent::Restored
            };
            present.pulse = present.pulse.max(stored.pulse);
        }
        Ok(lineage)
    }

    /// For a running node, every few seconds and at its stop.
    pub async fn keep_lineage(&self) -> Result<()> {
        let mut lineage = self.lineage().await?;
        let stored = lineage.stored_home();
        if stored
            .as_ref()
            .is_some_and(|it| it.place != lineage.present.place)
        {
            self.continuity().declare_broken();
            return Ok(());
        }
        lineage.present.pulse += u64::from(self.file().is_some());
        if stored.as_ref() != Some(&lineage.present) {
            self.lanes.write.run(lineage.claim()).await?;
        }
        if let Some(file) = self.file() {
            // After the commit, so that it is never ahead. If it is lost, only this check is.
            let pulse = format!("{:020}", lineage.present.pulse);
            let beside = private_files::open(&file.with_extension(PULSE_EXTENSION));
            let _ = beside.and_then(|mut it| it.write_all(pulse.as_bytes()));
        }
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        match &self.target {
            Target::Sqlite(options) => Some(options.get_filename()),
            Target::Postgres(_) => None,
        }
    }

    async fn home_on_server(&self) -> Result<Home> {
        let tables = "SELECT oid || ' ' || CAST(to_regclass('hub_meta') AS OID)
             FROM pg_database WHERE datname = current_database()";
        let cluster = "SELECT system_identifier FROM pg_control_system()";
        let timeline = "SELECT substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8)";
        Ok(Home {
            place: format!(
                "{} {}",
                self.ask_server(cluster).await?,
                self.ask_server(tables).await?
            ),
            timeline: self.ask_server(timeline).await?,
            pulse: 0,
        })
    }

    /// Empty where a hosted server lacks the function, or keeps it from its users.
    async fn ask_server(&self, question: &str) -> Result<String> {
        let statement = sql(format!("SELECT CAST(({question}) AS TEXT) AS answer"));
        match self.lanes.read.run(statement).await {
            Ok(rows) => rows.one()?.get("answer"),
            Err(error) => match error.sqlstate().as_deref() {
                Some("0A000" | "42501" | "42883") => Ok(String::new()),
                _ => Err(error),
            },
        }
    }
}

fn home_of_file(file: &Path) -> Home {
    let born = fs::metadata(file).and_then(|it| it.created()).ok();
    let born = born.and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let pulse = fs::read_to_string(file.with_extension(PULSE_EXTENSION));
    Home {
        place: born.unwrap_or_default().as_nanos().to_string(),
        timeline: String::new(),
        pulse: pulse.ok().and_then(|it| it.parse().ok()).unwrap_or(0),
    }
}
