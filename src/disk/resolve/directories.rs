//! Directories that were lately walked to. They make a cold file cost one `openat`.
//!
//! One is used only while nothing on the way to it has changed, and only for a moment, so a swapped link is seen at
//! once, also above the root, and no mount stays busy.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use smallvec::SmallVec;

use crate::cache::changes::{Changes, Dependencies};
use crate::cache::freshness::MAX_DIRECTORY_AGE;
use crate::cache::realms::Realms;
use crate::clock::Moment;
use crate::memory::Reservation;

const MAX_KNOWN: usize = 8192;

pub struct Directory {
    pub real: PathBuf,
    /// Its URL path, with the last slash, and with guarded names spelt as their realms spell them.
    pub url: Vec<u8>,
    /// Spares the kernel the walk along `real`. There is none when descriptors are short.
    pub handle: Option<File>,
    /// The real paths of the site's mounts, as they were when it was reached.
    pub roots: Arc<[PathBuf]>,
    pub watch: Option<i32>,
    /// Cover the whole way here.
    pub dependencies: Dependencies,
    pub links: Links,
}

/// The links on the way to something.
#[derive(Clone, Copy, Default)]
pub struct Links {
    pub count: usize,
    /// Theirs guard everything that is reached through them.
    pub realms: Realms,
    /// Whether one of them could be swapped without an event.
    pub any_unwatched: bool,
}

pub fn child(directory: &Path, name: &[u8]) -> PathBuf {
    let directory = directory.as_os_str().as_bytes();
    let directory = directory.strip_suffix(b"/").unwrap_or(directory);
    OsString::from_vec([directory, b"/", name].concat()).into()
}

/// A site's id and a URL path. Most fit in the table itself, which spares a search one miss in the CPU's cache.
pub type DirectoryKey = SmallVec<[u8; 48]>;
type Known = foldhash::HashMap<DirectoryKey, (Arc<Directory>, Reservation)>;

pub struct Directories {
    known: Mutex<Known>,
    max_handles: usize,
}

impl Directories {
    pub fn new(max_handles: usize) -> Self {
        Self { known: Mutex::default(), max_handles }
    }

    pub fn get(
        &self,
        key: &[u8],
        changes: &Changes,
        now: Moment,
        max_age: Duration,
    ) -> Option<Arc<Directory>> {
        self.lock()
            .get(key)
            .map(|(directory, _)| directory)
            .filter(|it| {
                now < it.dependencies.checked + max_age && changes.is_unchanged(&it.dependencies)
            })
            .cloned()
    }

    pub fn has_room_for_handle(&self) -> bool {
        self.lock().len() < self.max_handles
    }

    pub fn insert(&self, key: &[u8], directory: &Arc<Directory>) {
        let size = 512
            + 2 * key.len()
            + directory.real.as_os_str().len()
            + size_of_val(&directory.dependencies.slots[..]);
        let Some(reservation) = Reservation::optional(size as u64) else { return };
        let mut known = self.lock();
        let dropped = (known.len() < MAX_KNOWN)
            .then(|| known.insert(key.into(), (Arc::clone(directory), reservation)));
        // Closing a handle can wait for storage, so it happens outside the lock.
        drop(known);
        drop(dropped);
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    pub fn forget_old(&self, now: Moment) {
        let old: Vec<_> = self
            .lock()
            .extract_if(|_, (it, _)| now >= it.dependencies.checked + MAX_DIRECTORY_AGE)
            .collect();
        drop(old);
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
