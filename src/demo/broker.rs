//! As much of an MQTT 3.1.1 broker as the demo's hub needs. Like FROST's, it is part of the
//! publisher, matches whole topics, and keeps nothing for a client that is away.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::bail;
use bytes::BytesMut;
use rumqttc::mqttbytes::v4::{
    ConnAck, ConnectReturnCode, Packet, Publish, SubAck, SubscribeReasonCode, UnsubAck,
};
use rumqttc::mqttbytes::{Error, QoS};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

const MAX_PACKET_BYTES: usize = 1 << 20;
/// A client that falls further behind is disconnected.
const QUEUED_MESSAGES: usize = 4096;

#[derive(Clone)]
pub struct Broker {
    pub address: SocketAddr,
    messages: broadcast::Sender<Publish>,
}

impl Broker {
    pub fn start(listener: TcpListener) -> std::io::Result<Self> {
        let broker = Self {
            address: listener.local_addr()?,
            messages: broadcast::Sender::new(QUEUED_MESSAGES),
        };
        let messages = broker.messages.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Client::default().serve(socket, messages.subscribe()));
            }
        });
        Ok(broker)
    }

    pub fn publish(&self, topic: &str, payload: String) {
        // It fails only while nobody is connected.
        let _ = self
            .messages
            .send(Publish::new(topic, QoS::AtLeastOnce, payload));
    }
}

#[derive(Default)]
struct Client {
    topics: HashSet<String>,
    last_packet_id: u16,
    inbox: BytesMut,
    outbox: BytesMut,
}

impl Client {
    async fn serve(
        mut self,
        mut socket: TcpStream,
        mut messages: broadcast::Receiver<Publish>,
    ) -> anyhow::Result<()> {
        socket.set_nodelay(true)?;
        loop {
            tokio::select! {
                read = socket.read_buf(&mut self.inbox) => match read? {
                    0 => return Ok(()),
                    _ => self.answer_all()?,
                },
                message = messages.recv() => self.forward(message?)?,
            }
            socket.write_all_buf(&mut self.outbox).await?;
        }
    }

    fn answer_all(&mut self) -> anyhow::Result<()> {
        loop {
            let answer = match Packet::read(&mut self.inbox, MAX_PACKET_BYTES) {
                Err(Error::InsufficientBytes(_)) => return Ok(()),
                Ok(Packet::PubAck(_)) => continue,
                Ok(Packet::Connect(_)) => {
                    Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, false))
                }
                Ok(Packet::PingReq) => Packet::PingResp,
                Ok(Packet::Subscribe(request)) => {
                    let grants =
                        vec![SubscribeReasonCode::Success(QoS::AtLeastOnce); request.filters.len()];
                    self.topics
                        .extend(request.filters.into_iter().map(|filter| filter.path));
                    Packet::SubAck(SubAck::new(request.pkid, grants))
                }
                Ok(Packet::Unsubscribe(request)) => {
                    self.topics.retain(|topic| !request.topics.contains(topic));
                    Packet::UnsubAck(UnsubAck::new(request.pkid))
                }
                _ => bail!("the client has left, or sent what this broker does not take"),
            };
            answer.write(&mut self.outbox, MAX_PACKET_BYTES)?;
        }
    }

    fn forward(&mut self, mut message: Publish) -> anyhow::Result<()> {
        if self.topics.contains(&message.topic) {
            self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
            message.pkid = self.last_packet_id;
            message.write(&mut self.outbox)?;
        }
        Ok(())
    }
}
