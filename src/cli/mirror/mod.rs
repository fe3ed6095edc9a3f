//! `mirror`: keeps a table equal to the publisher's Observations, over a pull.

mod pull;
mod retries;
mod rows;

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use pull::{Hub, Page, Reading};
use retries::Retries;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::hub_choice::HubChoice;
use super::moments::local_history;
use super::output;
use super::remote::{http_client, hub_base_url};
use crate::model::history::Wanted;
use crate::model::sensorthings::Stream;
use crate::model::sensorthings::Version;
use crate::sensorthings::feed::Layout;
use crate::settings::Settings;
use crate::store::StoreError;
use crate::store::mirror::{Changes, Destination, Mirror, State};

const ALL_HISTORY: &str = "all";
const NO_HISTORY: &str = "none";
const SHOW_EVERY: Duration = Duration::from_secs(2);
const PATIENCE_OF_ONE_RUN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(
    after_help = "It goes on where its last run stopped. A database holds the mirror of one topic."
)]
pub struct Options {
    /// The URL of a feed, or of a topic of Observations
    topic: String,
    /// sqlite:FILE, or postgres://user:password@host/name
    #[arg(long, value_name = "DATABASE")]
    to: String,
    /// Stop when the table is up to date
    #[arg(long)]
    once: bool,
    /// Which stored Observations to start with: all, none, latest, or those from a time or a span back
    /// [default: as in the last run, or all]
    #[arg(long, value_name = "WHICH", value_parser = checked_history)]
    history: Option<String>,
    #[command(flatten)]
    hub: HubChoice,
}

fn checked_history(text: &str) -> Result<String, String> {
    let text = text.trim();
    let word = [ALL_HISTORY, NO_HISTORY]
        .into_iter()
        .find(|it| it.eq_ignore_ascii_case(text));
    let text = word.unwrap_or(text);
    wanted(text).map(|_| text.to_owned())
}

fn wanted(history: &str) -> Result<Option<Wanted>, String> {
    match history {
        NO_HISTORY => Ok(None),
        _ => match local_history(history) {
            Ok(wanted) => Ok(Some(wanted)),
            Err(problem) => Err(format!(
                "it is not all, none or latest; for a time, {problem}"
            )),
        },
    }
}

fn destination(text: &str) -> anyhow::Result<Destination> {
    let Some(file) = text.strip_prefix("sqlite:") else {
        let servers = text
            .parse()
            .map_err(|problem| anyhow!("--to: {problem}, or sqlite:FILE"))?;
        return Ok(Destination::Postgres(servers));
    };
    let file = file.strip_prefix("//").unwrap_or(file);
    ensure!(!file.is_empty(), "--to: sqlite: must be followed by a file");
    Ok(Destination::Sqlite(file.into()))
}

pub async fn run(
    options: Options,
    settings: &Settings,
    as_json: bool,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let destination = destination(&options.to)?;
    let topic = options.topic.trim();
    let client = http_client()?;
    let (hub, token) = options.hub.resolve(&client, topic, settings).await?;
    let hub = Hub {
        client,
        base_url: hub_base_url(&hub).to_owned(),
        token,
        patience: if options.once {
            PATIENCE_OF_ONE_RUN
        } else {
            Duration::MAX
        },
    };
    let mut mirror = Mirror::connect(&destination)
        .await
        .context("cannot open the database")?;
    let state = prepare(&mut mirror, &hub, topic, options.history).await?;
    let mut run = Run {
        hub,
        destination,
        mirror,
        state,
        written: 0,
        reservation: None,
        shown_at: Instant::now(),
    };

    let caught_up = stop
        .run_until_cancelled(run.follow(Reading::WhatIsThere))
        .await;
    caught_up.context(
        "it was stopped before the table was up to date; the next run goes on from there",
    )??;
    let rows = run.mirror.count().await?;
    if as_json {
        output::json(&json!({"observations": rows, "changes": run.written}))?;
    } else {
        output::line(format!(
            "The table has {rows} Observations, and all that the hub has, after {} change(s).",
            run.written
        ))?;
    }
    let doubt = run
        .reservation
        .take()
        .map(|reason| anyhow!("the table may differ from the publisher: {reason}"));
    if options.once {
        return doubt.map_or(Ok(()), Err);
    }
    if let Some(doubt) = doubt {
        eprintln!("For now, {doubt}");
    }
    eprintln!("Following live. Ctrl-C stops.");
    stop.run_until_cancelled(run.follow(Reading::Live))
        .await
        .unwrap_or(Ok(()))
}

