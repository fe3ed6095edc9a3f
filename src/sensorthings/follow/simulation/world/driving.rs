//! The hub's side: what the driver, the log and a history do around the follower.

use super::*;

impl World {
    fn clock(&self) -> Timestamp {
        Timestamp(self.now.as_millis() as i64 + self.clock_error)
    }

    /// For a claim, which allows for an answer that lags.
    pub(super) fn tick_of(&self, claimed: Timestamp) -> Tick {
        self.shown_at[&claimed.plus(API_SETTLES).0] - API_SETTLES
    }

    pub(super) fn crash(&mut self) {
        if self.follower.take().is_some() {
            self.trace(format_args!("crash"));
            self.life += 1;
            self.after(8000, Happening::Takeover);
        }
    }

    pub(super) fn take_over(&mut self) {
        self.clock_error = self.random.random_range(-100..100) * 1_000_003;
        self.follower = Some(Follower::new(self.config, self.store.load()));
        (self.wakes_at, self.told) = (None, (0, 0));
        let topics = self.followed.iter().map(|index| Topic {
            start: self.store.starts.get(&(*index as i64)).cloned(),
            ..self.topics[*index].topic.clone()
        });
        self.tell(Input::Follow(topics.collect()));
        self.told.0 = self.store.messages.len();
        self.tell(Input::Messages(self.store.messages.clone()));
    }

    pub(super) fn tell(&mut self, input: Input) {
        let mut next = Some(input);
        while let Some(input) = next.take() {
            let now = Moment {
                tick: self.now,
                time: self.clock(),
            };
            self.shown_at.insert(now.time.0, now.tick);
            let Some(follower) = &mut self.follower else {
                return;
            };
            for action in follower.decide(input, now) {
                if self.is_writing && self.random.random_bool(0.001) {
                    return self.crash();
                }
                next = self.carry_out(action);
            }
        }
        self.check_claims();
    }

    fn carry_out(&mut self, action: Action) -> Option<Input> {
        if !matches!(action, Action::WakeAt(_)) {
            self.trace(format_args!("  {action:?}"));
        }
        match action {
            Action::Ask(ticket, question, _) => {
                // The pages here are so small that a poll can take several.
                let is_poll = matches!(ticket.owner, Owner::Collection(_, Job::Poll));
                let is_further_page = is_poll && self.now < self.polled_at + API_SETTLES;
                self.requests += usize::from(!is_further_page);
                if is_poll {
                    self.polled_at = self.now;
                }
                self.check_cost(&question);
                self.after(20, Happening::Evaluate(self.life, ticket, question));
            }
            Action::Read(read) => return Some(self.store.read(&read)),
            Action::Write(_, blocks) => {
                self.written_at = self.now;
                self.store.write(blocks);
                self.store.save(self.follower.as_mut()?);
            }
            Action::Drop(_) => self.store.drop_ledger(),
            Action::Append(_, offers) => {
                let stored = offers
                    .iter()
                    .filter(|it| self.commit(&it.seen_entity).is_some())
                    .count();
                return Some(Input::Appended {
                    stored,
                    rejected: 0,
                });
            }
            Action::Start(starts) => self.start(starts),
            Action::Report(_) => {}
            Action::WakeAt(tick) => {
                if self.wakes_at.is_none_or(|earlier| tick < earlier) {
                    self.wakes_at = Some(tick);
                    self.at(tick, Happening::Wake(self.life));
                }
            }
        }
        None
    }

    /// A filter is asked only about a few ids.
    fn check_cost(&self, question: &Question) {
        if let Question::Fetch(_, selection) = question {
            let rows = self
                .publisher
                .table
                .values()
                .filter(|it| selects(selection, it));
            let is_trial = self.topics.iter().any(|it| !it.has_started);
            assert!(
                is_trial || rows.count() <= 2 * SIZES.page + 14,
                "a view asks about too many: {selection:?}"
            );
        }
    }

