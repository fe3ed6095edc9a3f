//! The database: connections to it, and a module for each group of tables except the log's.
//!
//! `Store` hands out a small handle for each group, as in `store.requests().add(..)`.

pub mod absences;
pub mod attempts;
pub mod catalogue;
pub mod compression;
mod confirmations;
pub mod continuity;
#[cfg(test)]
mod contract;
mod cursors;
pub mod custom_events;
pub mod declared;
pub mod disk;
mod error;
pub mod event_columns;
pub mod feeds;
pub mod fingerprints;
pub mod fitness;
pub mod following;
mod guarded_roots;
pub mod import;
pub mod incidents;
mod keyring;
pub mod keys;
pub mod lane;
mod latest_commit;
pub mod leases;
pub mod lineage;
pub mod migrate;
pub mod mirror;
pub mod notices;
mod open;
pub mod overtaken;
pub mod paging;
pub mod pings;
mod pool;
mod primary;
mod private_files;
pub mod progress;
mod publishers;
pub mod qos;
pub mod recovery;
pub mod renewals;
pub mod request_queue;
pub mod requests;
mod reseal;
pub mod samples;
pub mod senders;
pub mod sessions;
pub mod set_aside;
pub mod source_progress;
pub mod sql;
pub mod subscriptions;
pub mod successors;
mod terms;
#[cfg(test)]
pub mod testing;
mod together;
pub mod topics;
mod unreadable;
pub mod unused_topics;

use std::fs::File;
use std::time::Duration;

pub use error::{
    OpenError, Result, StoreError, retry_transient, write_or_drop, write_or_single_out,
};
use keyring::Keyring;
use lane::{Dialect, Lanes};
pub use open::SQLITE_FILE;
pub use paging::Paging;
use pool::Target;
use sql::{Rows, sql};

pub struct Store {
    dialect: Dialect,
    target: Target,
    keyring: Keyring,
    /// Outside this module, only the log runs statements of its own.
    pub lanes: Lanes,
    /// Set while this node's latest heartbeat has failed.
    heartbeat_failure: parking_lot::Mutex<Option<String>>,
    pub latest_commit: latest_commit::LatestCommit,
    /// Two reports of one unreadable row would not see each other's incident.
    turn_to_report: tokio::sync::Mutex<()>,
    process_lock: Option<File>,
}

impl Store {
    /// Whether other nodes can use this store too, which is so for Postgres.
    pub fn is_shared(&self) -> bool {
        self.dialect != Dialect::Sqlite
    }

    /// Random, and the same on every node of one hub.
    pub async fn hub_id(&self) -> Result<String> {
        let statement = sql("SELECT value FROM hub_meta WHERE name = 'hub_id'");
        self.lanes.read.run(statement).await?.one()?.get("value")
    }

    pub async fn close(&self) {
        for lane in self.lanes.all() {
            let _ = tokio::time::timeout(Duration::from_millis(500), lane.close()).await;
        }
        // A task that is still ending must not keep this process from opening the store again.
        if let Some(lock) = &self.process_lock {
            let _ = lock.unlock();
        }
    }

    pub fn continuity(&self) -> &continuity::Continuity {
        &self.lanes.continuity
    }

    pub fn attempts(&self) -> attempts::Attempts<'_> {
        attempts::Attempts(self)
    }

    pub fn catalogue(&self) -> catalogue::Catalogue<'_> {
        catalogue::Catalogue(self)
    }

    pub fn custom_events(&self) -> custom_events::CustomEvents<'_> {
        custom_events::CustomEvents(self)
    }

    pub fn declared(&self) -> declared::Declared<'_> {
        declared::Declared(self)
    }

    pub fn feeds(&self) -> feeds::Feeds<'_> {
        feeds::Feeds(self)
    }

    pub fn fingerprints(&self) -> fingerprints::Fingerprints<'_> {
        fingerprints::Fingerprints(self)
    }

    pub fn following(&self) -> following::Following<'_> {
        following::Following(self)
    }

    pub fn import(&self) -> import::Import<'_> {
        import::Import(self)
    }

    pub fn incidents(&self) -> incidents::Incidents<'_> {
        incidents::Incidents(self)
    }

    pub fn keys(&self) -> keys::Keys<'_> {
        keys::Keys(self)
    }

    pub fn leases(&self) -> leases::Leases<'_> {
        leases::Leases(self)
    }

    pub fn guarded_roots(&self) -> guarded_roots::GuardedRoots<'_> {
        guarded_roots::GuardedRoots(self)
    }

    pub fn notices(&self) -> notices::Notices<'_> {
        notices::Notices(self)
    }

    pub fn overtaken(&self) -> overtaken::Overtaken<'_> {
        overtaken::Overtaken(self)
    }

    pub fn pings(&self) -> pings::Pings<'_> {
        pings::Pings(self)
    }

    pub fn progress(&self) -> progress::WorkerProgress<'_> {
        progress::WorkerProgress(self)
    }

    pub fn recovery(&self) -> recovery::Recovery<'_> {
        recovery::Recovery(self)
    }

    pub fn renewals(&self) -> renewals::Renewals<'_> {
        renewals::Renewals(self)
    }

    pub fn requests(&self) -> requests::Requests<'_> {
        requests::Requests(self)
    }

    pub fn samples(&self) -> samples::Samples<'_> {
        samples::Samples(self)
    }

    pub fn schema(&self) -> migrate::Schema<'_> {
        migrate::Schema(self)
    }

    pub fn senders(&self) -> senders::StoredSenders<'_> {
        senders::StoredSenders(self)
    }

    pub fn sessions(&self) -> sessions::Sessions<'_> {
        sessions::Sessions(self)
    }

    pub fn set_aside(&self) -> set_aside::SetAsideEvents<'_> {
        set_aside::SetAsideEvents(self)
    }

    pub fn successors(&self) -> successors::Successors<'_> {
        successors::Successors(self)
    }

    pub fn subscriptions(&self) -> subscriptions::Subscriptions<'_> {
        subscriptions::Subscriptions(self)
    }

    pub fn topics(&self) -> topics::Topics<'_> {
        topics::Topics(self)
    }
}
