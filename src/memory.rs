//! The memory budget: how the process's limit is divided, and the count of what bodies and workers use of it.
//!
//! Whatever grows with the load holds a [`Reservation`], or is counted by its loop against [`Budget::connections`].

use std::sync::atomic::{AtomicU64, Ordering};

const MIB: u64 = 1 << 20;
pub const DEFAULT_CACHE: u64 = 128 * MIB;
/// The scripts and styles of several releases of a large app.
pub const MAX_DICTIONARIES: u64 = 32 * MIB;
/// The least that the server can work with, beside its cache.
const MIN_REST: u64 = 8 * MIB;
/// Enough for the longest listing, or for several files to be compressed as hard as can be.
const MAX_WORK: u64 = 768 * MIB;
/// How far bodies may exceed the cache before files are left on disk.
const MAX_HEADROOM: u64 = 24 * MIB;
/// The part of the share for work that only the reading of files may use.
const FOR_FILES: u64 = 3 * MIB / 2;
/// About a second of lines at full speed.
const MAX_LOG: u64 = 32 * MIB;

/// Shares of the available memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub cache: u64,
    /// For the versions that deltas are made from.
    pub dictionaries: u64,
    /// For listings, compression, and the bodies that responses hold outside the cache.
    pub work: u64,
    /// For the connections' own buffers, those in the kernel included.
    pub connections: u64,
    /// For the access log's unwritten lines.
    pub log: u64,
}

impl Budget {
    /// `None` if the cache that was asked for leaves too little for the rest.
    pub fn new(available: u64, cache: Option<u64>) -> Option<Self> {
        if cache.is_some_and(|cache| cache > Self::largest_cache(available)) {
            return None;
        }
        let cache = cache.unwrap_or(DEFAULT_CACHE.min(available / 4 / MIB * MIB));
        // What is left undivided is for the allocator's waste.
        let rest = ((available - cache - cache / 8) / 4 * 3).max(MIN_REST);
        let log = MAX_LOG.min(rest / 32);
        let work = MAX_WORK.min(rest / 2);
        let dictionaries = MAX_DICTIONARIES.min(rest / 16);
        // A log has two buffers: one fills while the other is written.
        Some(Self {
            cache,
            dictionaries,
            work,
            connections: rest - work - dictionaries - 2 * log,
            log,
        })
    }

    pub fn largest_cache(available: u64) -> u64 {
        available.saturating_sub(MIN_REST / 3 * 4) / 9 * 8
    }

    /// How much may wait unsent in an HTTP/1.1 connection's socket. Less means more writes.
    pub fn max_unsent(&self) -> u32 {
        if self.is_low() { 32 << 10 } else { 256 << 10 }
    }

    pub fn is_low(&self) -> bool {
        self.connections < 1024 * MIB
    }

    /// Makes reservations keep to this budget.
    pub fn enforce(&self) {
        SOFT_LIMIT.store(self.cache + MAX_HEADROOM.min(self.work / 4), Ordering::Relaxed);
        HARD_LIMIT.store(self.cache + self.work, Ordering::Relaxed);
    }
}

/// Cache entries and bodies, in the cache or not.
static BODIES: AtomicU64 = AtomicU64::new(0);
/// What workers need for the length of a task.
static SCRATCH: AtomicU64 = AtomicU64::new(0);
/// The names that archives keep. They last as long as a download, so they get only half of the share for work.
static ARCHIVES: AtomicU64 = AtomicU64::new(0);
static SHORTAGES: AtomicU64 = AtomicU64::new(0);
/// Of `BODIES`.
static SOFT_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
/// Of all three together.
static HARD_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);

/// Whether slow clients hold so many bodies that new ones should be left on disk.
pub fn is_tight() -> bool {
    BODIES.load(Ordering::Relaxed) > SOFT_LIMIT.load(Ordering::Relaxed)
}

/// How often work has been refused memory that slow clients held.
pub fn shortages() -> u64 {
    SHORTAGES.load(Ordering::Relaxed)
}

fn has_room(spare: u64) -> bool {
    let used: u64 =
        [&BODIES, &SCRATCH, &ARCHIVES].map(|it| it.load(Ordering::Relaxed)).iter().sum();
    used + spare <= HARD_LIMIT.load(Ordering::Relaxed)
}

fn grants(spare: u64) -> bool {
    let has_room = has_room(spare);
    if !has_room && is_tight() {
        SHORTAGES.fetch_add(1, Ordering::Relaxed);
    }
    has_room
}

/// Counts against the budget until it is dropped.
#[derive(Debug)]
pub struct Reservation {
    counter: &'static AtomicU64,
    bytes: u64,
}

impl Reservation {
    /// For a body that exists already.
    pub fn body(bytes: u64) -> Self {
        BODIES.fetch_add(bytes, Ordering::Relaxed);
        Self { counter: &BODIES, bytes }
    }

    /// For something that the server can do without; `None` if it would make memory [tight](is_tight).
    pub fn optional(bytes: u64) -> Option<Self> {
        Some(Self::body(bytes)).filter(|_| !is_tight() && has_room(0))
    }

    /// For the reading of a file; `None` if the budget has no room for it.
    pub fn scratch(bytes: u64) -> Option<Self> {
        SCRATCH.fetch_add(bytes, Ordering::Relaxed);
        Some(Self { counter: &SCRATCH, bytes }).filter(|_| grants(0))
    }

    /// For a listing or a codec, which must leave room for files to be read.
    pub fn work(bytes: u64) -> Option<Self> {
        let mut reservation = Self { counter: &SCRATCH, bytes: 0 };
        reservation.grow(bytes).then_some(reservation)
    }

    /// An empty one, for [`Self::grow_archive`].
    pub fn for_archive() -> Self {
        Self { counter: &ARCHIVES, bytes: 0 }
    }

    /// As [`Self::grow`].
    #[must_use]
    pub fn grow_archive(&mut self, bytes: usize) -> bool {
        let [soft, hard] = [&SOFT_LIMIT, &HARD_LIMIT].map(|it| it.load(Ordering::Relaxed));
        ARCHIVES.load(Ordering::Relaxed) + bytes as u64 <= hard.saturating_sub(soft) / 2
            && self.grow(bytes as u64)
    }

    /// Adds to a reservation for [work](Self::work), and returns whether the budget has room. If not, drop it.
    #[must_use]
    pub fn grow(&mut self, bytes: u64) -> bool {
        // First, so that a request that is far too large never takes the room of others.
        if !grants(bytes + FOR_FILES) {
            return false;
        }
        self.counter.fetch_add(bytes, Ordering::Relaxed);
        self.bytes += bytes;
        grants(FOR_FILES)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_whatever_is_available() {
        for available in (16..4000).map(|count| count * MIB).chain([1 << 50]) {
            for cache in [None, Some(0), Some(Budget::largest_cache(available))] {
                let Budget { cache, dictionaries, work, connections, log } =
                    Budget::new(available, cache).unwrap();
                assert!(
                    cache + dictionaries + work + connections + 2 * log < available,
                    "{available}"
                );
                assert!(work >= MIB && connections >= MIB);
            }
            assert_eq!(Budget::new(available, Some(available)), None);
        }
    }

    #[test]
    fn the_default_cache_shrinks_only_under_a_low_limit() {
        assert_eq!(Budget::new(512 * MIB, None).unwrap().cache, DEFAULT_CACHE);
        assert_eq!(Budget::new(84 * MIB, None).unwrap().cache, 21 * MIB);
    }
}
