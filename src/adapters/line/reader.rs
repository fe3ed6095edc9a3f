//! Reads a client's lines within a size, a time and the node's memory budget.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, ReadHalf};
use tokio::time::timeout;

use crate::adapters::listener::Socket;
use crate::memory::{Charge, Memory, SMALL};
use crate::model::received::Received;

/// A line, and the copies that are made of it while its base64 is decoded.
const COPIES_OF_A_LINE: usize = 2;

pub struct Line {
    pub received: Received,
    /// To be kept until the command has run.
    pub _charge: Option<Charge>,
}

pub struct Reader {
    pub socket: BufReader<ReadHalf<Socket>>,
    pub memory: Arc<Memory>,
    pub max_line: usize,
    /// For a line's first few kilobytes, and again for the rest.
    pub line_timeout: Duration,
}

impl Reader {
    /// Waits for as long as it takes.
    pub async fn until_line_begins(&mut self) -> io::Result<()> {
        self.socket.fill_buf().await?;
        Ok(())
    }

    /// A line over the limit is read to its end and dropped.
    pub async fn read_line(&mut self) -> io::Result<Line> {
        let mut bytes = Vec::new();
        let mut charge = None;
        let start = SMALL.min(self.max_line);
        let mut is_whole = timeout(self.line_timeout, self.read_up_to(start, &mut bytes)).await??;
        if !is_whole && start < self.max_line {
            let turn = self.memory.room().await;
            charge = Some(self.memory.charge(self.max_line * COPIES_OF_A_LINE));
            drop(turn);
            let rest = self.max_line - start;
            is_whole = timeout(self.line_timeout, self.read_up_to(rest, &mut bytes)).await??;
        }
        let received = if is_whole {
            Received::Whole(bytes.into())
        } else {
            let dropped = timeout(self.line_timeout, self.drop_rest()).await??;
            Received::TooLarge {
                size: bytes.len() + dropped,
            }
        };
        Ok(Line {
            received,
            _charge: charge,
        })
    }

    /// Adds to `bytes`, and returns whether the line has ended.
    async fn read_up_to(&mut self, limit: usize, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let mut limited = (&mut self.socket).take(limit as u64);
        let size = limited.read_until(b'\n', bytes).await?;
        if bytes.ends_with(b"\n") {
            return Ok(true);
        }
        if size < limit {
            // Half a line is not a command: its data may be cut short.
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(false)
    }

    /// Returns how many bytes that was.
    async fn drop_rest(&mut self) -> io::Result<usize> {
        let mut size = 0;
        loop {
            let mut part = Vec::new();
            let has_ended = self.read_up_to(SMALL, &mut part).await?;
            size += part.len();
            if has_ended {
                return Ok(size);
            }
        }
    }
}
