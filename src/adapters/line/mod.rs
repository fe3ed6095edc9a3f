//! The schnedale line protocol, on hosted topics.

pub mod command;
mod reader;
mod writer;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use command::{Code, Command, Refusal};
use reader::{Line, Reader};
use tokio::io::BufReader;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use writer::Writer;

use crate::adapters::listener::{Activity, Serving, Socket, accept};
use crate::model::credentials::Secret;
use crate::model::key::Scope;
use crate::model::received::Received;
use crate::model::topic::TopicKey;
use crate::service::Services;
use crate::service::access::{self, AccessError, Caller};
use crate::service::obstacle::Obstacle;
use crate::service::publishing::{Push, PushError};
use crate::service::streams::{LineFollower, StreamError};

const MAX_SUBSCRIPTIONS: usize = 256;
/// What a line may hold besides its payload.
const COMMAND_BYTES: usize = 512;
const ACK: &str = "ACK";

pub async fn serve(listener: TcpListener, services: Arc<Services>, stop: CancellationToken) {
    let limits = &services.settings().limits;
    let connections = limits.line_connections;
    // Subscribers may stay for ever, so they must leave some connections to those who push.
    let subscriber_places = Arc::new(Semaphore::new(connections - connections / 4));
    accept(
        listener,
        connections,
        limits.stall_timeout(),
        &stop,
        |socket, peer| {
            let connection = serve_connection(
                Arc::clone(&services),
                Arc::clone(&subscriber_places),
                socket,
                peer,
                stop.clone(),
            );
            async move {
                // An error means that the client has gone away, which is not worth a log line.
                let _ = connection.await;
            }
        },
    )
    .await;
}

async fn serve_connection(
    services: Arc<Services>,
    subscriber_places: Arc<Semaphore>,
    socket: Socket,
    peer: SocketAddr,
    stop: CancellationToken,
) -> io::Result<()> {
    let limits = &services.settings().limits;
    let base64_bytes = limits.content_size.div_ceil(3) * 4;
    let max_line = base64_bytes + COMMAND_BYTES;
    let activity = socket.activity();
    let (read_half, write_half) = tokio::io::split(socket);
    let mut reader = Reader {
        socket: BufReader::new(read_half),
        memory: Arc::clone(services.memory()),
        max_line,
        line_timeout: limits.stall_timeout(),
    };
    let mut client = Client {
        services: Arc::clone(&services),
        peer,
        address: peer.to_string().into(),
        tokens: HashMap::new(),
        writer: Writer::new(write_half),
        activity,
        idle_timeout: limits.stall_timeout(),
        subscriber_places,
        listening: None,
        topics: HashSet::new(),
        notifiers: JoinSet::new(),
    };
    loop {
        let read = client.next_line(&mut reader);
        let Some(read) = stop.run_until_cancelled(read).await else {
            return Ok(());
        };
        let read = read?;
        let Received::Whole(bytes) = read.received else {
            let refusal = Refusal::new(Code::LineTooLong, max_line);
            client.writer.write_line(refusal).await?;
            continue;
        };
        let text = String::from_utf8_lossy(&bytes);
        let line = text.trim();
        if line.is_empty() {
            continue;
        }
        if is_http(line) {
            return Ok(());
        }
        match command::parse(line) {
            Ok(command) => {
                client.idle_timeout = limits.line_idle_timeout();
                client.run(command).await?;
            }
            Err(refusal) => client.writer.write_line(refusal).await?,
        }
    }
}

/// A web page can make a browser POST to loopback, with commands in the body. Its first line may be
/// too long to be seen, but the Host header still comes before them.
fn is_http(line: &str) -> bool {
    line.ends_with(" HTTP/1.1") || line.starts_with("Host: ")
}

/// What a client holds from its first subscription on.
struct Listening {
    _place: OwnedSemaphorePermit,
    _serving: Serving,
}

struct Client {
    services: Arc<Services>,
    peer: SocketAddr,
    address: Arc<str>,
    /// The latest that it has given for each scope. They are checked again for each command.
    tokens: HashMap<Scope, Secret>,
    writer: Writer,
    activity: Arc<Activity>,
    /// It is short until the first command, and does not apply while the client is listening.
    idle_timeout: Duration,
    subscriber_places: Arc<Semaphore>,
    listening: Option<Listening>,
    /// Those that it has subscribed to.
    topics: HashSet<TopicKey>,
    /// A task for each of the topics. They end with the connection.
    notifiers: JoinSet<io::Result<()>>,
}

