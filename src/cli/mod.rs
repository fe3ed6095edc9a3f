//! The command line.

mod accept_loss;
mod apply;
mod archive;
mod check;
mod console;
mod explore;
mod export;
mod findings;
mod health;
mod hub_choice;
mod import;
mod init;
mod keys;
mod listen;
mod listen_callback;
mod listen_output;
mod listen_stream;
mod listen_subscriber;
mod mirror;
mod moments;
mod move_store;
mod output;
pub mod remote;
mod serve;
mod subscriptions;
mod trace;
mod typecheck;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::telemetry;

/// What the hub raises its own limit to, as far as it may.
const MOST_OPEN_FILES: u64 = 1 << 20;

/// A W3C WebSub hub for OGC SensorThings: MQTT in, signed webhooks out.
///
/// Without a subcommand it serves. Settings come from the file named by HUB_CONFIG, from .env and
/// from the environment; settings.example.toml lists them all.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 on success, 1 if the command failed, 2 if it was used wrongly."
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the hub (the default). SIGHUP reloads its settings
    Serve,
    /// Run a hub with a broker, a sample publisher and subscribers, all on loopback
    #[cfg(feature = "demo")]
    Demo(crate::demo::Options),
    /// Look at a SensorThings server, and write a .env for it
    Init(init::Options),
    /// Try the settings, the store, the brokers and discovery, and say how to mend what is wrong
    Check(check::Options),
    /// Print the console's address, and the tokens
    Console(console::Options),
    /// Look at a running hub's subscriptions, and act on them
    Subscriptions(subscriptions::Options),
    /// Make, change and revoke a running hub's keys
    Keys(Box<keys::Options>),
    /// Say whether an event was sent, when, and what each callback answered
    Trace(trace::Options),
    /// Subscribe to a topic, and print its events
    Listen(Box<listen::Options>),
    /// Keep a table in SQLite or Postgres equal to a topic's Observations
    Mirror(Box<mirror::Options>),
    /// Make a running hub's declared subscriptions match a directory
    Apply(apply::Options),
    /// Write a topic's stored events as JSON Lines or CSV
    Export(export::Options),
    /// List, read and prune what is stored for analysis
    Archive(archive::Options),
    /// Compare the publishers with what a running hub has logged, and exit with 1 if they differ
    Verify(verify::Options),
    /// Take the entities that have vanished at a publisher for deleted, and tell the subscribers
    AcceptLoss(accept_loss::Options),
    /// Check offline that a consumer can store everything that a stream's type allows
    Typecheck(typecheck::Options),
    /// Take over the live subscriptions of the Node hub (STA-WebSub-Hub)
    Import(import::Options),
    /// Take a stopped hub from SQLite to Postgres, with everything in it
    MoveStore(move_store::Options),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Ask the hub on this machine whether it is up, for a container's health check
    Health,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // Every subscriber may need a socket, and the usual soft limit is 1,024.
    let open_files = rlimit::increase_nofile_limit(MOST_OPEN_FILES).unwrap_or(MOST_OPEN_FILES);
    let Err(error) = run_on_runtime(arguments, open_files as usize) else {
        return ExitCode::SUCCESS;
    };
    // Whoever read the output, such as `head`, has had enough.
    if let Some(error) = error.downcast_ref::<std::io::Error>()
        && error.kind() == ErrorKind::BrokenPipe
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", telemetry::chain(error.as_ref()));
    ExitCode::FAILURE
}

fn run_on_runtime(arguments: Arguments, open_files: usize) -> anyhow::Result<()> {
    let command = arguments.command.unwrap_or(Command::Serve);
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(run(command, arguments.json, open_files));
    // A DNS lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn run(command: Command, as_json: bool, open_files: usize) -> anyhow::Result<()> {
    match command {
        Command::Serve => serve::run(open_files, stop_on_signal()?).await,
        #[cfg(feature = "demo")]
        Command::Demo(options) => crate::demo::run(options, stop_on_signal()?).await,
        Command::Init(options) => init::run(options).await,
        Command::Check(options) => check::run(options, as_json).await,
        Command::Console(options) => console::run(options, &Settings::load()?, as_json),
        Command::Subscriptions(options) => {
            subscriptions::run(options, &Settings::load()?, as_json).await
        }
        Command::Keys(options) => keys::run(*options, &Settings::load()?, as_json).await,
        Command::Trace(options) => trace::run(options, &Settings::load()?, as_json).await,
        Command::Listen(options) => {
            listen::run(*options, &Settings::load()?, as_json, stop_on_signal()?).await
        }
        Command::Mirror(options) => {
            mirror::run(*options, &Settings::load()?, as_json, stop_on_signal()?).await
        }
        Command::MoveStore(options) => move_store::run(options, &Settings::load()?).await,
        Command::Apply(options) => apply::run(options, &Settings::load()?, as_json).await,
        Command::Export(options) => export::run(options, &Settings::load()?).await,
        Command::Archive(options) => archive::run(options, &Settings::load()?, as_json).await,
        Command::Verify(options) => verify::run(options, &Settings::load()?, as_json).await,
        Command::AcceptLoss(options) => accept_loss::run(options, &Settings::load()?).await,
        Command::Typecheck(options) => typecheck::run(options, as_json),
        Command::Import(options) => import::run(options, &Settings::load()?, as_json).await,
        Command::Completions { shell } => print_completions(shell),
        Command::Health => health::run(&Settings::load()?).await,
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "websub-hub", &mut script);
    // For bash, clap_complete spells a name with a hyphen in two ways, and then matches no
    // subcommand.
    let script = String::from_utf8(script)?.replace("websub__subcmd__hub", "websub__hub");
    std::io::stdout().write_all(script.as_bytes())?;
    Ok(())
}

/// A token that is cancelled by Ctrl-C or SIGTERM.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        let stop = stop.clone();
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
