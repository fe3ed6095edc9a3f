//! `serve`: runs the hub, with new settings at each SIGHUP and when it finds more of its publisher.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::findings::Findings;
use crate::model::time::Backoff;
use crate::settings::{Settings, Source};
use crate::{app, telemetry};

/// A server often starts beside the hub, and its broker a little after its API.
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
const LOOK_FOR_SERVER_WITHIN: Duration = Duration::from_secs(10);

pub async fn run(open_files: usize, stop: CancellationToken) -> anyhow::Result<()> {
    let given = Settings::load()?;
    telemetry::start_logging(&given);
    let hangups = hangups()?;
    let Some(findings) = stop.run_until_cancelled(Findings::of(&given)).await else {
        return Ok(());
    };
    log(&findings);
    let (reloaded, reloads) = mpsc::channel(1);
    let reloader = Reloader {
        open_files,
        findings,
        reloaded,
    };
    let settings = reloader.load(&reloader.findings)?;
    tokio::spawn(reloader.run(given, hangups));
    app::serve(settings, None, stop, reloads).await
}

fn log(findings: &Findings) {
    for line in &findings.lines {
        tracing::info!("{line}");
    }
    if let Some(obstacle) = &findings.obstacle {
        tracing::warn!("{obstacle}. The hub keeps trying.");
    }
}

struct Reloader {
    open_files: usize,
    findings: Findings,
    reloaded: mpsc::Sender<Settings>,
}

impl Reloader {
    async fn run(mut self, given: Settings, mut hangups: mpsc::Receiver<()>) {
        let mut backoff = LOOK_AGAIN;
        loop {
            let is_looking = given.source == Source::ToBeFound && !self.findings.has_broker();
            let longest_wait = match self.findings.obstacle {
                Some(_) => LOOK_FOR_SERVER_WITHIN,
                None => Duration::MAX,
            };
            let look_again = async {
                tokio::time::sleep(backoff.next_wait().min(longest_wait)).await;
                Findings::of(&given).await
            };
            let findings = tokio::select! {
                Some(()) = hangups.recv() => self.findings.clone(),
                findings = look_again, if is_looking => {
                    if !findings.go_beyond(&self.findings) {
                        // A server that has come up may now want a login.
                        if findings.obstacle != self.findings.obstacle {
                            log(&findings);
                            self.findings.obstacle = findings.obstacle;
                        }
                        continue;
                    }
                    log(&findings);
                    findings
                }
                else => return,
            };
            match self.reload(&findings).await {
                Ok(()) => self.findings = findings,
                Err(error) => app::refuse_reload(&error),
            }
        }
    }

    fn load(&self, findings: &Findings) -> anyhow::Result<Settings> {
        let mut settings = findings.settings()?;
        settings.fit_into_open_files(self.open_files);
        Ok(settings)
    }

    async fn reload(&self, findings: &Findings) -> anyhow::Result<()> {
        let settings = self.load(findings)?;
        app::try_out(&settings).await?;
        Ok(self.reloaded.send(settings).await?)
    }
}

/// Where there is no such signal, none comes.
fn hangups() -> std::io::Result<mpsc::Receiver<()>> {
    let (sender, hangups) = mpsc::channel(1);
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut signal = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while signal.recv().await.is_some() && sender.send(()).await.is_ok() {}
        });
    }
    Ok(hangups)
}
