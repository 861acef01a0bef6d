//! A response's body as a list of pieces. It names bytes; the transport picks how to send them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::content::Piece;
use super::open_file::{BLOCK, OpenFile};
use super::realms::Realms;
use super::site::Site;
use crate::http::target::CleanPath;

/// What is left to send of a response: pieces, none of them empty. One piece needs no allocation.
#[derive(Default)]
pub struct Body {
    next: Option<Piece>,
    /// Last first.
    later: Vec<Piece>,
    /// Follows the pieces, for a length that is not known ahead.
    pub archive: Option<Box<Folder>>,
}

/// A directory to send as an archive.
#[derive(Clone)]
pub struct Folder {
    pub site: Arc<Site>,
    /// Its URL path, with the last slash.
    pub path: CleanPath<'static>,
    /// Those that the client has passed.
    pub realms: Realms,
}

impl Body {
    pub fn of_archive(folder: Folder) -> Self {
        Self { archive: Some(Box::new(folder)), ..Self::default() }
    }

    pub fn next(&self) -> Option<&Piece> {
        self.next.as_ref()
    }

    /// Whether no piece follows the next.
    pub fn is_last(&self) -> bool {
        self.later.is_empty() && self.archive.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.next.is_none() && self.archive.is_none()
    }

    /// Of its pieces.
    pub fn len(&self) -> u64 {
        self.next.iter().chain(&self.later).map(Piece::len).sum()
    }

    /// Whether more than a block is left, or may be.
    pub fn is_long(&self) -> bool {
        self.len() > BLOCK as u64 || self.archive.is_some()
    }

    /// Its list of pieces, and those in memory that are too small to be counted by themselves.
    pub fn heap_size(&self) -> usize {
        let size = |piece: &Piece| match piece {
            Piece::Memory(memory) => memory.bytes.len().min(BLOCK),
            Piece::Disk { .. } => BLOCK / (1 + self.later.len()),
        };
        self.later.capacity() * size_of::<Piece>()
            + self.next.iter().chain(&self.later).map(size).sum::<usize>()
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

    /// Last first.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.later.iter().chain(&self.next)
    }

    /// The file that its pieces on disk are of.
    pub fn file(&self) -> Option<&Arc<OpenFile>> {
        self.next.iter().chain(&self.later).find_map(|piece| match piece {
            Piece::Disk { file, .. } => Some(file),
            Piece::Memory(_) => None,
        })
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
        Self { next: (piece.len() > 0).then_some(piece), later: Vec::new(), archive: None }
    }
}
