//! Moves a large file's bytes, a bounded chunk a task, and stops as soon as they would be of another version.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::proof;
use super::read::short_read;
use super::watch::Watcher;
use crate::cache::content::Memory;
use crate::cache::open_file::{BLOCK, Digests, OpenFile};
use crate::memory::Reservation;
use crate::observe::events::{self, Escaped, Topic};
use crate::sys::socket::Stream;

/// Sends straight to a socket, which must be non-blocking: a worker never waits for a client.
///
/// The socket then holds the file's own pages, which a later write would change. So these bytes are proved only by a
/// [`Read`] that is made once they have left every queue.
pub struct Send {
    pub socket: Arc<dyn Stream>,
    pub file: Arc<OpenFile>,
    pub range: Range<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub bytes: u64,
    pub socket_is_full: bool,
}

impl Send {
    pub(super) fn run(&self, watcher: &Watcher) -> Option<Sent> {
        report(&self.file, proof::check_metadata(watcher, &self.file).and_then(|()| self.send()))
    }

    fn send(&self) -> io::Result<Sent> {
        let (file, Range { start, end }) = (self.file.handle().file.as_fd(), self.range.clone());
        let (mut offset, mut socket_is_full) = (start, false);
        while offset < end && !socket_is_full {
            match self.socket.send_file(file, offset, (end - offset) as usize) {
                Ok(0) => return Err(short_read()),
                Ok(sent) => offset += sent as u64,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket_is_full = true,
                // Not every file system can; sendfile(2) says to read and write instead.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) => {
                    self.file.refuses_sendfile.store(true, Ordering::Relaxed);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Sent { bytes: offset - start, socket_is_full })
    }
}

/// Reads into memory. If memory is tight, only the start of the first range is read, since a stalled client keeps it.
pub struct Read {
    pub file: Arc<OpenFile>,
    pub digests: Option<Arc<Digests>>,
    pub ranges: Vec<Range<u64>>,
}

impl Read {
    pub(super) fn run(&self, watcher: &Watcher) -> Option<Vec<Bytes>> {
        let room = Reservation::optional(self.ranges.iter().map(|it| it.end - it.start).sum());
        let (count, most) = if room.is_some() { (usize::MAX, u64::MAX) } else { (1, BLOCK as u64) };
        let read = |range: &Range<u64>| {
            let range = range.start..range.start + most.min(range.end - range.start);
            let bytes = proof::read(watcher, &self.file, self.digests.as_deref(), range)?;
            Ok(Memory::counted(bytes).bytes)
        };
        report(&self.file, self.ranges.iter().take(count).map(read).collect())
    }
}

fn report<T>(file: &OpenFile, outcome: io::Result<T>) -> Option<T> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    let outcome = outcome.inspect_err(|error| {
        if !matches!(error.kind(), BrokenPipe | ConnectionReset) {
            let path = Escaped::path(&file.handle().path);
            events::warn_sparingly(
                Topic::Storage,
                format_args!("ended a download of {path} early: {error}"),
            );
        }
    });
    outcome.ok()
}
