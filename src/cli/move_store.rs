//! `move-store`: takes a stopped hub from SQLite to Postgres.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::output;
use crate::settings::{Database, Settings};
use crate::store::migrate::moving::{Copied, Moved, move_store};

const SHOW_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "The file in HUB_DATA_DIR stays as it is. After an interruption, run it again."
)]
pub struct Options {
    /// An empty database, as postgres://user:password@host/name [default: the one in the settings]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

pub async fn run(options: Options, settings: &Settings) -> anyhow::Result<()> {
    let to = match (&options.to, &settings.store.database) {
        (Some(url), _) => {
            let servers = url.parse().map_err(|problem| anyhow!("--to: {problem}"))?;
            Database::Postgres(servers)
        }
        (None, Database::Sqlite(_)) => bail!("name the Postgres database with --to"),
        (None, postgres) => postgres.clone(),
    };
    let mut shown_at = Instant::now();
    let show = |Copied { table, rows, of }: Copied<'_>| {
        if rows == of || shown_at.elapsed() >= SHOW_EVERY {
            shown_at = Instant::now();
            eprintln!("{table}: {rows} of {of} rows");
        }
    };
    let moved = Box::pin(move_store(settings, to.clone(), show)).await;
    match moved.map_err(|error| anyhow!("cannot move the store to {to}: {error}"))? {
        Moved::Now => output::line(format!("Moved to {to}."))?,
        Moved::Earlier => output::line(format!(
            "This hub has been moved to {to} before, so nothing was copied. For another copy, use an empty database."
        ))?,
    }
    Ok(output::line(
        "Set DATABASE_URL to it, keep HUB_SECRET_KEY as it is, and start the hub.",
    )?)
}
