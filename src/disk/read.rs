//! `fstat` and `pread`, made to give one whole state of a file that somebody may be writing.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::fs::{SeekFrom, Stat};
use rustix::io::retry_on_intr;
use rustix::time::ClockId;

use super::error::keeps_changing;
use crate::cache::content::MAX_IN_MEMORY;
use crate::cache::revision::{FileStat, WRITEBACK_TIME};
use crate::sys;

/// How often to read a file that changes under the read, before giving up.
const ATTEMPTS: usize = 8;

pub fn stat(file: &File) -> io::Result<FileStat> {
    Ok(file_stat(&retry_on_intr(|| rustix::fs::fstat(file))?))
}

#[allow(clippy::useless_conversion, reason = "the link count's width depends on the machine")]
pub fn file_stat(stat: &Stat) -> FileStat {
    let nanoseconds =
        |seconds, fraction| i128::from(seconds) * 1_000_000_000 + i128::from(fraction);
    FileStat {
        device: stat.st_dev,
        inode: stat.st_ino,
        len: stat.st_size as u64,
        modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
        changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
        links: stat.st_nlink.into(),
        mode: stat.st_mode,
        owners: [stat.st_uid, stat.st_gid],
    }
}

/// A state from between changes. A write sets the times first and the size last, and a rename or a
/// chmod is no more atomic; but they hold the inode's lock, which these calls wait for.
pub fn settled_stat(file: &File) -> io::Result<FileStat> {
    // ext4, btrfs and tmpfs take the lock to seek, and XFS to read. The results do not matter.
    rustix::fs::seek(file, SeekFrom::Data(0)).ok();
    sys::file::read_at(file.as_fd(), 0, 1).ok();
    stat(file)
}

/// See [`FileStat::age`].
pub fn age(stat: &FileStat) -> Duration {
    stat.age(sys::time::read(ClockId::RealtimeCoarse))
}

pub fn exactly(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let count = (range.end - range.start) as usize;
    let bytes = sys::file::read_at(file.as_fd(), range.start, count)?;
    if bytes.len() == count { Ok(bytes) } else { Err(short_read()) }
}

/// Reads all of a small file, and again if it was written to meanwhile. `None` if it has become a large one.
pub fn whole(file: &File, mut before: FileStat) -> io::Result<Option<(Vec<u8>, FileStat)>> {
    let mut is_recent = age(&before) < WRITEBACK_TIME;
    for _ in 0..ATTEMPTS {
        if is_recent {
            before = settled_stat(file)?;
        }
        if before.len > MAX_IN_MEMORY {
            return Ok(None);
        }
        let bytes = sys::file::read_at(file.as_fd(), 0, before.len as usize)?;
        let is_whole = bytes.len() as u64 == before.len;
        let after = if is_whole && !is_recent { stat(file)? } else { settled_stat(file)? };
        let is_untouched = (after.modified, after.changed) == (before.modified, before.changed);
        let is_one_version = match (is_whole, is_untouched) {
            (true, true) if !is_recent => true,
            // The times may hide a write, and a growing log's never stand still. But bytes that
            // two readings agree on were all there between the two.
            (true, _) => (is_untouched || after.len > before.len) && still_holds(file, &bytes)?,
            (false, true) if after.len == before.len => return Err(short_read()),
            (false, _) => false,
        };
        if is_one_version {
            return Ok(Some((bytes, before)));
        }
        is_recent = true;
    }
    Err(keeps_changing())
}

fn still_holds(file: &File, bytes: &[u8]) -> io::Result<bool> {
    const STEP: usize = 128 << 10;
    for (offset, part) in (0..).step_by(STEP).zip(bytes.chunks(STEP)) {
        if sys::file::read_at(file.as_fd(), offset, part.len())? != part {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn short_read() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it ended before its stated size")
}
