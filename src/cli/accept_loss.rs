//! `accept-loss`: has a running hub send the deletes that it is holding back.

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::remote::Remote;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Options {
    /// The publisher's name
    #[arg(default_value = "default")]
    publisher: String,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(options: Options, settings: &Settings) -> anyhow::Result<()> {
    let name = utf8_percent_encode(&options.publisher, NON_ALPHANUMERIC);
    let path = format!("/ops/publishers/{name}/accept-loss");
    let hub = options.remote.connect(settings)?;
    hub.send(Method::POST, &path, None).await?;
    eprintln!("The hub now sends a delete for each entity that has vanished.");
    Ok(())
}
