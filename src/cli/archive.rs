//! `archive`: list, read and prune what is stored for analysis.

use std::io::{self, Write};

use bytesize::ByteSize;
use http::Method;

use super::moments::local_past;
use super::output;
use super::remote::{OpsClient, RemoteOrOwn, query};
use crate::adapters::http::ops::paging::Page;
use crate::model::time::Timestamp;
use crate::model::upload::DataFormat;
use crate::service::archive::{ArchiveRecord, Pruned};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    remote: RemoteOrOwn,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List uploads and other archived events, oldest first
    List(Selection),
    /// Write the one at a position to stdout, as it was uploaded
    Read { position: i64 },
    /// Delete those from before a time, which --before must give
    Prune(Selection),
}

#[derive(clap::Args)]
struct Selection {
    #[arg(long)]
    pipeline: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    /// TEXT, JSON, XML, CSV, XLSX, PHOTO or FILE
    #[arg(long)]
    format: Option<DataFormat>,
    /// A topic's URL. A hosted one takes in those below it
    #[arg(long, value_name = "URL")]
    topic: Option<String>,
    /// A time, or a span back from now such as 90d
    #[arg(long, value_name = "WHEN", value_parser = local_past)]
    before: Option<Timestamp>,
}

impl Selection {
    fn path(&self, hub: &OpsClient) -> String {
        let before = self.before.map(|time| time.to_string());
        let query = query(&[
            ("pipeline", self.pipeline.as_deref()),
            ("tag", self.tag.as_deref()),
            ("format", self.format.map(DataFormat::as_str)),
            ("topic", self.topic.as_deref()),
            ("before", before.as_deref()),
        ]);
        format!("{}/archive?{query}", hub.root)
    }
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let hub = options.remote.connect(settings)?;
    match options.verb {
        Verb::List(selection) => {
            let records: Vec<ArchiveRecord> = hub.all_pages(selection.path(&hub)).await?;
            if as_json {
                output::json(&Page::whole(records))?;
            } else {
                output::table(&rows(records))?;
            }
        }
        Verb::Read { position } => {
            let path = format!("{}/archive/{position}", hub.root);
            let response = hub.send(Method::GET, &path, None).await?;
            io::stdout().write_all(&response.bytes().await?)?;
        }
        Verb::Prune(selection) => {
            let pruned: Pruned = hub
                .json(Method::DELETE, &selection.path(&hub), None)
                .await?;
            if as_json {
                output::json(&pruned)?;
            } else {
                output::line(format!(
                    "Pruned {} event(s) with {}.",
                    pruned.events,
                    ByteSize(pruned.bytes)
                ))?;
            }
        }
    }
    Ok(())
}

fn rows(records: Vec<ArchiveRecord>) -> Vec<[String; 5]> {
    let mut rows = vec![["POSITION", "TIME", "FORMAT", "BYTES", "TOPIC"].map(String::from)];
    for record in records {
        rows.push([
            record.position.to_string(),
            record.time.to_string(),
            record
                .format
                .map_or(record.content_type, |it| it.to_string()),
            record.bytes.to_string(),
            record.topic,
        ]);
    }
    rows
}
