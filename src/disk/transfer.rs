//! Moves a large file's bytes, a bounded chunk a task, and stops as soon as they would be of another version.
//!
//! A failure yields `None`. The response has begun by then, so the loop can only end it short.

use std::fs;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use socket2::Socket;

use super::scheduler::{Deferred, IoPermit};
use super::load::{self, first_block_hash, short_read};
use crate::observe::events::{self, Escaped, Topic};
use crate::packet::sendfile_step;
use crate::site::content::{BLOCK, Memory, OpenFile};

/// Sends straight to a socket, which must be non-blocking: a worker never waits for a client.
pub struct Send {
    pub socket: Arc<Socket>,
    pub file: Arc<OpenFile>,
    pub range: Range<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub bytes: u64,
    pub socket_is_full: bool,
}

impl Send {
    pub(super) fn run(&self, permit: &IoPermit<'_>) -> Result<Option<Sent>, Deferred> {
        permit.enter(&self.file.path)?;
        Ok(report(&self.file, check_version(&self.file).and_then(|()| self.send())))
    }

    fn send(&self) -> io::Result<Sent> {
        let mut offset = self.range.start;
        let step = sendfile_step((self.range.end - offset) as usize);
        while let Some(count) = NonZeroUsize::new(step.min((self.range.end - offset) as usize)) {
            match self.socket.sendfile(self.file.file(), offset as usize, Some(count)) {
                Ok(0) => return Err(short_read()),
                Ok(sent) => offset += sent as u64,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // FUSE gives up a read when a signal comes, whatever the handler asked for.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Not every file system can; sendfile(2) says to read and write instead.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) => {
                    self.file.refuses_sendfile.store(true, Ordering::Relaxed);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        let socket_is_full = offset < self.range.end && !self.file.must_be_read();
        Ok(Sent { bytes: offset - self.range.start, socket_is_full })
    }
}

/// Reads into memory, for TLS and HTTP/2, and for a file whose blocks must be verified.
pub struct Read {
    pub file: Arc<OpenFile>,
    pub ranges: Vec<Range<u64>>,
}

impl Read {
    pub(super) fn run(&self, permit: &IoPermit<'_>) -> Result<Option<Vec<Bytes>>, Deferred> {
        permit.enter(&self.file.path)?;
        Ok(report(&self.file, self.read()))
    }

    fn read(&self) -> io::Result<Vec<Bytes>> {
        let ranges = self.ranges.iter().cloned();
        if self.file.is_tagged_by_content() {
            return ranges.map(|range| self.read_verified(range)).collect();
        }
        let chunks = ranges.map(|range| self.read_exactly(range)).collect();
        check_version(&self.file).and(chunks)
    }

    fn read_verified(&self, Range { start, end }: Range<u64>) -> io::Result<Bytes> {
        let (first_block, skipped) = (start as usize / BLOCK, start as usize % BLOCK);
        let bytes = self.read_exactly(
            start - skipped as u64..end.next_multiple_of(BLOCK as u64).min(self.file.stamp.len),
        )?;
        let mut blocks = bytes.chunks(BLOCK).zip(&self.file.block_hashes[first_block..]);
        if !blocks.all(|(block, &hash)| twox_hash::XxHash3_64::oneshot(block) == hash) {
            return Err(rewritten());
        }
        let part = bytes.slice(skipped..skipped + (end - start) as usize);
        // A short range must not keep its whole blocks in memory.
        Ok(if part.len() > bytes.len() / 2 { part } else { Memory::counted(part.to_vec()).bytes })
    }

    fn read_exactly(&self, range: Range<u64>) -> io::Result<Bytes> {
        let count = (range.end - range.start) as usize;
        let bytes = load::read_up_to(self.file.file().as_fd(), range.start, count)?;
        if bytes.len() == count { Ok(Memory::counted(bytes).bytes) } else { Err(short_read()) }
    }
}

fn rewritten() -> io::Error {
    io::Error::other("it was rewritten in place, or touched; deploy by renaming instead")
}

/// Fails if the announced bytes may have been overwritten. An append, a rename, a delete or a change of
/// rights leaves them alone. A touch, or a chmod that changes nothing, cannot be told from a rewrite.
fn check_version(file: &OpenFile) -> io::Result<()> {
    if load::stamp(file.file())? == file.stamp {
        return Ok(());
    }
    let (then, now) = (&file.stamp, load::settled_stamp(file.file())?);
    // A rewrite may restore the size and mtime, so a new ctime needs some other cause.
    let was_moved = || fs::symlink_metadata(&file.path).map_or(true, |it| it.ino() != now.inode);
    let is_explained = now.len > then.len
        || (now.len, now.modified) == (then.len, then.modified)
            && ((now.links, now.mode, now.owners) != (then.links, then.mode, then.owners)
                || was_moved());
    match is_explained && first_block_hash(file.file())? == file.block_hashes[0] {
        true => Ok(()),
        false => Err(rewritten()),
    }
}

fn report<T>(file: &OpenFile, outcome: io::Result<T>) -> Option<T> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    let outcome = outcome.inspect_err(|error| {
        if !matches!(error.kind(), BrokenPipe | ConnectionReset) {
            let path = Escaped::path(&file.path);
            events::warn_sparingly(
                Topic::Storage,
                format_args!("ended a download of {path} early: {error}"),
            );
        }
    });
    outcome.ok()
}
