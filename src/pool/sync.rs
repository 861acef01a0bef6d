//! The threads and locks that the pool is built from.
//!
//! The model checker compiles the rest of the pool over its own version of this file and of
//! `pipe.rs`, so nothing else may take a synchronisation primitive from `std`.

pub(super) use std::sync::atomic::AtomicU8;
pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
pub(super) use std::{thread, thread_local};

use std::hint::spin_loop;
use std::time::{Duration, Instant};

/// Long enough for another core to get through dozens of queue operations undisturbed.
pub(super) const PAUSE: Duration = Duration::from_micros(1);

/// Whether waiting a moment on the CPU can pay. On one core it only delays whoever is awaited.
pub(super) fn spinning_pays() -> bool {
    super::sizing::cores() > 1
}

/// Waits a moment without touching shared memory.
pub(super) fn pause() {
    let start = Instant::now();
    while start.elapsed() < PAUSE {
        spin_loop();
    }
}

/// Takes a lock that is held for nanoseconds at a time.
///
/// Standing back lets the holder do a run of operations in its own cache, where retrying at once
/// would move the lock between cores for each of them.
#[inline]
pub(super) fn lock_hot<T>(mutex: &Mutex<T>, spin: bool) -> MutexGuard<'_, T> {
    if spin {
        for _ in 0..8 {
            if let Ok(guard) = mutex.try_lock() {
                return guard;
            }
            pause();
        }
    }
    mutex.lock().unpoisoned()
}

/// No task runs under a lock of the pool, so poison never marks a broken invariant.
pub(super) trait Unpoisoned<G> {
    fn unpoisoned(self) -> G;
}

impl<G> Unpoisoned<G> for std::sync::LockResult<G> {
    fn unpoisoned(self) -> G {
        self.unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
