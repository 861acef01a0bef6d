//! Proves that bytes from an open file are of the version that was announced, or fails.
//!
//! There are two proofs. Digests that were taken before the response began hold whatever happens to the file, so
//! they let a log be appended to. They cost a second reading, so a file that has not changed lately goes without:
//! then `fstat` and inotify must show that nothing has written to it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::read;
use super::sched::IoPermit;
use super::watch::Watcher;
use crate::cache::content::Piece;
use crate::cache::open_file::{BLOCK, Digests, EventCounts, OpenFile, Proof, Recent};
use crate::cache::revision::FileStat;
use crate::clock::Moment;
use crate::memory::Reservation;

const BLOCK_SIZE: u64 = BLOCK as u64;
/// How much is read at once to be hashed.
const STEP: u64 = 8 * BLOCK_SIZE;
/// How long hashing goes on before its speed is judged.
const TRIAL: Duration = Duration::from_millis(20);
/// How long a response may wait for the digests of a file that is being written, which nothing else can prove.
const MAX_PATIENCE: Duration = Duration::from_secs(20);

/// Reads a range, and then proves it. `digests` are the response's own, if it has any.
pub fn read(
    watcher: &Watcher,
    file: &OpenFile,
    digests: Option<&Digests>,
    range: Range<u64>,
) -> io::Result<Vec<u8>> {
    let digests = match (&file.proof, digests) {
        (Proof::Content(digests), _) => digests,
        (_, Some(digests)) => digests,
        (_, None) => {
            let bytes = read::exactly(&file.handle().file, range);
            return check_metadata(watcher, file).and(bytes);
        }
    };
    let blocks = whole_blocks(&range, file.stat.len);
    let mut bytes = read::exactly(&file.handle().file, blocks.clone())?;
    let first = digests.blocks.partition_point(|&(number, _)| number < blocks.start / BLOCK_SIZE);
    let expected = digests.blocks[first..].iter().copied().take(bytes.len().div_ceil(BLOCK));
    if !hashes(blocks.start, &bytes).eq(expected) {
        return Err(changed(file));
    }
    bytes.truncate((range.end - blocks.start) as usize);
    bytes.drain(..(range.start - blocks.start) as usize);
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// Fails if anything may have written to the file since it was opened.
pub fn check_metadata(watcher: &Watcher, file: &OpenFile) -> io::Result<()> {
    if is_as_opened(watcher, file)? { Ok(()) } else { Err(changed(file)) }
}

fn is_as_opened(watcher: &Watcher, file: &OpenFile) -> io::Result<bool> {
    let (Proof::Metadata { accepted, times_show_writes, .. }, handle) =
        (&file.proof, file.handle())
    else {
        return Ok(true);
    };
    let accepted = || accepted.lock().unwrap_or_else(PoisonError::into_inner);
    let (then, counts_then) = *accepted();
    if *times_show_writes && read::stat(&handle.file)? == then {
        return Ok(true);
    }
    // Events after these may be of changes that the new state does not show yet, so they must count again.
    let counts_before = watcher.counts(handle.watch);
    let now = read::settled_stat(&handle.file)?;
    let counts = watcher.counts(handle.watch);
    let was_moved =
        || std::fs::symlink_metadata(&handle.path).map_or(true, |it| it.ino() != now.inode);
    let holds = (*times_show_writes || counts.possible_writes == counts_then.possible_writes)
        && is_unwritten((&then, counts_then), (&now, counts), was_moved);
    if holds {
        let EventCounts { attribute_changes, moves, .. } = counts_before;
        *accepted() = (now, EventCounts { attribute_changes, moves, ..counts_then });
    }
    Ok(holds)
}

/// Whether everything that differs between two states has another cause than a write.
fn is_unwritten(
    (then, counts_then): (&FileStat, EventCounts),
    (now, counts): (&FileStat, EventCounts),
    was_moved: impl FnOnce() -> bool,
) -> bool {
    if counts.writes != counts_then.writes || now.len != then.len {
        return false;
    } else if now == then || counts.possible_writes != counts_then.possible_writes {
        return now == then;
    }
    let events = counts.attribute_changes.wrapping_sub(counts_then.attribute_changes);
    let has_new_attributes =
        (now.links, now.mode, now.owners) != (then.links, then.mode, then.owners);
    if now.modified != then.modified {
        // A write through a mapping moves the time with no event, so `touch` must have one of its own. And
        // such a write before a chmod would leave a time between the two states.
        return events > has_new_attributes.into()
            && !(then.changed..now.changed).contains(&now.modified);
    }
    // A rewrite may restore the time, so the new ctime needs a cause. On NFS no event names one.
    events > 0 || counts.moves != counts_then.moves || has_new_attributes || was_moved()
}

/// Digests that cover these ranges of a recent file. `None` if it is not recent, if they would take too long, or on any
/// failure, all of which leaves the proof to its metadata. If it is no longer the version that was opened, it is marked.
pub fn digests(
    watcher: &Watcher,
    permit: &IoPermit<'_>,
    file: &OpenFile,
    ranges: &[Range<u64>],
) -> Option<Arc<Digests>> {
    let recent = file.recent(Moment::now())?;
    let take = |ranges: &[Range<u64>]| {
        let digests = take_digests(watcher, permit, file, recent, ranges);
        if digests.is_none() {
            check_metadata(watcher, file).ok();
        }
        digests.map(Arc::new)
    };
    match ranges.iter().map(|range| range.end - range.start).sum::<u64>() < file.stat.len / 2 {
        true => take(ranges),
        false => {
            recent.digests.get_or_init(|| take(std::slice::from_ref(&(0..file.stat.len)))).clone()
        }
    }
}

fn take_digests(
    watcher: &Watcher,
    permit: &IoPermit<'_>,
    file: &OpenFile,
    recent: &Recent,
    ranges: &[Range<u64>],
) -> Option<Digests> {
    let (began, fd) = (Moment::now(), &file.handle().file);
    let ranges: Vec<_> = ranges.iter().map(|range| whole_blocks(range, file.stat.len)).collect();
    let total: u64 = ranges.iter().map(|range| range.end - range.start).sum();
    let count = total as usize / BLOCK + ranges.len();
    let size = (count * size_of::<(u64, u64)>()) as u64;
    let _reservation = Reservation::scratch(size)?;
    let has_grown = || read::stat(fd).is_ok_and(|now| now.len > file.stat.len);

    let mut blocks = Vec::with_capacity(count);
    for range in ranges {
        for start in range.clone().step_by(STEP as usize) {
            blocks.extend(hashes(
                start,
                &read::exactly(fd, start..range.end.min(start + STEP)).ok()?,
            ));
            let spent = Moment::now() - began;
            if spent > TRIAL {
                permit.note_progress();
                let in_all = spent.mul_f64(count as f64 / blocks.len() as f64);
                let is_being_written = || read::age(&file.stat).is_zero() || has_grown();
                if in_all > MAX_PATIENCE || in_all > recent.patience && !is_being_written() {
                    return None;
                }
            }
        }
    }
    // A file that has grown must still begin and end as it did. Each block is read again when it is
    // sent, so a response that completes is what the file began with at this moment.
    let was_appended_to =
        || has_grown() && hash_of_ends(fd, file.stat.len).is_some_and(|it| Some(it) == recent.ends);
    if !is_as_opened(watcher, file).ok()? && !was_appended_to() {
        return None;
    }
    blocks.sort_unstable_by_key(|&(number, _)| number);
    blocks.dedup_by_key(|&mut (number, _)| number);
    Some(Digests { blocks, _reservation: Reservation::body(size) })
}

/// Of a whole file that is in memory.
pub fn digests_of(bytes: &[u8]) -> Digests {
    let blocks: Vec<_> = hashes(0, bytes).collect();
    Digests { _reservation: Reservation::body(size_of_val(&blocks[..]) as u64), blocks }
}

/// Of the first and the last block. Formats that grow, as WAV and SQLite do, also update a header.
pub fn hash_of_ends(file: &File, len: u64) -> Option<[u64; 2]> {
    let hash = |range| read::exactly(file, range).ok().map(|it| XxHash3_64::oneshot(&it));
    Some([hash(0..BLOCK_SIZE.min(len))?, hash(len.saturating_sub(BLOCK_SIZE)..len)?])
}

fn hashes(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    (offset / BLOCK_SIZE..).zip(bytes.chunks(BLOCK).map(XxHash3_64::oneshot))
}

fn whole_blocks(range: &Range<u64>, len: u64) -> Range<u64> {
    range.start / BLOCK_SIZE * BLOCK_SIZE..range.end.next_multiple_of(BLOCK_SIZE).min(len)
}

fn changed(file: &OpenFile) -> io::Error {
    file.stale.store(true, Ordering::Relaxed);
    io::Error::other("it was written to in place; deploy by renaming instead")
}

/// Reads a piece from its start, wherever it is, and fails if it is not all of one version.
pub struct PieceReader<'a> {
    watcher: &'a Watcher,
    permit: &'a IoPermit<'a>,
    rest: Piece,
    digests: Option<Arc<Digests>>,
}

