//! Where a body's bytes are: in memory, or in a file that only a worker may touch.

#![allow(clippy::disallowed_types, reason = "a file is only carried here; `disk` makes the calls")]

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::{Buf, Bytes};

use crate::sys::Memfd;

/// Files up to this size are read whole, and their ETag is a hash of those bytes.
pub const MAX_IN_MEMORY: u64 = 1 << 20;

/// The unit in which an open file is hashed. A body up to this size is too small to account for.
pub const BLOCK: usize = 16 << 10;
/// How much bodies may take beyond the cache's size, while clients are slow to take them.
const HEADROOM: u64 = 32 << 20;

/// The size of all the bodies in memory, in the cache or not.
static BODY_BYTES: AtomicU64 = AtomicU64::new(0);

/// Whether bodies must be left on disk, since slow clients hold all that memory can spare.
pub fn memory_is_tight(cache_size: u64) -> bool {
    BODY_BYTES.load(Ordering::Relaxed) > cache_size + HEADROOM
}

/// Counts towards [`BODY_BYTES`] for as long as it lives.
struct Counted<T: AsRef<[u8]>>(T);

impl<T: AsRef<[u8]> + Send + 'static> Counted<T> {
    fn bytes(owner: T) -> Bytes {
        BODY_BYTES.fetch_add(owner.as_ref().len() as u64, Ordering::Relaxed);
        Bytes::from_owner(Self(owner))
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Counted<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<T: AsRef<[u8]>> Drop for Counted<T> {
    fn drop(&mut self) {
        BODY_BYTES.fetch_sub(self.as_ref().len() as u64, Ordering::Relaxed);
    }
}

/// What `fstat` says of a file; equal stamps mean the same version of the same file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileStat {
    pub device: u64,
    pub inode: u64,
    pub len: u64,
    /// Nanoseconds since 1970.
    pub modified: i128,
    pub changed: i128,
    pub links: u64,
    pub mode: u32,
    /// User and group.
    pub owners: [u32; 2],
}

/// A file that is large, or that memory had no room for. It is open for as long as a response needs it.
pub struct OpenFile {
    /// Taken only when dropped.
    pub fd: Option<File>,
    pub path: PathBuf,
    pub stamp: FileStat,
    /// Of the first block, which tells an append from a rewrite; or of every block, if the ETag is a hash.
    pub block_hashes: Vec<u64>,
    /// Set once its file system has refused `sendfile`.
    pub refuses_sendfile: AtomicBool,
    /// Closing can block, and the loop may drop the last reference, so this hands the descriptor to a worker.
    pub close: Box<dyn Fn(File, PathBuf) + Send + Sync>,
}

impl OpenFile {
    /// Whether its ETag is a hash of its bytes, so that each block must be verified before it is sent.
    pub fn is_tagged_by_content(&self) -> bool {
        self.stamp.len <= MAX_IN_MEMORY
    }

    /// Whether it cannot go out by `sendfile`.
    pub fn must_be_read(&self) -> bool {
        self.is_tagged_by_content() || self.refuses_sendfile.load(Ordering::Relaxed)
    }

    pub fn file(&self) -> &File {
        self.fd.as_ref().expect("it is open until it is dropped")
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(fd) = self.fd.take() {
            (self.close)(fd, std::mem::take(&mut self.path));
        }
    }
}

/// Bytes in memory, which may be the mapping of a memfd that `sendfile` can send without a copy.
#[derive(Clone)]
pub struct Memory {
    pub bytes: Bytes,
    memfd: Option<Arc<Memfd>>,
}

impl Memory {
    /// Bytes that came from a file.
    pub fn counted(bytes: Vec<u8>) -> Self {
        if bytes.len() > BLOCK { Counted::bytes(bytes).into() } else { bytes.into() }
    }

    pub fn in_memfd(memfd: Arc<Memfd>) -> Self {
        struct Mapping(Arc<Memfd>);
        impl AsRef<[u8]> for Mapping {
            fn as_ref(&self) -> &[u8] {
                self.0.bytes()
            }
        }
        Self { bytes: Counted::bytes(Mapping(Arc::clone(&memfd))), memfd: Some(memfd) }
    }

    /// The memfd, and the offset in it at which these bytes start.
    pub fn memfd(&self) -> Option<(&Memfd, usize)> {
        let memfd = self.memfd.as_deref()?;
        Some((memfd, self.bytes.as_ptr().addr() - memfd.bytes().as_ptr().addr()))
    }
}

