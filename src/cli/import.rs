//! `import`: takes over the live subscriptions in the Node hub's database.

use anyhow::{anyhow, bail, ensure};
use serde_json::json;

use super::output;
use crate::service::import::{RowOutcome, RowReport, import};
use crate::settings::{Database, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "Encrypted secrets are opened with HUB_SECRET_KEY or one of \
                  HUB_SECRET_KEY_PREVIOUS."
)]
pub struct Options {
    /// The Node hub's database, as postgres://user:password@host/name [default: this hub's own]
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let from = node_hub_database(options.from.as_deref(), settings)?;
    let reports = import(settings, from, options.dry_run).await?;
    let imported = count(&reports, RowOutcome::Imported) + count(&reports, RowOutcome::Renewed);
    let failed = count(&reports, RowOutcome::Failed);

    if as_json {
        output::json(&json!({
            "dry_run": options.dry_run,
            "imported": imported,
            "failed": failed,
            "subscriptions": reports,
        }))?;
    } else {
        print_table(&reports)?;
        let total = reports.len();
        let verb = if options.dry_run { "would be" } else { "were" };
        output::line(format!(
            "{imported} of {total} subscription(s) {verb} imported."
        ))?;
    }
    ensure!(
        failed == 0,
        "{failed} live subscription(s) cannot be imported; mend the cause and run this again"
    );
    Ok(())
}

fn node_hub_database(url: Option<&str>, settings: &Settings) -> anyhow::Result<Database> {
    if let Some(url) = url {
        let servers = url
            .parse()
            .map_err(|problem| anyhow!("--from: {problem}"))?;
        return Ok(Database::Postgres(servers));
    }
    if let Database::Sqlite(_) = settings.store.database {
        bail!("this hub uses SQLite, so name the Node hub's database with --from");
    }
    Ok(settings.store.database.clone())
}

fn count(reports: &[RowReport], outcome: RowOutcome) -> usize {
    reports
        .iter()
        .filter(|report| report.outcome == outcome)
        .count()
}

fn print_table(reports: &[RowReport]) -> std::io::Result<()> {
    let mut rows = vec![["ID", "OUTCOME", "TOPIC", "CALLBACK", "PROBLEM"].map(String::from)];
    for report in reports {
        rows.push([
            report.id.to_string(),
            report.outcome.as_str().replace('_', " "),
            report.topic.clone(),
            report.callback.clone(),
            report.problem.clone().unwrap_or_default(),
        ]);
    }
    output::table(&rows)
}