impl<'a> PieceReader<'a> {
    pub fn new(watcher: &'a Watcher, permit: &'a IoPermit<'a>, piece: &Piece) -> Self {
        let digests = match piece {
            Piece::Disk { file, range } => {
                digests(watcher, permit, file, std::slice::from_ref(range))
            }
            Piece::Memory(_) => None,
        };
        Self { watcher, permit, rest: piece.clone(), digests }
    }
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.permit.note_progress();
        let count = self.rest.len().min(buffer.len() as u64);
        let buffer = &mut buffer[..count as usize];
        match &self.rest {
            Piece::Memory(memory) => buffer.copy_from_slice(&memory.bytes[..buffer.len()]),
            Piece::Disk { file, range } => {
                let range = range.start..range.start + count;
                buffer.copy_from_slice(&read(self.watcher, file, self.digests.as_deref(), range)?);
            }
        }
        self.rest.advance(count);
        Ok(buffer.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_has_another_cause_passes() {
        let then =
            FileStat { len: 9, modified: 100, changed: 100, links: 1, ..FileStat::default() };
        let passes = |now: FileStat, [writes, attribute_changes, possible_writes]: [u32; 3]| {
            let counts = EventCounts { writes, attribute_changes, possible_writes, moves: 0 };
            is_unwritten((&then, EventCounts::default()), (&now, counts), || false)
        };
        let later = FileStat { changed: 300, ..then };
        let touched = FileStat { modified: 300, ..later };
        assert!(passes(then, [0, 0, 1]), "opened for writing, and closed");
        assert!(passes(later, [0, 1, 0]), "chmod");
        assert!(passes(touched, [0, 1, 0]), "touch");
        assert!(passes(FileStat { modified: 5, ..later }, [0, 1, 0]), "touch with a date");
        assert!(passes(FileStat { links: 0, ..later }, [0, 0, 0]), "deleted on NFS");
        assert!(!passes(then, [1, 0, 0]), "a write in the same tick");
        assert!(!passes(later, [1, 1, 0]), "a write, and the time restored");
        assert!(!passes(later, [0, 0, 0]), "the same on NFS");
        assert!(!passes(touched, [0, 0, 0]), "a write through a mapping");
        assert!(!passes(FileStat { modified: 200, ..later }, [0, 1, 0]), "that, and a chmod");
        assert!(!passes(FileStat { mode: 1, ..touched }, [0, 1, 0]), "a chmod, and then that");
        assert!(passes(FileStat { mode: 1, ..touched }, [0, 2, 0]), "chmod and touch");
        assert!(!passes(touched, [0, 1, 1]), "that, a close and a touch");
        assert!(!passes(FileStat { len: 10, ..touched }, [0, 1, 0]), "longer");
    }
}
