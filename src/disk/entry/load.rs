//! Turns an open file into one whole version: length, tag and bytes that belong together.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::storage::Storage;
use crate::cache::changes::Slot;
use crate::cache::content::{Content, MAX_IN_MEMORY, Piece};
use crate::cache::open_file::{BLOCK, Handle, OpenFile, Proof, Recent};
use crate::cache::representation::{Representation, Tag, Version, hash_tag};
use crate::cache::revision::{FileStat, Revision, WRITEBACK_TIME};
use crate::clock::Moment;
use crate::config::EtagMode;
use crate::disk::error::{keeps_changing, out_of_memory};
use crate::disk::resolve::Opened;
use crate::disk::sched::{FileSystem, IoPermit};
use crate::disk::{proof, read};
use crate::memory::{self, Reservation};

/// A log that was written to this lately is likely to be again.
const RECENT_FOR_A_LOG: Duration = Duration::from_secs(3600);
/// How long a response may wait for its digests: for any file, and for a log on local storage.
const PATIENCE: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
/// How long a small and a large file's reading holds where times cannot be trusted.
const LIFETIMES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(600)];

/// A version, and its whole content, which keeps a large file open.
pub struct Loaded {
    pub version: Version,
    pub content: Piece,
    pub file_system: FileSystem,
}

impl Loaded {
    /// `None` if its file has been closed.
    pub fn of(version: Version, file_system: FileSystem) -> Option<Self> {
        Some(Self { content: version.content.open()?, version, file_system })
    }
}

/// The circumstances of one file's loading.
pub struct Loader<'a> {
    pub storage: &'a Storage,
    pub permit: &'a IoPermit<'a>,
    /// The epoch and the time before the file was opened.
    pub epoch: u64,
    pub now: Moment,
    pub etag_mode: EtagMode,
}

