//! Makes a zip of a directory, one bounded chunk a task.
//!
//! It finds each name as a listing does and opens it as a request does, so it holds nothing that its client could not
//! fetch. Each file is one whole version, or the archive is cut. Beside one chunk, it keeps only names: those still to
//! come in the directories that it is in, and those of the central directory.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flate2::Crc;

use super::list;
use super::lookup::report;
use super::search::{Lookup, Purpose, Search};
use super::storage::Storage;
use super::zip::{self, Member};
use crate::cache::body::Folder;
use crate::cache::content::{Memory, Piece};
use crate::cache::freshness::MAX_DIRECTORY_AGE;
use crate::cache::key::{KeyRef, Kind};
use crate::cache::open_file::{BLOCK, Digests};
use crate::clock::Moment;
use crate::disk::error::{Stop, out_of_memory};
use crate::disk::proof;
use crate::disk::sched::{Deferred, IoPermit};
use crate::http::target::CleanPath;
use crate::memory::{self, Reservation};
use crate::site::Query;
use crate::site::listing::{Item, compare_names};

/// A task ends after this long, so that slow storage sends a little at a time and does not time out.
const SLICE: Duration = Duration::from_millis(20);

pub struct Archive {
    folder: Folder,
    /// The directories that it is in, outermost first. `None` until it has entered the folder.
    levels: Option<Vec<Level>>,
    current: Option<Current>,
    /// Made, and not yet handed out. A task that is deferred leaves it for its next run.
    out: Vec<u8>,
    handed_out: u64,
    /// The central directory's headers, and then the end records.
    central: VecDeque<Vec<u8>>,
    has_end: bool,
    reservation: Reservation,
}

struct Level {
    /// Its URL path, with the last slash.
    path: Vec<u8>,
    real: PathBuf,
    /// Last first.
    items: Vec<Item>,
    _reservation: Reservation,
}

/// A file that takes more than one chunk.
struct Current {
    member: Member,
    rest: Piece,
    digests: Option<Arc<Digests>>,
    crc: Crc,
}

pub struct Chunk {
    pub bytes: Memory,
    pub is_last: bool,
}

impl Archive {
    pub fn new(folder: Folder) -> Self {
        let (levels, current, out, handed_out, central, has_end) = Default::default();
        let reservation = Reservation::for_archive();
        Self { folder, levels, current, out, handed_out, central, has_end, reservation }
    }

    /// About `limit` more bytes, or perhaps none. `None` if the archive must be cut.
    pub fn next_chunk(
        &mut self,
        limit: usize,
        storage: &Storage,
        permit: &IoPermit<'_>,
    ) -> Result<Option<Chunk>, Deferred> {
        let (limit, until) =
            (if memory::is_tight() { BLOCK } else { limit }, Moment::now() + SLICE);
        self.out.reserve(limit + BLOCK);
        let mut is_last = false;
        while !is_last && self.out.len() < limit && Moment::now() < until {
            match self.step(limit - self.out.len(), storage, permit) {
                Ok(()) => is_last = self.has_end && self.central.is_empty(),
                Err(Stop::Deferred(deferred)) => return Err(deferred),
                Err(Stop::Absent(_)) => return Ok(None),
                Err(Stop::Failed(error)) => {
                    report(storage, self.folder.path.as_bytes(), &error);
                    return Ok(None);
                }
            }
        }
        let mut bytes = std::mem::take(&mut self.out);
        bytes.shrink_to_fit();
        self.handed_out += bytes.len() as u64;
        Ok(Some(Chunk { bytes: Memory::counted(bytes), is_last }))
    }

    /// Changes nothing if it is deferred.
    fn step(&mut self, room: usize, storage: &Storage, permit: &IoPermit<'_>) -> Result<(), Stop> {
        if self.current.is_some() {
            return self.copy(room, storage, permit);
        }
        let Some(levels) = &mut self.levels else {
            let top = self.enter(self.folder.path.as_bytes(), storage, permit)?;
            self.levels = Some(vec![top]);
            return Ok(());
        };
        let Some(Level { path, items, .. }) = levels.last() else {
            self.drain_central();
            return Ok(());
        };
        let Some(item) = items.last() else {
            levels.pop();
            return Ok(());
        };
        let (is_directory, modified) = (item.is_directory(), item.modified);
        let path = [&path[..], &item.name, if is_directory { b"/" } else { b"" }].concat();
        let inner = match is_directory {
            _ if self.folder.site.config.redirects.shadows(&path) => Err(Stop::ABSENT),
            true => self.add_directory(&path, modified, storage, permit).map(Some),
            false => self.add_file(&path, room, storage, permit).map(|()| None),
        };
        let inner = match inner {
            // It has gone since it was listed, or is not for this client.
            Err(Stop::Absent(_)) => None,
            inner => inner?,
        };
        let levels = self.levels.get_or_insert_default();
        levels.last_mut().and_then(|level| level.items.pop());
        levels.extend(inner);
        Ok(())
    }

    fn add_directory(
        &mut self,
        path: &[u8],
        modified: u64,
        storage: &Storage,
        permit: &IoPermit<'_>,
    ) -> Result<Level, Stop> {
        let level = self.enter(path, storage, permit)?;
        let member = self.member(path, modified);
        member.write_local_header(&mut self.out);
        self.record(&member)?;
        Ok(level)
    }