impl Client {
    /// It fails once a subscription has ended, which closes the connection.
    async fn next_line(&mut self, reader: &mut Reader) -> io::Result<Line> {
        if self.listening.is_some() {
            tokio::select! {
                begun = reader.until_line_begins() => begun?,
                _ = self.notifiers.join_next() => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
        } else {
            timeout(self.idle_timeout, reader.until_line_begins()).await??;
        }
        reader.read_line().await
    }

    async fn run(&mut self, command: Command) -> io::Result<()> {
        let _serving = self.activity.serve();
        match command {
            Command::Authenticate(token) => self.authenticate(token).await,
            Command::Health => self.writer.write_line(ACK).await,
            Command::Push {
                topic,
                data,
                keeping,
            } => {
                let push = Push {
                    topic,
                    payload: data.into(),
                    sender: Arc::clone(&self.address),
                    keeping,
                };
                self.push(push).await
            }
            Command::Subscribe { pipeline, topic } => self.subscribe(pipeline, topic).await,
        }
    }

    fn caller(&self, bearer: Option<&Secret>) -> Caller {
        Caller {
            address: self.peer.ip(),
            bearer: bearer.cloned(),
        }
    }

    async fn authenticate(&mut self, token: Secret) -> io::Result<()> {
        let caller = self.caller(Some(&token));
        match self.services.access.line_scopes(&caller).await {
            Ok(scopes) => {
                self.tokens
                    .extend(scopes.into_iter().map(|scope| (scope, token.clone())));
                self.writer.write_line(ACK).await
            }
            Err(error) => self.writer.write_line(Refusal::from(error)).await,
        }
    }

    async fn push(&self, push: Push) -> io::Result<()> {
        let caller = self.caller(self.tokens.get(&Scope::Publish));
        let sender = match self.services.access.line_sender(&caller).await {
            Ok(sender) => sender,
            Err(error) => return self.writer.write_line(Refusal::from(error)).await,
        };
        let refusal = match self.services.publishing.push(&sender, push).await {
            Err(PushError::Refused(refusal)) => Refusal::new(Code::NotAllowed, refusal),
            Ok(()) => return self.writer.write_line(ACK).await,
            Err(PushError::Rejected(detail)) => Refusal::new(Code::EventRejected, detail),
            Err(PushError::Unconfirmed) => unavailable(),
        };
        self.writer.write_line(refusal).await
    }

    async fn subscribe(&mut self, pipeline: String, topic: TopicKey) -> io::Result<()> {
        if self.topics.contains(&topic) {
            return self.writer.write_line(ACK).await;
        }
        if self.topics.len() >= MAX_SUBSCRIPTIONS {
            let refusal = Refusal::without_detail(Code::TooManySubscriptions);
            return self.writer.write_line(refusal).await;
        }
        let follower = match self.follow(topic.clone()).await {
            Ok(follower) => follower,
            Err(refusal) => return self.writer.write_line(refusal).await,
        };
        if self.listening.is_none() {
            let Ok(place) = Arc::clone(&self.subscriber_places).try_acquire_owned() else {
                let detail = "the hub has as many subscribers as it may";
                let refusal = Refusal::new(Code::TooManySubscriptions, detail);
                return self.writer.write_line(refusal).await;
            };
            self.listening = Some(Listening {
                _place: place,
                _serving: self.activity.serve(),
            });
        }
        self.topics.insert(topic);
        self.writer.write_line(ACK).await?;
        // Started after the ACK, so that no NOTI comes before it.
        let notifier = notify(follower, pipeline, self.writer.clone());
        self.notifiers.spawn(notifier);
        Ok(())
    }

    async fn follow(&self, topic: TopicKey) -> Result<LineFollower, Refusal> {
        let caller = self.caller(self.tokens.get(&Scope::Subscribe));
        let subscriber = self.services.access.subscriber(&caller, None).await?;
        let followed = self
            .services
            .streams
            .follow_for_line(&subscriber, topic)
            .await;
        followed.map_err(|error| match error {
            StreamError::Full(full) => Refusal::new(Code::TooManySubscriptions, full),
            StreamError::Obstacle(Obstacle::Refused(access::Refusal::NotPublic)) => needs_token(),
            StreamError::Obstacle(Obstacle::Refused(refusal)) => {
                Refusal::new(Code::NotAllowed, refusal)
            }
            _ => unavailable(),
        })
    }
}

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Store(_) => unavailable(),
            AccessError::RouteOff { .. }
            | AccessError::WrongBearer { .. }
            | AccessError::WrongSubscribeToken => needs_token(),
            _ => Self::new(Code::NotAllowed, error),
        }
    }
}

fn needs_token() -> Refusal {
    let detail = "first send AUTH with a key, or with the subscribe token for SUBS and the publish \
                  token for PUSH and DATA";
    Refusal::new(Code::NotAllowed, detail)
}

fn unavailable() -> Refusal {
    Refusal::new(Code::Unavailable, "the hub's store")
}

/// Reads the log only as fast as the client reads the socket.
async fn notify(mut follower: LineFollower, pipeline: String, writer: Writer) -> io::Result<()> {
    loop {
        let events = match follower.next_events().await {
            Ok(events) => events,
            Err(refusal) => {
                return writer
                    .write_line(Refusal::new(Code::NotAllowed, refusal))
                    .await;
            }
        };
        for event in events {
            let mut output = follower.new_output();
            command::write_notice(&mut output, &pipeline, &event);
            writer.write_output(output).await?;
        }
    }
}
