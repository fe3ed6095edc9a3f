//! One connection to a broker, over TCP, TLS or WebSocket.

use std::future::ready;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use http::HeaderValue;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::{Message, WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use super::wire::{Grant, Incoming, KEEP_ALIVE_SECONDS, Malformed, Reason, Version, Wire};
use crate::outbound::PublisherClient;
use crate::outbound::dial::{self, Socket};
use crate::settings::{Broker, BrokerAddress};

/// For each of opening the socket, the MQTT handshake and a write.
const TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The least room that a read gets.
const READ_SIZE: usize = 64 << 10;
/// Above MQTT's largest packet. A broker may put a whole packet in one frame, and refusing it would
/// block the session for good.
const MAX_WEBSOCKET_FRAME: usize = 257 << 20;
/// MQTT 3.1.1 gives a broker no way to name its limit. This is FROST's, unless it has been raised.
const FROST_MAX_PACKET_SIZE: usize = 8092;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The socket did not open.
    #[error("{0}")]
    Unreachable(io::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the broker refused the connection ({0})")]
    Refused(Reason),
    #[error("the broker ended the connection ({0})")]
    Disconnected(Reason),
    #[error("the broker answered in MQTT 3.1.1")]
    OlderVersion,
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker did not answer in time")]
    Silent,
}

impl From<Elapsed> for LinkError {
    fn from(_: Elapsed) -> Self {
        Self::Silent
    }
}

/// Who the hub is to the broker.
#[derive(Clone, Copy)]
pub struct Identity<'i> {
    pub client_id: &'i str,
    /// Whether the broker keeps the session while the hub is away.
    pub persistent: bool,
}

pub struct Link {
    socket: Box<dyn Socket>,
    pub wire: Wire,
    /// Whether the broker still had the hub's session, with its topics and queued messages.
    pub session_present: bool,
    /// The hub's own, or the broker's if that is shorter.
    pub keep_alive: Duration,
}

impl Link {
    pub async fn open(
        client: &PublisherClient,
        broker: &Broker,
        version: Version,
        identity: Identity<'_>,
    ) -> Result<Self, LinkError> {
        let opened = timeout(TIMEOUT, open_socket(client, &broker.address)).await;
        let opened = opened.unwrap_or_else(|_| Err(io::Error::other(LinkError::Silent)));
        let socket = opened.map_err(LinkError::Unreachable)?;

        let mut wire = Wire::new(version, client.publisher.max_content_size);
        if version == Version::V311 && client.publisher.is_sensorthings {
            wire.max_packet_size = FROST_MAX_PACKET_SIZE;
        }
        wire.connect(broker, identity.client_id, identity.persistent);
        Self::handshake(socket, wire).await
    }

    /// Sends the CONNECT that is in the outbox, and reads the broker's answer.
    async fn handshake(socket: Box<dyn Socket>, wire: Wire) -> Result<Self, LinkError> {
        let mut link = Self {
            socket,
            wire,
            session_present: false,
            keep_alive: Duration::ZERO,
        };
        match timeout(TIMEOUT, link.flush_and_receive()).await?? {
            Incoming::Accepted {
                version,
                session_present,
                keep_alive,
                max_packet_size,
            } => {
                if link.wire.version == Version::V5 && version == Version::V311 {
                    return Err(LinkError::OlderVersion);
                }
                if let Some(size @ 1..) = max_packet_size {
                    link.wire.max_packet_size = size as usize;
                }
                link.session_present = session_present;
                link.keep_alive = agreed_keep_alive(keep_alive);
                Ok(link)
            }
            Incoming::Refused(reason) => Err(LinkError::Refused(reason)),
            Incoming::Disconnect(reason) => Err(LinkError::Disconnected(reason)),
            _ => Err(Malformed.into()),
        }
    }

    async fn flush_and_receive(&mut self) -> Result<Incoming, LinkError> {
        self.flush().await?;
        loop {
            if let Some(packet) = self.wire.next()? {
                return Ok(packet);
            }
            self.fill().await?;
        }
    }

