//! The stored format: bringing it up to date, and knowing whether this binary can work with it.
//!
//! sqlx's migrator holds a session lock, which a pooler breaks, and runs a migration as one script,
//! which leaves no room for a long step in short commits. Here each transaction takes its own lock.

mod format_2;
mod format_3;
pub mod moving;

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::Store;
use super::error::{OpenError, Result};
use super::lane::{Dialect, Transaction};
use super::sql::{Rows, sql};
use crate::model::time::Timestamp;
use crate::settings::Settings;

/// The format that this binary writes.
pub const FORMAT: i64 = MIGRATIONS.len() as i64;

struct Migration {
    format: i64,
    postgres: Scripts,
    sqlite: Scripts,
    /// The oldest binary that can work with this format: the latest format that it knows, and its
    /// version. A migration that only adds what older binaries can ignore repeats the values of the
    /// one before it, and nodes can then be upgraded one at a time, and rolled back.
    oldest_reader_format: i64,
    oldest_reader_version: &'static str,
}

struct Scripts {
    /// Can run again and again, and leaves the format as it is.
    prepare: &'static str,
    change: &'static str,
}

/// Never edit one that was released.
const MIGRATIONS: &[Migration] = &[
    Migration {
        format: 1,
        postgres: Scripts {
            prepare: "",
            change: include_str!("../../../migrations/postgres/0001_core.sql"),
        },
        sqlite: Scripts {
            prepare: "",
            change: include_str!("../../../migrations/sqlite/0001_core.sql"),
        },
        oldest_reader_format: 1,
        oldest_reader_version: "0.1.0",
    },
    Migration {
        format: 2,
        postgres: Scripts {
            prepare: include_str!("../../../migrations/postgres/0002_prepare.sql"),
            change: concat!(
                include_str!("../../../migrations/postgres/0002_topics.sql"),
                include_str!("../../../migrations/postgres/0002_losses.sql"),
                include_str!("../../../migrations/postgres/0002_requests.sql"),
                include_str!("../../../migrations/postgres/0002_store.sql"),
                include_str!("../../../migrations/postgres/0002_changes.sql"),
                include_str!("../../../migrations/postgres/0002_following.sql"),
                include_str!("../../../migrations/postgres/0002_broker.sql"),
                include_str!("../../../migrations/postgres/0002_history.sql"),
                include_str!("../../../migrations/postgres/0002_feeds.sql"),
                include_str!("../../../migrations/postgres/0002_access.sql"),
                include_str!("../../../migrations/postgres/0002_health.sql"),
            ),
        },
        sqlite: Scripts {
            prepare: include_str!("../../../migrations/sqlite/0002_prepare.sql"),
            change: concat!(
                include_str!("../../../migrations/sqlite/0002_topics.sql"),
                include_str!("../../../migrations/sqlite/0002_losses.sql"),
                include_str!("../../../migrations/sqlite/0002_requests.sql"),
                include_str!("../../../migrations/sqlite/0002_store.sql"),
                include_str!("../../../migrations/sqlite/0002_changes.sql"),
                include_str!("../../../migrations/sqlite/0002_following.sql"),
                include_str!("../../../migrations/sqlite/0002_broker.sql"),
                include_str!("../../../migrations/sqlite/0002_history.sql"),
                include_str!("../../../migrations/sqlite/0002_feeds.sql"),
                include_str!("../../../migrations/sqlite/0002_access.sql"),
                include_str!("../../../migrations/sqlite/0002_health.sql"),
            ),
        },
        oldest_reader_format: 2,
        oldest_reader_version: "0.2.0",
    },
    Migration {
        format: 3,
        postgres: Scripts {
            prepare: "",
            change: include_str!("../../../migrations/postgres/0003_core.sql"),
        },
        sqlite: Scripts {
            prepare: "",
            change: include_str!("../../../migrations/sqlite/0003_core.sql"),
        },
        oldest_reader_format: 3,
        oldest_reader_version: "0.3.0",
    },
];

/// Format 1's `hub_migrations` has only the version.
const FIRST_WITH_CHECKSUMS: i64 = 2;

impl Scripts {
    fn checksum(&self) -> String {
        let digest = Sha256::new()
            .chain_update(self.prepare)
            .chain_update(self.change);
        hex::encode(digest.finalize())
    }
}

