//! The publisher's side: its writes, its faults and its answers.

use super::*;

impl World {
    fn id_of(&mut self, number: i64) -> EntityId {
        match self.has_text_ids {
            true => EntityId::Text(format!("{:x}", self.random.random::<u32>()).into()),
            false => EntityId::Number(number),
        }
    }

    pub(super) fn new_id(&mut self) -> EntityId {
        self.next_id += 1;
        self.id_of(self.next_id - 1)
    }

    fn made_up(&mut self, id: EntityId) -> Observation {
        self.serial += 1;
        let streams = (0..STREAMS).filter(|it| !self.publisher.deleted_streams.contains(it));
        let age = if self.random.random_bool(0.1) {
            self.random.random_range(0..60_000)
        } else {
            0
        };
        Observation {
            id,
            serial: self.serial as i64,
            time: self
                .spec
                .is_observations
                .then_some(Timestamp(self.now.as_millis() as i64 - age)),
            stream: streams.choose(&mut self.random).unwrap_or(0),
            value: self.random.random_range(0..10),
            corrections: 0,
        }
    }

    pub(super) fn insert(&mut self, id: EntityId) {
        if !self.publisher.table.contains_key(&id) {
            let observation = self.made_up(id.clone());
            self.change(&id, Some(observation.clone()));
            self.announce(&observation);
        }
    }

    pub(super) fn import(&mut self) {
        let first = 1000 * self.random.random_range(1..9);
        for number in first..first + self.random.random_range(1..16) {
            let id = self.id_of(number);
            self.insert(id);
        }
    }

    pub(super) fn change(&mut self, id: &EntityId, new: Option<Observation>) {
        self.trace(format_args!("publisher: {id} becomes {new:?}"));
        let old = self.publisher.write(self.now, id, new.clone());
        let is_first = !self.oracle.lives.contains_key(id);
        let life = self.oracle.lives.entry(id.clone()).or_default();
        life.changed_at = self.now;
        life.note(new.as_ref());
        life.is_eventful |= !is_first;
        let place = |it: &Observation| (it.serial, it.stream, it.value >= THRESHOLD);
        life.has_wandered |= !is_first && old.as_ref().map(place) != new.as_ref().map(place);
        if is_first {
            life.stored_at = self.now;
        }
    }

    fn announce(&mut self, observation: &Observation) {
        for topic in self.followed.clone() {
            let subscribed = &self.topics[topic];
            if subscribed.topic.served_by == ServedBy::Mqtt
                && subscribed.has(observation)
                && !self.random.random_bool(self.dropped_messages)
            {
                for _ in 0..if self.random.random_bool(0.1) { 2 } else { 1 } {
                    let longest = if self.random.random_bool(0.15) {
                        LONGEST_QUEUE.as_millis() as u64
                    } else {
                        20
                    };
                    self.after(longest, Happening::Message(topic, observation.clone()));
                }
            }
        }
    }

    pub(super) fn write(&mut self) {
        let any = self
            .publisher
            .table
            .values()
            .choose(&mut self.random)
            .cloned();
        match (self.random.random_range(0..20), any) {
            (0..=2, Some(old)) => {
                let value = (old.value + self.random.random_range(1..10)) % 10;
                let is_retimed = self.random.random_bool(0.2);
                let time = is_retimed.then(|| self.made_up(old.id.clone()).time);
                let new = Observation {
                    value,
                    time: time.unwrap_or(old.time),
                    corrections: old.corrections + 1,
                    ..old
                };
                self.change(&new.id, Some(new.clone()));
                // A number with another time may be a new entity's. What changes before a topic has
                // started may be new to it.
                let is_known = self.store.present().any(|(id, _)| *id == new.id);
                let have_started = self.topics.iter().all(|it| it.has_started);
                let life = self.oracle.lives.entry(new.id.clone()).or_default();
                life.has_wandered |=
                    is_retimed && !(self.has_text_ids && (is_known || have_started));
                self.announce(&new);
            }
            (3..=5, Some(old)) => self.change(&old.id, None),
            (6, Some(old)) => {
                let stream = self.made_up(old.id.clone()).stream;
                if stream != old.stream {
                    self.change(&old.id.clone(), Some(Observation { stream, ..old }));
                }
            }
            (7 | 8, _) => {
                let id = self.new_id();
                self.after(12_000, Happening::Commit(id));
            }
            (kind, _) => {
                for _ in 0..if kind == 9 { 14 } else { 1 } {
                    let id = self.new_id();
                    self.insert(id);
                }
            }
        }
    }

