//! Writes replies and notices, which share the socket a whole line at a time.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::Mutex;

use crate::adapters::listener::Socket;
use crate::service::output::Output;

#[derive(Clone)]
pub struct Writer(Arc<Mutex<WriteHalf<Socket>>>);

impl Writer {
    pub fn new(socket: WriteHalf<Socket>) -> Self {
        Self(Arc::new(Mutex::new(socket)))
    }

    pub async fn write_line(&self, line: impl Display) -> io::Result<()> {
        let text = format!("{line}\n");
        self.0.lock().await.write_all(text.as_bytes()).await
    }

    pub async fn write_output(&self, mut output: Output) -> io::Result<()> {
        let mut socket = self.0.lock().await;
        while let Some(chunk) = output.next_chunk() {
            socket.write_all(&chunk).await?;
        }
        Ok(())
    }
}
