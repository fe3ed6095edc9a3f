//! The one task that owns a publisher's follower. It gives it its inputs, and carries out its actions.

mod topics;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use self::topics::Unstarted;
use super::incidents::{Incidents, retraction};
use super::offering;
use super::pager::Pager;
use super::records::{Besides, Records, Saved};
use super::shared::Shared;
use crate::log::{LedgerWrite, ReadLimit, Reader, Selector, WithoutRoom};
use crate::model::event::{Event, Origin, Position};
use crate::model::sent::{CollectionId, QueryId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::sensorthings::follow::{
    Action, Answer, Config, Failure, Follower, Input, Message, Moment, Offer, Period, Placement,
    Question, Record, Report, Sizes, Stored, Ticket, Urgency,
};
use crate::settings::Publisher;
use crate::store::senders::Senders;
use crate::store::topics::TopicRow;
use crate::store::{following, retry_transient};

const CHORES_EVERY: Duration = Duration::from_millis(500);
const MESSAGES_AT_ONCE: usize = 1000;

pub enum Command {
    Adopt(Vec<TopicRow>, oneshot::Sender<()>),
    Forget(TopicKey, oneshot::Sender<()>),
    Hint(QueryId, Option<Message>),
}

/// A block of this collection's ledger cannot be read.
struct Damaged(CollectionId);

struct Driver<'d> {
    shared: &'d Shared,
    follower: Follower,
    pager: Arc<Pager>,
    began_at: Instant,
    wakes_at: Option<Instant>,
    requests: JoinSet<(Ticket, Result<Answer, ApiError>)>,
    /// What has yet to be committed with the follower's progress.
    unwritten: LedgerWrite,
    saved: Saved,
    incidents: Incidents<'d>,
    /// For the publisher's events, of which those from the broker have yet to be confirmed.
    reader: Option<Reader>,
    heard_through: Position,
    /// The log's head when this node took over.
    inherited_through: Position,
    has_more_to_hear: bool,
    /// One placement of each collection.
    collections: HashMap<CollectionId, Arc<Placement>>,
    topics_by_hash: HashMap<i64, TopicKey>,
    unstarted: HashMap<TopicKey, Unstarted>,
    shown_beginnings: u64,
    unfollowable: HashSet<TopicKey>,
}

/// It never returns.
pub async fn run(shared: &Shared, mut inbox: mpsc::Receiver<Command>) {
    loop {
        let Err(Damaged(id)) = Box::pin(Driver::serve(shared, &mut inbox)).await;
        tracing::warn!(
            publisher = shared.publisher().name,
            "a ledger is damaged, and begins anew"
        );
        let mut write = LedgerWrite::default();
        write.progress.push(following::remove(vec![id.0]));
        write.dropped.push(id);
        commit(shared, &write).await;
    }
}

/// It does not return if the lease is lost, since all work under it is about to be dropped.
async fn commit(shared: &Shared, write: &LedgerWrite) {
    let ledger = shared.core.log.ledger();
    if !retry_transient("writing the ledger", || {
        ledger.write(&shared.lease.fence, write)
    })
    .await
    {
        std::future::pending().await
    }
}

fn config_of(publisher: &Publisher) -> Config {
    let following = &publisher.following;
    Config {
        poll_every: following.poll_every,
        compare_every: following.compare_every,
        compare_depth: following.compare_depth,
        late_commits: following.late_commits,
        has_broker: publisher.broker.is_some(),
        has_login: publisher.has_api_login(),
        sizes: Sizes::USUAL,
    }
}

