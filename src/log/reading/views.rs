//! The views that this node's readers use. Readers with the same view share it and its verdicts.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, RwLock};
use sha2::{Digest, Sha256};

use super::references::References;
use crate::journal::Journal;
use crate::memory::{Memory, SMALL};
use crate::model::change::Change;
use crate::model::event::{Event, EventId, Position};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::Options;
use crate::model::topic::TopicKey;
use crate::store::Store;
use crate::view::compute::{Cache, Compute, Parse, SmallParses};
use crate::view::{Shown, Steps, Undecided, View};

/// Verdicts may take one part in this many of the memory budget.
const VERDICTS_DIVISOR: usize = 24;
/// Enough for some thousands of events.
const REPORTED_BYTES: usize = 256 << 10;
const PARSING_STEPS_PER_BYTE: usize = 2;

pub struct Views {
    pub(super) references: Arc<References>,
    compute: Arc<Compute>,
    memory: Arc<Memory>,
    journal: Arc<Journal>,
    in_use: Mutex<HashMap<Definition, Weak<SharedView>>>,
    last_number: AtomicU64,
    verdicts: RwLock<Cache<Question, Treatment>>,
    /// What jobs are working on. A second job with the same question waits for the first.
    being_judged: Mutex<HashSet<Question>>,
    judged: Condvar,
    /// The events that have had their incident.
    reported: Mutex<Cache<EventId, ()>>,
}

/// All that a view depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Definition {
    topic: TopicKey,
    custom_event: Option<String>,
    /// The whole of the custom event and the `match`, since the digest in a name can be forged.
    rules: [u8; 32],
}

/// All that a verdict depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Question {
    view: u64,
    event: EventId,
    /// An event of a history can have another when it is read again.
    position: Position,
    previous: Option<EventId>,
}

#[derive(Clone)]
pub enum Treatment {
    LeftOut,
    AsItIs,
    /// By a message, or by a copy that is marked as unfiltered.
    Replaced(Arc<Event>),
}

impl Treatment {
    pub fn shown(self, event: &Arc<Event>) -> Option<Arc<Event>> {
        match self {
            Self::LeftOut => None,
            Self::AsItIs => Some(Arc::clone(event)),
            Self::Replaced(replacement) => Some(replacement),
        }
    }
}

/// What one read may still do on the runtime. It decides where an event is judged, never how.
pub struct InlineAllowance {
    steps: Steps,
    bytes_to_parse: usize,
}

impl InlineAllowance {
    pub fn for_page(events: usize) -> Self {
        Self {
            steps: Steps::new(1000 + 16 * events.min(1000)),
            bytes_to_parse: 4 * SMALL,
        }
    }
}

pub struct SharedView {
    views: Arc<Views>,
    definition: Definition,
    number: u64,
    view: View,
    /// About the most steps for each byte of an event.
    weight: usize,
}

impl Views {
    pub fn new(
        store: &Arc<Store>,
        compute: &Arc<Compute>,
        memory: &Arc<Memory>,
        journal: &Arc<Journal>,
    ) -> Arc<Self> {
        Arc::new(Self {
            references: References::new(store, memory),
            compute: Arc::clone(compute),
            memory: Arc::clone(memory),
            journal: Arc::clone(journal),
            in_use: Mutex::default(),
            last_number: AtomicU64::new(0),
            verdicts: RwLock::new(Cache::new(memory.budget() / VERDICTS_DIVISOR)),
            being_judged: Mutex::default(),
            judged: Condvar::new(),
            reported: Mutex::new(Cache::new(REPORTED_BYTES)),
        })
    }

    /// For a feed's event that is about to be appended, so that its readers need not ask the store.
    pub fn expect_metadata(&self, digest: i64, member: &bytes::Bytes) {
        self.references.keep_metadata(digest, member);
    }

