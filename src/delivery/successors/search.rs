//! Finds the later versions of set-aside events in the pages of their topic, without I/O.

use std::collections::HashMap;
use std::sync::Arc;

use crate::delivery::machine::{Outline, Unnamed};
use crate::model::change::Change;
use crate::model::event::{Event, Origin, Page, Position};
use crate::model::history::Joined;
use crate::model::subject::Subject;
use crate::model::topic::TopicKey;
use crate::store::successors::Earlier;

struct Sought {
    event: Earlier,
    after: Position,
}

pub struct Search {
    unnamed: Unnamed,
    is_one_thing: bool,
    sought: Vec<Sought>,
    /// Indexes of those.
    by_subject: HashMap<Subject, Vec<usize>>,
    last_of_outline: HashMap<Outline, Position>,
    /// Where the last gap ended.
    unread_through: Position,
}

impl Search {
    pub fn new(topic: &TopicKey, unnamed: Unnamed) -> Self {
        Self {
            unnamed,
            is_one_thing: unnamed == Unnamed::Version && !topic.is_feed(),
            sought: Vec::new(),
            by_subject: HashMap::new(),
            last_of_outline: HashMap::new(),
            unread_through: Position::START,
        }
    }

    pub fn subject_of(&self, event: &Event) -> Option<Subject> {
        match self.is_one_thing {
            true => Some(Subject::TOPIC),
            false => Subject::of(event),
        }
    }

    pub fn add(&mut self, event: Earlier, after: Position) {
        if let Some(subject) = event.subject {
            let indexes = self.by_subject.entry(subject).or_default();
            indexes.push(self.sought.len());
        }
        self.sought.push(Sought { event, after });
    }

    /// The position after which to read. `None` if nothing is sought.
    pub fn start(&self) -> Option<Position> {
        self.sought.iter().map(|it| it.after).min()
    }

    pub fn earlier(&self, index: usize) -> &Earlier {
        &self.sought[index].event
    }

    /// The page's later versions of each event, by its index.
    pub fn take(&mut self, page: &Page) -> HashMap<usize, Vec<Arc<Event>>> {
        if let Some(gap) = page.gap {
            self.unread_through = gap.last;
        }
        let mut versions: HashMap<_, Vec<_>> = HashMap::new();
        for event in page.events.iter().filter(|it| it.origin != Origin::Upload) {
            let subject = self.subject_of(event);
            // The past of a Datastream that joins brings back what was deleted when it left.
            let joins = Joined::of(event).map(|_| Change::Create);
            let outline = Outline {
                change: joins.or(event.change),
                has_subject: subject.is_some(),
            };
            self.last_of_outline.insert(outline, event.position);
            let indexes = subject.and_then(|it| self.by_subject.get(&it));
            for &index in indexes.into_iter().flatten() {
                if event.position > self.sought[index].after {
                    versions.entry(index).or_default().push(Arc::clone(event));
                }
            }
        }
        versions
    }

    pub fn note_successor(&mut self, index: usize, successor: &Event) {
        let event = &mut self.sought[index].event;
        event.successor = Some(successor.position);
        event.last_change = successor.change;
    }

    /// Those that can have no later version in the pages but their successor.
    pub fn settled(&self) -> Vec<&Earlier> {
        let settled = self.sought.iter().filter(|it| !self.is_in_doubt(it));
        settled.map(|it| &it.event).collect()
    }

