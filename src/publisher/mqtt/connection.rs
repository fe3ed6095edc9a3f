//! Moves messages from one connection into the log, and acknowledges each after its commit.
//!
//! One commit runs at a time, and what arrives meanwhile makes up the next. Acknowledgements go out
//! in the order of their messages, on the connection that brought them, since packet ids are used
//! again on the next.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};

use super::held::{Held, Read};
use super::intake::Intake;
use super::link::{Link, LinkError};
use super::qos::Qos0Topics;
use super::retained::Replays;
use super::routes::{Route, Routes};
use super::wire::{Grant, Incoming, Message};
use crate::cluster::Lease;
use crate::core::Core;
use crate::log::AppendError;
use crate::model::outcome::Rejection;
use crate::model::received::Received;
use crate::model::sensorthings::Version;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::{Following, Sighted};
use crate::publisher::validation::Offered;
use crate::settings::{Content, Publisher, RawMessages};

const MAX_REPLACED: usize = 10_000;

pub enum Command {
    Subscribe(TopicKey, oneshot::Sender<Answer>),
    Unsubscribe(TopicKey),
}

pub enum Answer {
    Granted,
    /// With the broker's reason.
    Refused(String),
}

/// Where a session's messages go.
#[derive(Clone, Copy)]
pub struct Inlet<'s> {
    pub core: &'s Core,
    pub lease: &'s Lease,
    pub publisher: &'s Arc<Publisher>,
    pub routes: &'s Routes,
    pub qos_0: &'s Qos0Topics,
    pub following: &'s Arc<Following>,
}

pub struct Ended {
    /// `None` if the lease is to be handed over.
    pub error: Option<LinkError>,
    /// What the broker sent later may not have been read.
    pub last_read_at: Timestamp,
}

impl Inlet<'_> {
    /// Reads what is stored of a message's topic, if not all topics have been loaded yet.
    async fn look_up(self, name: &[u8]) {
        self.routes.look_up(name).await;
        if !self.following.is_loaded() {
            self.following.until_loaded().await;
        }
    }

    fn must_wait(self, route: &Route, message: &Message) -> bool {
        let Received::Whole(payload) = &message.payload else {
            return false;
        };
        let must_wait = |topic| self.following.must_wait(topic, payload);
        match route {
            Route::Known(topic) | Route::Stray(topic) => must_wait(topic),
            Route::Query { group, .. } => group.topics.iter().any(must_wait),
            Route::Foreign => false,
        }
    }
}

/// A SUBSCRIBE that awaits its SUBACK.
struct Unanswered {
    packet_id: u16,
    topic: TopicKey,
    sent_at: Instant,
    reply: oneshot::Sender<Answer>,
}

/// The packet ids to acknowledge.
type Committed = Result<Vec<u16>, AppendError>;

pub struct Connection<'s> {
    inlet: Inlet<'s>,
    link: Link,
    intake: Intake<'s>,
    commit: Option<BoxFuture<'s, Committed>>,
    /// After a failed commit nothing is acknowledged, since a later commit can have the packet ids
    /// of its events.
    has_commit_failed: bool,
    unanswered: VecDeque<Unanswered>,
    last_packet_id: u16,
    last_heard: Instant,
    last_read_at: Timestamp,
    /// The spellings of queries that it has unsubscribed from in favour of another.
    replaced: HashSet<TopicKey>,
    replays: Replays,
    held: Held,
}

impl<'s> Connection<'s> {
    pub fn new(inlet: Inlet<'s>, link: Link) -> Self {
        Self {
            inlet,
            link,
            intake: Intake::new(inlet.core),
            has_commit_failed: false,
            commit: None,
            unanswered: VecDeque::new(),
            last_packet_id: 0,
            last_heard: Instant::now(),
            last_read_at: Timestamp::now(),
            replaced: HashSet::new(),
            replays: Replays::default(),
            held: Held::default(),
        }
    }

    /// Runs until the connection fails or the lease is to be handed over. What was read is then
    /// still committed, because a broker that has lost the session will not send it again.
    pub async fn run(mut self, commands: mpsc::Receiver<Command>) -> Ended {
        let outcome = self.serve(commands).await;
        if outcome.is_err()
            && let Some(oldest) = self.unanswered.front()
        {
            self.inlet.routes.note_failure(&oldest.topic);
        }
        self.start_commit();
        while self.commit.is_some() || self.intake.is_checking() {
            tokio::select! {
                committed = finished(&mut self.commit) => self.acknowledge(committed),
                () = self.intake.advance() => {}
            }
            self.start_commit();
        }
        self.link.close().await;
        Ended {
            error: outcome.err(),
            last_read_at: self.last_read_at,
        }
    }

