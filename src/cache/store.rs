//! The hot cache: bounded in bytes and resistant to scans. [`super::freshness`] says when an entry may be served.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use foldhash::fast::RandomState;
use quick_cache::sync::DefaultLifecycle;

use super::changes::Changes;
use super::entry::{Entry, Found};
use super::key::{Key, KeyRef};

const DOORKEEPER_SLOTS: usize = 1 << 15;

pub struct Cache {
    entries: quick_cache::sync::Cache<Key, Arc<Entry>, Weigher, RandomState>,
    /// Fingerprints of keys that were lately turned away, as in TinyLFU.
    doorkeeper: Box<[AtomicU16]>,
    hasher: RandomState,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        let mut options = quick_cache::OptionsBuilder::new();
        // One shard, since an entry must fit in its shard and some are many megabytes.
        options
            .shards(1)
            .weight_capacity(capacity)
            .estimated_items_capacity((capacity >> 14).clamp(64, 1 << 20) as usize);
        let options = options.build().expect("both capacities are set");
        let entries = quick_cache::sync::Cache::with_options(
            options,
            Weigher,
            RandomState::default(),
            DefaultLifecycle::default(),
        );
        Self {
            entries,
            doorkeeper: (0..DOORKEEPER_SLOTS).map(|_| AtomicU16::new(0)).collect(),
            hasher: RandomState::default(),
        }
    }

    pub fn get(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        self.entries.get(&key)
    }

    /// Keeps a new file while there is room. Anything else must come twice, so a crawl evicts nothing.
    pub fn offer(&self, key: &Key, entry: &Arc<Entry>) {
        let has_room = || self.bytes() + weight(key, entry) <= self.capacity();
        if !matches!(entry.found, Found::Nothing(..)) && has_room() || self.was_seen(key) {
            self.replace(key, entry);
        }
    }

    pub fn replace(&self, key: &Key, entry: &Arc<Entry>) {
        self.entries.insert(key.clone(), Arc::clone(entry));
    }

    pub fn remove(&self, key: &Key) {
        self.entries.remove(key);
    }

    /// Drops the entries that will never be served again, with their memory and their memfds.
    pub fn drop_changed(&self, changes: &Changes) {
        // Removing one by one keeps the loops from waiting for a whole scan.
        let is_closed = |entry: &Entry| matches!(&entry.found, Found::Extent(_, file) if file.strong_count() == 0);
        let changed = self
            .entries
            .iter()
            .filter(|(_, it)| is_closed(it) || !changes.is_unchanged(&it.dependencies));
        changed.for_each(|(key, entry)| {
            drop(self.entries.remove_if(&key, |now| Arc::ptr_eq(now, &entry)))
        });
    }

    pub fn reset(&self, capacity: u64) {
        self.entries.clear();
        self.entries.set_capacity(capacity);
    }

    pub fn capacity(&self) -> u64 {
        self.entries.capacity()
    }

    pub fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    fn was_seen(&self, key: &Key) -> bool {
        let hash = self.hasher.hash_one(key);
        let fingerprint = (hash >> 48) as u16 | 1;
        let slot = &self.doorkeeper[hash as usize % DOORKEEPER_SLOTS];
        // Two loops may overlook each other's slot, which costs less than an atomic swap.
        let earlier = slot.load(Ordering::Relaxed);
        slot.store(fingerprint, Ordering::Relaxed);
        earlier == fingerprint
    }
}

#[derive(Clone)]
struct Weigher;

impl quick_cache::Weighter<Key, Arc<Entry>> for Weigher {
    fn weight(&self, key: &Key, entry: &Arc<Entry>) -> u64 {
        weight(key, entry)
    }
}

fn weight(key: &Key, entry: &Entry) -> u64 {
    (entry.weight + key.borrowed().subject().len()) as u64
}