    fn is_in_doubt(&self, Sought { event, after }: &Sought) -> bool {
        let known_through = event.successor.map_or(*after, |it| it.max(*after));
        let follows_delete = event.last_change == Some(Change::Delete);
        let may_supersede = |(later, position): (&Outline, &Position)| {
            let is_compared = later.has_subject && event.subject.is_some();
            !is_compared
                && *position > known_through
                && self.unnamed.may_supersede(*later, follows_delete)
        };
        self.unread_through > known_through || self.last_of_outline.iter().any(may_supersede)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::{Gap, NewEvent};
    use crate::model::subscription::SubscriptionId;

    const CREATE: Option<Change> = Some(Change::Create);
    const UPDATE: Option<Change> = Some(Change::Update);
    const DELETE: Option<Change> = Some(Change::Delete);
    const SEVEN: &str = r#"{"@iot.id":7}"#;
    const EIGHT: &str = r#"{"@iot.id":8}"#;
    const NO_ID: &str = r#"{"name":"a"}"#;

    type Logged = (Option<Change>, &'static str);

    /// The first event is set aside. Returns its successor's position, and whether that is certain.
    fn search(unnamed: Unnamed, log: &[Logged], gap: Option<Gap>) -> (Option<i64>, bool) {
        let topic = TopicKey::from_stored("http://a/b");
        let events = (1..).zip(log).map(|(position, &(change, json))| {
            let event = NewEvent::new(topic.clone(), json.into());
            Arc::new(NewEvent { change, ..event }.committed_at(Position(position)))
        });
        let mut page = Page::of(events.collect(), Position(log.len() as i64));
        page.gap = gap;
        let first = &page.events[0];
        let mut search = Search::new(&topic, unnamed);
        let earlier = Earlier {
            subscription: SubscriptionId(1),
            position: first.position,
            received_at: first.received_at,
            compared_through: None,
            subject: search.subject_of(first),
            successor: None,
            last_change: first.change,
        };
        search.add(earlier, first.position);
        for (index, versions) in search.take(&page) {
            search.note_successor(index, versions.last().unwrap());
        }
        let successor = search.earlier(0).successor.map(|it| it.0);
        (successor, !search.settled().is_empty())
    }

    #[test]
    fn the_last_version_is_the_successor_and_one_that_may_be_later_leaves_a_doubt() {
        use Unnamed::{Occurrence, Version};
        let cases: [(_, &[Logged], _); 9] = [
            (
                Occurrence,
                &[(CREATE, SEVEN), (UPDATE, EIGHT)],
                (None, true),
            ),
            (
                Occurrence,
                &[
                    (CREATE, SEVEN),
                    (UPDATE, SEVEN),
                    (DELETE, SEVEN),
                    (CREATE, EIGHT),
                ],
                (Some(3), true),
            ),
            (
                Occurrence,
                &[(CREATE, NO_ID), (CREATE, NO_ID)],
                (None, true),
            ),
            (Occurrence, &[(None, NO_ID), (None, NO_ID)], (None, true)),
            (
                Occurrence,
                &[(CREATE, NO_ID), (UPDATE, NO_ID)],
                (None, false),
            ),
            (
                Occurrence,
                &[(CREATE, NO_ID), (DELETE, EIGHT)],
                (None, false),
            ),
            (
                Occurrence,
                &[(CREATE, SEVEN), (UPDATE, NO_ID), (UPDATE, SEVEN)],
                (Some(3), true),
            ),
            (
                Occurrence,
                &[(CREATE, SEVEN), (DELETE, SEVEN), (CREATE, NO_ID)],
                (Some(2), false),
            ),
            (
                Version,
                &[(None, NO_ID), (None, SEVEN), (None, NO_ID)],
                (Some(3), true),
            ),
        ];
        for (unnamed, log, expected) in cases {
            assert_eq!(search(unnamed, log, None), expected, "{log:?}");
        }
    }

    #[test]
    fn a_gap_leaves_a_doubt_unless_a_version_follows_it() {
        let gap = Some(Gap::only(Position(2)));
        for (last, expected) in [(EIGHT, (None, false)), (SEVEN, (Some(3), true))] {
            let log = [(CREATE, SEVEN), (CREATE, EIGHT), (UPDATE, last)];
            assert_eq!(search(Unnamed::Occurrence, &log, gap), expected);
        }
    }
}
