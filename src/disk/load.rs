//! Turns an open file into one whole version: length, tag and bytes that belong together.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::scheduler::IoPermit;
use super::resolve::Opened;
use super::{Stop, Job, Storage, Task};
use crate::config::EtagMode;
use crate::site::content::{BLOCK, Content, MAX_IN_MEMORY, OpenFile, Piece, FileStat};
use crate::site::entry::{Absence, Representation};
use crate::site::head::{self, Tagged};
use crate::sys;

/// How often to read a file that changes under the read, before giving up.
const ATTEMPTS: usize = 8;
/// A file whose times are this recent may be in the middle of the write that set them.
const JUST_CHANGED: Duration = Duration::from_millis(100);

#[allow(clippy::useless_conversion, reason = "the link count's width depends on the machine")]
#[inline(always)]
pub fn stamp(file: &File) -> io::Result<FileStat> {
    let status = sys::stat(file.as_fd())?;
    let nanoseconds =
        |seconds, fraction| i128::from(seconds) * 1_000_000_000 + i128::from(fraction);
    Ok(FileStat {
        device: status.st_dev,
        inode: status.st_ino,
        len: status.st_size as u64,
        modified: nanoseconds(status.st_mtime, status.st_mtime_nsec),
        changed: nanoseconds(status.st_ctime, status.st_ctime_nsec),
        links: status.st_nlink.into(),
        mode: status.st_mode,
        owners: [status.st_uid, status.st_gid],
    })
}

/// A regular file as it was when it was opened.
pub struct Sighted {
    pub opened: Opened,
    stamp: FileStat,
    /// All of it, if that came with the stamp.
    bytes: Option<Vec<u8>>,
}

impl Sighted {
    /// `None` for a directory.
    ///
    /// A read is whole if a stamp after it shows no write since well before it. So where the file is likely to be
    /// small, reading first saves one `fstat` of two. `small_len` keeps track of what is likely.
    #[inline(always)]
    pub fn new(opened: Opened, small_len: Option<&AtomicUsize>) -> Result<Option<Self>, Stop> {
        let room = small_len.map_or(0, |len| len.load(Ordering::Relaxed));
        let (began, mut bytes) = (sys::coarse_unix_time(), Vec::new());
        let has_read = room > 0 && sys::read_at(opened.file.as_fd(), &mut bytes, room, 0).is_ok();
        let stamp = stamp(&opened.file)?;
        match stamp.mode & libc::S_IFMT {
            libc::S_IFREG => {}
            libc::S_IFDIR => return Ok(None),
            _ => return Err(Stop::Absent(Absence::NotARegularFile)),
        }
        if let Some(len) = small_len {
            let is_small = stamp.len <= BLOCK as u64;
            len.store(if is_small { room.max(stamp.len as usize) } else { 0 }, Ordering::Relaxed);
        }
        let is_whole =
            has_read && bytes.len() as u64 == stamp.len && !has_just_changed(&stamp, began);
        bytes.shrink_to_fit();
        Ok(Some(Self { opened, stamp, bytes: is_whole.then_some(bytes) }))
    }
}

fn has_just_changed(stamp: &FileStat, unix_time: Duration) -> bool {
    const SECOND: i128 = 1_000_000_000;
    // Some file systems keep only whole seconds.
    let latest = stamp.changed + if stamp.changed % SECOND == 0 { SECOND } else { 0 };
    unix_time.as_nanos() as i128 - latest < JUST_CHANGED.as_nanos() as i128
}

/// A version, and its whole content, which keeps a large file open.
pub struct Loaded {
    pub version: Tagged,
    pub content: Piece,
}

impl Loaded {
    pub fn in_memory(version: Tagged) -> Self {
        Self::of(version).expect("memory is always open")
    }

    fn of(version: Tagged) -> Option<Self> {
        Some(Self { content: version.content.open()?, version })
    }

