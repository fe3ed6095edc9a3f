//! nginx in front of a hub, with nothing set but `proxy_pass`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::process::{Process, free_port, listening};
use super::wait::until;

/// Ends when dropped.
pub struct Nginx {
    pub origin: String,
    _process: Process,
    folder: TempDir,
}

impl Nginx {
    pub async fn to(hub_port: u16) -> Self {
        let port = free_port();
        let folder = TempDir::new().unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
                 {temporary} access_log access;
                 server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://127.0.0.1:{hub_port}; }} }}
             }}"
        );
        fs::write(folder.path().join("nginx.conf"), settings).unwrap();
        let mut command = Command::new("nginx");
        command
            .args(["-e", "errors", "-c", "nginx.conf", "-p"])
            .arg(folder.path());
        let process = Process::spawn(&mut command);
        until("nginx listens", async || listening(port)).await;
        Self {
            origin: format!("http://127.0.0.1:{port}"),
            _process: process,
            folder,
        }
    }

    /// Waits until it has answered a request for this path with a 502.
    pub async fn reports_outage_for(&self, path: &str) {
        until("nginx answers 502", async || {
            let log = fs::read_to_string(self.folder.path().join("access")).unwrap();
            log.lines()
                .any(|line| line.contains(path) && line.contains("\" 502 "))
        })
        .await;
    }
}