/// Leaves no table behind for a topic that the hub refuses.
async fn prepare(
    mirror: &mut Mirror,
    hub: &Hub,
    topic: &str,
    history: Option<String>,
) -> anyhow::Result<State> {
    let mut state = State {
        topic: topic.to_owned(),
        history: ALL_HISTORY.to_owned(),
        ..State::default()
    };
    let has_rows = mirror.has_table("observations").await?;
    if let Some(stored) = mirror.state().await?.filter(|_| has_rows) {
        let below_root = |url: &'_ str| {
            url.rsplit_once("/v1.")
                .or(url.rsplit_once("/feeds/"))
                .map(|it| it.1.to_owned())
        };
        if below_root(&stored.topic).unwrap_or(stored.topic.clone())
            != below_root(topic).unwrap_or(topic.to_owned())
        {
            bail!(
                "this database has the mirror of {}; use another, or drop its tables",
                stored.topic
            );
        }
        if stored.topic == topic && history.as_ref().is_none_or(|it| *it == stored.history) {
            return Ok(stored);
        }
        state = State {
            topic: state.topic,
            ..stored
        };
    } else if !mirror.has_table("websub_mirror").await? {
        let tables = ["observations", "datastreams", "multi_datastreams"];
        for table in &tables[..if state.is_of_feed() { tables.len() } else { 1 }] {
            ensure!(
                !mirror.has_table(table).await?,
                "this database has a table {table} that is no mirror's; use another"
            );
        }
    }
    state.history = history.unwrap_or(state.history);
    let old_pull = state.pull.take();
    start_pull(hub, &mut state).await?;
    mirror.create(&state).await?;
    if let Some(pull) = old_pull {
        hub.delete(&pull).await;
    }
    Ok(state)
}

/// An Observation says whose it is only if that is expanded, which not every server or key allows.
async fn start_pull(hub: &Hub, state: &mut State) -> anyhow::Result<()> {
    let history = wanted(&state.history).map_err(|problem| anyhow!("--history: {problem}"))?;
    let topic = &state.topic;
    let (resource, query) = topic.split_once('?').unwrap_or((topic, ""));
    ensure!(
        state.is_of_feed() || resource.trim_end_matches('/').ends_with("/Observations"),
        "the topic must be a feed, or end with /Observations"
    );
    let mut topics = Vec::new();
    if !state.is_of_feed()
        && Stream::in_topic(topic).is_none()
        && !query.to_lowercase().contains("expand=")
    {
        let separator = if query.is_empty() { '?' } else { '&' };
        let layouts = [true, false].map(|has_multi_datastreams| Layout {
            version: Version::V1_1,
            has_multi_datastreams,
            has_features: false,
        });
        topics.extend(
            layouts.map(|it| format!("{}{separator}{}", topic.trim_end_matches('?'), it.options())),
        );
    }
    state.offset = None;
    for expanded in topics {
        if let Ok(pull) = hub.create(&expanded, history).await? {
            (state.pull, state.adds_streams) = (Some(pull), true);
            return Ok(());
        }
    }
    (state.pull, state.adds_streams) = (Some(hub.create(topic, history).await??), false);
    Ok(())
}

struct Run {
    hub: Hub,
    destination: Destination,
    mirror: Mirror,
    state: State,
    written: usize,
    /// Why the hub may lack what the publisher has.
    reservation: Option<String>,
    shown_at: Instant,
}