    async fn serve(&mut self, mut commands: mpsc::Receiver<Command>) -> Result<(), LinkError> {
        let period = self.link.keep_alive / 2;
        let mut pings = tokio::time::interval_at(Instant::now() + period, period);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut resigning = std::pin::pin!(self.inlet.lease.resigning());
        let mut senders = self.inlet.following.senders_changes();
        loop {
            self.release_held();
            while let Some(packet) = self.link.wire.next()? {
                if let Incoming::Publish(message) = &packet {
                    let look_up = self.inlet.look_up(&message.topic);
                    if self.inlet.lease.unless_resigning(look_up).await.is_none() {
                        return Ok(());
                    }
                }
                self.handle(packet)?;
            }
            self.start_commit();
            self.link.flush().await?;
            let has_room = self.has_room();
            tokio::select! {
                biased;
                () = &mut resigning => return Ok(()),
                committed = finished(&mut self.commit) => self.acknowledge(committed),
                Some(command) = commands.recv() => self.apply(command),
                _ = pings.tick() => self.ping_unless_silent()?,
                () = self.intake.advance() => {}
                _ = senders.changed(), if !self.held.is_empty() => {}
                filled = self.link.fill(), if has_room => {
                    filled?;
                    self.last_heard = Instant::now();
                    self.last_read_at = Timestamp::now();
                }
            }
        }
    }

    fn has_room(&self) -> bool {
        self.held.has_room() && self.intake.has_room()
    }

    fn ping_unless_silent(&mut self) -> Result<(), LinkError> {
        let keep_alive = self.link.keep_alive;
        if self.has_room() {
            let oldest = self.unanswered.front();
            let is_ignored = oldest.is_some_and(|it| it.sent_at.elapsed() > keep_alive * 3);
            if is_ignored || self.last_heard.elapsed() > keep_alive {
                return Err(LinkError::Silent);
            }
        } else {
            // It is the hub that is not listening.
            self.last_heard = Instant::now();
        }
        self.link.wire.ping();
        self.replays.forget_old();
        Ok(())
    }

    fn handle(&mut self, packet: Incoming) -> Result<(), LinkError> {
        match packet {
            Incoming::Publish(message) => self.receive(message),
            Incoming::SubAck { id, grant } => self.answer(id, grant),
            Incoming::Disconnect(reason) => return Err(LinkError::Disconnected(reason)),
            Incoming::Accepted { .. } | Incoming::Refused(_) | Incoming::Other => {}
        }
        Ok(())
    }

    fn answer(&mut self, packet_id: u16, grant: Grant) {
        let index = self
            .unanswered
            .iter()
            .position(|it| it.packet_id == packet_id);
        if let Some(subscribe) = index.and_then(|index| self.unanswered.remove(index)) {
            self.replays
                .note_answer(&self.inlet.routes.subscribed_name(&subscribe.topic));
            self.inlet.routes.clear_failures(&subscribe.topic);
            self.inlet.qos_0.note_grant(&subscribe.topic, &grant);
            let answer = match grant {
                Grant::Qos0 | Grant::Qos1 => Answer::Granted,
                Grant::Refused(reason) => Answer::Refused(reason.to_string()),
            };
            let _ = subscribe.reply.send(answer);
        }
    }

    fn receive(&mut self, message: Message) {
        let packet_id = message.id;
        if message.retained && self.replays.is_replay(&message.topic) {
            self.held.add(Read::Replay { packet_id });
        } else {
            self.held.add(Read::Live(message));
        }
        self.release_held();
    }

    /// In their order, up to the first that has to wait.
    fn release_held(&mut self) {
        while let Some(read) = self.held.take_first() {
            let packet_id = match &read {
                Read::Replay { packet_id } => *packet_id,
                Read::Live(message) => {
                    let route = self.inlet.routes.find(&message.topic);
                    if self.inlet.must_wait(&route, message) {
                        return self.held.put_back(read);
                    }
                    self.follow_route(route, message);
                    message.id
                }
            };
            self.intake.note_message(packet_id);
        }
    }

