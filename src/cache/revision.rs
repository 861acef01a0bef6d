//! When a file can be taken to hold the bytes that were read from it earlier.
//!
//! Equal times do not prove it. Two writes can fall in one tick of the file system's clock, and a write through a
//! mapping sets the times only if it is the first to its page since the kernel last wrote that page to disk.

use std::time::Duration;

use super::changes::{Changes, Slot};
use crate::clock::Moment;

/// By then the kernel has written a dirty page back: `vm.dirty_expire_centisecs` is 30 s, and it looks every 5 s.
/// Until a file is this old, it counts as recent.
pub const WRITEBACK_TIME: Duration = Duration::from_secs(40);

const SECOND: i128 = 1_000_000_000;

/// What `fstat` says of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileStat {
    pub device: u64,
    pub inode: u64,
    pub len: u64,
    /// Nanoseconds since 1970.
    pub modified: i128,
    pub changed: i128,
    pub links: u64,
    pub mode: u32,
    /// User and group.
    pub owners: [u32; 2],
}

impl FileStat {
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Whether its file system seems to keep only whole seconds.
    pub fn is_coarse(&self) -> bool {
        self.changed % SECOND == 0
    }

    /// The least time that has passed since its last change. Zero while another could leave the times as they are.
    pub fn age(&self, unix_time: Duration) -> Duration {
        // FAT counts in steps of two seconds, and the kernel's own clock in steps of up to 10 ms.
        let tick = if self.is_coarse() { 2 * SECOND } else { SECOND / 100 };
        let age = unix_time.as_nanos() as i128 - self.changed.max(0) - tick;
        Duration::from_nanos(age.try_into().unwrap_or(0))
    }
}

/// A file as it was when it was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revision {
    pub stat: FileStat,
    /// Of its name, if that is watched, and the epoch before it was read.
    pub slot: Option<Slot>,
    pub epoch: u64,
    /// From then on it must be read again, in case of a write that left no trace.
    pub expires: Moment,
}

impl Revision {
    /// Whether no write to the file has left a trace.
    pub fn matches(&self, stat: &FileStat, changes: &Changes) -> bool {
        self.stat == *stat && changes.is_unchanged_since(self.epoch, self.slot.as_slice())
    }

    /// Whether what was read then may stand for the file now.
    pub fn is_current(&self, stat: &FileStat, changes: &Changes, now: Moment) -> bool {
        now < self.expires && self.matches(stat, changes)
    }
}
