//! An aligned stretch of a large file. A hot one is cached, so that map tiles and video segments need no trip.
//!
//! It belongs to one opening of one version, and was proved when it was read. So it is right for as long as an entry
//! offers that file, and needs no check of its own.

use std::ops::Range;
use std::sync::Arc;

use super::key::KeyRef;
use super::open_file::OpenFile;

pub const EXTENT: u64 = 256 << 10;

/// The [`OpenFile::id`], and the extent's number.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct ExtentId([[u8; 8]; 2]);

impl ExtentId {
    pub fn new(file: &OpenFile, number: u64) -> Self {
        Self([file.id, number].map(u64::to_le_bytes))
    }

    pub fn key(&self) -> KeyRef<'_> {
        KeyRef::extent(self.0.as_flattened())
    }
}

pub struct Extent {
    pub file: Arc<OpenFile>,
    pub number: u64,
}

impl Extent {
    pub fn range(&self) -> Range<u64> {
        self.number * EXTENT..((self.number + 1) * EXTENT).min(self.file.stat.len)
    }
}

/// The extents that a range touches, each by its number and with the part of it that the range has.
pub fn split(range: Range<u64>) -> impl DoubleEndedIterator<Item = (u64, Range<u64>)> {
    (range.start / EXTENT..range.end.div_ceil(EXTENT)).map(move |number| {
        let start = number * EXTENT;
        (number, range.start.saturating_sub(start)..(range.end - start).min(EXTENT))
    })
}
