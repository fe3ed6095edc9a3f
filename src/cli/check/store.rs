//! Whether the hub could start on its store, and commit to it.

use std::fs::File;
use std::path::Path;

use rustix::fs::Access;

use super::finding::Finding;
use crate::log::{Unwritable, probe_commits, probe_database};
use crate::settings::{Database, Settings};
use crate::store::fitness::Unfit;
use crate::store::migrate::{Condition, FORMAT};
use crate::store::{OpenError, SQLITE_FILE, Store, StoreError};

pub async fn examine(settings: &Settings) -> Finding {
    let database = &settings.store.database;
    if let Database::Sqlite(folder) = database
        && !folder.join(SQLITE_FILE).exists()
    {
        return examine_new_folder(folder, database);
    }
    // Before connecting, since closing a file drops the locks that SQLite has on it.
    if let Database::Sqlite(folder) = database
        && let Err(error) = File::options().write(true).open(folder.join(SQLITE_FILE))
    {
        let remedy = "Check HUB_DATA_DIR, and that this user may read and write there.";
        return Finding::failed(
            "store",
            format!("{database} cannot be written: {error}"),
            remedy,
        );
    }
    match read_condition(settings).await {
        Ok(Examined {
            unwritable: Some(cause),
            ..
        }) => {
            let detail = format!("{database} cannot store events: {cause}");
            Finding::failed("store", detail, unwritable_remedy(&cause))
        }
        Ok(Examined {
            unfit: Some(cause), ..
        }) => Finding::failed(
            "store",
            format!("{database}: {cause}"),
            unfit_remedy(&cause),
        ),
        Ok(examined) => judge_condition(&examined.condition, database),
        Err(OpenError::Store(error)) => {
            let remedy = store_remedy(&error, database);
            Finding::failed("store", format!("{database}: {error}"), remedy)
        }
        Err(error @ OpenError::NewerSchema { .. }) => {
            Finding::failed("store", error, "Upgrade this binary.")
        }
        Err(error @ OpenError::OpenWithLimitedKey(_)) => {
            Finding::failed("store", error, "CHANGELOG.md has the steps of the upgrade.")
        }
        Err(error) => Finding::failed("store", error, "Use the binary that last ran on it."),
    }
}

/// For SQLite before the first start.
fn examine_new_folder(folder: &Path, database: &Database) -> Finding {
    let nearest = folder
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        let detail = format!("{} is not a folder", nearest.display());
        return Finding::failed("store", detail, "Check HUB_DATA_DIR.");
    }
    if rustix::fs::access(nearest, Access::WRITE_OK).is_err() {
        let detail = format!("this user may not write in {}", nearest.display());
        return Finding::failed(
            "store",
            detail,
            "Choose another HUB_DATA_DIR, or give it to this user.",
        );
    }
    Finding::ok("store", format!("{database}, which the hub will create"))
}

struct Examined {
    condition: Condition,
    unwritable: Option<Unwritable>,
    unfit: Option<Unfit>,
}

/// Fails for a store that this binary, with these keys, could not start on.
async fn read_condition(settings: &Settings) -> Result<Examined, OpenError> {
    let store = Store::connect(&settings.store).await?;
    let condition = store.schema().condition().await?;
    store.schema().check().await?;
    if condition.format > 0 {
        store.check_key().await?;
    }
    store.schema().check_upgrade(settings).await?;
    // Appends stop before the disk is quite full. An event takes room in the WAL and in the file.
    let largest_event = 2 * settings.limits.content_size as u64;
    let unwritable = if store
        .disk()
        .is_some_and(|it| !it.has_room_for(largest_event))
    {
        Some(Unwritable::DiskFull)
    } else if condition.format >= FORMAT {
        probe_commits(&store).await?
    } else {
        probe_database(&store).await?
    };
    let unfit = store.unfitness().await?;
    store.close().await;
    Ok(Examined {
        condition,
        unwritable,
        unfit,
    })
}

fn unwritable_remedy(cause: &Unwritable) -> &'static str {
    match cause {
        Unwritable::Standby => "Point the hub at the primary, or promote this server.",
        Unwritable::ReadOnly => "Turn default_transaction_read_only off for the hub's role.",
        Unwritable::NoPrivilege(_) => "Make the hub's role the owner of its tables.",
        Unwritable::DiskFull => "Free some space, or lower HUB_RETENTION_SIZE.",
        Unwritable::Failing(_) => "Look at the database's log.",
    }
}

fn unfit_remedy(cause: &Unfit) -> String {
    match cause {
        Unfit::NoSchema => {
            "Create that schema, and grant the role USAGE and CREATE on it.".to_owned()
        }
        Unfit::NoCreate { schema, role } => {
            format!("In that database, run: GRANT CREATE ON SCHEMA {schema} TO {role}")
        }
        Unfit::Encoding(_) => {
            "Use a database that was created with ENCODING 'UTF8' TEMPLATE template0.".to_owned()
        }
    }
}

fn judge_condition(condition: &Condition, database: &Database) -> Finding {
    if !condition.unsafe_settings.is_empty() {
        let off = condition.unsafe_settings.join(" and ");
        let remedy = "Turn that on, or a crash can lose acknowledged events.";
        return Finding::warning("store", format!("{database} has {off} off"), remedy);
    }
    let pooled = if condition.pooled {
        ", through a pooler"
    } else {
        ""
    };
    let format = condition.format;
    let detail = format!("{database}{pooled}, schema {format} of {FORMAT}");
    Finding::ok("store", detail)
}

fn store_remedy(error: &StoreError, database: &Database) -> &'static str {
    if let StoreError::UnknownKey = error {
        return "Use the key that this hub last ran with.";
    }
    if error.is_about_tls() {
        return "Mend the server's certificate, name its issuer with sslrootcert=FILE in DATABASE_URL, or choose another sslmode.";
    }
    match error.sqlstate().as_deref() {
        Some("28P01") => return "Correct the user and the password in POSTGRES_* or DATABASE_URL.",
        Some("28000") => return "Create that role, and let it in from this host in pg_hba.conf.",
        Some("3D000") => {
            return "Create that database, or name another in POSTGRES_DB or DATABASE_URL.";
        }
        Some("42501") => return "Make the hub's role the owner of the database and of its tables.",
        _ => {}
    }
    match database {
        Database::Postgres(_) => {
            "See that Postgres is running and has this database; check POSTGRES_* or DATABASE_URL."
        }
        Database::Sqlite(_) => "Check HUB_DATA_DIR, and that this user may read and write there.",
    }
}
