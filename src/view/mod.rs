//! What a reader sees of a topic's events, and what types those have. Nothing here does I/O.

pub mod compute;
mod envelope;
mod like;
pub mod measured;
mod path;
mod predicate;
pub mod rql;
pub mod schema;
mod steps;
#[cfg(test)]
mod tests;
pub mod typing;
mod values;

use envelope::Envelope;
pub use envelope::Reshaped;
pub use path::Path;
use predicate::Predicate;
use serde_json::Value;
use steps::all;
pub use steps::{Steps, Undecided};

use crate::model::change::Change;
use crate::model::custom::CustomEvent;
use crate::model::event::Event;
use crate::model::sensorthings::Version;
use crate::model::subscription::Options;

/// Which of a topic's events a reader gets, and in what shape.
#[derive(Default)]
pub struct View {
    /// An event passes only if all of these hold.
    conditions: Vec<Predicate>,
    /// An event passes only if it differs from the one before at one of these. `None` for no such
    /// rule.
    watched: Option<Vec<Path>>,
    /// Without one, an event is passed on as it is.
    envelope: Option<Envelope>,
}

/// A callback that also gets the update must not take the delete for a repeat of it.
const DELETION_SALT: u128 = 1;

/// What a view makes of one event.
pub enum Shown {
    Nothing,
    AsItIs,
    Reshaped(Reshaped),
    /// An entity no longer passes, and its reader may have had it.
    Deleted(Reshaped),
}

impl View {
    /// `None` for a subscription that gets every event as it is, so that it pays nothing.
    pub fn of(options: &Options) -> Option<Self> {
        let mut view = match &options.custom {
            Some(custom) => Self::of_custom_event(custom),
            None if options.matching.is_some() => Self::default(),
            None => return None,
        };
        if let Some(pattern) = options.matching.as_deref() {
            view.conditions.push(Predicate::Contains(pattern.clone()));
        }
        // Only a reader without a view gets payloads that are not JSON.
        if view.conditions.is_empty() && view.watched.is_none() && view.envelope.is_none() {
            return None;
        }
        Some(view)
    }

    fn of_custom_event(custom: &CustomEvent) -> Self {
        let mut view = Self {
            envelope: Envelope::of(custom),
            ..Self::default()
        };
        // The filter was checked before it was stored. Should it fail here, nothing passes.
        let filter = custom
            .filter
            .as_deref()
            .map(|text| rql::parse(text).unwrap_or(Predicate::NEVER));
        if custom.only_on_change {
            view.watched = Some(watched_paths(custom, filter.as_ref()));
        }
        view.conditions.extend(filter);
        view
    }

    /// Whether `apply` has a use for the event before.
    pub fn needs_previous(&self) -> bool {
        self.watched.is_some()
    }

    /// About the most steps that it can take for each byte of an event.
    pub fn weight(&self) -> usize {
        let conditions: usize = self.conditions.iter().map(Predicate::weight).sum();
        let watched = self.watched.as_ref().map_or(0, Vec::len);
        conditions + watched + self.envelope.as_ref().map_or(0, Envelope::weight)
    }

    /// `json` is the event's payload, and `previous` that of the topic's event before it, whether
    /// or not that one passed.
    pub fn apply(
        &self,
        event: &Event,
        json: &Value,
        previous: Option<&Value>,
        steps: &mut Steps,
    ) -> Result<Shown, Undecided> {
        if event.is_delete() {
            return self.apply_to_delete(json, steps);
        }
        let matches = all(&self.conditions, |part| part.holds(json, steps))?;
        if !matches {
            return Ok(deletion_for(event, json).map_or(Shown::Nothing, Shown::Deleted));
        }
        if self.is_unchanged(json, previous, steps)? {
            return Ok(Shown::Nothing);
        }
        match &self.envelope {
            Some(envelope) => Ok(Shown::Reshaped(envelope.wrap(event, json, steps)?)),
            None => Ok(Shown::AsItIs),
        }
    }

    /// A delete that only names its entity passes, since the reader may have had that entity. A
    /// delete is never put in an envelope, whose paths could leave out the id.
    fn apply_to_delete(&self, json: &Value, steps: &mut Steps) -> Result<Shown, Undecided> {
        if is_only_a_reference(json) || all(&self.conditions, |part| part.holds(json, steps))? {
            return Ok(Shown::AsItIs);
        }
        Ok(Shown::Nothing)
    }

    /// An event that `apply` cannot judge is passed on: a reader can drop one too many, but cannot
    /// know of one that it never got.
    pub fn pass_unfiltered(&self, event: &Event, json: &Value) -> Shown {
        match &self.envelope {
            Some(envelope) if !event.is_delete() => {
                Shown::Reshaped(envelope.wrap_unfiltered(event, json))
            }
            _ => Shown::AsItIs,
        }
    }

    fn is_unchanged(
        &self,
        json: &Value,
        previous: Option<&Value>,
        steps: &mut Steps,
    ) -> Result<bool, Undecided> {
        let (Some(watched), Some(previous)) = (&self.watched, previous) else {
            return Ok(false);
        };
        all(watched, |path| is_same_at(path, json, previous, steps))
    }
}

/// `None` unless the event is an update that names its entity.
fn deletion_for(event: &Event, entity: &Value) -> Option<Reshaped> {
    if event.change != Some(Change::Update) {
        return None;
    }
    let mut versions = Version::ALL.into_iter();
    let version = versions.find(|it| entity.get(it.id_member()).is_some())?;
    let names = [version.id_member(), version.self_link_member()];
    let members = names
        .into_iter()
        .filter_map(|name| Some((name, entity.get(name)?.clone())));
    Some(Reshaped {
        id: event.id.salted(DELETION_SALT),
        json: Value::from_iter(members).to_string().into_bytes(),
    })
}

/// Whether an entity has nothing but its id and its links, as a delete on a feed has its Datastream's id.
fn is_only_a_reference(entity: &Value) -> bool {
    let Some(members) = entity.as_object() else {
        return false;
    };
    members.iter().all(|(name, value)| {
        let is_relation = name.starts_with(char::is_uppercase);
        name == "id" || name.contains('@') || (is_relation && is_only_a_reference(value))
    })
}

/// Where a change counts: at the filter's paths, or else at those that are passed on, or else
/// anywhere.
fn watched_paths(custom: &CustomEvent, filter: Option<&Predicate>) -> Vec<Path> {
    if let Some(filter) = filter {
        return filter.paths();
    }
    if custom.paths.is_empty() {
        return vec![Path::WHOLE_EVENT];
    }
    custom.paths.iter().map(|text| Path::parse(text)).collect()
}

fn is_same_at(
    path: &Path,
    left: &Value,
    right: &Value,
    steps: &mut Steps,
) -> Result<bool, Undecided> {
    match (path.pick(left, steps)?, path.pick(right, steps)?) {
        (Some(left), Some(right)) => left.equals(&right, steps),
        (None, None) => Ok(true),
        _ => Ok(false),
    }
}
