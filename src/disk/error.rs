//! Why a step on storage did not finish.

use std::io;

use super::sched::Deferred;
use crate::cache::entry::Absence;

pub enum Stop {
    Absent(Absence),
    Failed(io::Error),
    Deferred(Deferred),
}

impl Stop {
    pub const ABSENT: Self = Self::Absent(Absence::NoSuchFile);
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Deferred> for Stop {
    fn from(deferred: Deferred) -> Self {
        Self::Deferred(deferred)
    }
}

/// Only what proves that there is no file to serve counts as absent: a mirror deletes what a 404 says is gone.
pub fn classify(error: io::Error) -> Stop {
    match error.raw_os_error() {
        // The last two are for names that this file system cannot hold.
        Some(
            libc::ENOENT
            | libc::ENOTDIR
            | libc::ENAMETOOLONG
            | libc::ELOOP
            | libc::EINVAL
            | libc::EILSEQ,
        ) => Stop::Absent(Absence::NoSuchFile),
        // A socket, or a device that has no driver.
        Some(libc::ENXIO) => Stop::Absent(Absence::NotARegularFile),
        Some(libc::EACCES | libc::EPERM) => Stop::Absent(Absence::Unreadable),
        _ => Stop::Failed(error),
    }
}

pub fn lacks_descriptor(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub fn out_of_memory() -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, "the memory budget is spent")
}

pub fn keeps_changing() -> io::Error {
    io::Error::new(io::ErrorKind::WouldBlock, "it keeps changing while it is read")
}