    fn enter(&self, path: &[u8], storage: &Storage, permit: &IoPermit<'_>) -> Result<Level, Stop> {
        self.search(path, storage, permit, |search| {
            let directory = search.resolver.directory(path)?;
            search.resolver.guard_directory(&directory);
            let is_ancestor =
                self.levels.iter().flatten().any(|it| it.real.starts_with(&directory.real));
            if is_ancestor || !search.resolver.mount().listing || !self.admits(search) {
                return Err(Stop::ABSENT);
            }
            let (mut items, _) = list::items(search, &directory, path, |_| 0)?;
            items.sort_unstable_by(|a, b| compare_names(&b.name, &a.name));
            let names = items.iter().filter(|it| it.name.spilled()).map(|it| it.name.len());
            let mut _reservation = Reservation::for_archive();
            if !_reservation
                .grow_archive(items.capacity() * size_of::<Item>() + names.sum::<usize>())
            {
                return Err(out_of_memory().into());
            }
            Ok(Level { path: path.to_vec(), real: directory.real.clone(), items, _reservation })
        })
    }

    fn add_file(
        &mut self,
        path: &[u8],
        room: usize,
        storage: &Storage,
        permit: &IoPermit<'_>,
    ) -> Result<(), Stop> {
        let loaded = self.search(path, storage, permit, |search| {
            let parent = &path[..memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)];
            let directory = search.resolver.directory(parent)?;
            let loaded = search.load(&directory, path, None)?;
            loaded.filter(|_| self.admits(search)).ok_or(Stop::ABSENT)
        })?;
        let (stat, rest, mut crc) = (loaded.version.revision.stat, loaded.content, Crc::new());
        let mut member = self.member(path, list::seconds(stat.modified));
        (member.len, member.is_executable) = (rest.len(), stat.mode & 0o100 != 0);
        let digests = match &rest {
            Piece::Memory(memory) if memory.bytes.len() <= room + BLOCK => {
                crc.update(&memory.bytes);
                member.crc = crc.sum();
                member.write_local_header(&mut self.out);
                self.out.extend_from_slice(&memory.bytes);
                return self.record(&member);
            }
            Piece::Memory(_) => None,
            Piece::Disk { file, range } => {
                proof::digests(&storage.watcher, permit, file, std::slice::from_ref(range))
            }
        };
        member.has_descriptor = true;
        member.write_local_header(&mut self.out);
        self.current = Some(Current { member, rest, digests, crc });
        Ok(())
    }

    fn copy(&mut self, room: usize, storage: &Storage, permit: &IoPermit<'_>) -> Result<(), Stop> {
        let Some(Current { rest, digests, crc, .. }) = &mut self.current else { return Ok(()) };
        let (count, start) = (rest.len().min(room.next_multiple_of(BLOCK) as u64), self.out.len());
        match &rest {
            Piece::Memory(memory) => self.out.extend_from_slice(&memory.bytes[..count as usize]),
            Piece::Disk { file, range } => {
                permit.enter(&file.handle().path)?;
                let range = range.start..range.start + count;
                self.out.extend(proof::read(&storage.watcher, file, digests.as_deref(), range)?);
            }
        }
        crc.update(&self.out[start..]);
        rest.advance(count);
        if let Some(Current { mut member, crc, .. }) = self.current.take_if(|it| it.rest.len() == 0)
        {
            member.crc = crc.sum();
            member.write_descriptor(&mut self.out);
            self.record(&member)?;
        }
        Ok(())
    }

    fn record(&mut self, member: &Member) -> Result<(), Stop> {
        let mut header = Vec::new();
        member.write_central_header(&mut header);
        header.shrink_to_fit();
        // With its place in the queue, which grows by doubling, and the allocator's own header.
        if !self.reservation.grow_archive(header.len() + 64) {
            return Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                "it has too many files for an archive",
            )
            .into());
        }
        self.central.push_back(header);
        Ok(())
    }

    fn drain_central(&mut self) {
        if !std::mem::replace(&mut self.has_end, true) {
            let (start, mut end) = (self.position(), Vec::new());
            let len = self.central.iter().map(Vec::len).sum::<usize>() as u64;
            zip::write_end(&mut end, self.central.len() as u64, start, start + len);
            self.central.push_back(end);
        }
        self.out.extend(self.central.pop_front().unwrap_or_default());
    }

    fn position(&self) -> u64 {
        self.handed_out + self.out.len() as u64
    }

    /// An empty one, to be written next.
    fn member(&self, path: &[u8], modified: u64) -> Member {
        // On Windows a backslash would be a separator, and could lead out of the directory.
        let name = path[self.folder.path.as_bytes().len()..].iter();
        let name = name.map(|&byte| if byte == b'\\' { b'_' } else { byte }).collect();
        let (len, is_executable, has_descriptor, crc) = Default::default();
        Member { name, len, modified, is_executable, offset: self.position(), has_descriptor, crc }
    }

    fn admits(&self, search: &Search<'_>) -> bool {
        self.folder.realms.includes(search.resolver.realms)
    }

    fn search<T>(
        &self,
        path: &[u8],
        storage: &Storage,
        permit: &IoPermit<'_>,
        run: impl FnOnce(&mut Search<'_>) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let (site, path) =
            (Arc::clone(&self.folder.site), CleanPath::of_decoded(path).ok_or(Stop::ABSENT)?);
        let key = KeyRef::path(site.id(), Kind::Page, &path).to_key();
        let lookup =
            Lookup::new(Query { site, key, accepted: Default::default() }, Purpose::Request);
        run(&mut Search::new(&lookup, storage, permit, Moment::lately(), MAX_DIRECTORY_AGE))
    }
}
