//! Knows the server's own secret files by their identity, so that no name or link leads to them.
//!
//! The reload thread looks at their paths twice a second, and before it loads any of them. A file that could have
//! become a secret since then has the worker look at them again.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::time::ClockId;

use super::read;
use super::sched::FileSystem;
use crate::cache::revision::FileStat;
use crate::sys;

/// A secret that was renamed, such as a rotated log, stays one until it is deleted or this many have followed it.
const MAX_FORMER: usize = 64;

#[derive(Default)]
pub struct Secrets(Mutex<Arc<Table>>);

#[derive(Default)]
struct Table {
    /// As configured, each with the device that it was last seen on.
    paths: Vec<(PathBuf, Option<u64>)>,
    /// Oldest first. Each is held open, so that no other file gets its inode number.
    files: Vec<((u64, u64), Arc<File>)>,
    /// Those of the paths that are directories, each with its real path. All in them is secret.
    directories: Vec<(PathBuf, PathBuf)>,
    /// Since 1970.
    refreshed: Duration,
}

impl Secrets {
    /// Finds what these paths lead to now. Returns whether any of it is new. One thread at a time may call it.
    pub fn refresh(&self, paths: Vec<PathBuf>) -> bool {
        let refreshed = sys::time::read(ClockId::RealtimeCoarse);
        let mut files = self.table().files.clone();
        files.retain(|(_, file)| read::stat(file).is_ok_and(|stat| stat.links > 0));
        let earlier = self.table();
        let directory = |path: &PathBuf| {
            // After `--user`, the way there may be shut.
            let known = || earlier.directories.iter().find(|(it, _)| it == path).cloned();
            path.is_dir()
                .then(|| Some((path.clone(), path.canonicalize().ok()?)))
                .flatten()
                .or_else(known)
        };
        let directories = Vec::from_iter(paths.iter().filter_map(directory));
        let mut has_new = directories.iter().any(|it| !earlier.directories.contains(it));
        let mut look_at = |path: &Path| {
            let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            let file = File::from(file.ok()?);
            let stat =
                read::stat(&file).ok().filter(|it| FileType::from_raw_mode(it.mode).is_file())?;
            let known = files.iter().position(|(identity, _)| *identity == stat.identity());
            has_new |= known.map(|at| files.remove(at)).is_none() && stat.links > 0;
            files.push((stat.identity(), Arc::new(file)));
            Some(stat.device)
        };
        let paths: Vec<_> = paths
            .into_iter()
            .map(|path| {
                let device = look_at(&path);
                (path, device)
            })
            .collect();
        files.drain(..files.len().saturating_sub(paths.len() + MAX_FORMER));
        let _closed_after_unlocking = std::mem::replace(
            &mut *self.lock(),
            Arc::new(Table { paths, files, directories, refreshed }),
        );
        has_new
    }

    /// Whether `real` is a secret directory, or lies in one.
    pub(super) fn enclose(&self, real: &Path) -> bool {
        self.table().encloses(real)
    }

    /// Whether the file at `real`, which was asked for by `name`, is a secret.
    pub(super) fn include(
        &self,
        stat: &FileStat,
        name: &[u8],
        real: &Path,
        file_system: FileSystem,
    ) -> bool {
        let table = self.table();
        if table.encloses(real)
            || table.files.iter().any(|(identity, _)| *identity == stat.identity())
        {
            return true;
        }
        // A rename or a new link sets the ctime; a swapped directory does not, but it keeps the name.
        let may_be_new = stat.age(table.refreshed).is_zero() || !file_system.is_local();
        table.paths.iter().any(|(path, device)| {
            let is_named =
                |it: &OsStr| it.as_encoded_bytes() == name || Some(it) == real.file_name();
            let is_suspect = may_be_new && *device == Some(stat.device)
                || path.file_name().is_some_and(is_named);
            is_suspect && leads_to(path, stat, real, file_system)
        })
    }

    fn table(&self) -> Arc<Table> {
        Arc::clone(&self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Table>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    /// Storage may ignore letter case.
    fn encloses(&self, real: &Path) -> bool {
        let is_secret = |it: &Path| {
            self.directories.iter().any(|(_, secret)| it.as_os_str().eq_ignore_ascii_case(secret))
        };
        !self.directories.is_empty() && real.ancestors().any(is_secret)
    }
}

fn leads_to(secret: &Path, stat: &FileStat, real: &Path, file_system: FileSystem) -> bool {
    let is_same = |now: FileStat| match file_system {
        // Each spelling of a name may have an inode number of its own.
        FileSystem::Foreign if FileStat { inode: stat.inode, ..now } == *stat => true,
        _ => now.identity() == stat.identity(),
    };
    // The path still matches if the file was replaced again, or a log has grown, in this instant.
    let is_same_path = |now: PathBuf| match file_system {
        FileSystem::Foreign => now.as_os_str().eq_ignore_ascii_case(real),
        _ => now == real,
    };
    rustix::fs::stat(secret).is_ok_and(|now| is_same(read::file_stat(&now)))
        || std::fs::canonicalize(secret).is_ok_and(is_same_path)
}
