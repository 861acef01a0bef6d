//! Everything that can block. It runs on workers only: each call on storage needs a [`IoPermit`], and only a pool thread
//! can get one.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this is where file calls belong"
)]

mod assemble;
mod budget;
mod compress;
mod directories;
mod scheduler;
mod lanes;
mod list;
mod load;
mod lookup;
mod mounts;
mod resolve;
mod roster;
mod siblings;
mod memfds;
pub mod transfer;
mod twins;
mod watch;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use compress::Recompress;
pub use scheduler::WorkerUsage;
use scheduler::{Deferred, IoScheduler, IoPermit};
use lanes::Class;
pub use lookup::Lookup;

use crate::clock::Moment;
use crate::config::Config;
use crate::http::StatusCode;
use crate::pool::{self, Pool, Promise, Stopwatch, Worker};
use crate::site::entry::{Absence, Answer, Resolution, Representation};
use crate::site::key::Kind;
use crate::site::{Query, auth};
use crate::sys;

/// What a worker can be asked to do.
pub enum Job {
    Lookup(Lookup),
    Password(Query),
    Send(transfer::Send),
    Read(transfer::Read),
    Recompress(Recompress),
    Close(Option<std::fs::File>, PathBuf),
    /// Lets go of old directories. The worker then looks for tasks that were set aside, as after any job.
    Sweep,
}

#[derive(Clone)]
pub enum Output {
    Answer(Answer),
    Sent(transfer::Sent),
    Read(Vec<bytes::Bytes>),
    Recompressed(Arc<Representation>),
    /// The job failed, or has nothing to report.
    Nothing,
}

pub struct Task {
    job: Job,
    promise: Option<Promise<Output>>,
    /// When it was posted, if it is one of the few that are timed.
    posted: Option<Instant>,
}

/// Why a step on storage did not finish.
enum Stop {
    Absent(Absence),
    Failed(io::Error),
    Deferred(Deferred),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Deferred> for Stop {
    fn from(deferred: Deferred) -> Self {
        Self::Deferred(deferred)
    }
}

/// The pool, and what its workers share.
pub struct Storage {
    pub pool: Pool,
    /// Counted at start, since counting reads files.
    pub cores: usize,
    pub watcher: watch::Watcher,
    scheduler: IoScheduler,
    directories: directories::Directories,
    rosters: roster::Rosters,
    is_sweeping: AtomicBool,
    budget: budget::Budget,
    memfds: memfds::Memfds,
    twins: twins::Twins,
}

impl Storage {
    pub fn start(config: &Config, descriptor_limit: usize) -> io::Result<Arc<Self>> {
        let builder = Pool::builder().threads(config.workers).thread_name("worker");
        let cores = pool::sizing::cores();
        Ok(Arc::new(Self {
            pool: builder.on_start(sys::schedule_as_batch).build()?,
            cores,
            watcher: watch::Watcher::new(),
            scheduler: IoScheduler::new(config.workers, cores, config.queue),
            directories: directories::Directories::new((descriptor_limit / 32).min(4096)),
            rosters: roster::Rosters::default(),
            is_sweeping: AtomicBool::new(false),
            budget: budget::Budget::new(cores, config.workers),
            memfds: memfds::Memfds::new(descriptor_limit / 32),
            twins: twins::Twins::new(),
        }))
    }

    /// Never blocks. If the pool has ended, the tasks complete as cancelled.
    pub fn post(self: &Arc<Self>, tasks: impl IntoIterator<Item = Task>) {
        let closures = tasks.into_iter().map(|task| {
            let storage = Arc::clone(self);
            move || storage.work(task)
        });
        drop(self.pool.post_batch(closures));
    }

    /// Has a priority event whenever something is mounted or unmounted; then call [`Self::mounts_changed`].
    pub fn mount_events(&self) -> Option<BorrowedFd<'_>> {
        self.scheduler.mount_table().map(AsFd::as_fd)
    }

    pub fn mounts_changed(&self) {
        self.scheduler.mounts_changed();
    }

    /// Call this a few times a second, off the loop. Reports stuck storage and drops tasks that nobody waits for.
    pub fn monitor(self: &Arc<Self>, stuck_after: Duration) {
        let has_work = self.scheduler.monitor(Moment::now(), stuck_after) || !self.directories.is_empty();
        // One at a time, or they would pile up while every worker is stuck.
        if has_work && !self.is_sweeping.swap(true, Ordering::Relaxed) {
            self.post([Task::new(Job::Sweep, None)]);
        }
    }