    fn delete_all(&mut self, goes: impl Fn(&Observation) -> bool) {
        for observation in self.publisher.table.clone().values().filter(|it| goes(it)) {
            self.change(&observation.id, None);
        }
    }

    pub(super) fn fault(&mut self) {
        // A ledger that begins while the publisher is not itself cannot know that.
        let has_ledger = self.topics.iter().any(|it| it.known_since.is_some());
        let present: Vec<_> = self.store.present().map(|(id, _)| id).collect();
        let is_established = has_ledger && present.len() >= SIZES.overlap;
        match self.random.random_range(0..12) {
            0 => self.have_trouble(Trouble::Down, 0),
            1 if is_established => self.have_trouble(Trouble::Empty, 0),
            2 if is_established && self.store.account.standing == Standing::SeesMore => {
                self.have_trouble(Trouble::WrongPassword, 15)
            }
            3 => self.import(),
            4 | 5 => self.back_up_or_restore(),
            6 => self.crash(),
            7 => self.clock_error += self.random.random_range(-100..100) * 1_000_003,
            8 => self.forge(),
            9 => {
                let oldest = self.publisher.table.values().map(|it| it.serial).min();
                self.delete_all(|it| Some(it.serial - 15) < oldest);
            }
            10 if self.publisher.deleted_streams.is_empty() => {
                let stream = self.random.random_range(0..STREAMS);
                self.publisher.deleted_streams.insert(stream);
                self.delete_all(|it| it.stream == stream);
            }
            _ => self.crash(),
        }
    }

    fn have_trouble(&mut self, trouble: Trouble, least_seconds: u64) {
        if self.publisher.trouble.is_none() {
            self.trace(format_args!("{trouble:?}"));
            self.publisher.trouble = Some(trouble);
            let lasts =
                Duration::from_millis(least_seconds * 1000 + self.random.random_range(1..12_000));
            self.at(self.now + lasts, Happening::EndOfTrouble);
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some((table, next_id)) = self
            .backup
            .take()
            .or_else(|| self.random.random_bool(0.3).then(|| (Table::new(), 1)))
        else {
            self.backup = Some((self.publisher.table.clone(), self.next_id));
            return;
        };
        self.trace(format_args!("restore"));
        self.delete_all(|it| !table.contains_key(&it.id));
        for (id, old) in table {
            if self.publisher.table.get(&id) != Some(&old) {
                self.change(&id, Some(old));
                let life = self.oracle.lives.entry(id).or_default();
                (life.has_wandered, life.is_restored) = (true, true);
            }
        }
        self.publisher.deleted_streams.clear();
        self.next_id = next_id;
    }

    fn forge(&mut self) {
        let real = self
            .publisher
            .table
            .values()
            .choose(&mut self.random)
            .cloned();
        let forged = match real.filter(|_| self.random.random_bool(0.5)) {
            Some(real) => Observation { value: 50, ..real },
            None => {
                let number = [-5, 500, i64::MAX][self.random.random_range(0..3)];
                let id = self.id_of(number);
                self.made_up(id)
            }
        };
        if let Some(life) = self.oracle.lives.get_mut(&forged.id) {
            (life.is_eventful, life.has_wandered) = (true, true);
            life.successor = None;
        }
        self.announce(&forged);
    }

    pub(super) fn evaluate(&mut self, life: u64, ticket: Ticket, question: &Question) {
        let is_stale = self.random.random_bool(0.15);
        let lag = if is_stale {
            API_SETTLES - Duration::from_millis(1)
        } else {
            Duration::ZERO
        };
        let answer = self.publisher.answer(question, &self.views, self.now, lag);
        if let (Question::Count(_, selection), Ok(Answer::Counted(Some(count)))) =
            (question, &answer)
        {
            self.note_what_a_count_hides(selection, *count);
        }
        let longest = if self.is_writing && self.random.random_bool(0.04) {
            6000
        } else {
            20
        };
        self.after(longest, Happening::Answer(life, ticket, answer));
    }

    fn note_what_a_count_hides(&mut self, selection: &Selection, count: usize) {
        let Among::Keys(_, keys) = &selection.among else {
            return;
        };
        let known = self.store.present().filter(|(_, key)| keys.contains(*key));
        let known: BTreeSet<_> = known.map(|(id, _)| id).collect();
        for observation in self
            .publisher
            .table
            .values()
            .filter(|it| selects(selection, it))
        {
            if count == known.len() && !known.contains(&observation.id) {
                self.oracle
                    .lives
                    .entry(observation.id.clone())
                    .or_default()
                    .is_hidden = true;
            }
        }
    }
}
