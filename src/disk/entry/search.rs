//! One attempt at a look-up: what it was asked, and what it has opened so far.

use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::load::{Loaded, Loader};
use super::storage::Storage;
use crate::cache::content::Piece;
use crate::cache::entry::{Absence, Entry, File};
use crate::cache::key::{KeyRef, Kind};
use crate::cache::open_file::OpenFile;
use crate::cache::representation::{Effort, Origin, Representation, Version};
use crate::clock::Moment;
use crate::disk::compress::budget::Payer;
use crate::disk::error::Stop;
use crate::disk::proof::PieceReader;
use crate::disk::resolve::{Directory, Resolver, child};
use crate::disk::sched::IoPermit;
use crate::http::encoding::Encoding;
use crate::http::media;
use crate::observe::events::{self, Escaped, Topic};
use crate::site::{Query, head};

/// A file on local storage up to this size is compressed, or compared with its sibling, while the request waits.
/// That takes less time than sending it plain would.
const MAX_QUICK: u64 = 8 << 20;

pub struct Lookup {
    pub query: Query,
    pub purpose: Purpose,
    /// The cached entry that this one will replace. What still holds of it is reused.
    pub previous: Option<Arc<Entry>>,
    /// Whose share of the CPU any compression comes from.
    pub client: Option<IpAddr>,
    pub cache_size: u64,
    /// Is told of each file that is tried, for `explain`.
    pub trace: Option<mpsc::Sender<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Request,
    /// The timed check of an entry that is in use. It must end soon, since that entry is served while it runs.
    Check,
    /// Does what is too slow for a request to wait for.
    Background(Effort),
}

pub(super) struct Search<'a> {
    pub lookup: &'a Lookup,
    pub storage: &'a Storage,
    pub resolver: Resolver<'a>,
    pub now: Moment,
    pub open_files: Vec<Arc<OpenFile>>,
}

impl Lookup {
    /// One that owes nothing to the cache.
    pub fn new(query: Query, purpose: Purpose) -> Self {
        Self { query, purpose, previous: None, client: None, cache_size: 0, trace: None }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        lookup: &'a Lookup,
        storage: &'a Storage,
        permit: &'a IoPermit<'a>,
        now: Moment,
        max_directory_age: Duration,
    ) -> Self {
        let shared = (&storage.watcher, &storage.directories);
        let place = (&*lookup.query.site, lookup.query.key.borrowed().subject());
        let resolver = Resolver::new(shared, permit, place, now, max_directory_age);
        Self { lookup, storage, resolver, now, open_files: Vec::new() }
    }

    pub fn key(&self) -> KeyRef<'a> {
        self.lookup.query.key.borrowed()
    }

    /// The file of the entry that is being replaced.
    pub fn previous(&self) -> Option<&'a File> {
        self.lookup.previous.as_deref()?.found.file()
    }

    pub fn previous_sibling(&self, encoding: Encoding) -> Option<&'a Representation> {
        self.previous()?.encoded(encoding).map(|it| &**it).filter(|it| it.origin == Origin::Stored)
    }

    pub fn is_same(&self, earlier: &Representation, version: &Version) -> bool {
        version.is_same_as(earlier.etag, &earlier.revision, &self.storage.watcher.changes, self.now)
    }

    /// Whether there is time to read all of this file.
    pub fn has_time_for(&self, loaded: &Loaded) -> bool {
        matches!(self.lookup.purpose, Purpose::Background(_))
            || matches!(loaded.content, Piece::Memory(_))
            || loaded.file_system.is_local() && loaded.content.len() <= MAX_QUICK
    }

    pub fn payer<'p>(&self, path: &'p [u8]) -> Payer<'p> {
        Payer { path, client: self.lookup.client }
    }

    pub fn reader(&self, loaded: &Loaded) -> PieceReader<'a> {
        PieceReader::new(&self.storage.watcher, self.resolver.permit, &loaded.content)
    }

    /// Loads the last name of a URL path. `None` if it is a directory.
    pub fn load(
        &mut self,
        directory: &Directory,
        path: &[u8],
        known: Option<&Representation>,
    ) -> Result<Option<Loaded>, Stop> {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let (permit, config) = (self.resolver.permit, &self.resolver.site.config);
        let opened = self.resolver.open(directory, name).and_then(|opened| match opened {
            Some(it)
                if self.storage.secrets.include(&it.stat, name, &it.real, permit.file_system()) =>
            {
                Err(Stop::Absent(Absence::Secret))
            }
            // A rule's own target, or the shell, may lie where clients cannot ask.
            Some(it)
                if self.key().kind() == Kind::Page
                    && self.resolver.is_refused(directory, name, &it.real) =>
            {
                Err(Stop::ABSENT)
            }
            opened => Ok(opened),
        });
        self.report(path, opened.as_ref().map(|it| it.as_ref().map(|it| &*it.real)));
        let Some(opened) = opened? else { return Ok(None) };
        let epoch = self.resolver.dependencies.epoch;
        let loader =
            Loader { storage: self.storage, permit, epoch, now: self.now, etag_mode: config.etag };
        let is_log = || media::is_line_oriented(head::media_type(config, name));
        Ok(Some(loader.load(opened, known, is_log)?))
    }

    pub fn keep_open(&mut self, content: Piece) {
        if let Piece::Disk { file, .. } = content {
            self.open_files.push(file);
        }
    }

    /// Tells the operator of a refused link, and `explain` of everything.
    pub fn report(&self, path: &[u8], outcome: Result<Option<&Path>, &Stop>) {
        if let Err(Stop::Absent(absence @ (Absence::LinkLeavesRoot | Absence::LinksDenied))) =
            outcome
        {
            events::warn_sparingly(
                Topic::Links,
                format_args!("refused {}: {}", Escaped(path), absence.reason()),
            );
        }
        self.trace(path, || match outcome {
            Ok(Some(real)) => format!("found {}", Escaped::path(real)),
            Ok(None) => "it is a directory".to_owned(),
            Err(Stop::Absent(absence)) => absence.reason().to_owned(),
            Err(Stop::Failed(error)) => error.to_string(),
            Err(Stop::Deferred(_)) => "its storage is busy".to_owned(),
        });
    }

    pub fn trace(&self, path: &[u8], outcome: impl FnOnce() -> String) {
        if let Some(trace) = &self.lookup.trace {
            let mount = self.resolver.mount();
            let on_disk = child(&mount.root, &path[mount.prefix.len() + 1..]);
            trace.send(format!("{}: {}", Escaped::path(&on_disk), outcome())).ok();
        }
    }
}
