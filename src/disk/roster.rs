//! Which names a directory lacks, known without asking the kernel.
//!
//! To find that a name is missing, the kernel searches the directory and then keeps a record of the name. Scanners,
//! an app's routes and our own probes for siblings ask for many. So a directory that has had many misses is read once,
//! into a bitmap. A clear bit proves a name absent for as long as no event touches it; a set bit proves nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::load;
use super::resolve::child;
use crate::clock::Moment;
use crate::site::changes::{Changes, Slot};
use crate::site::content::FileStat;

/// About what it takes to repay the reading of a large directory.
const MISSES_BEFORE_READING: u32 = 64;
const BITS: usize = 1 << 14;
/// More would leave few bits clear.
const MAX_NAMES: usize = BITS / 2;
/// Then it is made anew, which also mends one that lost events have made useless.
const LIFETIME: Duration = Duration::from_secs(60);
const MAX_ROSTERS: usize = 4096;

/// By watch. They outlive the walks to their directories.
#[derive(Default)]
pub struct Rosters(Mutex<foldhash::HashMap<i32, Arc<Roster>>>);

impl Rosters {
    /// The directory must be on a file system that lists every name that it would open.
    pub fn of(&self, watch: i32, directory: &File, now: Moment) -> Option<Arc<Roster>> {
        let stamp = load::stamp(directory).ok()?;
        let mut rosters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) =
            rosters.get(&watch).filter(|it| it.stamp == stamp && now < it.made + LIFETIME)
        {
            return Some(Arc::clone(known));
        } else if rosters.len() >= MAX_ROSTERS {
            rosters.clear();
        }
        let roster = Arc::new(Roster {
            watch,
            stamp,
            made: now,
            misses: AtomicU32::new(0),
            names: OnceLock::new(),
        });
        rosters.insert(watch, Arc::clone(&roster));
        Some(roster)
    }
}

pub struct Roster {
    watch: i32,
    stamp: FileStat,
    made: Moment,
    misses: AtomicU32,
    /// With the epoch before they were read.
    names: OnceLock<(Box<[u64; BITS / 64]>, u64)>,
}

impl Roster {
    pub fn lacks(&self, name: Slot, changes: &Changes) -> bool {
        let (word, bit) = place(name);
        self.names.get().is_some_and(|(bits, epoch)| {
            bits[word] & bit == 0 && changes.is_unchanged_since(*epoch, &[name])
        })
    }

    /// True for the one caller who is to [fill](Self::fill) it.
    pub fn count_miss(&self) -> bool {
        self.misses.fetch_add(1, Ordering::Relaxed) == MISSES_BEFORE_READING
    }

    pub fn fill(&self, directory: &File, changes: &Changes) {
        let (epoch, mut bits) = (changes.epoch(), Box::new([0; BITS / 64]));
        if let Some(names) = read_names(directory) {
            let places = names.iter().map(|name| place(Slot::of(self.watch, name)));
            places.for_each(|(word, bit)| bits[word] |= bit);
            self.names.set((bits, epoch)).ok();
        }
    }
}

fn place(name: Slot) -> (usize, u64) {
    (name.index() % BITS / 64, 1 << (name.index() % 64))
}

/// `None` unless these are all the names that could be opened there.
fn read_names(directory: &File) -> Option<HashSet<Vec<u8>>> {
    // Its own path may lead elsewhere by now.
    let path = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    let entries = fs::read_dir(&path).ok()?.take(MAX_NAMES + 1);
    let names: HashSet<_> =
        entries.map(|entry| Some(entry.ok()?.file_name().into_vec())).collect::<Option<_>>()?;
    // An encrypted directory gets other names when it is unlocked, with no event. Until then none of them has a dot.
    let dotted = names.iter().filter(|name| name.contains(&b'.'));
    // A directory can be set to ignore letter case, and then has more names than it lists.
    let mut respellings =
        dotted.flat_map(|name| [name.to_ascii_uppercase(), name.to_ascii_lowercase()]);
    let unlisted = respellings.find(|name| !names.contains(name))?;
    let minds_case = fs::symlink_metadata(child(&path, &unlisted))
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    (minds_case && names.len() <= MAX_NAMES).then_some(names)
}
