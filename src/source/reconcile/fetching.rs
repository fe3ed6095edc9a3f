//! A group's job of fetching the new Observations that it is owed.

use super::attempts::Attempts;
use super::context::Context;
use super::fetch;
use super::group::{Group, Job};
use super::mender::SETTLE;
use super::progress::{Owed, ServedBy};
use crate::outbound::sensorthings::Purpose;

pub async fn run(context: &Context, group: &Group) {
    let mut fetcher = Fetcher {
        context,
        group,
        attempts: Attempts::new(context, group, Job::Fetch),
    };
    loop {
        match take_owed(group) {
            Some(owed) => Box::pin(fetcher.fetch_owed(owed)).await,
            None => group.is_owed.notified().await,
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
            self.step(&mut owed).await;
            let rest = (!owed.ids.is_empty()).then(|| owed.clone());
            self.group.state.lock().being_fetched = rest;
        }
    }

    async fn step(&mut self, owed: &mut Owed) {
        let purpose = self.attempts.purpose(Purpose::Repair);
        let members = self.group.members();
        let listing = self.context.listing(self.group, &members, purpose);
        let mut mender = self.context.mender(self.group);
        let repairs = &self.context.repairs;
        let outcome = fetch::first_of(listing, &mut mender, repairs, &owed.ids).await;
        repairs.note_fetched(&mender, owed.since);
        if let Some(done_through) = self.attempts.conclude(outcome).await {
            owed.ids.drop_through(done_through);
        }
    }
}
