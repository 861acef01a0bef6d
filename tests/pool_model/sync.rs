//! Stands in for the pool's `sync`. Waiting on the CPU becomes a chance to switch threads.

pub use shuttle::sync::atomic::AtomicU8;
pub use shuttle::sync::{Condvar, Mutex, MutexGuard};
pub use shuttle::{thread, thread_local};

use std::time::Duration;

pub const PAUSE: Duration = Duration::from_micros(1);

pub fn spinning_pays() -> bool {
    crate::choose(4) > 0
}

pub fn pause() {
    thread::sleep(PAUSE);
}

pub fn lock_hot<T>(mutex: &Mutex<T>, _spin: bool) -> MutexGuard<'_, T> {
    mutex.lock().unpoisoned()
}

pub trait Unpoisoned<G> {
    fn unpoisoned(self) -> G;
}

impl<G> Unpoisoned<G> for std::sync::LockResult<G> {
    fn unpoisoned(self) -> G {
        self.unwrap_or_else(|_| panic!("a thread panicked under a lock"))
    }
}
