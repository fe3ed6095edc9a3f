//! A TCP proxy that injects faults.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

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
}

#[derive(Clone)]
pub struct Proxy {
    pub port: u16,
    mode: watch::Sender<Mode>,
    trap: Arc<Mutex<Option<(Vec<u8>, Trap)>>>,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            mode: watch::Sender::new(Mode::Pass),
            trap: Arc::default(),
        };
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().relay(client, upstream));
            }
        });
        proxy
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn trap(&self, bytes: &[u8], trap: Trap) {
        *self.trap.lock() = Some((bytes.to_vec(), trap));
    }

    pub fn trap_is_set(&self) -> bool {
        self.trap.lock().is_some()
    }

    fn spring(&self, sent: &[u8]) -> Option<Trap> {
        let mut trap = self.trap.lock();
        let (_, sprung) = trap.clone().filter(|(bytes, _)| sent.windows(bytes.len()).any(|window| window == bytes))?;
        trap.take_if(|_| sprung == Trap::LoseReply);
        Some(sprung)
    }

    async fn relay(self, mut client: TcpStream, upstream: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut mode, mut lose_reply) = (self.mode.subscribe(), false);
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let now = *mode.borrow_and_update();
            tokio::select! {
                biased;
                () = async {}, if now == Mode::Cut => return Ok(()),
                _ = mode.changed() => {}
                count = client.read(&mut up), if now == Mode::Pass => {
                    let sent = &up[..count?];
                    match self.spring(sent) {
                        Some(Trap::Answer(bytes)) => return client.write_all(bytes).await,
                        Some(Trap::HangUp) => return Ok(()),
                        _ if sent.is_empty() => return Ok(()),
                        trap => lose_reply |= trap.is_some(),
                    }
                    server.write_all(sent).await?;
                }
                count = server.read(&mut down), if now == Mode::Pass => match count? {
                    count if count == 0 || lose_reply => return Ok(()),
                    count => client.write_all(&down[..count]).await?,
                },
            }
        }
    }
}
