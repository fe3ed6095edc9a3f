//! A collection's topics: their arrival and start, and their views' turns at the ledger.

use super::{Collection, Pending, Trust};
use crate::model::sent::{QueryId, Sent};
use crate::sensorthings::follow::keys::{KeyRange, KeyRanges};
use crate::sensorthings::follow::ledger::Block;
use crate::sensorthings::follow::pace::Step;
use crate::sensorthings::follow::progress::{
    Checked, RequestProblem, ServedBy, Start, Unreviewed, ViewProgress,
};
use crate::sensorthings::follow::protocol::{
    Action, Answer, Depth, Failure, Filter, Job, Message, Question, Selection, Tick, Ticket, Topic,
};
use crate::sensorthings::follow::review::{Review, Route, adopt_digests};
use crate::sensorthings::follow::view::{Evidence, MOST_RANGES, View, Waiting};

/// So many views share one read, since each may have been sent every entity in it.
const VIEWS_AT_ONCE: usize = 8;
const RANGES_READ: usize = 30;

pub struct Reviewing {
    read: KeyRanges,
    views: Vec<(QueryId, KeyRanges)>,
}

impl Collection {
    pub fn follow(
        &mut self,
        step: &Step,
        mut topic: Topic,
        stored: impl FnOnce() -> Option<ViewProgress>,
    ) {
        topic.start = topic
            .start
            .filter(|start| start.ledger == self.progress.began_at);
        self.progress.scope.include(topic.parent.as_ref());
        let directory = &self.directory;
        let view = self.views.entry(topic.view.id).or_insert_with(|| {
            let progress = stored().filter(|_| topic.start.is_some());
            View::new(&topic, progress.unwrap_or_default())
        });
        view.served_by = topic.served_by;
        if view.routes.get(topic.hash).is_some() || view.waiting.contains_key(&topic.hash) {
            return;
        }
        if let Some(start) = topic.start {
            if view.routes.is_empty() {
                view.next.keys = directory.keys_where(|block| block.changed > view.passed_on);
            }
            let Topic {
                parent, created_at, ..
            } = topic;
            return view.routes.add(
                topic.hash,
                Route {
                    parent,
                    created_at,
                    start,
                },
            );
        }
        self.polls.arrivals += 1;
        self.polls.arrived_at = step.now.tick;
        let arrival = self.polls.arrivals;
        view.slot.retry_now();
        view.waiting.insert(
            topic.hash,
            Waiting {
                topic,
                arrival,
                failures: 0,
            },
        );
        for job in [Job::Poll, Job::Open, Job::Witness] {
            self.slot(job).retry_now();
        }
    }

    pub fn unfollow(&mut self, id: QueryId, topic: i64) {
        if let Some(view) = self.views.get_mut(&id) {
            view.routes.remove(topic);
            view.waiting.remove(&topic);
            if view.routes.is_empty() && view.waiting.is_empty() {
                self.views.remove(&id);
            }
        }
    }

    /// Why the view's topics cannot start.
    pub fn problem_of_start<'c>(&'c self, view: &'c View) -> Option<&'c RequestProblem> {
        let slots = [Job::Open, Job::Poll, Job::Witness].map(|job| &self.slots[job as usize]);
        let own = (!view.is_proven).then_some(&view.slot);
        own.into_iter()
            .chain(slots)
            .find_map(|slot| slot.problem.as_ref())
    }

    pub(super) fn count_failed_start(&mut self, step: &mut Step, job: Job) {
        if matches!(job, Job::Open | Job::Poll | Job::Witness) {
            self.views
                .values_mut()
                .for_each(|view| view.count_failed_start(step));
        }
    }

    /// A topic starts once the newest entities have been listed after its arrival.
    pub(super) fn start_topics(&mut self, step: &mut Step) {
        let progress = &mut self.progress;
        if self.spec.is_filtered && progress.witnesses.is_none() {
            return;
        }
        let start = Start {
            at: step.now.time,
            ledger: progress.began_at,
            revision: progress.revision + 1,
            earlier_keys: KeyRanges::default(),
        };
        let mut started = Vec::new();
        for view in self.views.values_mut().filter(|view| view.is_proven) {
            let may_start = |_: &i64, it: &mut Waiting| {
                it.arrival <= self.polls.polled_arrivals
                    && progress.scope.level_of(it.topic.parent.as_ref()) <= progress.opened
            };
            for (hash, Waiting { topic, .. }) in view.waiting.extract_if(.., may_start) {
                if view.routes.is_empty() {
                    (view.passed_on, view.stored_passed_on) = (start.revision, start.revision);
                }
                let Topic {
                    parent, created_at, ..
                } = topic;
                let route = Route {
                    parent,
                    created_at,
                    start: start.clone(),
                };
                view.routes.add(hash, route);
                started.push((hash, start.clone()));
            }
        }
        if !started.is_empty() {
            progress.revision = start.revision;
            step.changes_of_beginnings += 1;
            step.actions.push(Action::Start(started));
        }
    }

