//! Keeps from a reader the events in the log that its history has already brought.
//!
//! An event is such a repeat if it creates the very version that the history sent. An update is
//! always passed on, since the version that it restores may be one that the reader has replaced.
//! So is a create after a delete. Wherever there is doubt, the event is sent twice and not lost.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::observation::{Identity, id_fingerprint, version_fingerprint};
use crate::core::Core;
use crate::model::change::Change;
use crate::model::event::{Event, Page, Position};
use crate::model::history::{History, HistoryId};
use crate::model::time::Timestamp;
use crate::store;
use crate::store::fingerprints::{Extent, Fingerprint, Group, Kind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReaderKind {
    /// With or without a callback.
    Subscription { seed: i64 },
    /// It takes no detours.
    Stream,
}

impl ReaderKind {
    /// How long its fingerprints are kept. Streams come and go, and anyone may open one.
    pub(super) fn remembered_for(self) -> Duration {
        match self {
            Self::Subscription { .. } => Duration::from_secs(2 * 86_400),
            Self::Stream => Duration::from_secs(3600),
        }
    }
}

enum Remembered {
    NotLookedUp,
    Within(Extent),
    Nothing,
}

/// An event that may be a repeat.
struct Suspect {
    position: Position,
    rank: i64,
    id: Fingerprint,
    version: Fingerprint,
}

pub struct Repeats {
    core: Arc<Core>,
    history: HistoryId,
    live_after: Position,
    remembered: Remembered,
}

impl Repeats {
    pub fn new(core: &Arc<Core>, history: &History) -> Self {
        Self {
            core: Arc::clone(core),
            history: history.id,
            live_after: history.live_after,
            remembered: Remembered::NotLookedUp,
        }
    }

    /// For once the history is sent. Before a replay rejoins, it may have put an older version in
    /// place of the history's.
    pub async fn remove_from(
        &mut self,
        page: &mut Page,
        rejoins_after: Position,
    ) -> store::Result<()> {
        if !page.events.is_empty()
            && let Some(extent) = self.extent().await?
        {
            let repeats = self.find(&page.events, extent).await?;
            page.keep(|event| {
                event.position <= rejoins_after || !repeats.contains(&event.position)
            });
        }
        Ok(())
    }

    async fn extent(&mut self) -> store::Result<Option<Extent>> {
        if let Remembered::NotLookedUp = self.remembered {
            let stored = self.core.store.fingerprints().extent(self.history).await?;
            self.remembered = stored.map_or(Remembered::Nothing, Remembered::Within);
        }
        match self.remembered {
            Remembered::Within(extent) if extent.expires_at > Timestamp::now() => Ok(Some(extent)),
            _ => Ok(None),
        }
    }

    async fn find(
        &self,
        events: &[Arc<Event>],
        extent: Extent,
    ) -> store::Result<HashSet<Position>> {
        // A replay from before the history's end is to bring everything.
        let live = events.iter().filter(|it| it.position > self.live_after);
        let mut deletes = Vec::new();
        let mut suspects = Vec::new();
        for event in live {
            let identity = Identity::of(&event.payload);
            let (Some(id), Some(rank)) = (&identity.id, identity.rank()) else {
                continue;
            };
            match event.change {
                // A delete has no time to rank a text id by.
                Some(Change::Delete) if id.number().is_none() || rank <= extent.highest_rank => {
                    deletes.push((event.position.0, id_fingerprint(id)));
                }
                Some(Change::Create) | None if rank <= extent.highest_rank => {
                    suspects.push(Suspect {
                        position: event.position,
                        rank,
                        id: id_fingerprint(id),
                        version: version_fingerprint(&event.payload),
                    });
                }
                _ => {}
            }
        }
        if let Some(group) = group(Kind::Deleted, &deletes) {
            let stored = self.core.store.fingerprints();
            stored.add(self.history, &group, extent.expires_at).await?;
        }
        self.confirm(suspects).await
    }

    async fn confirm(&self, mut suspects: Vec<Suspect>) -> store::Result<HashSet<Position>> {
        let stored = self.core.store.fingerprints();
        let versions: Vec<_> = suspects.iter().map(|it| (it.rank, it.version)).collect();
        if let Some(versions) = group(Kind::Sent, &versions) {
            let sent = stored.find(self.history, &versions).await?;
            suspects.retain(|suspect| sent.contains(&suspect.version));
        }
        if let Some(last) = suspects.last() {
            let ids = Group {
                kind: Kind::Deleted,
                range: self.live_after.0..=last.position.0,
                fingerprints: suspects.iter().map(|suspect| suspect.id).collect(),
            };
            let deleted = stored.find(self.history, &ids).await?;
            suspects.retain(|suspect| !deleted.contains(&suspect.id));
        }
        Ok(suspects.iter().map(|suspect| suspect.position).collect())
    }
}

/// From fingerprints with their ranks or positions. `None` if there are none.
pub(super) fn group(kind: Kind, members: &[(i64, Fingerprint)]) -> Option<Group> {
    let places = members.iter().map(|(place, _)| *place);
    Some(Group {
        kind,
        range: places.clone().min()?..=places.max()?,
        fingerprints: members
            .iter()
            .map(|(_, fingerprint)| *fingerprint)
            .collect(),
    })
}
