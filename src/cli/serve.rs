//! `serve`: runs the hub, and reads its settings again at each SIGHUP.

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::{app, telemetry};

pub async fn run(open_files: usize, stop: CancellationToken) -> anyhow::Result<()> {
    let settings = load(open_files)?;
    telemetry::start_logging(&settings);
    let (reloaded, reloads) = mpsc::channel(1);
    #[cfg(unix)]
    reload_on_hangup(open_files, reloaded)?;
    app::serve(settings, None, stop, reloads).await
}

fn load(open_files: usize) -> anyhow::Result<Settings> {
    let mut settings = Settings::load()?;
    settings.fit_into_open_files(open_files);
    Ok(settings)
}

#[cfg(unix)]
fn reload_on_hangup(open_files: usize, reloaded: mpsc::Sender<Settings>) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let reload = async {
                let settings = load(open_files)?;
                app::try_out(&settings).await?;
                anyhow::Ok(reloaded.send(settings).await?)
            };
            if let Err(error) = reload.await {
                app::refuse_reload(&error);
            }
        }
    });
    Ok(())
}