impl Loader<'_> {
    /// Reads nothing if `known` is what an earlier look-up loaded from this very version.
    pub fn load(
        &self,
        Opened { file, real, stat, slot }: Opened,
        known: Option<&Representation>,
        is_log: impl FnOnce() -> bool,
    ) -> io::Result<Loaded> {
        let (file_system, changes) = (self.permit.file_system(), &self.storage.watcher.changes);
        let known = known.filter(|it| match (&file, &it.content) {
            // With no descriptor to read it again, what is cached is the best that can be known.
            (Err(_), _) => it.revision.matches(&stat, changes),
            (_, Content::Disk(_)) if stat.len <= MAX_IN_MEMORY && !memory::is_tight() => false,
            _ => it.revision.is_current(&stat, changes, self.now),
        });
        if let Some(loaded) = known.and_then(|it| Loaded::of(it.version(), file_system))
            && !matches!(&loaded.content, Piece::Disk { file, .. } if file.is_stale())
        {
            return Ok(loaded);
        }
        let file = file?;
        if stat.len > MAX_IN_MEMORY {
            return self.open_large(file, real, slot, is_log());
        }
        // A body that memory has no room for is still read once, for its tag.
        let room = match stat.len > BLOCK as u64 {
            true => Reservation::optional(stat.len),
            false => Reservation::scratch(stat.len),
        };
        let _buffer = room
            .is_none()
            .then(|| Reservation::scratch(stat.len).ok_or_else(out_of_memory))
            .transpose()?;
        let Some((bytes, stat)) = read::whole(&file, stat)? else {
            return self.open_large(file, real, slot, is_log());
        };
        let proof = room.is_none().then(|| Proof::Content(Arc::new(proof::digests_of(&bytes))));
        let version = Version::in_memory(bytes, self.revision(stat, slot));
        Ok(match proof {
            None => Loaded::of(version, file_system).expect("memory is always open"),
            Some(proof) => {
                let open = self.hold(Handle { file, path: real, watch: None }, stat, proof);
                self.on_disk(open, version.revision, version.etag, version.is_utf8)
            }
        })
    }

    fn open_large(
        &self,
        file: File,
        path: PathBuf,
        slot: Option<Slot>,
        is_log: bool,
    ) -> io::Result<Loaded> {
        let watcher = &self.storage.watcher;
        let handle = Handle { watch: watcher.watch_file(self.permit, &file), file, path };
        let (stat, proof, is_utf8) = match self.inspect(&handle, is_log) {
            Ok(found) => found,
            Err(error) => {
                (self.storage.close)(handle);
                return Err(error);
            }
        };
        let etag = stat_tag(&stat, self.etag_mode, self.now);
        Ok(self.on_disk(self.hold(handle, stat, proof), self.revision(stat, slot), etag, is_utf8))
    }

    /// A large file's state once it is watched, what will prove it, and whether it begins as UTF-8 does.
    fn inspect(
        &self,
        Handle { file, watch, .. }: &Handle,
        is_log: bool,
    ) -> io::Result<(FileStat, Proof, bool)> {
        let counts = self.storage.watcher.counts(*watch);
        let stat = read::settled_stat(file)?;
        if stat.len <= MAX_IN_MEMORY {
            return Err(keeps_changing());
        }
        let recent_for = if is_log { RECENT_FOR_A_LOG } else { WRITEBACK_TIME };
        let recent = recent_for.checked_sub(read::age(&stat)).map(|left| {
            let patience = PATIENCE[usize::from(is_log && self.permit.file_system().is_local())];
            let ends = proof::hash_of_ends(file, stat.len);
            Recent { until: self.now + left, patience, ends, digests: OnceLock::new() }
        });
        let sample = match read::exactly(file, 0..BLOCK as u64) {
            Err(_) if read::settled_stat(file)? != stat => return Err(keeps_changing()),
            sample => sample?,
        };
        // The sample may end inside a character.
        let is_utf8 = str::from_utf8(&sample).err().is_none_or(|error| error.error_len().is_none());
        let times_show_writes = recent.is_none() && self.permit.file_system() != FileSystem::Memory;
        let accepted = Mutex::new((stat, counts));
        Ok((stat, Proof::Metadata { accepted, times_show_writes, recent }, is_utf8))
    }

    fn revision(&self, stat: FileStat, slot: Option<Slot>) -> Revision {
        let is_large = stat.len > MAX_IN_MEMORY;
        let expires = match WRITEBACK_TIME.checked_sub(read::age(&stat)) {
            // What is derived from a large file costs too much to make again at every check.
            Some(left) if is_large && left < WRITEBACK_TIME => self.now + left,
            Some(_) => self.now,
            None if self.permit.file_system() == FileSystem::Disk => Moment::NEVER,
            None => self.now + LIFETIMES[usize::from(is_large)],
        };
        Revision { stat, slot, epoch: self.epoch, expires }
    }

    fn hold(&self, handle: Handle, stat: FileStat, proof: Proof) -> Arc<OpenFile> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (stale, refuses_sendfile) = Default::default();
        let close = Arc::clone(&self.storage.close);
        Arc::new(OpenFile { id, handle: Some(handle), stat, proof, stale, refuses_sendfile, close })
    }

    fn on_disk(&self, file: Arc<OpenFile>, revision: Revision, etag: Tag, is_utf8: bool) -> Loaded {
        let version =
            Version { content: Content::Disk(Arc::downgrade(&file)), revision, etag, is_utf8 };
        let content = Piece::Disk { range: 0..file.stat.len, file };
        Loaded { version, content, file_system: self.permit.file_system() }
    }
}

/// The tag of a file that is too large to hash.
fn stat_tag(stat: &FileStat, mode: EtagMode, now: Moment) -> Tag {
    let changed = match mode {
        // Another version may yet get the same times, so this tag must never be given again.
        _ if stat.is_coarse() && read::age(stat).is_zero() => now.as_micros().into(),
        EtagMode::Strict => stat.changed,
        EtagMode::Portable => 0,
    };
    hash_tag([stat.len.into(), stat.modified, changed].map(i128::to_le_bytes).as_flattened())
}