impl<'d> Driver<'d> {
    async fn serve(
        shared: &'d Shared,
        inbox: &mut mpsc::Receiver<Command>,
    ) -> Result<Infallible, Damaged> {
        let mut landings = shared.landings.changes();
        let mut resumed = shared.resumed.subscribe();
        let mut driver = Self::load(shared).await?;
        shared.is_loaded.send_replace(true);
        let mut chores =
            tokio::time::interval(CHORES_EVERY.min(shared.publisher().following.poll_every));
        chores.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // An answer would otherwise vouch for what the last holder left unconfirmed.
            let may_decide = !driver.is_hearing_inherited();
            tokio::select! {
                Some(command) = inbox.recv() => driver.obey(command).await?,
                () = std::future::ready(()), if driver.has_more_to_hear => driver.hear_page().await?,
                Some(Ok((ticket, answer))) = driver.requests.join_next(), if may_decide => {
                    driver.take_answer(ticket, answer).await?;
                }
                () = sleep_until(driver.wakes_at.unwrap_or_else(Instant::now)), if may_decide && driver.wakes_at.is_some() => {
                    driver.wakes_at = None;
                    driver.tell(Input::Woken).await?;
                }
                _ = landings.changed() => driver.reconsider_serving().await?,
                _ = resumed.changed() => {
                    driver.incidents.note_resumed();
                    driver.tell(Input::Resumed).await?;
                }
                _ = chores.tick(), if shared.publisher().backfill => driver.do_chores().await?,
            }
        }
    }

    async fn load(shared: &'d Shared) -> Result<Self, Damaged> {
        let (core, publisher) = (&shared.core, shared.publisher());
        let read = || core.store.following().of_publisher(&publisher.root);
        let rows = retry_transient("reading the follower's progress", read).await;
        let saved = Saved(rows.keys().map(|id| (*id, None)).collect());
        let records = Records::of(rows);

        let mut stored = Stored::default();
        let own = records.of_publisher(&publisher.root);
        if let Some(own) = own {
            (stored.account, stored.hold) = (own.account, own.summary.hold);
        }
        for (id, record) in &records.0 {
            match record {
                Record::Collection(progress) => {
                    let id = CollectionId(*id);
                    let read = || core.log.ledger().summaries(id);
                    let summaries = retry_transient("reading the ledger", read)
                        .await
                        .ok_or(Damaged(id))?;
                    stored
                        .collections
                        .push((id, (**progress).clone(), summaries));
                }
                Record::View(view) => stored.views.push((QueryId(*id), view.progress.clone())),
                Record::Publisher(_) | Record::Opaque => {}
            }
        }
        let has_messages = publisher.backfill && publisher.broker.is_some();
        let events = Selector::Prefix(TopicKey::from_stored(publisher.root.as_str()));
        let reader = has_messages.then(|| core.log.reader(events));
        let head = retry_transient("reading the log's head", || core.log.head()).await;
        let mut driver = Self {
            shared,
            follower: Follower::new(config_of(publisher), stored),
            pager: Arc::new(Pager::new(core, &shared.client)),
            began_at: Instant::now(),
            wakes_at: None,
            requests: JoinSet::new(),
            unwritten: LedgerWrite::default(),
            saved,
            incidents: Incidents::new(shared),
            reader,
            heard_through: own.map_or(head, |own| Position(own.heard_through).min(head)),
            inherited_through: head,
            has_more_to_hear: true,
            collections: HashMap::new(),
            topics_by_hash: HashMap::new(),
            unstarted: HashMap::new(),
            shown_beginnings: 0,
            unfollowable: HashSet::new(),
        };
        driver.load_topics(&records).await?;
        Ok(driver)
    }

    async fn obey(&mut self, command: Command) -> Result<(), Damaged> {
        let (outcome, done) = match command {
            Command::Adopt(rows, done) => (self.adopt(rows, None).await, done),
            Command::Forget(topic, done) => (self.forget(&topic).await, done),
            Command::Hint(view, about) => return self.tell(Input::Hint(view, about)).await,
        };
        let _ = done.send(());
        outcome
    }

    async fn take_answer(
        &mut self,
        ticket: Ticket,
        answer: Result<Answer, ApiError>,
    ) -> Result<(), Damaged> {
        let answer = answer.map_err(|error| {
            tracing::debug!(owner = ?ticket.owner, %error, "the follower will ask again");
            Failure {
                reason: error.to_string(),
                is_permanent: !error.is_transient(),
            }
        });
        self.tell(Input::Answered(ticket, answer)).await
    }

    async fn tell(&mut self, input: Input) -> Result<(), Damaged> {
        let mut next = Some(input);
        let mut started = Vec::new();
        while let Some(input) = next.take() {
            let now = Moment {
                tick: self.began_at.elapsed(),
                time: Timestamp::now(),
            };
            let mut of_store = None;
            for action in self.follower.decide(input, now) {
                match action {
                    Action::Ask(ticket, question, urgency) => self.ask(ticket, question, urgency),
                    Action::Write(id, blocks) => self.unwritten.blocks.push((id, blocks)),
                    Action::Drop(id) => self.unwritten.dropped.push(id),
                    Action::Start(starts) => started.extend(self.store_starts(starts)),
                    Action::Report(report) => self.report(report),
                    Action::WakeAt(tick) => self.wakes_at = Some(self.began_at + tick),
                    Action::Read(_) | Action::Append(..) => of_store = Some(action),
                }
            }
            if !self.unwritten.is_empty() {
                self.save().await;
            }
            next = match of_store {
                Some(Action::Read(read)) => {
                    let ledger = self.shared.core.log.ledger();
                    let stored = retry_transient("reading the ledger", || ledger.read(&read)).await;
                    let (blocks, sent) = stored.ok_or(Damaged(read.collection))?;
                    Some(Input::Read(blocks, sent))
                }
                Some(Action::Append(view, offers)) => Some(self.append(view, offers).await),
                _ => None,
            };
        }
        self.show_knowledge();
        self.show_beginnings(&started).await;
        Ok(())
    }

    fn placement_of(&self, view: QueryId) -> Option<Arc<Placement>> {
        Some(Arc::clone(
            &self.shared.shown.read().views.get(&view)?.placement,
        ))
    }

    fn ask(&mut self, ticket: Ticket, question: Question, urgency: Urgency) {
        let placement = match &question {
            Question::Fetch(view, _) => self.placement_of(*view),
            Question::Account => self.collections.values().next().cloned(),
            Question::List(id, ..)
            | Question::Count(id, _)
            | Question::Newest(id)
            | Question::Explain(id, ..) => self.collections.get(id).cloned(),
        };
        let placement = placement.expect("the follower asks only about what it was told of");
        let purpose = match urgency {
            Urgency::Begin => Purpose::Begin,
            Urgency::Poll => Purpose::Poll,
            Urgency::Repair => Purpose::Repair,
            Urgency::Background => Purpose::Compare,
            Urgency::Custom => Purpose::Custom,
        };
        let pager = Arc::clone(&self.pager);
        self.requests.spawn(async move {
            (
                ticket,
                pager
                    .answer(&placement, &question, purpose, Period::default())
                    .await,
            )
        });
    }

    async fn append(&mut self, view: QueryId, offers: Vec<Offer>) -> Input {
        let placement = self.placement_of(view).expect("it has topics");
        let topic_of =
            |offer: &Offer| self.topics_by_hash[&offer.seen_entity.key.topic_hash].clone();
        let offers = offers
            .into_iter()
            .map(|offer| (topic_of(&offer), offer))
            .collect();
        let Shared {
            core,
            lease,
            client,
            ..
        } = self.shared;
        let appended = offering::append(
            core,
            &client.publisher,
            Some(&lease.fence),
            &placement.of_view,
            offers,
        );
        let offering::Appended { stored, rejected } = appended.await;
        Input::Appended { stored, rejected }
    }

    fn report(&mut self, report: Report) {
        match report {
            Report::Missed {
                view,
                events,
                stored_after,
            } => self.incidents.note_missed(view, events, stored_after),
            Report::Held(hold) => self.incidents.note_hold(Some(hold)),
            Report::Released => self.incidents.note_hold(None),
            Report::Retracted {
                topic,
                id,
                is_stored,
            } => {
                let shown = self.shared.shown.read();
                let Some((topic, (_, view))) = self
                    .topics_by_hash
                    .get(&topic)
                    .and_then(|it| Some((it, shown.get(it)?)))
                else {
                    return;
                };
                let query = &view.placement.of_view;
                let landing = self
                    .shared
                    .landings
                    .of_senders(self.shared.publisher(), query.version());
                if landing.senders != Some(Senders::Server) {
                    self.shared
                        .core
                        .journal
                        .record(retraction(topic, query.set(), &id, is_stored));
                }
            }
        }
    }

    fn show_knowledge(&self) {
        let mut shown = self.shared.shown.write();
        for (id, knowledge) in self.follower.knowledge() {
            if let Some(view) = shown.views.get_mut(&id) {
                view.knowledge = Some(knowledge);
            }
        }
    }

    /// Commits the follower's progress, with whatever else is unwritten.
    async fn save(&mut self) {
        let views: Vec<_> = self.follower.views().collect();
        let besides = {
            let shown = self.shared.shown.read();
            let opaque = shown.views.iter().filter(|(_, view)| view.is_opaque());
            let started: usize = views.iter().map(|view| view.started).sum();
            let is_on = self.shared.publisher().backfill;
            Besides {
                root: &self.shared.publisher().root,
                heard_through: self.heard_through,
                unchecked_topics: if is_on {
                    shown.topics.len() + self.unfollowable.len() - started
                } else {
                    0
                },
                opaque: opaque.map(|(id, _)| id.0).collect(),
            }
        };
        let mut write = std::mem::take(&mut self.unwritten);
        write
            .progress
            .extend(self.saved.changes(&self.follower, &views, besides));
        if !write.is_empty() {
            commit(self.shared, &write).await;
        }
        self.follower.note_progress_is_stored();
    }

    async fn do_chores(&mut self) -> Result<(), Damaged> {
        self.has_more_to_hear = true;
        let (core, root) = (&self.shared.core, &self.shared.publisher().root);
        let notes = retry_transient("reading notes", || core.store.following().notes(root)).await;
        for (id, note) in notes {
            if let Some(note) = note {
                self.tell(Input::Note(note)).await?;
            }
            self.unwritten.progress.push(following::remove_note(id));
        }
        self.save().await;

        let views: Vec<_> = self.follower.views().collect();
        for status in &views {
            if let Some(view) = self.shared.shown.write().views.get_mut(&status.spec.id) {
                view.checked_through = status.progress.checked.through;
                view.problem.clone_from(&status.problem);
            }
        }
        self.incidents.update(&views).await;
        Ok(())
    }

    fn is_hearing_inherited(&self) -> bool {
        self.has_more_to_hear && self.heard_through < self.inherited_through
    }

    /// The log has the messages, so a takeover loses none that is unconfirmed.
    async fn hear_page(&mut self) -> Result<(), Damaged> {
        self.has_more_to_hear = false;
        let Some(reader) = &mut self.reader else {
            return Ok(());
        };
        let mut limit = ReadLimit::events(MESSAGES_AT_ONCE);
        limit.without_room = WithoutRoom::ReturnNothing;
        let page = reader.read_after(self.heard_through, limit).await;
        let Some(page) = page.ok().filter(|page| page.scanned > self.heard_through) else {
            return Ok(());
        };
        let messages = self.messages_among(&page.events);
        self.tell(Input::Messages(messages)).await?;
        self.heard_through = page.scanned;
        self.has_more_to_hear = true;
        Ok(())
    }

    fn messages_among(&self, events: &[Arc<Event>]) -> Vec<Message> {
        let shown = self.shared.shown.read();
        let from_broker = events.iter().filter(|event| event.origin == Origin::Live);
        let messages = from_broker.filter_map(|event| {
            let (_, view) = shown.get(&event.topic)?;
            view.message(&event.payload, event.change)
        });
        messages.collect()
    }
}