    fn start(&mut self, starts: Vec<(i64, Start)>) {
        self.store.save(self.follower.as_mut().unwrap());
        let through = self
            .claims
            .values()
            .filter_map(|it| Some(self.tick_of(it.through?)))
            .max();
        let is_for_all = self
            .topics
            .iter()
            .any(|it| it.has_started && it.topic.parent.is_none());
        for (topic, start) in starts {
            self.store.starts.insert(topic, start);
            let subscribed = &mut self.topics[topic as usize];
            subscribed.has_started = true;
            if let Some(through) = through.filter(|_| is_for_all && self.dropped_messages > 0.5) {
                subscribed.old_before = through.saturating_sub(LONGEST_QUEUE);
            }
            if self.random.random_bool(0.7) {
                self.after(3000, Happening::History(topic as usize));
            }
        }
    }

    fn commit(&mut self, seen_entity: &SeenEntity) -> Option<Option<crate::model::change::Change>> {
        let change = self
            .store
            .commit(seen_entity, Timestamp(self.now.as_millis() as i64))?;
        self.trace(format_args!(
            "event on {}: {} {change:?} {:?}",
            seen_entity.key.topic_hash, seen_entity.key.entity, seen_entity.digests
        ));
        self.oracle.check_event(
            &mut self.topics[seen_entity.key.topic_hash as usize],
            seen_entity,
            change,
        );
        Some(change)
    }

    fn seen_entity(&self, topic: usize, observation: &Observation) -> SeenEntity {
        let view = self.topics[topic].topic.view;
        SeenEntity {
            key: SentKey {
                query: view.id,
                entity: observation.id.clone(),
                topic_hash: topic as i64,
            },
            digests: Some(observation.digests(view.is_narrower)),
            phenomenon_time: observation.time,
            stream: view.shows_stream.then(|| observation.parent().to_stream()),
            former_stream: None,
            topic_since: Timestamp(0),
            via: Via::Broker(None),
            if_unsent: IfUnsent::Is(None),
        }
    }

    pub(super) fn receive(&mut self, topic: usize, observation: &Observation) {
        let mut seen_entity = self.seen_entity(topic, observation);
        let view = seen_entity.key.query;
        let Some(follower) = &self.follower else {
            return;
        };
        let Some(started) = follower.started(view, topic as i64) else {
            return;
        };
        let (_, knowledge) = follower.knowledge().find(|(id, _)| *id == view).unwrap();
        seen_entity.if_unsent = knowledge.if_unsent(started, &observation.id, observation.time);
        self.topics[topic]
            .heard_at
            .insert(observation.id.clone(), self.now);
        if self
            .oracle
            .lives
            .get(&observation.id)
            .is_some_and(|it| it.stored_at < self.topics[topic].old_before + LONGEST_QUEUE * 2)
        {
            // The broker may bring what was stored just before the topic started.
            self.oracle
                .lives
                .entry(observation.id.clone())
                .or_default()
                .is_eventful = true;
        }
        if let Some(change) = self.commit(&seen_entity) {
            let (id, time) = (observation.id.clone(), observation.time);
            self.store.messages.push(Message {
                view,
                id,
                time,
                change,
            });
        }
    }

    pub(super) fn begin_history(&mut self, topic: usize) {
        if self.publisher.trouble.is_some() || !self.is_writing {
            return;
        }
        let subscribed = &mut self.topics[topic];
        let rows: Vec<_> = self
            .publisher
            .table
            .values()
            .filter(|it| subscribed.has(it))
            .cloned()
            .collect();
        let copy = rows
            .iter()
            .map(|it| (it.id.clone(), subscribed.digest_of(it)));
        subscribed.mirror = Some((copy.collect(), None));
        self.after(2500, Happening::HistoryIsNoted(topic, rows));
    }

