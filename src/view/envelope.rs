//! S3I's `eventMessage`. It is made from the stored event alone, so every retry has the same bytes.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::path::Path;
use super::steps::{Steps, Undecided};
use crate::model::custom::CustomEvent;
use crate::model::event::{Event, EventId};

pub struct Envelope {
    sender: String,
    topic: String,
    /// Gives two custom events of one source event different ids.
    salt: u128,
    fields: Vec<Field>,
}

/// One member of the message's `content`.
struct Field {
    /// The path as the subscriber spelled it.
    name: String,
    path: Path,
}

/// What an event becomes.
pub struct Reshaped {
    pub id: EventId,
    pub json: Vec<u8>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Message<'e> {
    identifier: String,
    sender: &'e str,
    message_type: &'static str,
    topic: &'e str,
    timestamp: i64,
    #[serde(serialize_with = "as_object")]
    content: Vec<Member<'e>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unfiltered: bool,
}

struct Member<'e> {
    name: &'e str,
    value: Box<RawValue>,
}

fn as_object<S: Serializer>(members: &[Member], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(members.iter().map(|member| (member.name, &member.value)))
}

impl Envelope {
    /// `None` for a custom event without paths, which passes events on as they are.
    pub fn of(custom: &CustomEvent) -> Option<Self> {
        if custom.paths.is_empty() {
            return None;
        }
        let mut fields: Vec<Field> = Vec::new();
        for text in &custom.paths {
            if fields.iter().all(|field| field.name != *text) {
                fields.push(Field {
                    name: text.clone(),
                    path: Path::parse(text),
                });
            }
        }
        Some(Self {
            sender: custom.sender.clone(),
            topic: custom.name(),
            salt: CustomEvent::salt_of(&custom.digest),
            fields,
        })
    }

    /// About the most steps that it can take for each byte of an event.
    pub fn weight(&self) -> usize {
        self.fields.len()
    }

    /// A path that the event lacks is left out of `content`.
    pub fn wrap(
        &self,
        event: &Event,
        json: &Value,
        steps: &mut Steps,
    ) -> Result<Reshaped, Undecided> {
        let mut content = Vec::new();
        for field in &self.fields {
            content.extend(field.member(json, steps)?);
        }
        Ok(self.reshape(event, &self.message(event, content)))
    }

    /// For an event that could not be judged. `content` has the paths that can be followed.
    pub fn wrap_unfiltered(&self, event: &Event, json: &Value) -> Reshaped {
        let mut steps = Steps::for_view(event.payload.len());
        let mut content = Vec::new();
        for field in &self.fields {
            if let Ok(member) = field.member(json, &mut steps) {
                content.extend(member);
            }
        }
        let message = Message {
            unfiltered: true,
            ..self.message(event, content)
        };
        self.reshape(event, &message)
    }

    fn message<'e>(&'e self, event: &Event, content: Vec<Member<'e>>) -> Message<'e> {
        Message {
            identifier: format!("s3i:{}", self.id_for(event)),
            sender: &self.sender,
            message_type: "eventMessage",
            topic: &self.topic,
            timestamp: event.received_at.0,
            content,
            unfiltered: false,
        }
    }

    fn reshape(&self, event: &Event, message: &Message) -> Reshaped {
        Reshaped {
            id: self.id_for(event),
            json: serde_json::to_vec(message).expect("a message has only string keys"),
        }
    }

    fn id_for(&self, event: &Event) -> EventId {
        event.id.salted(self.salt)
    }
}

impl Field {
    fn member(&self, json: &Value, steps: &mut Steps) -> Result<Option<Member<'_>>, Undecided> {
        let Some(picked) = self.path.pick(json, steps)? else {
            return Ok(None);
        };
        steps.spend(self.name.len())?;
        let mut output = CountedOutput {
            bytes: Vec::new(),
            steps,
        };
        serde_json::to_writer(&mut output, &picked).map_err(|_| Undecided::OverBudget)?;
        Ok(Some(Member {
            name: &self.name,
            value: serde_json::from_slice(&output.bytes).expect("it was written as JSON"),
        }))
    }
}

/// Spends a step on each byte, which also bounds the size of a message.
struct CountedOutput<'s> {
    bytes: Vec<u8>,
    steps: &'s mut Steps,
}

impl io::Write for CountedOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.steps.spend(bytes.len()).map_err(io::Error::other)?;
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
