//! Moves very hot bodies from the heap into memory files, which the loop can send without a copy.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::site::content::{Content, Memory};
use crate::sys::Snapshot;

/// From this size on, `sendfile` from a snapshot beats copying from the heap.
const MIN_SNAPSHOT: usize = 64 << 10;
/// It takes about this many hits between two checks to repay the making of a snapshot.
const MIN_HITS: u32 = 100;

/// Their number is limited, since each one takes a descriptor.
pub struct Snapshots {
    live: Mutex<Vec<Weak<Snapshot>>>,
    limit: usize,
}

impl Snapshots {
    pub fn new(limit: usize) -> Self {
        Self { live: Mutex::default(), limit: limit.min(4096) }
    }

    /// Leaves the content as it is if it would gain nothing, or if there is no room.
    pub fn promote(&self, content: &mut Content, hits: u32) {
        let Content::Memory(memory) = content else { return };
        if hits < MIN_HITS || memory.bytes.len() < MIN_SNAPSHOT || memory.snapshot().is_some() {
            return;
        }
        let live = || self.live.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = {
            let mut live = live();
            live.retain(|snapshot| snapshot.strong_count() > 0);
            live.len() < self.limit
        };
        if has_room && let Ok(snapshot) = Snapshot::new(&memory.bytes).map(Arc::new) {
            live().push(Arc::downgrade(&snapshot));
            *memory = Memory::in_snapshot(snapshot);
        }
    }
}