    /// Whether compression that nobody waits for would leave enough for any that somebody does.
    pub fn has_cpu_to_spare(&self) -> bool {
        self.budget.is_nearly_full()
    }

    pub fn usage(&self, now: Moment) -> WorkerUsage {
        self.scheduler.usage(now)
    }

    /// Runs a task, and then any that were set aside for the permit that it frees.
    fn work(self: &Arc<Self>, task: Task) {
        let permit =
            self.scheduler.permit(Worker::current().expect("tasks run on the pool"), task.job.class());
        let mut next = Some(task);
        while let Some(mut task) = next {
            let stopwatch = task.posted.map(|posted| self.pool.stopwatch(posted));
            let outcome = match task.is_abandoned() {
                true => Ok(Output::Nothing),
                // A panic must not leak the permit.
                false => catch_unwind(AssertUnwindSafe(|| task.job.run(self, &permit)))
                    .unwrap_or(Ok(Output::Nothing)),
            };
            match outcome {
                Ok(output) => {
                    stopwatch.into_iter().for_each(Stopwatch::stop);
                    task.complete(output);
                }
                Err(deferred) => {
                    if let Err(refused) = self.scheduler.defer(task, deferred) {
                        refused.complete(Output::Answer(Err(StatusCode::SERVICE_UNAVAILABLE)));
                    }
                }
            }
            next = permit.release();
        }
    }
}

impl Task {
    pub fn new(job: Job, promise: Option<Promise<Output>>) -> Self {
        Self { job, promise, posted: None }
    }

    /// Has it count towards the pool's statistics. The pool cannot time it by itself, since a task
    /// that is set aside runs inside another.
    pub fn timed(self) -> Self {
        Self { posted: Some(Instant::now()), ..self }
    }

    fn is_abandoned(&self) -> bool {
        self.promise.as_ref().is_some_and(Promise::is_cancelled)
    }

    fn complete(self, output: Output) {
        // First, so that the loop is left with the last reference to a socket and closes it at once.
        drop(self.job);
        if let Some(promise) = self.promise {
            promise.complete(output);
        }
    }
}

impl Job {
    /// The job that answers a query.
    pub fn answering(lookup: Lookup) -> Self {
        match lookup.query.key.borrowed().kind() {
            Kind::Password(_) => Self::Password(lookup.query),
            _ => Self::Lookup(lookup),
        }
    }

    fn class(&self) -> Class {
        match self {
            Self::Lookup(lookup)
                if matches!(lookup.query.key.borrowed().kind(), Kind::Listing(_)) =>
            {
                Class::Listing
            }
            Self::Lookup(Lookup { is_check: true, .. }) | Self::Close(..) | Self::Sweep => {
                Class::Revalidation
            }
            Self::Lookup(_) => Class::Lookup,
            Self::Send(_) | Self::Read(_) | Self::Recompress(_) => Class::Bulk,
            Self::Password(_) => Class::Password,
        }
    }

    /// After a deferred the job is run again from its start.
    fn run(&mut self, storage: &Arc<Storage>, permit: &IoPermit<'_>) -> Result<Output, Deferred> {
        Ok(match self {
            Self::Lookup(lookup) => Output::Answer(lookup.run(storage, permit)?),
            Self::Password(Query { site, key, .. }) => {
                permit.enter_compute()?;
                let Kind::Password(realm) = key.borrowed().kind() else {
                    return Ok(Output::Nothing);
                };
                let is_right =
                    auth::verify(&site.config.realms[usize::from(realm)], key.borrowed().subject());
                Output::Answer(Ok(Resolution::PasswordIsRight(is_right)))
            }
            Self::Send(send) => send.run(permit)?.map_or(Output::Nothing, Output::Sent),
            Self::Read(read) => read.run(permit)?.map_or(Output::Nothing, Output::Read),
            Self::Recompress(recompress) => {
                recompress.run(storage, permit)?.map_or(Output::Nothing, Output::Recompressed)
            }
            Self::Close(fd, path) => {
                permit.enter(path)?;
                *fd = None;
                Output::Nothing
            }
            Self::Sweep => {
                storage.directories.forget_old(Moment::now());
                storage.is_sweeping.store(false, Ordering::Relaxed);
                Output::Nothing
            }
        })
    }
}
