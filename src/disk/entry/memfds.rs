//! Moves very hot bodies from the heap into memory files, which the loop can send without a copy.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::cache::content::{Content, Memory};
use crate::memory::Reservation;
use crate::sys::memfd::Memfd;

/// From this size on, `sendfile` from a memfd beats copying from the heap.
const MIN_MEMFD: usize = 64 << 10;
/// It takes about this many hits between two checks to repay the making of a memfd.
const MIN_HITS: u32 = 100;

/// Their number is limited, since each one takes a descriptor.
pub struct Memfds {
    live: Mutex<Vec<Weak<Memfd>>>,
    limit: usize,
}

impl Memfds {
    pub fn new(limit: usize) -> Self {
        Self { live: Mutex::default(), limit: limit.min(4096) }
    }

    /// Leaves the content as it is if it would gain nothing, or if there is no room.
    pub fn promote(&self, content: &mut Content, hits: u32) {
        if let (Content::Memory(memory), MIN_HITS..) = (content, hits) {
            self.promote_hot(memory);
        }
    }

    pub fn promote_hot(&self, memory: &mut Memory) {
        if memory.bytes.len() < MIN_MEMFD || memory.memfd().is_some() {
            return;
        }
        let live = || self.live.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = {
            let mut live = live();
            live.retain(|memfd| memfd.strong_count() > 0);
            live.len() < self.limit
        };
        // For a moment there are two copies.
        let copy = Reservation::optional(memory.bytes.len() as u64);
        if has_room
            && copy.is_some()
            && let Ok(memfd) = Memfd::new(&memory.bytes).map(Arc::new)
        {
            live().push(Arc::downgrade(&memfd));
            *memory = Memory::in_memfd(memfd);
        }
    }
}