    pub fn hear(&mut self, message: &Message) {
        let key = self.progress.keying.key_of(&message.id, message.time);
        if let Some((view, key)) = self.views.get_mut(&message.view).zip(key) {
            view.hear(KeyRange::only(key), message.change);
        }
    }

    /// A poll finds what is new. What may be a correction is read by its key.
    pub fn take_hint(&mut self, about: Option<Message>) {
        self.polls.is_hinted = true;
        let key = about.and_then(|it| self.progress.keying.key_of(&it.id, it.time));
        if let Some(key) = key.filter(|key| Some(*key) <= self.progress.highest) {
            self.awaited.add(KeyRange::only(key));
            self.awaited.widen_to(MOST_RANGES);
        }
    }

    /// The ledger may have passed these keys before their entities were noted as sent.
    pub fn take_history(&mut self, id: QueryId, mut keys: KeyRanges) {
        let level = self.progress.scope.level();
        keys.remove_all(&self.directory.keys_where(|block| block.level < level));
        if let Some(view) = self.views.get_mut(&id) {
            view.before_poll.keys.add_all(&keys);
            if !view.spec.is_exact() {
                view.before_poll.doubted.add_all(&keys);
            }
            view.limit_memory();
        }
    }

    pub(super) fn plan_views(&mut self, step: &mut Step) -> Option<Pending> {
        let mut checked = self.checked.clone();
        if self.confirmation.latest_claim > self.confirmation.through {
            checked.compared = None;
        }
        if self.directory.postponed > 0 {
            checked = Checked::default();
        }
        // Until then the kind of its ids is not known.
        if !self.has_looked() {
            return None;
        }
        // The poll brings the older ones, which are to come first.
        if self.polls.last < self.polls.overtaken_at && self.slot(Job::Poll).problem.is_none() {
            return None;
        }
        let (keying, revision) = (self.progress.keying, self.progress.revision);
        let mut ready = Vec::new();
        for (id, view) in &mut self.views {
            if view.plan(step, keying, revision, &checked) {
                ready.push((view.spec.is_custom, view.reviewed_at, *id));
            }
        }
        ready.sort_unstable();

        let mut unread = self.awaited.clone();
        if let Some((keys, Depth::Content)) = self.being_repaired() {
            unread.add_all(&keys);
        }
        let mut span = None;
        let mut views = Vec::new();
        for (_, _, id) in ready {
            let Some(round) = &self.views[&id].round else {
                continue;
            };
            let all = &round.unreviewed.keys;
            let keys = all.within(span.unwrap_or_else(|| self.first_page_of(step, all)));
            if keys.ranges().iter().any(|range| unread.overlaps(*range)) || keys.is_empty() {
                continue;
            }
            span = span.or(keys.span());
            views.push((id, keys));
            if views.len() == VIEWS_AT_ONCE {
                break;
            }
        }
        span?;
        let mut read = KeyRanges::default();
        for (_, keys) in &views {
            read.add_all(keys);
        }
        let mut sources: Vec<_> = views.iter().map(|(id, _)| *id).collect();
        let mut blocks = read
            .ranges()
            .iter()
            .flat_map(|range| self.directory.over(*range));
        if blocks.any(|block| block.without_digest > 0) {
            let shared = self.views.values().filter(|view| !view.spec.is_custom);
            sources.extend(
                shared
                    .filter(|it| it.served_by == ServedBy::Mqtt)
                    .map(|it| it.spec.id),
            );
        }
        sources.sort_unstable();
        sources.dedup();
        if self.directory.over(span?).count() <= RANGES_READ {
            read.widen_to(RANGES_READ);
        }
        if views.iter().any(|(id, _)| !self.views[id].has_canary()) {
            let mut others = self
                .directory
                .all()
                .rev()
                .filter(|it| !read.overlaps(it.range));
            let other = others
                .find(|block| block.present > 0)
                .map(|block| block.range.first);
            read.add_all(&other.into_iter().collect());
        }
        self.read(step, read.clone(), Vec::new(), sources);
        Some(Pending::Review(Reviewing { read, views }))
    }

