//! A TCP proxy that injects faults.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use memchr::memmem;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

const BUFFER_BYTES: usize = 1 << 16;
const DRIP_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Pass,
    /// Connections stay open, and nothing moves.
    Stall,
    /// Connections are closed, and new ones too.
    Cut,
}

/// What to do when a client sends certain bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trap {
    /// Pass them on, then close the connection in place of the reply.
    LoseReply,
    /// Close the connection instead, every time.
    HangUp,
    /// Answer with these bytes instead and close, every time.
    Answer(&'static [u8]),
    /// Reset the connection instead, every time.
    Reset,
    /// Answer with these bytes and then one more now and then, without end.
    Drip(&'static [u8]),
    /// Answer with these bytes and then as many more as the client takes.
    Flood(&'static [u8]),
    /// Answer with these bytes over and over.
    Repeat(&'static [u8]),
}

struct ArmedTrap {
    /// The bytes that spring it.
    trigger: Vec<u8>,
    trap: Trap,
}

#[derive(Clone)]
pub struct Proxy {
    pub port: u16,
    upstream: Arc<AtomicU16>,
    mode: watch::Sender<Mode>,
    trap: Arc<Mutex<Option<ArmedTrap>>>,
    accepting: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            upstream: Arc::new(AtomicU16::new(upstream)),
            mode: watch::Sender::new(Mode::Pass),
            trap: Arc::default(),
            accepting: Arc::default(),
        };
        let serving = proxy.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().relay(client));
            }
        });
        *proxy.accepting.lock() = Some(accepting);
        proxy
    }

    /// Connections to its port are refused from now on.
    pub async fn close(self) {
        let accepting = self.accepting.lock().take().unwrap();
        accepting.abort();
        accepting.await.unwrap_err();
    }

    /// New connections go to this port. Those that are open stay where they are.
    pub fn point_at(&self, upstream: u16) {
        self.upstream.store(upstream, Ordering::SeqCst);
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn trap(&self, trigger: &[u8], trap: Trap) {
        let trigger = trigger.to_vec();
        *self.trap.lock() = Some(ArmedTrap { trigger, trap });
    }

    pub fn clear_trap(&self) {
        *self.trap.lock() = None;
    }

    pub fn trap_is_set(&self) -> bool {
        self.trap.lock().is_some()
    }

    /// The trap that these bytes spring, if any.
    fn spring(&self, sent: &[u8]) -> Option<Trap> {
        let mut slot = self.trap.lock();
        let armed = slot.as_ref()?;
        memmem::find(sent, &armed.trigger)?;
        let trap = armed.trap;
        if trap == Trap::LoseReply {
            *slot = None;
        }
        Some(trap)
    }

    /// Serves one connection. Returning closes both of its sides.
    async fn relay(self, mut client: TcpStream) -> io::Result<()> {
        let upstream = self.upstream.load(Ordering::SeqCst);
        let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut modes = self.mode.subscribe();
        let mut lose_reply = false;
        let mut from_client = vec![0; BUFFER_BYTES];
        let mut from_server = vec![0; BUFFER_BYTES];
        loop {
            let mode = *modes.borrow_and_update();
            if mode == Mode::Cut {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = modes.changed() => {}
                count = client.read(&mut from_client), if mode == Mode::Pass => {
                    let sent = &from_client[..count?];
                    if sent.is_empty() {
                        return Ok(());
                    }
                    match self.spring(sent) {
                        None => {}
                        Some(Trap::LoseReply) => lose_reply = true,
                        Some(trap) => return answer_in_place_of_server(client, trap).await,
                    }
                    server.write_all(sent).await?;
                }
                count = server.read(&mut from_server), if mode == Mode::Pass => {
                    let reply = &from_server[..count?];
                    if reply.is_empty() || lose_reply {
                        return Ok(());
                    }
                    client.write_all(reply).await?;
                }
            }
        }
    }
}

async fn answer_in_place_of_server(mut client: TcpStream, trap: Trap) -> io::Result<()> {
    match trap {
        Trap::HangUp | Trap::LoseReply => Ok(()),
        Trap::Answer(bytes) => client.write_all(bytes).await,
        Trap::Reset => client.set_zero_linger(),
        Trap::Drip(start) => {
            client.write_all(start).await?;
            write_for_ever(client, b"x", DRIP_PAUSE).await
        }
        Trap::Flood(start) => {
            client.write_all(start).await?;
            write_for_ever(client, &b"x".repeat(1 << 20), Duration::ZERO).await
        }
        Trap::Repeat(bytes) => write_for_ever(client, &bytes.repeat(1 << 16), Duration::ZERO).await,
    }
}

async fn write_for_ever(mut client: TcpStream, bytes: &[u8], pause: Duration) -> io::Result<()> {
    loop {
        client.write_all(bytes).await?;
        tokio::time::sleep(pause).await;
    }
}
