//! One publisher's follower, as its source sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::driver::{self, Command};
use super::landing::Landing;
use super::messages::{self, Heard, Sighted};
use super::shared::Shared;
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::sensorthings::Version;
use crate::model::sent::Via;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::sensorthings::follow::{Beginning, RequestProblem, ServedBy, Unfollowable};
use crate::settings::Publisher;
use crate::store::senders::Senders;
use crate::store::topics::{TopicRow, TopicStatus};

/// Topics that take longer stay wanted, so that they hold up no others.
const BEGIN_WITHIN: Duration = Duration::from_secs(1);
const COMMANDS_QUEUED: usize = 256;

/// How far a topic has been checked.
#[derive(Clone, Copy)]
pub struct Checked {
    pub through: Option<Timestamp>,
    /// Whether the broker or the API is away.
    pub is_interrupted: bool,
}

pub struct Following {
    shared: Arc<Shared>,
    commands: mpsc::Sender<Command>,
}

impl Following {
    /// It works for as long as the lease lasts. With backfill off it only tells entities apart.
    pub fn start(core: &Arc<Core>, lease: &Arc<Lease>, client: &Arc<PublisherClient>) -> Arc<Self> {
        let shared = Arc::new(Shared::new(core, lease, client));
        let (commands, inbox) = mpsc::channel(COMMANDS_QUEUED);
        let own = Arc::clone(&shared);
        lease.spawn_until_resigning(async move {
            let learn = |version| {
                own.landings
                    .learn(&own.core, &own.client, version, own.resumed.subscribe())
            };
            tokio::join!(join_all(Version::ALL.map(learn)), driver::run(&own, inbox));
        });
        Arc::new(Self { shared, commands })
    }

    fn publisher(&self) -> &Publisher {
        &self.shared.client.publisher
    }

    pub fn is_loaded(&self) -> bool {
        *self.shared.is_loaded.borrow()
    }

    /// Call it before `sight`, since what kind of change a message is depends on its topic's start.
    pub async fn until_loaded(&self) {
        let _ = self.shared.is_loaded.subscribe().wait_for(|it| *it).await;
    }

    /// It does not return if the lease is lost, since all work under it is about to be dropped.
    async fn command(&self, command: impl FnOnce(oneshot::Sender<()>) -> Command) {
        let (done, outcome) = oneshot::channel();
        let _ = self.commands.send(command(done)).await;
        if outcome.await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn adopt_all(&self, rows: &[TopicRow]) {
        self.command(|done| Command::Adopt(rows.to_vec(), done))
            .await;
    }

    pub async fn forget(&self, topic: &TopicKey) {
        self.command(|done| Command::Forget(topic.clone(), done))
            .await;
    }

    /// Call it once the broker has granted the topics, and before anyone is told that they flow.
    /// It says how far each has got after a short wait, and can be called again.
    pub async fn begin(&self, rows: &[TopicRow]) -> Vec<Beginning> {
        let mut begun = self.shared.begun.subscribe();
        self.adopt_all(rows).await;
        let deadline = Instant::now() + BEGIN_WITHIN;
        loop {
            let beginnings: Vec<_> = rows.iter().map(|it| self.beginning(&it.topic)).collect();
            let mut topics = rows.iter().zip(&beginnings);
            let is_awaited = topics.any(|(row, beginning)| {
                row.status != TopicStatus::Subscribed && matches!(beginning, Beginning::Pending)
            });
            if !is_awaited || timeout_at(deadline, begun.changed()).await.is_err() {
                return beginnings;
            }
        }
    }

    fn unfollowable(&self, topic: &TopicKey) -> Option<Unfollowable> {
        if !self.publisher().backfill {
            return Some(Unfollowable::TurnedOff);
        }
        match self.shared.shown.read().get(topic) {
            Some((_, view)) => view.placement.opacity.clone().filter(|_| view.is_opaque()),
            None => self.publisher().place(topic).err(),
        }
    }

    fn beginning(&self, topic: &TopicKey) -> Beginning {
        if let Some(reason) = self.unfollowable(topic) {
            return Beginning::Failed(RequestProblem {
                reason: reason.to_string(),
                is_permanent: true,
                since: Timestamp::now(),
            });
        }
        let shown = self.shared.shown.read();
        shown
            .topics
            .get(topic)
            .map_or(Beginning::Pending, |it| it.beginning.clone())
    }

    /// Why what the broker has missed on a topic will not be repaired, or `None` if it will.
    pub async fn limitation(&self, topic: &TopicKey) -> Option<String> {
        self.until_loaded().await;
        if let Some(reason) = self.unfollowable(topic) {
            return Some(reason.to_string());
        }
        let shown = self.shared.shown.read();
        let has_start = shown
            .get(topic)
            .is_some_and(|(topic, _)| topic.started.is_some());
        match shown.get(topic).and_then(|(_, view)| view.problem.as_ref()) {
            Some(problem) if problem.is_permanent || !has_start => Some(problem.reason.clone()),
            _ if has_start => None,
            _ => Some("it had not started".to_owned()),
        }
    }

    fn landing_of(&self, topic: &TopicKey) -> Option<Landing> {
        let publisher = self.publisher();
        let name = publisher
            .root
            .below(topic)
            .filter(|_| publisher.is_sensorthings)?;
        let version = Version::parse(name.split('/').next()?)?;
        Some(self.shared.landings.of_senders(publisher, version))
    }

    /// Changes when `must_wait` may have another answer.
    pub fn senders_changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.shared.landings.changes()
    }

