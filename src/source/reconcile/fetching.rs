//! A group's job of fetching the new Observations that it is owed.

use std::sync::Arc;

use super::attempts::Attempts;
use super::context::Context;
use super::fetch;
use super::group::{Group, Job};
use super::members::{Member, Members};
use super::mender::SETTLE;
use super::progress::{Owed, ServedBy};
use super::ranges::IdRange;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::Purpose;
use crate::store::following;

pub async fn run(context: &Context, group: &Group) {
    let mut fetcher = Fetcher {
        context,
        group,
        attempts: Attempts::new(context, group, Job::Fetch),
    };
    loop {
        let owed = take_owed(group);
        let heir = group.state.lock().heirs.last().cloned();
        if owed.is_none() && heir.is_none() {
            group.is_owed.notified().await;
        }
        if let Some(owed) = owed {
            Box::pin(fetcher.fetch_owed(owed)).await;
        }
        if let Some(heir) = heir {
            Box::pin(fetcher.fetch_inherited(heir)).await;
        }
    }
}

fn take_owed(group: &Group) -> Option<Owed> {
    let mut state = group.state.lock();
    state.being_fetched = state.to_fetch.take();
    state.being_fetched.clone()
}

struct Fetcher<'f> {
    context: &'f Context,
    group: &'f Group,
    attempts: Attempts<'f>,
}

impl Fetcher<'_> {
    async fn fetch_owed(&mut self, mut owed: Owed) {
        let served_by = self.group.state.lock().served_by;
        if served_by == ServedBy::Mqtt {
            tokio::time::sleep(SETTLE).await;
        }
        while !owed.ids.is_empty() {
            self.step(&self.group.members(), &mut owed, Purpose::Repair)
                .await;
            let rest = (!owed.ids.is_empty()).then(|| owed.clone());
            self.group.state.lock().being_fetched = rest;
        }
    }

    /// By itself, since a quiet topic's last id may lie millions of other topics' rows back.
    async fn fetch_inherited(&mut self, heir: Arc<Member>) {
        let version = self.group.query.path.version();
        let frontier = self
            .context
            .state
            .lock()
            .progress
            .frontier(version)
            .cloned();
        let ids = heir.start.highest_id.zip(frontier);
        let ids = ids.and_then(|(id, frontier)| IdRange::after(id, frontier.through));
        if let Some(mut owed) = Owed::of(ids, Timestamp(0)) {
            let mut alone = Members::default();
            alone.add(Arc::clone(&heir));
            while !owed.ids.is_empty() {
                self.step(&alone, &mut owed, Purpose::Bulk).await;
            }
        }
        let clear = following::clear_inherited(heir.hash);
        self.context.store(clear).await;
        let mut state = self.group.state.lock();
        state.heirs.pop_if(|last| last.hash == heir.hash);
    }

    async fn step(&mut self, members: &Members, owed: &mut Owed, purpose: Purpose) {
        let purpose = self.attempts.purpose(purpose);
        let listing = self.context.listing(self.group, members, purpose);
        let mut mender = self.context.mender(self.group);
        let repairs = &self.context.repairs;
        let outcome = fetch::first_of(listing, &mut mender, repairs, &owed.ids).await;
        repairs.note_fetched(&mender, owed.since);
        if let Some(done_through) = self.attempts.conclude(outcome).await {
            owed.ids.drop_through(done_through);
        }
    }
}