    /// Subscribes, and returns the broker's reason if it refuses. For a link that reads no messages.
    pub async fn try_topic(&mut self, name: &str) -> Result<Option<String>, LinkError> {
        if let Err(too_long) = self.wire.subscribe(1, name) {
            return Ok(Some(too_long.to_string()));
        }
        let answer = async {
            loop {
                match self.flush_and_receive().await? {
                    Incoming::SubAck {
                        grant: Grant::Refused(reason),
                        ..
                    } => return Ok(Some(reason.to_string())),
                    Incoming::SubAck { .. } => return Ok(None),
                    Incoming::Disconnect(reason) => return Err(LinkError::Disconnected(reason)),
                    _ => {}
                }
            }
        };
        timeout(TIMEOUT, answer).await?
    }

    pub fn protocol(&self) -> &'static str {
        match self.wire.version {
            Version::V5 => "MQTT 5",
            Version::V311 => "MQTT 3.1.1",
        }
    }

    /// Reads more into the inbox. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self) -> Result<(), LinkError> {
        self.wire.inbox.reserve(READ_SIZE);
        let bytes_read = self.socket.read_buf(&mut self.wire.inbox).await?;
        if bytes_read == 0 {
            return Err(LinkError::Closed);
        }
        Ok(())
    }

    /// Writes the whole outbox.
    pub async fn flush(&mut self) -> Result<(), LinkError> {
        if self.wire.outbox.is_empty() {
            return Ok(());
        }
        let write = async {
            self.socket.write_all_buf(&mut self.wire.outbox).await?;
            self.socket.flush().await
        };
        timeout(TIMEOUT, write).await??;
        Ok(())
    }

    /// Leaves without DISCONNECT, which would make FROST forget the topics.
    pub async fn close(mut self) {
        // The connection ends either way, so a failure leaves nothing to do.
        let _ = timeout(CLOSE_TIMEOUT, self.shut_down()).await;
    }

    async fn shut_down(&mut self) -> Result<(), LinkError> {
        self.flush().await?;
        self.socket.shutdown().await?;
        // Reading to the end avoids a reset, which could destroy the last acknowledgements on their
        // way.
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await?;
        Ok(())
    }
}

/// A broker's zero means that it needs no pings, but the hub does, to notice a dead connection.
fn agreed_keep_alive(brokers_seconds: Option<u16>) -> Duration {
    let seconds = match brokers_seconds {
        None | Some(0) => KEEP_ALIVE_SECONDS,
        Some(seconds) => seconds.min(KEEP_ALIVE_SECONDS),
    };
    Duration::from_secs(seconds.into())
}

async fn open_socket(
    client: &PublisherClient,
    address: &BrokerAddress,
) -> io::Result<Box<dyn Socket>> {
    let host = address.host.to_string();
    let tls = if address.tls { Some(&client.tls) } else { None };
    let socket = dial::unguarded(&host, address.port, tls).await?;
    let Some(path_and_query) = &address.websocket else {
        return Ok(socket);
    };
    // `ws` even over TLS, which the socket already has.
    let url = format!("ws://{host}:{}{path_and_query}", address.port);
    start_websocket(socket, &url).await
}

async fn start_websocket(socket: Box<dyn Socket>, url: &str) -> io::Result<Box<dyn Socket>> {
    let mut request = url.into_client_request().map_err(io::Error::other)?;
    let headers = request.headers_mut();
    headers.insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mqtt"));
    let config = WebSocketConfig::default()
        .max_frame_size(Some(MAX_WEBSOCKET_FRAME))
        .max_message_size(Some(MAX_WEBSOCKET_FRAME));
    let (websocket, _response) = client_async_with_config(request, socket, Some(config))
        .await
        .map_err(io::Error::other)?;
    Ok(into_byte_stream(websocket))
}

/// MQTT travels in binary messages, whose boundaries mean nothing. Other messages are ignored.
fn into_byte_stream(websocket: WebSocketStream<Box<dyn Socket>>) -> Box<dyn Socket> {
    let (sink, stream) = websocket.split();

    let chunks = stream
        .map_err(io::Error::other)
        .map_ok(|message| match message {
            Message::Binary(bytes) => bytes,
            _ => Bytes::new(),
        });
    let reader = StreamReader::new(chunks);

    let sink = sink
        .sink_map_err(io::Error::other)
        .with(|bytes| ready(io::Result::Ok(Message::Binary(bytes))));
    let writer = SinkWriter::new(CopyToBytes::new(sink));

    Box::new(tokio::io::join(reader, writer))
}