    /// Reads nothing if `known` is what an earlier look-up loaded from this very version.
    pub fn from_file(
        storage: &Arc<Storage>,
        Sighted { opened: Opened { file, real }, stamp, bytes }: Sighted,
        known: Option<&Representation>,
        mode: EtagMode,
        memory_is_tight: bool,
    ) -> io::Result<Self> {
        let fits_in_memory =
            |len| len <= if memory_is_tight { BLOCK as u64 } else { MAX_IN_MEMORY };
        if let Some(loaded) =
            known.filter(|it| it.stamp == stamp).and_then(|it| Self::of(it.version()))
            && (matches!(loaded.content, Piece::Memory(_)) || !fits_in_memory(stamp.len))
        {
            return Ok(loaded);
        }
        let (stamp, etag, block_hashes) = if stamp.len > MAX_IN_MEMORY {
            (stamp, head::stamp_tag(&stamp, mode), vec![first_block_hash(&file)?])
        } else {
            let (bytes, stamp) =
                bytes.map_or_else(|| read_steady(&file, stamp), |bytes| Ok((bytes, stamp)))?;
            if fits_in_memory(stamp.len) {
                sys::close(file.into());
                return Ok(Self::in_memory(storage.twins.version(bytes, stamp)));
            }
            (
                stamp,
                head::quoted_hash(&bytes),
                bytes.chunks(BLOCK).map(XxHash3_64::oneshot).collect(),
            )
        };
        let storage = Arc::clone(storage);
        let close =
            Box::new(move |fd, path| storage.post([Task::new(Job::Close(Some(fd), path), None)]));
        let file = Arc::new(OpenFile {
            fd: Some(file),
            path: real,
            stamp,
            block_hashes,
            refuses_sendfile: false.into(),
            close,
        });
        let version = Tagged { content: Content::Disk(Arc::downgrade(&file)), stamp, etag };
        Ok(Self { version, content: Piece::Disk { file, range: 0..stamp.len } })
    }
}

/// A stamp from between changes. A write sets the times first and the size last, and a rename or a
/// chmod is no more atomic; but they hold the inode's lock, which these calls wait for.
pub fn settled_stamp(file: &File) -> io::Result<FileStat> {
    // ext4, btrfs and tmpfs take the lock to seek, and XFS to read. The results do not matter.
    sys::seek_data(file.as_fd()).ok();
    read_up_to(file.as_fd(), 0, 1).ok();
    stamp(file)
}

/// Reads a whole file, and again if it was written to meanwhile.
fn read_steady(file: &File, mut before: FileStat) -> io::Result<(Vec<u8>, FileStat)> {
    let mut may_be_changing = has_just_changed(&before, sys::coarse_unix_time());
    for _ in 0..ATTEMPTS {
        if std::mem::replace(&mut may_be_changing, true) {
            before = settled_stamp(file)?;
        }
        if before.len > MAX_IN_MEMORY {
            break;
        }
        let bytes = read_up_to(file.as_fd(), 0, before.len as usize)?;
        let is_whole = bytes.len() as u64 == before.len;
        let after = if is_whole { stamp(file)? } else { settled_stamp(file)? };
        let is_untouched = (after.modified, after.changed) == (before.modified, before.changed);
        // A log that is appended to all the time is never still, but its beginning is.
        let only_grew = || {
            io::Result::Ok(
                after.len > before.len && read_up_to(file.as_fd(), 0, bytes.len())? == bytes,
            )
        };
        match (is_whole, is_untouched) {
            (true, true) => return Ok((bytes, before)),
            (true, false) if only_grew()? => return Ok((bytes, before)),
            (false, true) => return Err(short_read()),
            _ => {}
        }
    }
    Err(io::Error::new(io::ErrorKind::WouldBlock, "it keeps changing while it is read"))
}

/// Stops early only at the end of the file.
#[inline(always)]
pub fn read_up_to(file: BorrowedFd<'_>, offset: u64, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let done = bytes.len()
        && done < count
        && sys::read_at(file, &mut bytes, count - done, offset + done as u64)? > 0
    {}
    Ok(bytes)
}

pub fn short_read() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it ended before its stated size")
}

pub fn first_block_hash(file: &File) -> io::Result<u64> {
    read_up_to(file.as_fd(), 0, BLOCK).map(|block| XxHash3_64::oneshot(&block))
}

/// Reads a piece from its start, wherever it is.
pub struct PieceReader<'a> {
    pub rest: Piece,
    pub permit: &'a IoPermit<'a>,
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.permit.note_progress();
        let count = self.rest.len().min(buffer.len() as u64) as usize;
        match &self.rest {
            Piece::Memory(memory) => buffer[..count].copy_from_slice(&memory.bytes[..count]),
            Piece::Disk { file, range } => {
                file.file().read_exact_at(&mut buffer[..count], range.start)?
            }
        }
        self.rest.advance(count as u64);
        Ok(count)
    }
}