    /// `None` for a reader that gets every event as it is.
    pub(super) fn share(
        self: &Arc<Self>,
        topic: &TopicKey,
        options: &Options,
    ) -> Option<Arc<SharedView>> {
        if options.custom.is_none() && options.matching.is_none() {
            return None;
        }
        let rules = serde_json::json!([options.custom, options.matching.as_slice()]);
        let definition = Definition {
            topic: topic.clone(),
            custom_event: options.custom.as_ref().map(|custom| custom.name()),
            rules: Sha256::digest(rules.to_string()).into(),
        };
        let mut in_use = self.in_use.lock();
        if let Some(shared) = in_use.get(&definition).and_then(Weak::upgrade) {
            return Some(shared);
        }
        let view = View::of(options)?;
        let shared = Arc::new(SharedView {
            views: Arc::clone(self),
            definition: definition.clone(),
            number: self.last_number.fetch_add(1, Ordering::Relaxed),
            weight: view.weight() + PARSING_STEPS_PER_BYTE,
            view,
        });
        in_use.insert(definition, Arc::downgrade(&shared));
        Some(shared)
    }

    fn known(&self, question: &Question) -> Option<Treatment> {
        self.verdicts.read().get(question).cloned()
    }

    fn remember(&self, question: Question, verdict: &Treatment) {
        let bytes = match verdict {
            Treatment::Replaced(event) => event.size(),
            Treatment::LeftOut | Treatment::AsItIs => 0,
        };
        self.verdicts
            .write()
            .insert(question, verdict.clone(), bytes);
    }

    fn verdict(&self, event: &Event, shown: Shown) -> Treatment {
        let (reshaped, change) = match shown {
            Shown::Nothing => return Treatment::LeftOut,
            Shown::AsItIs => return Treatment::AsItIs,
            Shown::Reshaped(reshaped) => (reshaped, event.change),
            Shown::Deleted(reshaped) => (reshaped, Some(Change::Delete)),
        };
        let size = reshaped.json.capacity() + size_of::<Event>();
        let json = self.memory.attach(reshaped.json.into(), size);
        Treatment::Replaced(Arc::new(event.reshaped(reshaped.id, change, json)))
    }

    /// Blocks while another job has the same question.
    fn claim(&self, question: Question) -> Claim<'_> {
        let mut being_judged = self.being_judged.lock();
        while !being_judged.insert(question) {
            self.judged.wait(&mut being_judged);
        }
        Claim {
            views: self,
            question,
        }
    }
}

struct Claim<'v> {
    views: &'v Views,
    question: Question,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.views.being_judged.lock().remove(&self.question);
        self.views.judged.notify_all();
    }
}

impl SharedView {
    pub fn needs_previous(&self) -> bool {
        self.view.needs_previous()
    }

    pub fn cost_of(&self, event: &Event) -> usize {
        self.weight * event.size()
    }

