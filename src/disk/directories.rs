//! Directories that were lately walked to. They make a cold file cost one `openat`.
//!
//! One is used only while nothing on the way to it has changed, and only for a moment, so a swapped link is seen at
//! once, also above the root, and no mount stays busy.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use smallvec::SmallVec;

use super::scheduler::{Deferred, IoPermit};
use super::roster::Roster;
use crate::clock::Moment;
use crate::site::auth::Realms;
use crate::site::changes::{Changes, Dependencies, Slot};
use crate::site::freshness::MAX_DIRECTORY_AGE;

const MAX_KNOWN: usize = 8192;

pub struct Directory {
    pub real: PathBuf,
    /// Spares the kernel the walk along `real`. There is none when descriptors are short.
    pub handle: Option<File>,
    /// The real path of the root that it was reached from.
    pub root: Arc<Path>,
    pub watch: Option<i32>,
    pub roster: Option<Arc<Roster>>,
    /// The length of the longest file that was opened here since the last one that was not small.
    pub small_file_len: AtomicUsize,
    /// Covers the whole way here.
    pub dependencies: Dependencies,
    /// Those of the links on the way here, which guard everything that is reached through them.
    pub link_realms: Realms,
}

impl Directory {
    /// Whether the name in this slot is known to be absent.
    pub fn lacks(&self, name: Option<Slot>, changes: &Changes) -> bool {
        self.roster.as_ref().zip(name).is_some_and(|(roster, name)| roster.lacks(name, changes))
    }

    pub fn count_miss(&self, permit: &IoPermit<'_>, changes: &Changes) -> Result<(), Deferred> {
        if let (Some(roster), Some(handle)) = (&self.roster, &self.handle)
            && roster.count_miss()
        {
            permit.enter(&self.real)?;
            roster.fill(handle, changes);
        }
        Ok(())
    }
}

/// A site's id and a URL path. Most fit in the table itself, which spares a search one miss in the CPU's cache.
pub type DirectoryKey = SmallVec<[u8; 48]>;
type Known = foldhash::HashMap<DirectoryKey, Arc<Directory>>;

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
            .filter(|it| now < it.dependencies.checked + max_age && changes.is_unchanged(&it.dependencies))
            .cloned()
    }

    pub fn has_room_for_handle(&self) -> bool {
        self.lock().len() < self.max_handles
    }

    pub fn insert(&self, key: &[u8], directory: &Arc<Directory>) {
        let mut known = self.lock();
        let dropped =
            (known.len() < MAX_KNOWN).then(|| known.insert(key.into(), Arc::clone(directory)));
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
            .extract_if(|_, it| now >= it.dependencies.checked + MAX_DIRECTORY_AGE)
            .collect();
        drop(old);
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
