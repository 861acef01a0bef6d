//! A file that responses are sent from, with what it takes to prove that it has not changed under them.

#![allow(clippy::disallowed_types, reason = "a file is only carried here; `disk` makes the calls")]

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::revision::FileStat;
use crate::clock::Moment;
use crate::memory::Reservation;

/// The unit in which an open file is hashed.
pub const BLOCK: usize = 16 << 10;

/// A file that is large, or that memory had no room for. It is open for as long as a response needs it.
pub struct OpenFile {
    /// No other has had it.
    pub id: u64,
    /// Taken only when dropped.
    pub handle: Option<Handle>,
    pub stat: FileStat,
    pub proof: Proof,
    /// Set once it is known to have changed, so that the cache does not offer it again.
    pub stale: AtomicBool,
    /// Set once its file system has refused `sendfile`.
    pub refuses_sendfile: AtomicBool,
    pub close: Closer,
}

/// Closing can block, and the loop may drop the last reference, so this passes the handle to a worker.
pub type Closer = Arc<dyn Fn(Handle) + Send + Sync>;

pub struct Handle {
    pub file: File,
    pub path: PathBuf,
    /// The inotify watch on its inode.
    pub watch: Option<i32>,
}

/// What shows that the bytes of a response are those that were announced.
pub enum Proof {
    /// Its ETag is a hash of its content, and these are of the same reading.
    Content(Arc<Digests>),
    /// `fstat` and inotify show no write since it was opened.
    Metadata {
        /// The latest state that is known to have the announced content.
        accepted: Mutex<(FileStat, EventCounts)>,
        /// Not on tmpfs, nor while a page may be dirty: a write through a mapping can then leave the times alone.
        times_show_writes: bool,
        recent: Option<Recent>,
    },
}

/// A file that may still be in the hands of a writer. What a response will send is hashed before it begins.
pub struct Recent {
    pub until: Moment,
    /// How long a response may wait for that, unless the file is growing.
    pub patience: Duration,
    /// The hashes of the first and the last block as they were announced, if those could be read.
    pub ends: Option<[u64; 2]>,
    /// Of the whole file, once a response has needed most of it. `None` inside if they could not be had.
    pub digests: OnceLock<Option<Arc<Digests>>>,
}

/// How often inotify has reported each kind of event for an inode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EventCounts {
    pub writes: u32,
    /// Of attributes and links.
    pub attribute_changes: u32,
    pub moves: u32,
    /// Events that may stand for a write through a mapping, or that were lost.
    pub possible_writes: u32,
}

/// Hashes of blocks, in order, each with the block's number.
pub struct Digests {
    pub blocks: Vec<(u64, u64)>,
    pub _reservation: Reservation,
}

impl OpenFile {
    pub fn handle(&self) -> &Handle {
        self.handle.as_ref().expect("it is open until it is dropped")
    }

    pub fn is_stale(&self) -> bool {
        self.stale.load(Ordering::Relaxed)
    }

    pub fn recent(&self, now: Moment) -> Option<&Recent> {
        match &self.proof {
            Proof::Metadata { recent, .. } => recent.as_ref().filter(|it| now < it.until),
            Proof::Content(_) => None,
        }
    }

    /// Whether any write would show in `stat`, and so end the entry that offers it.
    pub fn is_settled(&self) -> bool {
        matches!(self.proof, Proof::Metadata { times_show_writes: true, .. })
    }

    pub fn allows_sendfile(&self) -> bool {
        matches!(self.proof, Proof::Metadata { .. })
            && !self.refuses_sendfile.load(Ordering::Relaxed)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.handle.take().into_iter().for_each(&*self.close);
    }
}