impl<T: Into<Bytes>> From<T> for Memory {
    fn from(bytes: T) -> Self {
        Self { bytes: bytes.into(), memfd: None }
    }
}

/// A body as the cache holds it.
#[derive(Clone)]
pub enum Content {
    Memory(Memory),
    /// Weak, so that the cache keeps no deleted file's space and no mount busy.
    Disk(Weak<OpenFile>),
}

impl Content {
    /// All of it; `None` if its file has been closed.
    pub fn open(&self) -> Option<Piece> {
        match self {
            Self::Memory(memory) => Some(Piece::Memory(memory.clone())),
            Self::Disk(file) => {
                file.upgrade().map(|file| Piece::Disk { range: 0..file.stamp.len, file })
            }
        }
    }
}

/// A stretch of a response's body.
#[derive(Clone)]
pub enum Piece {
    Memory(Memory),
    Disk { file: Arc<OpenFile>, range: Range<u64> },
}

impl Piece {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(memory) => memory.bytes.len() as u64,
            Self::Disk { range, .. } => range.end - range.start,
        }
    }

    pub fn slice(&self, part: &Range<u64>) -> Self {
        let mut piece = self.clone();
        piece.advance(part.start);
        match &mut piece {
            Self::Memory(memory) => memory.bytes.truncate((part.end - part.start) as usize),
            Self::Disk { range, .. } => range.end = range.start + (part.end - part.start),
        }
        piece
    }

    pub fn advance(&mut self, count: u64) {
        match self {
            Self::Memory(memory) => memory.bytes.advance(count as usize),
            Self::Disk { range, .. } => range.start += count,
        }
    }
}

/// What is left to send of a response: pieces, none of them empty. One piece needs no allocation.
#[derive(Default)]
pub struct Body {
    next: Option<Piece>,
    /// Last first.
    later: Vec<Piece>,
}

impl Body {
    pub fn next(&self) -> Option<&Piece> {
        self.next.as_ref()
    }

    /// Whether no piece follows the next.
    pub fn is_last(&self) -> bool {
        self.later.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.next.is_none()
    }

    pub fn len(&self) -> u64 {
        self.next.iter().chain(&self.later).map(Piece::len).sum()
    }

    /// Drops `count` bytes from the front of the next piece.
    pub fn advance(&mut self, count: u64) {
        match &mut self.next {
            Some(piece) if piece.len() > count => piece.advance(count),
            _ => self.next = self.later.pop(),
        }
    }

    pub fn push_front(&mut self, piece: Piece) {
        if piece.len() > 0 {
            self.later.extend(self.next.replace(piece));
        }
    }

    /// Takes up to `count` bytes off the next piece, if that is in memory.
    pub fn take(&mut self, count: usize) -> Bytes {
        let Some(Piece::Memory(memory)) = &mut self.next else { return Bytes::new() };
        let taken = memory.bytes.split_to(count.min(memory.bytes.len()));
        if memory.bytes.is_empty() {
            self.next = self.later.pop();
        }
        taken
    }

    /// The stretches of disk that come first, up to a total length.
    pub fn disk_ranges(&self, mut limit: u64) -> Vec<Range<u64>> {
        let on_disk =
            self.next.iter().chain(self.later.iter().rev()).filter_map(|piece| match piece {
                Piece::Disk { range, .. } => Some(range),
                Piece::Memory(_) => None,
            });
        let front = |range: &Range<u64>| {
            let length = limit.min(range.end - range.start);
            limit -= length;
            (length > 0).then_some(range.start..range.start + length)
        };
        on_disk.map_while(front).collect()
    }

    /// Puts what a worker has read in place of the [`Self::disk_ranges`] that it came from.
    pub fn load(&mut self, chunks: &[Bytes]) {
        let mut loaded = Vec::new();
        for chunk in chunks {
            while let Some(memory @ Piece::Memory(_)) = self.next.clone() {
                self.advance(memory.len());
                loaded.push(memory);
            }
            self.advance(chunk.len() as u64);
            loaded.push(Piece::Memory(chunk.clone().into()));
        }
        loaded.into_iter().rev().for_each(|piece| self.push_front(piece));
    }
}

impl From<Piece> for Body {
    fn from(piece: Piece) -> Self {
        Self { next: (piece.len() > 0).then_some(piece), later: Vec::new() }
    }
}
