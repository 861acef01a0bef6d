//! Answers a query about a path in one trip: tries its candidates in order and builds the entry.

use std::io;
use std::sync::{Arc, mpsc};

use super::assemble::Previous;
use super::directories::Directory;
use super::scheduler::{Deferred, IoPermit};
use super::load::{Loaded, Sighted};
use super::resolve::{Resolver, child};
use super::{Stop, Storage, list};
use crate::http::StatusCode;
use crate::http::encoding::Encoding;
use crate::observe::events::{self, Escaped, Topic};
use crate::site::Query;
use crate::site::content::{OpenFile, FileStat, memory_is_tight};
use crate::site::entry::{Absence, Answer, Entry, Resolution, Found, Origin};
use crate::site::head::Tagged;
use crate::site::key::{KeyRef, Kind};

pub struct Lookup {
    pub query: Query,
    /// The cached entry that this one will replace. What still holds of it is reused.
    pub previous: Option<Arc<Entry>>,
    /// Whether this is the timed check of an entry that is in use.
    pub is_check: bool,
    pub cache_size: u64,
    /// Is told of each file that is tried, for `explain`.
    pub trace: Option<mpsc::Sender<String>>,
}

impl Lookup {
    pub(super) fn run(&self, storage: &Arc<Storage>, permit: &IoPermit<'_>) -> Result<Answer, Deferred> {
        let key = self.query.key.borrowed();
        let resolver = Resolver::new(storage, permit, self);
        let previous = self.previous.as_deref().and_then(|entry| match &entry.found {
            // After an event, equal times prove nothing: two writes can fall in one clock tick.
            Found::File(file) => Some(Previous {
                file,
                stamps_hold: storage.watcher.changes.is_unchanged(&entry.dependencies),
            }),
            _ => None,
        });
        let mut search = Search { lookup: self, key, resolver, previous, open_files: Vec::new() };
        let found = match search.find() {
            Ok(found) => found,
            Err(Stop::Absent(absence)) => Found::Nothing(absence),
            Err(Stop::Failed(error)) => return Ok(Err(report_failure(key.subject(), &error))),
            Err(Stop::Deferred(deferred)) => return Err(deferred),
        };
        let Resolver { realms, dependencies, .. } = search.resolver;
        let renewals = self
            .previous
            .as_ref()
            .map_or(0, |entry| entry.renewals.saturating_add(self.is_check.into()));

        Ok(Ok(Resolution::Entry(Entry::new(found, realms, dependencies, renewals), search.open_files)))
    }
}

fn report_failure(path: &[u8], error: &io::Error) -> StatusCode {
    events::warn_sparingly(Topic::Storage, format_args!("cannot read {}: {error}", Escaped(path)));
    let will_pass = error.kind() == io::ErrorKind::WouldBlock
        || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
    if will_pass { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR }
}

pub(super) struct Search<'a> {
    pub lookup: &'a Lookup,
    pub key: KeyRef<'a>,
    pub resolver: Resolver<'a>,
    pub previous: Option<Previous<'a>>,
    pub open_files: Vec<Arc<OpenFile>>,
}

impl Search<'_> {
    fn find(&mut self) -> Result<Found, Stop> {
        let path = self.key.subject();
        let (parent, name) =
            path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
        if parent.len() <= self.resolver.mount.prefix.len() {
            return Ok(Found::SlashMissing);
        }
        let directory =
            self.resolver.directory(parent).inspect_err(|stop| self.report(parent, Err(stop)))?;

        if let Kind::Listing(view) = self.key.kind() {
            if memory_is_tight(self.lookup.cache_size) && !self.lookup.is_check {
                return Err(io::Error::new(
                    io::ErrorKind::WouldBlock,
                    "slow clients hold the memory for its listing",
                )
                .into());
            }
            let page = view.render(path, list::items(&mut self.resolver, &directory, path)?);
            let stamp = FileStat { len: page.len() as u64, ..FileStat::default() };
            return self.assemble(Loaded::in_memory(Tagged::in_memory(page, stamp)), path, None);
        }
        if name.is_empty() {
            self.resolver.guard(&directory, &directory.real);
            for index in &self.resolver.mount.index {
                match self.try_file(&directory, &[parent, index.as_bytes()].concat()) {
                    Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)) => {}
                    outcome => return outcome,
                }
            }
            return Ok(Found::Directory);
        }
        match self.try_file(&directory, path) {
            first @ (Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)))
                if self.resolver.site.config.clean_urls && self.key.kind() == Kind::Page =>
            {
                match self.try_file(&directory, &[path, b".html"].concat()) {
                    Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)) => first,
                    outcome => outcome,
                }
            }
            outcome => outcome,
        }
    }

    fn try_file(&mut self, directory: &Directory, path: &[u8]) -> Result<Found, Stop> {
        match self.load(directory, path, None)? {
            Some(plain) => self.assemble(plain, path, Some(directory)),
            None => Ok(Found::SlashMissing),
        }
    }

    /// Loads the last name of a URL path, as the plain file or as a sibling. `None` if it is a directory.
    pub fn load(
        &mut self,
        directory: &Directory,
        path: &[u8],
        as_: Option<Encoding>,
    ) -> Result<Option<Loaded>, Stop> {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let known = self.previous.filter(|it| it.stamps_hold).and_then(|it| match as_ {
            None => Some(&*it.file.plain),
            Some(encoding) => {
                it.file.encoded(encoding).map(|it| &**it).filter(|it| it.origin == Origin::Stored)
            }
        });
        let sighted = self.resolver.open(directory, name).and_then(|opened| {
            let may_read_first = known.is_none() && self.resolver.permit.is_on_plain_storage();
            let small_len = may_read_first.then_some(&directory.small_file_len);
            opened.map_or(Ok(None), |opened| Sighted::new(opened, small_len))
        });
        self.report(path, sighted.as_ref().map(|it| it.as_ref().map(|it| &*it.opened.real)));
        let Some(sighted) = sighted? else { return Ok(None) };
        Ok(Some(Loaded::from_file(
            self.resolver.storage,
            sighted,
            known,
            self.resolver.site.config.etag,
            memory_is_tight(self.lookup.cache_size),
        )?))
    }

    /// Tells the operator of a refused link, and `explain` of everything.
    fn report(&self, path: &[u8], outcome: Result<Option<&std::path::Path>, &Stop>) {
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
            let mount = self.resolver.mount;
            let on_disk = child(&mount.root, &path[mount.prefix.len() + 1..]);
            trace.send(format!("{}: {}", Escaped::path(&on_disk), outcome())).ok();
        }
    }
}
