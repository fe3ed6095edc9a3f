//! Keeps room on SQLite's disk for retention.
//!
//! Deleting needs room too, since every change goes to the WAL first. On a disk that is quite full,
//! nothing could ever be trimmed. Two things prevent that. Appends stop while some room is left.
//! And as another program may take that room, a reserve file holds more, which is given up when the
//! disk is full. Appends do not touch the reserve's room, whether or not the file holds it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::error::{Result, StoreError};
use super::pool::Target;
use super::sql::sql;
use super::{Store, private_files};

pub(super) const RESERVE_FILE: &str = "hub.reserve";
const WAL_FILE: &str = "hub.sqlite-wal";
const MIB: u64 = 1 << 20;
/// For small writes, such as cursors and the steps of retention.
const WORKING_ROOM: u64 = MIB / 2;
/// The WAL can hold 4 MiB that have yet to go into the file, and takes that room first.
const LEAST_RESERVE: u64 = 6 * MIB;

/// The file system of SQLite's folder. Where it does not tell its size, it counts as having room.
pub struct Disk {
    folder: PathBuf,
}

/// In bytes.
#[derive(Clone, Copy)]
struct Space {
    total: u64,
    free: u64,
    /// What the reserve file holds.
    reserved: u64,
}

impl Space {
    fn full_reserve(self) -> u64 {
        (self.total / 20).clamp(LEAST_RESERVE, 16 * MIB)
    }

    fn has_room_for(self, bytes: u64) -> bool {
        self.free + self.reserved >= bytes + self.full_reserve() + WORKING_ROOM
    }

    fn needs_reserve(self) -> bool {
        self.free < WORKING_ROOM / 2
    }
}

impl Disk {
    pub fn of(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
        }
    }

    fn size_of(&self, name: &str) -> u64 {
        fs::metadata(self.folder.join(name)).map_or(0, |file| file.len())
    }

    fn space(&self) -> Option<Space> {
        let system = statvfs(&self.folder).ok()?;
        if system.f_blocks == 0 {
            return None;
        }
        Some(Space {
            total: system.f_blocks.saturating_mul(system.f_frsize),
            free: system.f_bavail.saturating_mul(system.f_frsize),
            reserved: self.size_of(RESERVE_FILE),
        })
    }

    /// Whether that much can be written without taking the room that retention needs.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.space().is_none_or(|space| space.has_room_for(bytes))
    }

    /// Events take room twice, in the WAL and then in the file. What is in the WAL may have yet to
    /// go into the file too.
    pub fn has_room_for_events(&self, bytes: u64) -> bool {
        self.has_room_for(2 * bytes + self.size_of(WAL_FILE))
    }

    pub fn release_reserve_if_full(&self) {
        if self.space().is_some_and(Space::needs_reserve)
            && fs::remove_file(self.folder.join(RESERVE_FILE)).is_ok()
        {
            tracing::warn!("the disk is full; gave up {RESERVE_FILE}, so that retention can work");
        }
    }

    fn make_reserve_if_room(&self) {
        if let Some(space) = self.space()
            && space.reserved < space.full_reserve()
            && space.has_room_for(0)
            && let Ok(file) = private_files::open(&self.folder.join(RESERVE_FILE))
        {
            // Some file systems cannot do this. Appends still leave the room free there.
            let _ = fallocate(&file, FallocateFlags::empty(), 0, space.full_reserve());
        }
    }
}

impl Store {
    /// `None` for Postgres.
    pub fn disk(&self) -> Option<Disk> {
        match &self.target {
            Target::Postgres(_) => None,
            Target::Sqlite(options) => options.get_filename().parent().map(Disk::of),
        }
    }

    /// Fails if events of that size would take the room that retention needs.
    pub async fn make_room_for_events(&self, bytes: usize) -> Result<()> {
        let Some(disk) = self.disk() else {
            return Ok(());
        };
        if disk.has_room_for_events(bytes as u64) {
            return Ok(());
        }
        self.lanes
            .append
            .execute(sql("PRAGMA wal_checkpoint(TRUNCATE)"))
            .await?;
        if disk.has_room_for_events(bytes as u64) {
            return Ok(());
        }
        Err(StoreError::DiskFull)
    }

    /// Gives the reserve up or makes it again. It also folds the WAL into the file, which on a full
    /// disk could need more room than the reserve has.
    pub async fn tend_disk(&self) -> Result<()> {
        let Some(disk) = self.disk() else {
            return Ok(());
        };
        disk.release_reserve_if_full();
        disk.make_reserve_if_room();
        self.lanes
            .upkeep
            .execute(sql("PRAGMA wal_checkpoint(PASSIVE)"))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn giving_up_the_reserve_makes_room_for_retention_but_not_for_events() {
        let full = Space {
            total: 1000 * MIB,
            free: 0,
            reserved: 16 * MIB,
        };
        assert!(full.needs_reserve() && !full.has_room_for(0));

        let released = Space {
            free: 16 * MIB,
            reserved: 0,
            ..full
        };
        assert!(!released.needs_reserve() && !released.has_room_for(0));

        let trimmed = Space {
            free: 20 * MIB,
            ..released
        };
        assert!(trimmed.has_room_for(3 * MIB) && !trimmed.has_room_for(4 * MIB));
    }
}
