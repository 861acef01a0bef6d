//! Directories that were lately walked to. They make a cold file cost one `openat`.
//!
//! One is used only while nothing on the way to it has changed, and only for a moment, so a swapped link is seen at
//! once, also above the root, and no mount stays busy.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::clock::Moment;
use crate::site::auth::Realms;
use crate::site::changes::{Changes, Evidence};
use crate::site::freshness::MAX_DIRECTORY_AGE;

const MAX_KNOWN: usize = 8192;

pub struct Directory {
    pub real: PathBuf,
    /// Spares the kernel the walk along `real`. There is none when descriptors are short.
    pub handle: Option<OwnedFd>,
    /// The real path of the root that it was reached from.
    pub root: Arc<Path>,
    pub watch: Option<i32>,
    /// Covers the whole way here.
    pub evidence: Evidence,
    /// Those of the links on the way here, which guard everything that is reached through them.
    pub link_realms: Realms,
}

/// By site and URL path.
pub struct Directories {
    known: Mutex<foldhash::HashMap<Vec<u8>, Arc<Directory>>>,
    max_handles: usize,
}

impl Directories {
    pub fn new(max_handles: usize) -> Self {
        Self { known: Mutex::default(), max_handles }
    }

    pub fn get(&self, key: &[u8], changes: &Changes, now: Moment) -> Option<Arc<Directory>> {
        self.lock()
            .get(key)
            .filter(|it| {
                now < it.evidence.checked + MAX_DIRECTORY_AGE && changes.spared(&it.evidence)
            })
            .cloned()
    }

    pub fn has_room_for_handle(&self) -> bool {
        self.lock().len() < self.max_handles
    }

    pub fn insert(&self, key: &[u8], directory: &Arc<Directory>) {
        let mut known = self.lock();
        let dropped =
            (known.len() < MAX_KNOWN).then(|| known.insert(key.to_vec(), Arc::clone(directory)));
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
            .extract_if(|_, it| now >= it.evidence.checked + MAX_DIRECTORY_AGE)
            .collect();
        drop(old);
    }

    fn lock(&self) -> MutexGuard<'_, foldhash::HashMap<Vec<u8>, Arc<Directory>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
