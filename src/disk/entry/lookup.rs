//! Answers a query about a path in one trip: tries its candidates in order and builds the entry.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::assemble::assemble;
use super::load::Loaded;
use super::search::{Lookup, Purpose, Search};
use super::storage::Storage;
use super::{list, rules};
use crate::cache::changes::{Dependencies, Slot};
use crate::cache::entry::{Absence, Answer, Entry, Found, Resolution};
use crate::cache::freshness;
use crate::cache::key::Kind;
use crate::cache::representation::Version;
use crate::cache::revision::Revision;
use crate::clock::Moment;
use crate::disk::error::{Stop, keeps_changing, lacks_descriptor};
use crate::disk::resolve::{Directory, Resolver};
use crate::disk::sched::{Deferred, IoPermit};
use crate::http::StatusCode;
use crate::observe::events::{self, Escaped, Topic};

/// How often to start again because a deploy came between the steps, before giving up.
const ATTEMPTS: usize = 256;

pub fn run(lookup: &Lookup, storage: &Storage, permit: &IoPermit<'_>) -> Result<Answer, Deferred> {
    let (path, now) = (lookup.query.key.borrowed().subject(), Moment::lately());
    let mut max_directory_age = freshness::max_directory_age(lookup.previous.as_deref(), now);
    let mut last_unwatched_way = None;
    for _ in 0..ATTEMPTS {
        let search = Search::new(lookup, storage, permit, now, max_directory_age);
        let mut attempt = Attempt { search, directory: None, decisive_slots: None };
        let found = match attempt.find() {
            Ok(found) => Ok(found),
            Err(Stop::Absent(absence)) => {
                Ok(Found::Nothing(absence, attempt.search.resolver.reached))
            }
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Deferred(deferred)) => return Err(deferred),
        };
        // A walk that raced a deploy can miss a file that both releases have.
        let resolver = &attempt.search.resolver;
        let Dependencies { epoch, slots, .. } = &resolver.dependencies;
        let is_file = matches!(found, Ok(Found::File(_)));
        if let Some(count) = if is_file { attempt.decisive_slots } else { Some(slots.len()) } {
            storage.watcher.catch_up();
            if !storage.watcher.changes.is_unchanged_since(*epoch, &slots[..count]) {
                continue;
            } else if resolver.has_unwatched_link {
                // With no event to tell, a new walk must lead to the same place.
                let way = attempt.directory.as_ref().map(|it| it.real.clone());
                max_directory_age = Duration::ZERO;
                if last_unwatched_way.replace(way.clone()) != Some(way) {
                    continue;
                }
            }
        }
        if lookup.query.site.config.rules_files {
            // The loop must know of any deploy that this look-up has seen, to tell whether its rules still hold.
            storage.watcher.catch_up();
        }
        return Ok(found
            .map(|found| attempt.into_entry(found))
            .map_err(|error| report(storage, path, &error)));
    }
    Ok(Err(report(storage, path, &keeps_changing())))
}

pub(super) fn report(storage: &Storage, path: &[u8], error: &io::Error) -> StatusCode {
    events::warn_sparingly(Topic::Storage, format_args!("cannot read {}: {error}", Escaped(path)));
    storage.descriptor_shortages.fetch_add(lacks_descriptor(error).into(), Ordering::Relaxed);
    let will_pass = matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory)
        || lacks_descriptor(error);
    if will_pass { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR }
}

struct Attempt<'a> {
    search: Search<'a>,
    /// Once it has been reached.
    directory: Option<Arc<Directory>>,
    /// If the answer would be another had some name been there: how many of the dependencies lead up to that name.
    decisive_slots: Option<usize>,
}

impl Attempt<'_> {
    fn find(&mut self) -> Result<Found, Stop> {
        let (key, mount) = (self.search.key(), self.search.resolver.mount());
        let path = key.subject();
        let (parent, name) =
            path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
        if key.kind() == Kind::Rules {
            return rules::compile(&mut self.search).map(Found::Site);
        } else if parent.len() <= mount.prefix.len() {
            return Ok(Found::SlashMissing);
        }
        let directory = self.search.resolver.directory(parent);
        let directory = directory.inspect_err(|stop| self.search.report(parent, Err(stop)))?;
        self.directory = Some(Arc::clone(&directory));

        if name.is_empty() && self.search.storage.secrets.enclose(&directory.real) {
            return Err(Stop::Absent(Absence::Secret));
        } else if let Kind::Listing(view) = key.kind() {
            self.rely_on_absence();
            let page = list::page(&mut self.search, &directory, path, view)?;
            let version = Version::in_memory(page, Revision::default());
            let page = Loaded::of(version, self.search.resolver.permit.file_system());
            return assemble(&mut self.search, page.expect("memory is always open"), path, None)
                .map(Found::File);
        }
        if name.is_empty() {
            self.search.resolver.guard_directory(&directory);
            for index in &mount.index {
                match self.try_file(&directory, &[parent, index.as_bytes()].concat()) {
                    Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)) => {}
                    outcome => return outcome,
                }
            }
            return Ok(Found::Directory);
        }
        match self.try_file(&directory, path) {
            first @ (Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)))
                if self.search.resolver.site.config.clean_urls =>
            {
                let realms = self.search.resolver.realms;
                match self.try_file(&directory, &[path, b".html"].concat()) {
                    // The redirect to a directory is not guarded as the page would have been.
                    Err(Stop::Absent(Absence::NoSuchFile)) if first.is_ok() => {
                        self.search.resolver.realms = realms;
                        first
                    }
                    Ok(Found::SlashMissing) | Err(Stop::Absent(Absence::NoSuchFile)) => first,
                    outcome => outcome,
                }
            }
            outcome => outcome,
        }
    }

    fn try_file(&mut self, directory: &Directory, path: &[u8]) -> Result<Found, Stop> {
        let known = self.search.previous().map(|file| &*file.plain);
        match self.search.load(directory, path, known).inspect_err(|_| self.rely_on_absence())? {
            Some(plain) => {
                assemble(&mut self.search, plain, path, Some(directory)).map(Found::File)
            }
            None => Ok(Found::SlashMissing),
        }
    }

    fn rely_on_absence(&mut self) {
        self.decisive_slots = Some(self.search.resolver.dependencies.slots.len());
    }

    fn into_entry(self, found: Found) -> Resolution {
        let Search {
            lookup, resolver: Resolver { realms, mut dependencies, .. }, open_files, ..
        } = self.search;
        if let Kind::Listing(_) = lookup.query.key.borrowed().kind() {
            // Only now, since a directory that never stops changing must still be listed.
            dependencies.slots.extend(self.directory.and_then(|it| it.watch).map(Slot::of_any));
        }
        if dependencies.slots.spilled() {
            dependencies.slots.sort_unstable();
            dependencies.slots.dedup();
            dependencies.slots.shrink_to_fit();
        }
        let is_check = lookup.purpose == Purpose::Check;
        let renewals =
            lookup.previous.as_ref().map_or(0, |it| it.renewals.saturating_add(is_check.into()));
        Resolution::Entry(Entry::new(found, realms, dependencies, renewals), open_files)
    }
}
