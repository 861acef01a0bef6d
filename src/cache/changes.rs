//! Tells whether anything that a look-up relied on has changed since, in constant memory.
//!
//! Each name in a watched directory hashes to a slot, and a slot holds the epoch of its latest event. A look-up keeps
//! the slots of every name that it passed. Two names in one slot cost a needless read, never a stale answer.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use crate::clock::Moment;
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u16);

impl Slot {
    pub fn of(watch: i32, name: &[u8]) -> Self {
        Self(twox_hash::XxHash3_64::oneshot_with_seed(watch as u64, name) as u16)
    }

    /// Stands for every name in the directory.
    pub fn of_any(watch: i32) -> Self {
        Self::of(watch, b"")
    }
}

/// The names that an answer depends on, and when they were read.
#[derive(Clone, Debug)]
pub struct Dependencies {
    /// The epoch before the first thing was read.
    pub epoch: u64,
    /// When the oldest thing that it relies on was read.
    pub checked: Moment,
    pub slots: SmallVec<[Slot; 16]>,
}

#[derive(Debug)]
pub struct Changes {
    epoch: AtomicU64,
    /// The epoch at which events were last lost.
    lost: AtomicU64,
    slots: Box<[AtomicU64]>,
}

impl Default for Changes {
    fn default() -> Self {
        let slots = sys::process::zeroed_counters(1 << u16::BITS);
        Self { epoch: AtomicU64::new(0), lost: AtomicU64::new(0), slots }
    }
}

impl Changes {
    /// Call this before reading anything that the answer will rely on.
    pub fn begin(&self, now: Moment) -> Dependencies {
        Dependencies { epoch: self.epoch(), checked: now, slots: SmallVec::new() }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn is_unchanged(&self, dependencies: &Dependencies) -> bool {
        self.is_unchanged_since(dependencies.epoch, &dependencies.slots)
    }

    /// Whether no event since this epoch has touched these slots, and none was lost.
    pub fn is_unchanged_since(&self, epoch: u64, slots: &[Slot]) -> bool {
        let is_older = |stamp: &AtomicU64| stamp.load(Ordering::Acquire) <= epoch;
        is_older(&self.epoch)
            || is_older(&self.lost)
                && slots.iter().all(|slot| is_older(&self.slots[usize::from(slot.0)]))
    }

    /// One thread at a time may record.
    pub fn record(&self, slot: Slot) {
        self.stamp(&self.slots[usize::from(slot.0)]);
    }

    pub fn record_everything(&self) {
        self.stamp(&self.lost);
    }

    fn stamp(&self, target: &AtomicU64) {
        // The stamp comes first: whoever reads the new epoch must see what it stands for.
        let epoch = self.epoch.load(Ordering::Relaxed) + 1;
        target.store(epoch, Ordering::Release);
        self.epoch.store(epoch, Ordering::Release);
    }
}
