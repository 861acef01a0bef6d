//! What a worker can be asked to do, and what comes back.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;

use super::entry::{self, Archive, Chunk, Lookup, Purpose, Roots, Storage};
use super::sched::{Class, Deferred, IoPermit, Waiting};
use super::{proof, transfer};
use crate::cache::entry::{Answer, Entry, Resolution};
use crate::cache::extent::{Extent, ExtentId};
use crate::cache::key::Kind;
use crate::cache::open_file::{Digests, Handle, OpenFile};
use crate::clock::Moment;
use crate::pool::Promise;
use crate::site::auth;

/// Hashing more than this may take a tenth of a second.
const LONG_DIGEST: u64 = 256 << 20;

pub enum Job {
    /// Answers a query, about a path or a password.
    Lookup(Lookup),
    /// Hashes the ranges of a recent file that a response is about to send.
    Digest(Arc<OpenFile>, Vec<Range<u64>>),
    Send(transfer::Send),
    Read(transfer::Read),
    /// Makes about this many more bytes of an archive. Only one task at a time has it.
    Archive(Arc<Mutex<Archive>>, usize),
    /// Reads it for the cache.
    Extent(Extent),
    Close(Option<Handle>),
    CheckRoots(Arc<Roots>),
    /// Lets go of old directories. The worker then looks for deferred tasks, as after any job.
    Sweep,
}

pub enum Output {
    Answer(Answer),
    /// `None` leaves the proof to the file's metadata.
    Digests(Option<Arc<Digests>>),
    Sent(transfer::Sent),
    Read(Vec<Bytes>),
    Chunk(Chunk),
    Extent(ExtentId, Arc<Entry>),
    /// The job failed, or has nothing to report.
    Nothing,
}

impl Job {
    pub(super) fn class(&self) -> Class {
        match self {
            Self::Lookup(lookup) => match (lookup.query.key.borrowed().kind(), lookup.purpose) {
                (Kind::Password(_), _) => Class::Password,
                (_, Purpose::Background(_)) => Class::Background,
                (Kind::Listing(_), _) => Class::Listing,
                (_, Purpose::Check) => Class::Revalidation,
                (_, Purpose::Request) => Class::Lookup,
            },
            Self::Digest(_, ranges)
                if ranges.iter().map(|it| it.end - it.start).sum::<u64>() > LONG_DIGEST =>
            {
                Class::LongDigest
            }
            Self::Digest(..) | Self::Send(_) | Self::Read(_) | Self::Extent(_) => Class::Transfer,
            Self::Archive(..) => Class::Listing,
            Self::Close(_) | Self::CheckRoots(_) | Self::Sweep => Class::Revalidation,
        }
    }

    /// A job that is deferred is later run again from its start.
    pub(super) fn run(
        &mut self,
        storage: &Storage,
        permit: &IoPermit<'_>,
    ) -> Result<Output, Deferred> {
        let watcher = &storage.watcher;
        Ok(match self {
            Self::Lookup(lookup) => Output::Answer(match lookup.query.key.borrowed().kind() {
                Kind::Password(realm) => {
                    permit.enter_compute()?;
                    let realm = &lookup.query.site.config.realms[usize::from(realm)];
                    let credentials = lookup.query.key.borrowed().subject();
                    Ok(Resolution::PasswordIsRight(
                        realm.login.as_ref().is_some_and(|it| auth::verify(it, credentials)),
                    ))
                }
                _ => entry::run(lookup, storage, permit)?,
            }),
            Self::Digest(file, ranges) => {
                permit.enter(&file.handle().path)?;
                Output::Digests(proof::digests(watcher, permit, file, ranges))
            }
            Self::Send(send) => {
                permit.enter(&send.file.handle().path)?;
                send.run(watcher).map_or(Output::Nothing, Output::Sent)
            }
            Self::Read(read) => {
                permit.enter(&read.file.handle().path)?;
                read.run(watcher).map_or(Output::Nothing, Output::Read)
            }
            Self::Archive(archive, limit) => {
                let mut archive = archive.lock().expect("a panic ends its response");
                archive.next_chunk(*limit, storage, permit)?.map_or(Output::Nothing, Output::Chunk)
            }
            Self::Extent(extent) => {
                permit.enter(&extent.file.handle().path)?;
                let id = ExtentId::new(&extent.file, extent.number);
                entry::extent::read(extent, storage)
                    .map_or(Output::Nothing, |it| Output::Extent(id, it))
            }
            Self::CheckRoots(roots) => roots.check(storage, permit).map(|()| Output::Nothing)?,
            Self::Close(handle) => {
                handle.as_ref().map(|it| permit.enter(&it.path)).transpose()?;
                handle
                    .take()
                    .and_then(|it| it.watch)
                    .into_iter()
                    .for_each(|watch| watcher.unwatch_file(watch));
                Output::Nothing
            }
            Self::Sweep => {
                storage.directories.forget_old(Moment::now());
                Output::Nothing
            }
        })
    }
}

pub struct Task {
    pub(super) job: Job,
    promise: Option<Promise<Output>>,
    /// When it was posted, if it is one of the few that are timed.
    pub(super) posted: Option<Instant>,
}

impl Task {
    pub fn new(job: Job, promise: Option<Promise<Output>>) -> Self {
        Self { job, promise, posted: None }
    }

    /// Has it count towards the pool's statistics. The pool cannot time it by itself, since a deferred task runs
    /// inside another.
    pub fn timed(self) -> Self {
        Self { posted: Some(Instant::now()), ..self }
    }

    pub(super) fn complete(self, output: Output) {
        // First, so that the loop is left with the last reference to a socket and closes it at once.
        drop(self.job);
        if let Some(promise) = self.promise {
            promise.complete(output);
        }
    }
}

impl Waiting for Task {
    fn is_abandoned(&self) -> bool {
        self.promise.as_ref().is_some_and(Promise::is_cancelled)
    }
}