    pub async fn run<T: Send + 'static>(
        &self,
        cost: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.views
            .compute
            .run(&self.definition.topic, cost, work)
            .await
    }

    pub fn small_parses(&self) -> SmallParses<'_> {
        self.views.compute.parses.small()
    }

    /// What `judge` would say, or `None` if finding that takes more than the allowance.
    pub fn judge_inline(
        self: &Arc<Self>,
        event: &Event,
        previous: Option<&Event>,
        allowance: &mut InlineAllowance,
    ) -> Option<Treatment> {
        let previous = self.if_needed(previous);
        let question = self.question(event, previous);
        if let Some(verdict) = self.shared_verdict(&question) {
            return Some(verdict);
        }
        let parsed = self.parse_inline(event, allowance)?;
        let parsed_previous = match previous {
            Some(previous) => Some(self.parse_inline(previous, allowance)?),
            None => None,
        };
        let parsed_previous = parsed_previous.as_deref();
        self.apply_inline(question, event, &parsed, parsed_previous, allowance)
    }

    /// As `judge_inline`, but also `None` for an event that has yet to be parsed.
    pub fn judge_parsed(
        self: &Arc<Self>,
        event: &Event,
        previous: Option<&Event>,
        parses: &SmallParses<'_>,
        allowance: &mut InlineAllowance,
    ) -> Option<Treatment> {
        let previous = self.if_needed(previous);
        let question = self.question(event, previous);
        if let Some(verdict) = self.shared_verdict(&question) {
            return Some(verdict);
        }
        let parsed_previous = match previous {
            Some(previous) => Some(parses.of(previous)?),
            None => None,
        };
        self.apply_inline(
            question,
            event,
            parses.of(event)?,
            parsed_previous,
            allowance,
        )
    }

    /// For a lone reader, keeping a cheap verdict would cost more than finding it.
    fn is_shared(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    fn shared_verdict(self: &Arc<Self>, question: &Question) -> Option<Treatment> {
        if !self.is_shared() {
            return None;
        }
        self.views.known(question)
    }

    fn apply_inline(
        self: &Arc<Self>,
        question: Question,
        event: &Event,
        parsed: &Parse,
        parsed_previous: Option<&Parse>,
        allowance: &mut InlineAllowance,
    ) -> Option<Treatment> {
        let Some(json) = parsed.json() else {
            return Some(Treatment::LeftOut);
        };
        let previous_json = parsed_previous.and_then(Parse::json);
        let shown = self
            .view
            .apply(event, json, previous_json, &mut allowance.steps);
        let verdict = self.views.verdict(event, shown.ok()?);
        if self.is_shared() {
            self.views.remember(question, &verdict);
        }
        Some(verdict)
    }

    /// Judges within the whole budget. It blocks, so it is only for a job.
    pub fn judge(&self, event: &Event, previous: Option<&Event>) -> Treatment {
        let previous = self.if_needed(previous);
        let question = self.question(event, previous);
        let _claim = self.views.claim(question);
        if let Some(verdict) = self.views.known(&question) {
            return verdict;
        }
        let parses = &self.views.compute.parses;
        let parsed = parses.wait_for(event, previous.map(|it| &**it));
        let Some(json) = parsed.event.json() else {
            return Treatment::LeftOut;
        };
        let previous_json = parsed.previous.as_deref().and_then(Parse::json);
        let mut steps = Steps::for_view(event.payload.len());
        let verdict = match self.view.apply(event, json, previous_json, &mut steps) {
            Ok(shown) => self.views.verdict(event, shown),
            Err(reason) => {
                self.report(event, reason);
                let shown = self.view.pass_unfiltered(event, json);
                let marked = match self.views.verdict(event, shown) {
                    Treatment::Replaced(message) => message.marked_unfiltered(),
                    _ => event.marked_unfiltered(),
                };
                Treatment::Replaced(Arc::new(marked))
            }
        };
        self.views.remember(question, &verdict);
        verdict
    }

    fn if_needed<'e>(&self, previous: Option<&'e Event>) -> Option<&'e Event> {
        if self.needs_previous() {
            previous
        } else {
            None
        }
    }

    fn question(&self, event: &Event, previous: Option<&Event>) -> Question {
        Question {
            view: self.number,
            event: event.id,
            position: event.position,
            previous: previous.map(|previous| previous.id),
        }
    }

    fn parse_inline(&self, event: &Event, allowance: &mut InlineAllowance) -> Option<Arc<Parse>> {
        let parses = &self.views.compute.parses;
        if let Some(parse) = parses.cached(event) {
            return Some(parse);
        }
        let bytes = event.payload.len();
        if bytes > SMALL {
            return None;
        }
        allowance.bytes_to_parse = allowance.bytes_to_parse.checked_sub(bytes)?;
        Some(parses.parse_small(event))
    }

    /// An event has one incident, however many views fail on it.
    fn report(&self, event: &Event, reason: Undecided) {
        let mut reported = self.views.reported.lock();
        if reported.get(&event.id).is_some() {
            return;
        }
        reported.insert(event.id, (), 0);
        let filter = match &self.definition.custom_event {
            Some(name) => format!("the custom event {name}"),
            None => "a subscription's match".to_owned(),
        };
        let position = event.position;
        let detail = format!(
            "passed on event {position} unfiltered, since {filter} cannot judge it: {reason}"
        );
        let incident = Incident::new(IncidentKind::Unfiltered, &event.topic, &detail);
        self.views.journal.record(incident);
    }
}

impl Drop for SharedView {
    fn drop(&mut self) {
        let mut in_use = self.views.in_use.lock();
        // A new reader may already have put another in its place.
        let entry = in_use.get(&self.definition);
        if entry.is_some_and(|entry| entry.strong_count() == 0) {
            in_use.remove(&self.definition);
        }
    }
}
