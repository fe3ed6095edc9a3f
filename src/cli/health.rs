//! `health`: the image has no curl, so the binary asks for itself.

use std::time::Duration;

use anyhow::Context;

use crate::outbound::{client_builder, tls};
use crate::settings::{Settings, TlsFiles};

pub async fn run(settings: &Settings) -> anyhow::Result<()> {
    let url = format!("{}/healthz", settings.local_url());
    let client = client_builder(tls::client_config(&TlsFiles::default())?).timeout(Duration::from_secs(3)).build()?;
    client.get(&url).send().await.and_then(reqwest::Response::error_for_status).context("the hub is not healthy")?;
    println!("ok");
    Ok(())
}