    fn follow_route(&mut self, route: Route, message: &Message) {
        match route {
            Route::Known(topic) => {
                self.inlet.qos_0.note_message(&topic, message.id);
                self.offer(topic, message);
            }
            Route::Query { spelling, group } => {
                if spelling != group.subscribed {
                    self.replace_spelling(spelling, &group.subscribed);
                }
                for topic in group.topics {
                    self.inlet.qos_0.note_message(&topic, message.id);
                    self.offer(topic, message);
                }
            }
            Route::Stray(topic) => {
                self.unsubscribe(&topic);
                self.offer(topic, message);
            }
            Route::Foreign => self.reject_topic(&message.topic),
        }
    }

    fn offer(&mut self, topic: TopicKey, message: &Message) {
        let mut offered = Offered::from(message.payload.clone());
        // An event without a type is known to be JSON, and is not checked again on its way out.
        let is_known_json = self.inlet.publisher.content == Content::Json
            && message.content_type.as_deref() == Some("application/json");
        if !is_known_json {
            offered.content_type.clone_from(&message.content_type);
        }
        // Outside SensorThings, a user property `type` can mean anything.
        let first_level = self.inlet.routes.name(&topic).split('/').next();
        if first_level.and_then(Version::parse).is_some() {
            offered.change = message.change;
        }
        if let Received::Whole(payload) = &message.payload {
            let raw_messages = self.inlet.publisher.following.raw_messages;
            match self.inlet.following.sight(&topic, payload, offered.change) {
                Sighted::Entity(seen_entity) => offered.seen_entity = Some(seen_entity),
                Sighted::Foreign | Sighted::Hollow | Sighted::Hint => return,
                Sighted::Raw if raw_messages == RawMessages::Drop => return,
                Sighted::Raw | Sighted::Other => {}
            }
        }
        self.intake.offer(topic, offered);
    }

    /// For a spelling that is left over in the broker's session, and would bring each message
    /// twice. A broker that normalises ends both at the UNSUBSCRIBE, so a SUBSCRIBE follows it.
    fn replace_spelling(&mut self, left_over: TopicKey, wanted: &TopicKey) {
        if self.replaced.len() < MAX_REPLACED && self.replaced.insert(left_over.clone()) {
            self.unsubscribe(&left_over);
            let (reply, _) = oneshot::channel();
            self.subscribe(wanted.clone(), reply);
        }
    }

    fn reject_topic(&self, name: &[u8]) {
        let name = String::from_utf8_lossy(name);
        let detail = format!("{name:?} is not a topic of this publisher");
        let root = self.inlet.publisher.root.join("");
        let journal = &self.inlet.core.journal;
        journal.reject(&root, Rejection::BadTopic, &detail);
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::Subscribe(topic, reply) => self.subscribe(topic, reply),
            Command::Unsubscribe(topic) => self.unsubscribe(&topic),
        }
    }

    fn subscribe(&mut self, topic: TopicKey, reply: oneshot::Sender<Answer>) {
        let packet_id = self.next_packet_id();
        let name = self.inlet.routes.subscribed_name(&topic);
        if let Err(too_long) = self.link.wire.subscribe(packet_id, &name) {
            let _ = reply.send(Answer::Refused(too_long.to_string()));
            return;
        }
        self.replays.note_subscribe(&name);
        self.unanswered.push_back(Unanswered {
            packet_id,
            topic,
            sent_at: Instant::now(),
            reply,
        });
    }

    fn unsubscribe(&mut self, topic: &TopicKey) {
        let packet_id = self.next_packet_id();
        let name = self.inlet.routes.name(topic);
        // A topic that is too long for this was too long to subscribe to.
        let _ = self.link.wire.unsubscribe(packet_id, name);
    }

    fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
        self.last_packet_id
    }

    fn start_commit(&mut self) {
        if self.commit.is_some() {
            return;
        }
        let Some(ready) = self.intake.take_ready() else {
            return;
        };
        let Inlet { core, lease, .. } = self.inlet;
        self.commit = Some(Box::pin(async move {
            core.log
                .append_from(&lease.fence, ready.events, None)
                .await?;
            Ok(ready.packet_ids)
        }));
    }

    fn acknowledge(&mut self, committed: Committed) {
        match committed {
            Ok(packet_ids) if !self.has_commit_failed => {
                for packet_id in packet_ids {
                    self.link.wire.acknowledge(packet_id);
                }
            }
            // The lease is lost, and the broker sends the messages to its next holder.
            _ => self.has_commit_failed = true,
        }
    }
}

/// Waits for the running commit, or for ever if there is none.
async fn finished(commit: &mut Option<BoxFuture<'_, Committed>>) -> Committed {
    let Some(running) = commit else {
        return std::future::pending().await;
    };
    let committed = running.await;
    *commit = None;
    committed
}