impl Run {
    /// Live, it never returns. Otherwise it ends with a read that acknowledges all.
    async fn follow(&mut self, reading: Reading) -> anyhow::Result<()> {
        let mut outage: Option<Retries> = None;
        loop {
            let written = self.written;
            let attempt = async {
                if outage.is_some() {
                    self.reconnect().await?;
                }
                self.copy_pages(reading).await
            };
            let error = match attempt.await {
                Err(error) if error.downcast_ref().is_some_and(may_pass) => error,
                outcome => return outcome,
            };
            if self.written > written {
                outage = None;
            }
            let retries = outage.get_or_insert_with(|| Retries::new(self.hub.patience));
            retries.wait_after(error).await?;
        }
    }

    /// Goes on from the stored state, since a commit whose reply was lost may have taken effect.
    async fn reconnect(&mut self) -> anyhow::Result<()> {
        let mirror = Mirror::connect(&self.destination).await;
        self.mirror = mirror.context("cannot open the database")?;
        let state = self.mirror.state().await?;
        self.state = state.context("the database no longer has the mirror")?;
        Ok(())
    }

    async fn copy_pages(&mut self, reading: Reading) -> anyhow::Result<()> {
        let mut unstored: Option<Page> = None;
        loop {
            let pull = self.state.pull.clone().unwrap_or_default();
            let offset = unstored
                .as_ref()
                .map(|it| it.next_offset.clone())
                .or(self.state.offset.clone());
            let was_up_to_date = unstored.as_ref().is_some_and(|it| it.is_up_to_date);
            // The next page is on its way while this one is stored.
            let read = self.hub.read(&pull, offset.as_deref(), reading);
            let store = store(&mut self.mirror, &mut self.state, unstored.take());
            let (page, written) = tokio::try_join!(read, store)?;
            self.note_progress(written);
            self.reservation = page.as_ref().and_then(|it| it.reservation.clone());
            if reading == Reading::WhatIsThere && was_up_to_date {
                return Ok(());
            }
            match page {
                Some(page) => unstored = Some(page),
                None => self.replace_pull().await?,
            }
        }
    }

    async fn replace_pull(&mut self) -> anyhow::Result<()> {
        if self.state.history == NO_HISTORY {
            eprintln!(
                "The hub no longer has the pull, so the table lacks the changes since the last run."
            );
        } else {
            eprintln!("The hub no longer has the pull, so all rows are read again.");
        }
        let mut state = self.state.clone();
        start_pull(&self.hub, &mut state).await?;
        commit(&mut self.mirror, Changes::default(), &mut self.state, state).await
    }

    fn note_progress(&mut self, written: usize) {
        self.written += written;
        if written > 0 && self.shown_at.elapsed() >= SHOW_EVERY {
            self.shown_at = Instant::now();
            eprintln!("{} change(s) written", self.written);
        }
    }
}

/// During a failover the database may be read-only for a while.
fn may_pass(error: &StoreError) -> bool {
    error.is_outage() || error.sqlstate().as_deref() == Some("25006")
}

/// Returns how many rows it has changed.
async fn store(
    mirror: &mut Mirror,
    state: &mut State,
    page: Option<Page>,
) -> anyhow::Result<usize> {
    let Some(page) = page.filter(|it| state.offset.as_ref() != Some(&it.next_offset)) else {
        return Ok(0);
    };
    let mut after = State {
        offset: Some(page.next_offset),
        ..state.clone()
    };
    let items = if page.items.is_empty() {
        "[]".into()
    } else {
        page.items
    };
    let parse = move || Ok::<_, anyhow::Error>((rows::changes_of(&items, &mut after)?, after));
    let (changes, after) = tokio::task::spawn_blocking(parse).await??;
    let written = changes.observations.len();
    commit(mirror, changes, state, after).await?;
    Ok(written)
}

async fn commit(
    mirror: &mut Mirror,
    changes: Changes,
    state: &mut State,
    after: State,
) -> anyhow::Result<()> {
    let is_applied = mirror
        .apply(changes, state, &after)
        .await
        .context("cannot write to the database")?;
    ensure!(is_applied, "another mirror is writing to this database");
    *state = after;
    Ok(())
}