    pub(super) fn note_history(&mut self, topic: usize, rows: &[Observation]) {
        for observation in rows {
            let seen_entity = self.seen_entity(topic, observation);
            let own = self.topics[topic].digest_of(observation);
            let sent = seen_entity.logged(None, Timestamp(self.now.as_millis() as i64));
            self.store.note_history(Sent {
                state: SentAs::History { own },
                ..sent
            });
            if self.store.sent[&seen_entity.key].state.own() == Some(SentAs::MIXED) {
                self.topics[topic].may_repeat.insert(observation.id.clone());
            }
        }
        let keying = match (self.has_text_ids, self.spec.is_observations) {
            (false, _) => Keying::Id,
            (true, true) => Keying::Time,
            (true, false) => Keying::Same,
        };
        let keys = rows
            .iter()
            .filter_map(|it| keying.key_of(&it.id, it.time))
            .collect();
        let view = self.topics[topic].topic.view.id;
        self.store.notes.push(Note::History { view, keys });
        if let Some((_, ended_at)) = &mut self.topics[topic].mirror {
            *ended_at = Some(self.now);
        }
    }

    pub(super) fn do_chores(&mut self) {
        let messages = self.store.messages[self.told.0..].to_vec();
        let notes = self.store.notes[self.told.1..].to_vec();
        self.told = (self.store.messages.len(), self.store.notes.len());
        if !messages.is_empty() {
            self.tell(Input::Messages(messages));
        }
        for note in notes {
            self.tell(Input::Note(note));
        }
        let is_held = self.follower.as_ref().is_some_and(|it| it.hold().is_some());
        if is_held && self.publisher.trouble.is_none() && self.may_accept_loss() {
            self.trace(format_args!("the loss is accepted"));
            self.tell(Input::Note(Note::AcceptLoss));
        }
        let Some(follower) = &mut self.follower else {
            return;
        };
        self.store.save(follower);
        self.store.messages.clear();
        self.store.notes.clear();
        self.told = (0, 0);

        let kept_from = Timestamp(self.now.saturating_sub(SENT_IS_KEPT_FOR).as_millis() as i64);
        for view in follower.views().filter(|it| it.is_caught_up) {
            for subscribed in self
                .topics
                .iter_mut()
                .filter(|it| it.has_started && it.topic.view == view.spec)
            {
                if self.store.has_all_digests() {
                    subscribed.known_since.get_or_insert(self.now + API_SETTLES);
                }
                let is_settled =
                    view.spec.filter == Filter::None && view.progress.unreviewed.keys.is_empty();
                let is_pruned = |key: &SentKey, sent: &mut Sent| {
                    key.topic_hash == subscribed.topic.hash && is_settled && sent.at < kept_from
                };
                let pruned = self.store.sent.extract_if(.., is_pruned);
                subscribed
                    .may_repeat
                    .extend(pruned.map(|(key, _)| key.entity).collect::<Vec<_>>());
            }
        }
    }

    /// An operator first looks whether the rows come back.
    fn may_accept_loss(&self) -> bool {
        self.now > BEGINS_AT + WRITES_FOR + Duration::from_secs(40)
    }

    fn check_claims(&mut self) {
        let Some(follower) = &self.follower else {
            return;
        };
        for (id, checked) in follower.checked() {
            let earlier = self.claims.entry(id).or_default();
            if earlier == checked {
                continue;
            }
            let earlier = std::mem::replace(earlier, checked.clone());
            self.trace(format_args!("claim of {id:?}: {checked:?}"));
            for subscribed in self
                .topics
                .iter()
                .filter(|it| it.has_started && it.topic.view.id == id)
            {
                let table = &self.publisher.table;
                if let Some(through) = checked
                    .through
                    .filter(|_| checked.through != earlier.through)
                {
                    self.oracle
                        .check_through(subscribed, table, self.tick_of(through));
                }
                let start = &self.store.starts[&subscribed.topic.hash];
                let compared = checked
                    .compared
                    .as_ref()
                    .filter(|_| checked.compared != earlier.compared);
                if let Some(pass) = compared.filter(|it| it.revision >= start.revision) {
                    self.oracle.check_compared(
                        subscribed,
                        table,
                        pass,
                        self.tick_of(pass.compared.at),
                    );
                }
            }
        }
    }
}
