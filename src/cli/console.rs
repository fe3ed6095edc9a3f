//! `console`: where the console is, and the tokens of the hub with these settings.

use anyhow::Context;
use serde_json::json;

use super::output;
use crate::model::credentials::Secret;
use crate::settings::{Settings, dotenv};

#[derive(clap::Args)]
pub struct Options {
    /// Print the tokens and the secret key as lines of a .env, to keep with a backup
    #[arg(long)]
    env: bool,
}

pub fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    if options.env {
        return print_dotenv(settings);
    }
    let url = format!("{}/console", settings.base_url());
    let ops_token = settings.ops_token.as_ref().map(Secret::expose_text);
    let ops_token = ops_token.context("the console is off, since HUB_OPS_TOKEN is not set")?;
    let subscribe_token = settings.subscribe_token.as_ref().map(Secret::expose_text);
    if as_json {
        let all =
            json!({"console": url, "ops_token": ops_token, "subscribe_token": subscribe_token});
        return Ok(output::json(&all)?);
    }
    output::line(format!("The console is at {url}"))?;
    output::line(format!("Sign in with the ops token {ops_token}"))?;
    if let Some(token) = subscribe_token {
        output::line(format!(
            "Subscribers need a key, or the subscribe token {token}"
        ))?;
    }
    Ok(())
}

fn print_dotenv(settings: &Settings) -> anyhow::Result<()> {
    let key = settings.store.secret_key.as_ref();
    for (name, value) in [
        (
            "HUB_OPS_TOKEN",
            settings.ops_token.as_ref().map(Secret::expose_text),
        ),
        (
            "HUB_SUBSCRIBE_TOKEN",
            settings.subscribe_token.as_ref().map(Secret::expose_text),
        ),
        ("HUB_SECRET_KEY", key.map(|key| hex::encode(key.expose()))),
    ] {
        let Some(value) = value else { continue };
        let quoted = dotenv::quote(&value)
            .with_context(|| format!("{name} has characters that .env cannot hold"))?;
        output::line(format!("{name}={quoted}"))?;
    }
    Ok(())
}
