//! Subscriptions that an operator declares. They have no expiry and no challenge, and pass the same
//! guards as any other.

mod parameter;
mod plan;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use parameter::Parameter;
use plan::file_of;
pub use plan::{Change, Step};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::access::Administrator;
use super::catalogue::NamedEvents;
use super::custom_events::CustomEvents;
use super::obstacle::Obstacle;
use super::topics::Topics;
use crate::cluster::Signal;
use crate::core::Core;
use crate::delivery::confidential_in_deliveries;
use crate::model::change::{BadChanges, Changes};
use crate::model::credentials::{Credentials, Secret};
use crate::model::event::{Position, Since};
use crate::model::history::{BadWanted, Wanted};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::{Beginning, Options, SubscriptionKey, Terms};
use crate::model::topic::{TopicError, TopicKey};
use crate::outbound::guard::ResolveError;
use crate::publisher::history::{self, NoHistory, Scope};
use crate::store::StoreError;
use crate::store::declared::{Additions, Write};
use crate::websub::credentials::read_credentials;
use crate::websub::form::{BadRequest, Form};
use crate::websub::request;
use crate::websub::terms::{
    self, CheckedCallback, CheckedSecrets, CheckedTopic, Destination, FieldNames, TermsError,
};

/// Long enough for the discovery of all the other topics.
const HOLD_TOPIC_FOR: Duration = Duration::from_secs(120);
const LOOKUP_WITHIN: Duration = Duration::from_secs(2);
const FIELD_NAMES: FieldNames = FieldNames {
    topic: "topic",
    callback: "notifyUrl",
    secret: "its secret",
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    /// Its path in the directory. Without a `topic`, its folder is the source path.
    pub file: String,
    pub notify_url: String,
    pub topic: Option<String>,
    #[serde(rename = "match")]
    pub matching: Option<Value>,
    pub secret: Option<String>,
    /// As `hub.changes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<String>,
    /// As `hub.history`. It is sent when the subscription is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    /// More parameters of a WebSub request, named without `hub.`: `batch_size`, `max_in_flight`,
    /// `min_interval`, `format`, `signature_algorithm`, `api_key`, `x_api_key`, `authorization`,
    /// those that start with `oauth2_`, `since` and `accepts`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub parameters: BTreeMap<Parameter, String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Declarations {
    /// All of them: a declared subscription that is not here is removed.
    pub subscriptions: Vec<Declaration>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub applied: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("{file}: {}", parameter::with_file_keys(&.problem.to_string()))]
    File { file: String, problem: FileProblem },
    #[error("{total} subscriptions would be more than HUB_MAX_SUBSCRIPTIONS")]
    TooMany { total: usize },
    #[error("the declared subscriptions were changed meanwhile; apply again")]
    ChangedMeanwhile,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    #[error("its folder {0}")]
    Folder(TopicError),
    #[error("its topic or its notifyUrl is too long")]
    TooLong,
    #[error("{}", .0.describe(&FIELD_NAMES))]
    Terms(#[from] TermsError),
    #[error(transparent)]
    Parameter(#[from] BadRequest),
    #[error("changes is not valid: {0}")]
    Changes(#[from] BadChanges),
    #[error("history is not valid: {0}")]
    History(#[from] BadWanted),
    #[error("history {0}")]
    NoHistory(#[from] NoHistory),
    #[error("it declares the same subscription as {other_file}")]
    Duplicate { other_file: String },
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
}

impl FileProblem {
    fn in_file(self, file: &str) -> ApplyError {
        ApplyError::File {
            file: file.to_owned(),
            problem: self,
        }
    }
}

/// What a list of declarations asks for.
#[derive(Default)]
struct Desired {
    terms: Vec<Terms>,
    starts: HashMap<SubscriptionKey, Start>,
}

/// Where a new subscription starts, if not with the next event.
#[derive(Clone, Copy)]
enum Start {
    History(Wanted),
    Since(Since),
}

pub struct Declared {
    core: Arc<Core>,
    catalogue: Arc<NamedEvents>,
    topics: Arc<Topics>,
    custom_events: Arc<CustomEvents>,
}

impl Declared {
    pub(super) fn new(
        core: &Arc<Core>,
        catalogue: &Arc<NamedEvents>,
        topics: &Arc<Topics>,
        custom_events: &Arc<CustomEvents>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            catalogue: Arc::clone(catalogue),
            topics: Arc::clone(topics),
            custom_events: Arc::clone(custom_events),
        }
    }

    /// Makes the declared subscriptions match a list, all at once or not at all.
    pub async fn apply(&self, by: &Administrator, list: Declarations) -> Result<Plan, ApplyError> {
        let core = &self.core;
        let desired = self.read_all(list.subscriptions).await?;
        let wanted = &desired.terms;
        let head_when_asked = core.log.seen_head();
        self.check_reachable(wanted, list.dry_run).await?;

        let head = core.log.head().await?;
        let existing = core.store.subscriptions().declared().await?;
        self.check_quota(wanted.len(), existing.len()).await?;
        let changes = plan::plan(wanted, &existing);
        let additions = self
            .begin(&changes.writes, &desired, head_when_asked, head)
            .await?;
        if !list.dry_run {
            let is_replaced = core
                .store
                .declared()
                .replace(&existing, &changes.kept, &changes.writes, &additions)
                .await?;
            if !is_replaced {
                return Err(ApplyError::ChangedMeanwhile);
            }
            for old in changes.removed {
                core.note_events_left(old).await;
                core.journal.note_history(old, "removed: its file is gone");
            }
            let changed = changes.steps.iter().filter(|it| it.change != Change::Keep);
            if let count @ 1.. = changed.count() {
                let line = format!("an operator changed {count} declared subscription(s)");
                let whole_hub = TopicKey::from_stored("/");
                core.journal.record(Incident::new(
                    IncidentKind::History,
                    &whole_hub,
                    &by.sign(&line),
                ));
            }
            core.signals.raise(Signal::Subscriptions);
        }
        Ok(Plan {
            steps: changes.steps,
            applied: !list.dry_run,
        })
    }

    /// Fixes the start of each subscription that is new.
    async fn begin(
        &self,
        writes: &[Write<'_>],
        desired: &Desired,
        head_when_asked: Position,
        head: Position,
    ) -> Result<Additions, ApplyError> {
        let core = &self.core;
        let mut beginnings = HashMap::new();
        for Write { terms, predecessor } in writes {
            if predecessor.is_some() {
                continue;
            }
            let mut beginning = Beginning::after(head);
            match desired.starts.get(&terms.key).copied() {
                None => beginning.cursor = core.first_cursor(&terms.topic, head_when_asked, head),
                Some(Start::History(wanted)) => {
                    let history = history::begin(core, &terms.topic, wanted, head).await;
                    beginning.history = history.map(Some).map_err(|error| {
                        FileProblem::Obstacle(error.into()).in_file(file_of(terms))
                    })?;
                }
                Some(Start::Since(since)) => {
                    beginning.cursor = core.log.cursor_at(Some(since)).await?;
                    beginning.shortfall =
                        history::shortfall(core, &terms.topic, since, beginning.cursor).await?;
                }
            }
            beginnings.insert(terms.key, beginning);
        }
        Ok(Additions { head, beginnings })
    }

    async fn read_all(&self, declarations: Vec<Declaration>) -> Result<Desired, ApplyError> {
        let mut desired = Desired::default();
        let mut files_by_key = HashMap::new();
        for declaration in declarations {
            let file = declaration.file.clone();
            let history = declaration.history.clone();
            let form = parameter::as_form(&declaration.parameters);
            let terms = self
                .read(declaration, &form)
                .await
                .map_err(|problem| problem.in_file(&file))?;
            if let Some(other_file) = files_by_key.insert(terms.key, file.clone()) {
                return Err(FileProblem::Duplicate { other_file }.in_file(&file));
            }
            let start = self.read_start(history.as_deref(), &form, &terms.topic);
            if let Some(start) = start.map_err(|problem| problem.in_file(&file))? {
                desired.starts.insert(terms.key, start);
            }
            desired.terms.push(terms);
        }
        Ok(desired)
    }

    fn read_start(
        &self,
        history: Option<&str>,
        form: &Form,
        topic: &TopicKey,
    ) -> Result<Option<Start>, FileProblem> {
        let since = form.parsed("hub.since")?;
        let Some(history) = history else {
            return Ok(since.map(Start::Since));
        };
        if since.is_some() {
            return Err(request::two_starts().into());
        }
        let wanted = history.parse()?;
        Scope::check(&self.core, topic, wanted)?;
        Ok(Some(Start::History(wanted)))
    }

    async fn read(&self, declaration: Declaration, form: &Form) -> Result<Terms, FileProblem> {
        let settings = &self.core.settings;
        let topic_url = match &declaration.topic {
            Some(url) => url.trim().to_owned(),
            None => {
                let (folder, _) = declaration.file.rsplit_once('/').unwrap_or_default();
                settings.url_of(&TopicKey::hosted(folder).map_err(FileProblem::Folder)?)
            }
        };
        if topic_url.len() > settings.limits.topic_size
            || declaration.notify_url.len() > settings.limits.callback_size
        {
            return Err(FileProblem::TooLong);
        }

        let topic = CheckedTopic::parse(&topic_url, settings)?;
        let callback = CheckedCallback::parse(&declaration.notify_url)?;
        let credentials = Credentials {
            secret: declaration.secret.map(Secret::from),
            ..read_credentials(form, &settings.limits)?
        };
        let secrets = CheckedSecrets::new(credentials, &callback)?;
        let changes = match &declaration.changes {
            Some(text) => text.parse()?,
            None => Changes::default(),
        };
        let options = Options {
            changes,
            declared_in: Some(declaration.file.into()),
            matching: declaration.matching.map(Box::new),
            ..request::read_options(form)?
        };
        let mut terms = terms::build(topic, callback, secrets, options);
        self.custom_events.resolve_terms(&mut terms).await?;
        self.catalogue.check_type(&terms).await?;
        Ok(terms)
    }

    /// The checks of addresses, and those that need the network, once for each host and each topic.
    async fn check_reachable(&self, wanted: &[Terms], dry_run: bool) -> Result<(), ApplyError> {
        let core = &self.core;
        let mut hosts = HashSet::new();
        let mut topics = HashSet::new();
        for terms in wanted {
            let in_file = |problem: FileProblem| problem.in_file(file_of(terms));
            let carried = confidential_in_deliveries(&core.settings, terms);
            let destinations = terms::check_addresses(terms, carried, &core.callbacks.guard);
            for destination in destinations.map_err(|error| in_file(error.into()))? {
                if hosts.insert((destination.url.host().to_owned(), destination.reach)) {
                    self.check_host(&destination).await.map_err(in_file)?;
                }
            }
            if topics.insert(&terms.topic) {
                self.check_topic(terms, dry_run).await.map_err(in_file)?;
            }
        }
        Ok(())
    }

    /// A name that does not resolve yet is no mistake; each delivery checks again.
    async fn check_host(&self, destination: &Destination) -> Result<(), FileProblem> {
        let guard = &self.core.callbacks.guard;
        let lookup = guard.resolve(destination.url.host(), 0);
        let verdict = match tokio::time::timeout(LOOKUP_WITHIN, lookup).await {
            Ok(Ok(addresses)) => guard.within(destination.reach, addresses).map(drop),
            Ok(Err(ResolveError::Refused(refusal))) => Err(refusal),
            _ => Ok(()),
        };
        Ok(verdict.map_err(destination.refused)?)
    }

    /// A dry run only asks the publisher. A real one makes the topic's events flow.
    async fn check_topic(&self, terms: &Terms, dry_run: bool) -> Result<(), FileProblem> {
        let url = terms.options.source_url(&terms.topic_url);
        if dry_run {
            self.topics.discover(url, &terms.topic).await?;
        } else {
            self.topics.open(url, &terms.topic, HOLD_TOPIC_FOR).await?;
        }
        Ok(())
    }

    /// A list that adds nothing passes even in a hub that is over its limit.
    async fn check_quota(&self, wanted: usize, existing: usize) -> Result<(), ApplyError> {
        let stored = self.core.store.subscriptions().count("").await?;
        let total = (stored + wanted).saturating_sub(existing);
        if wanted > existing && total > self.core.settings.limits.subscriptions {
            return Err(ApplyError::TooMany { total });
        }
        Ok(())
    }
}