    fn first_page_of(&self, step: &Step, keys: &KeyRanges) -> KeyRange {
        let mut span = keys.span().unwrap_or(KeyRange::ALL);
        let mut entries = 0;
        for block in self
            .directory
            .over(span)
            .filter(|block| keys.overlaps(block.range))
        {
            entries += block.entries;
            if entries >= step.config.sizes.page {
                span.last = span.last.min(block.range.last);
                break;
            }
        }
        span
    }

    pub(super) fn review(
        &mut self,
        step: &mut Step,
        reviewing: Reviewing,
        blocks: Vec<Block>,
        sent: &[Sent],
    ) {
        let mut excerpt = self.excerpt(&reviewing.read, blocks);
        let is_whole = |sent: &&Sent| {
            self.views
                .get(&sent.key.query)
                .is_some_and(|it| !it.spec.is_narrower)
        };
        let mut has_changed = adopt_digests(&mut excerpt, sent.iter().filter(is_whole));
        let revision = self.progress.revision + 1;
        for (id, keys) in reviewing.views {
            let Some(view) = self.views.get_mut(&id) else {
                continue;
            };
            let Some(round) = &view.round else { continue };
            let mut unreviewed = Unreviewed {
                keys,
                ..round.unreviewed.clone()
            };
            // What was sent is read now, and may be a message from after the round began.
            for later in [&view.before_poll, &view.in_poll, &view.next] {
                unreviewed.heard.add_all(&later.heard);
            }
            let review = Review {
                spec: view.spec,
                routes: &view.routes,
                passed_on: view.passed_on,
                unreviewed: &unreviewed,
                scope: &self.progress.scope,
                keying: self.progress.keying,
                revision,
            };
            let reviewed = review.of(&mut excerpt, sent);
            self.awaited.add_all(&reviewed.deferred);
            has_changed |= reviewed.has_changed_ledger;
            if reviewed.awaits_confirmation {
                self.confirmation.latest_claim = revision;
                has_changed = true;
            }
            view.take_review(step, &unreviewed.keys, reviewed);
        }
        if has_changed {
            self.progress.revision = revision;
            self.write(step, excerpt);
        }
    }

    pub fn take_fetched(
        &mut self,
        step: &mut Step,
        id: QueryId,
        ticket: Ticket,
        answer: Result<Answer, Failure>,
    ) {
        let Some(view) = self.views.get_mut(&id) else {
            return;
        };
        let Some(Question::Fetch(_, selection)) = view.slot.take(ticket).map(|it| it.question)
        else {
            return;
        };
        match answer {
            Ok(Answer::Fetched(page)) => {
                view.slot.succeed();
                view.is_proven = true;
                view.answer = Some((selection, page, step.now.tick));
            }
            Ok(_) => {}
            Err(failure) => {
                view.slot.fail(step.now, failure);
                if !view.is_proven {
                    view.count_failed_start(step);
                }
            }
        }
    }

    /// The latest moment for which something waits to hear that the account worked.
    pub fn needs_account_at(&self) -> Option<Tick> {
        let answers = self
            .views
            .values()
            .filter_map(|view| Some(view.answer.as_ref()?.2));
        let is_opening = self.progress.opened < self.progress.scope.level();
        let opening = is_opening.then_some(self.polls.arrived_at);
        answers.chain(opening).chain(self.absent_since()).max()
    }

    /// Returns the first view that has events for the log.
    pub(super) fn judge_answers(&mut self, step: &mut Step, trust: Trust) -> Option<QueryId> {
        let evidence = Evidence {
            present: self.directory.present,
            has_missing: self.directory.missing > 0,
            is_account_lost: trust.is_account_lost,
        };
        for (id, view) in &mut self.views {
            // What an account cannot see looks just like what is gone, or fails a filter.
            let is_filtered = view.spec.filter != Filter::None;
            let counts = |(selection, _, at): &mut (Selection, _, Tick)| {
                let may_lack_some = is_filtered || selection.canary.is_some();
                !may_lack_some || trust.is_account_lost || trust.has_account_at(*at)
            };
            if let Some((selection, page, _)) = view.answer.take_if(counts) {
                self.awaited
                    .add_all(&view.take_answer(step, &selection, page, evidence));
                if view.is_appending() {
                    return Some(*id);
                }
            }
        }
        None
    }
}