    /// Call it before `sight`. Until the landing page has been read, a message that does not look
    /// like the server's own can be neither passed on nor dropped, unless the API would make up for it.
    pub fn must_wait(&self, topic: &TopicKey, payload: &[u8]) -> bool {
        let Some(landing) = self.landing_of(topic).filter(|it| it.senders.is_none()) else {
            return false;
        };
        let has_started = self
            .shared
            .shown
            .read()
            .get(topic)
            .is_some_and(|(it, _)| it.started.is_some());
        if landing.is_tried && has_started {
            return false;
        }
        let heard = Heard {
            payload,
            stated: None,
            senders: Senders::Anyone,
        };
        match self.read(topic, heard) {
            Sighted::Foreign => true,
            Sighted::Hint => !landing.is_tried,
            _ => false,
        }
    }

    /// What a message from the broker says of an entity.
    pub fn sight(&self, topic: &TopicKey, payload: &[u8], stated: Option<Change>) -> Sighted {
        let Some(landing) = self.landing_of(topic) else {
            return Sighted::Other;
        };
        let head = || self.shared.core.log.seen_head();
        let outage = self.shared.link.lock().note_message(Timestamp::now(), head);
        let senders = landing.senders.unwrap_or(Senders::Anyone);
        let mut sighted = self.read(
            topic,
            Heard {
                payload,
                stated,
                senders,
            },
        );
        if let Some((Sighted::Entity(seen_entity), outage)) = outage.map(|it| (&mut sighted, it)) {
            seen_entity.via = Via::Backlog(stated, outage);
        }
        sighted
    }

    fn read(&self, topic: &TopicKey, heard: Heard<'_>) -> Sighted {
        let is_open_to_all = heard.senders == Senders::Anyone && self.publisher().backfill;
        let shown = self.shared.shown.read();
        let Some((topic, view)) = shown.get(topic) else {
            return match self.publisher().place(topic) {
                Ok((placement, _)) if is_open_to_all && !placement.can_confirm_messages() => {
                    Sighted::Hint
                }
                Ok((placement, _)) => messages::read(&placement, topic.hash64(), heard),
                Err(_) if is_open_to_all => Sighted::Foreign,
                Err(_) => Sighted::Other,
            };
        };
        let placement = &view.placement;
        let is_polled = view.served_by == Some(ServedBy::Polling);
        if (is_open_to_all && !placement.can_confirm_messages())
            || (is_polled && placement.opacity.is_some())
        {
            let about = view.message(heard.payload, None);
            // If the queue is full, the driver is about to poll anyway.
            let _ = self.commands.try_send(Command::Hint(topic.view, about));
            return Sighted::Hint;
        }
        let mut sighted = messages::read(placement, topic.hash, heard);
        if let Sighted::Entity(seen_entity) = &mut sighted {
            seen_entity.topic_since = topic.created_at;
            if let Some((knowledge, started)) = view.knowledge.zip(topic.started) {
                let id = &seen_entity.key.entity;
                if is_open_to_all && knowledge.has_numbers() && id.number().is_none() {
                    return Sighted::Foreign;
                }
                seen_entity.if_unsent =
                    knowledge.if_unsent(started, id, seen_entity.phenomenon_time);
            }
        }
        sighted
    }

    /// The broker has every topic again, after a time in which anything may have been missed.
    pub fn connected(&self) {
        self.shared
            .link
            .lock()
            .note_connected(self.shared.core.log.seen_head());
        self.shared.resumed.send_replace(());
    }

    pub fn disconnected(&self) {
        self.shared
            .link
            .lock()
            .note_lost(self.shared.core.log.seen_head());
    }

    pub fn checked(&self, topic: &TopicKey) -> Checked {
        let is_away =
            self.publisher().broker.is_some() && self.shared.link.lock().connected_at.is_none();
        let shown = self.shared.shown.read();
        let view = shown
            .get(topic)
            .filter(|(it, _)| it.started.is_some())
            .map(|(_, view)| view);
        Checked {
            through: view.and_then(|view| view.checked_through),
            is_interrupted: is_away || view.is_none_or(|view| view.problem.is_some()),
        }
    }

    /// Why the publisher's API cannot be read at the moment.
    pub fn problem(&self) -> Option<String> {
        // One query that fails says nothing about the publisher.
        let mut reason = None;
        for view in self.shared.shown.read().views.values() {
            reason = Some(view.problem.as_ref()?.reason.clone());
        }
        reason
    }
}
