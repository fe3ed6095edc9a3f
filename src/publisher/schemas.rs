//! Checks an event against the schemas of its topic.

use std::sync::Arc;

use crate::catalogue::{Entry, governing};
use crate::core::Core;
use crate::memory::SMALL;
use crate::model::event::NewEvent;
use crate::model::json;
use crate::view::schema::Fault;

/// What parsing and checking is taken to cost, for the order of those that wait.
const STEPS_PER_BYTE: usize = 16;
/// A small event that a brief check cannot decide may well take its whole budget.
const LEAST_STEPS: usize = 250_000;

/// Each is a clause that says what is wrong with the event.
#[derive(Default)]
pub struct Findings {
    /// From the schemas that only warn.
    pub warnings: Vec<String>,
    pub rejection: Option<String>,
}

/// `None` if it would hold up the runtime.
pub fn check_briefly(core: &Core, event: &NewEvent) -> Option<Findings> {
    let entries = core.catalogue.entries();
    let mut entries = governing(&entries, &event.topic).peekable();
    let mut findings = Findings::default();
    if entries.peek().is_none() {
        return Some(findings);
    }
    let bytes = event.payload.len();
    if bytes > SMALL {
        return None;
    }
    let parsed = json::parse(&event.payload);
    for entry in entries {
        let Ok(schema) = &entry.schema else { continue };
        if let Err(fault) = schema.check_briefly(parsed.as_ref(), bytes)? {
            findings.add(entry, &fault);
        }
        if findings.rejection.is_some() {
            break;
        }
    }
    Some(findings)
}

pub async fn check(core: &Core, event: &NewEvent) -> Findings {
    let entries = core.catalogue.entries();
    let compute = Arc::clone(&core.compute);
    let checked = event.clone();
    let bytes = event.payload.len();
    let work = move || {
        let parsed = compute.parses.wait_for(&checked, None).event;
        let mut findings = Findings::default();
        for entry in governing(&entries, &checked.topic) {
            let Ok(schema) = &entry.schema else { continue };
            if let Err(fault) = schema.check(parsed.json(), bytes) {
                findings.add(entry, &fault);
            }
            if findings.rejection.is_some() {
                break;
            }
        }
        findings
    };
    let cost = LEAST_STEPS + STEPS_PER_BYTE * bytes;
    core.compute.run(&event.topic, cost, work).await
}

impl Findings {
    fn add(&mut self, entry: &Entry, fault: &Fault) {
        let schema = format!("version {} of the schema", entry.event.version);
        let detail = match fault {
            Fault::Breaks(problem) => format!("it breaks {schema} {problem}"),
            Fault::BreaksSomewhere => format!("it breaks {schema} in too many ways to name one"),
            Fault::Undecided(reason) => format!("{schema} cannot judge it: {reason}"),
        };
        if entry.event.warn_only {
            self.warnings.push(detail);
        } else {
            self.rejection = Some(detail);
        }
    }
}