/// What `check` wants to know of a database.
pub struct Condition {
    /// Zero if no hub has used it yet.
    pub format: i64,
    pub pooled: bool,
    /// Postgres settings under which a commit is not durable.
    pub unsafe_settings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Schema<'s>(pub(super) &'s Store);

const STORED_FORMAT: &str = "SELECT COALESCE(max(version), 0) AS version FROM hub_migrations";

impl<'s> Schema<'s> {
    /// The stored format, or zero if no hub has used the database yet.
    pub async fn format(self) -> Result<i64> {
        let lane = &self.0.lanes.read;
        let find_table = match self.0.dialect {
            Dialect::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = 'hub_migrations'",
            _ => "SELECT 1 WHERE to_regclass('hub_migrations') IS NOT NULL",
        };
        if lane.run(sql(find_table)).await?.is_empty() {
            return Ok(0);
        }
        lane.run(sql(STORED_FORMAT)).await?.one()?.get("version")
    }

    pub async fn condition(self) -> Result<Condition> {
        let mut unsafe_settings = Vec::new();
        if self.0.is_shared() {
            let statement = sql("SELECT name FROM pg_settings
                 WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off' ORDER BY name");
            let rows = self.0.lanes.read.run(statement).await?;
            unsafe_settings = rows.each(|row| row.get("name"))?;
        }
        Ok(Condition {
            format: self.format().await?,
            pooled: self.0.dialect == Dialect::PooledPostgres,
            unsafe_settings,
        })
    }

    /// Fails if this binary can neither work with the stored format nor migrate it.
    pub async fn check(self) -> Result<(), OpenError> {
        if self.format().await? < FIRST_WITH_CHECKSUMS {
            return Ok(());
        }
        self.check_not_outdated().await?;
        let statement = sql("SELECT version, checksum FROM hub_migrations");
        for row in self.0.lanes.read.run(statement).await? {
            let format: i64 = row.get("version")?;
            let stored: Option<String> = row.get("checksum")?;
            let known = MIGRATIONS.iter().find(|known| known.format == format);
            if known.is_some_and(|known| stored != Some(self.scripts(known).checksum())) {
                return Err(OpenError::Checksum(format));
            }
        }
        Ok(())
    }

    /// Fails if a newer hub has brought in a format that this binary cannot work with.
    pub async fn check_not_outdated(self) -> Result<(), OpenError> {
        let statement = sql("SELECT version, oldest_reader_version FROM hub_migrations
             WHERE COALESCE(oldest_reader_format, version) > $1 ORDER BY version DESC LIMIT 1");
        let rows = self.0.lanes.heartbeat.run(statement.bind(FORMAT)).await?;
        let Some(row) = rows.first() else {
            return Ok(());
        };
        let oldest_reader: Option<String> = row.get("oldest_reader_version")?;
        Err(OpenError::NewerSchema {
            format: row.get("version")?,
            oldest_reader: oldest_reader.unwrap_or_else(|| "that version".to_owned()),
        })
    }

    /// The upgrade goes by the settings for what admitted each subscription. So it must not be made by a
    /// start that then fails for want of the subscribe token.
    pub async fn check_upgrade(self, settings: &Settings) -> Result<(), OpenError> {
        if !settings.is_open() || self.format().await? != 2 {
            return Ok(());
        }
        let keys = self.0.keys().all().await?.readable;
        match keys.iter().find(|key| key.limits_reading(Timestamp::now())) {
            Some(key) => Err(OpenError::OpenWithLimitedKey(key.to_string())),
            None => Ok(()),
        }
    }

    pub(super) async fn migrate(self, settings: &Settings) -> Result<(), OpenError> {
        self.check().await?;
        let stored = self.format().await?;
        for migration in MIGRATIONS.iter().filter(|known| known.format > stored) {
            while let Err(error) = self.apply(migration, settings).await {
                if !error.is_lock_conflict() {
                    return Err(error.into());
                }
                tracing::warn!(
                    "upgrading the store: waiting for a long transaction, such as a backup, to end"
                );
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        if (1..FORMAT).contains(&stored) {
            tracing::info!("upgraded the store from format {stored} to {FORMAT}");
        }
        // A newer hub may have started at the same time.
        self.check().await
    }

    async fn apply(self, migration: &Migration, settings: &Settings) -> Result<()> {
        let scripts = self.scripts(migration);
        if migration.format == 2 {
            self.list_topics_of_format_1(scripts).await?;
        }
        let Some(mut transaction) = self.begin_unless_at(migration.format).await? else {
            return Ok(());
        };
        if self.0.is_shared() {
            // While it waits for a table, every running node waits behind it.
            transaction.script("SET LOCAL lock_timeout = 2000").await?;
        }
        transaction.script(scripts.change).await?;
        if migration.format == 3 {
            let conversion = format_3::Conversion {
                transaction: &mut transaction,
                settings,
                keyring: &self.0.keyring,
            };
            Box::pin(conversion.convert()).await?;
        }
        let record = sql("INSERT INTO hub_migrations (version) VALUES ($1)");
        transaction.run(record.bind(migration.format)).await?;
        if migration.format >= FIRST_WITH_CHECKSUMS {
            self.describe_migrations(&mut transaction).await?;
        }
        transaction.commit().await
    }

    async fn list_topics_of_format_1(self, scripts: &Scripts) -> Result<()> {
        let Some(mut transaction) = self.begin_unless_at(2).await? else {
            return Ok(());
        };
        transaction.script(scripts.prepare).await?;
        format_2::begin_listing(&mut transaction).await?;
        transaction.commit().await?;

        let mut progress = format_2::ProgressLog::default();
        while let Some(mut transaction) = self.begin_unless_at(2).await? {
            let listed = format_2::list_more_topics(&mut transaction).await?;
            transaction.commit().await?;
            match listed {
                format_2::ListingProgress::Some { percent } => progress.show(percent),
                format_2::ListingProgress::All => break,
            }
        }
        Ok(())
    }

    /// Begins a transaction in which no other node migrates. `None` if one has reached the format.
    async fn begin_unless_at(self, format: i64) -> Result<Option<Transaction<'s>>> {
        let mut transaction = self.0.lanes.upkeep.begin().await?;
        if self.0.is_shared() {
            // The number spells "websub".
            let take_turns = "SELECT pg_advisory_xact_lock(131277179229538)";
            transaction.script(take_turns).await?;
        }
        let create = "CREATE TABLE IF NOT EXISTS hub_migrations (version BIGINT PRIMARY KEY)";
        transaction.script(create).await?;
        let rows = transaction.run(sql(STORED_FORMAT)).await?;
        if rows.one()?.get::<i64>("version")? >= format {
            transaction.roll_back().await?;
            return Ok(None);
        }
        Ok(Some(transaction))
    }

    /// Gives each applied migration its checksum and its oldest reader.
    async fn describe_migrations(self, transaction: &mut Transaction<'_>) -> Result<()> {
        for migration in MIGRATIONS {
            let statement = sql("UPDATE hub_migrations
                 SET checksum = $2, oldest_reader_format = $3, oldest_reader_version = $4
                 WHERE version = $1 AND checksum IS NULL")
            .bind(migration.format)
            .bind(self.scripts(migration).checksum())
            .bind(migration.oldest_reader_format)
            .bind(migration.oldest_reader_version);
            transaction.run(statement).await?;
        }
        Ok(())
    }

    fn scripts(self, migration: &Migration) -> &Scripts {
        match self.0.dialect {
            Dialect::Sqlite => &migration.sqlite,
            Dialect::Postgres | Dialect::PooledPostgres => &migration.postgres,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_migrations_are_as_they_were_released() {
        let format_1 = &MIGRATIONS[0];
        assert_eq!(
            format_1.postgres.checksum(),
            "1d10f58b210788ef54bbf3c622cf232e1127dbd89503a5e4fd36eeb1bb700a32"
        );
        assert_eq!(
            format_1.sqlite.checksum(),
            "f7ba2c29063272036561dbff761018abb00db30082474140fb47ba266d2ded71"
        );
        let format_2 = &MIGRATIONS[1];
        assert_eq!(
            format_2.postgres.checksum(),
            "75f2734adb06314756e6a325421af688c36d01d10aa22eaaa42bc30519b574cf"
        );
        assert_eq!(
            format_2.sqlite.checksum(),
            "c854eee19d978f1914e67e4627885c03e45f9fc34ca061a1b294b5423ef02a90"
        );
    }
}
