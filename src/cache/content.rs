//! Where a body's bytes are: in memory, or in a file that only a worker may touch.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::{Buf, Bytes};

use super::open_file::{BLOCK, OpenFile};
use crate::memory::Reservation;
use crate::sys::memfd::Memfd;

/// Files up to this size are read whole, and their ETag is a hash of those bytes.
pub const MAX_IN_MEMORY: u64 = 1 << 20;

/// Bytes that count against the memory budget for as long as they live.
struct Counted<T> {
    owner: T,
    view: fn(&T) -> &[u8],
    _reservation: Reservation,
}

impl<T: Send + 'static> Counted<T> {
    fn bytes(owner: T, view: fn(&T) -> &[u8]) -> Bytes {
        let _reservation = Reservation::body(view(&owner).len() as u64);
        Bytes::from_owner(Self { owner, view, _reservation })
    }
}

impl<T> AsRef<[u8]> for Counted<T> {
    fn as_ref(&self) -> &[u8] {
        (self.view)(&self.owner)
    }
}

/// Bytes in memory, which may be the mapping of a memfd that `sendfile` can send without a copy.
#[derive(Clone)]
pub struct Memory {
    pub bytes: Bytes,
    memfd: Option<Arc<Memfd>>,
}

impl Memory {
    /// Counts against the memory budget, unless it is so small that its entry or its connection counts it.
    pub fn counted(bytes: Vec<u8>) -> Self {
        if bytes.len() > BLOCK { Counted::bytes(bytes, |it| it).into() } else { bytes.into() }
    }

    pub fn in_memfd(memfd: Arc<Memfd>) -> Self {
        Self { bytes: Counted::bytes(Arc::clone(&memfd), |it| it.bytes()), memfd: Some(memfd) }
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
                file.upgrade().map(|file| Piece::Disk { range: 0..file.stat.len, file })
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
