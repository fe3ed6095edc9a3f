//! Commands as a reader would paste them into a shell.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::process::{Process, open_log};
use super::wait::until;
use super::world::Pairs;

/// Is killed when dropped, with all that it has started.
pub struct Shell {
    pub process: Process,
    output: NamedTempFile,
}

impl Shell {
    /// In the checkout, with the hub's binary on PATH.
    pub fn run(script: &str, variables: Pairs) -> Self {
        let output = NamedTempFile::new().unwrap();
        let binaries = Path::new(env!("CARGO_BIN_EXE_websub-hub"))
            .parent()
            .unwrap();
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("PATH", path)
            .env("no_proxy", "*")
            .envs(variables.iter().copied())
            .stdout(open_log(output.path()))
            .process_group(0);
        let process = Process::spawn(&mut command);
        Self { process, output }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    /// Waits for that many whole lines with the prefix, and returns the JSON after it in each.
    pub async fn prints(&self, count: usize, prefix: &str) -> Vec<Value> {
        let printed = || {
            let output = self.output();
            let (whole_lines, _rest) = output.rsplit_once('\n').unwrap_or_default();
            let mut values = Vec::new();
            for line in whole_lines.lines() {
                if let Some(text) = line.strip_prefix(prefix) {
                    values.push(serde_json::from_str::<Value>(text).unwrap());
                }
            }
            values
        };
        let what = format!("{count} events are printed");
        until(&what, async || printed().len() >= count).await;
        printed()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if self.process.exit_status().is_none() {
            let kill_group = format!("kill -KILL -{}", self.process.id());
            let _ = Command::new("sh").args(["-c", &kill_group]).status();
        }
    }
}
