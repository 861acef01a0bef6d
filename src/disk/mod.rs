//! Everything that can block. It runs on workers only: each call on storage needs a [`Seat`], and only a pool thread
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
mod gate;
mod lanes;
mod list;
mod load;
mod lookup;
mod mounts;
mod resolve;
mod roster;
mod siblings;
mod snapshots;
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

pub use compress::Polish;
pub use gate::Occupancy;
use gate::{Detour, Gate, Seat};
use lanes::Class;
pub use lookup::Lookup;

use crate::clock::Moment;
use crate::config::Config;
use crate::http::StatusCode;
use crate::pool::{self, Pool, Promise, Stopwatch, Worker};
use crate::site::entry::{Absence, Answer, Fact, Representation};
use crate::site::key::Kind;
use crate::site::{Question, auth};
use crate::sys;

/// What a worker can be asked to do.
pub enum Job {
    Lookup(Lookup),
    Password(Question),
    Send(transfer::Send),
    Read(transfer::Read),
    Polish(Polish),
    Close(Option<std::fs::File>, PathBuf),
    /// Lets go of old directories. The worker then looks for tasks that were set aside, as after any job.
    Tidy,
}

#[derive(Clone)]
pub enum Output {
    Answer(Answer),
    Sent(transfer::Sent),
    Read(Vec<bytes::Bytes>),
    Polished(Arc<Representation>),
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
enum Halt {
    Absent(Absence),
    Failed(io::Error),
    Detour(Detour),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Detour> for Halt {
    fn from(detour: Detour) -> Self {
        Self::Detour(detour)
    }
}

/// The pool, and what its workers share.
pub struct Storage {
    pub pool: Pool,
    /// Counted at start, since counting reads files.
    pub cores: usize,
    pub watcher: watch::Watcher,
    gate: Gate,
    directories: directories::Directories,
    rosters: roster::Rosters,
    is_tidying: AtomicBool,
    budget: budget::Budget,
    snapshots: snapshots::Snapshots,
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
            gate: Gate::new(config.workers, cores, config.queue),
            directories: directories::Directories::new((descriptor_limit / 32).min(4096)),
            rosters: roster::Rosters::default(),
            is_tidying: AtomicBool::new(false),
            budget: budget::Budget::new(cores, config.workers),
            snapshots: snapshots::Snapshots::new(descriptor_limit / 32),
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
        self.gate.mount_table().map(AsFd::as_fd)
    }

    pub fn mounts_changed(&self) {
        self.gate.mounts_changed();
    }

    /// Call this a few times a second, off the loop. Reports stuck storage and drops tasks that nobody waits for.
    pub fn patrol(self: &Arc<Self>, stuck_after: Duration) {
        let has_work = self.gate.patrol(Moment::now(), stuck_after) || !self.directories.is_empty();
        // One at a time, or they would pile up while every worker is stuck.
        if has_work && !self.is_tidying.swap(true, Ordering::Relaxed) {
            self.post([Task::new(Job::Tidy, None)]);
        }
    }

    /// Whether compression that nobody waits for would leave enough for any that somebody does.
    pub fn has_cpu_to_spare(&self) -> bool {
        self.budget.is_nearly_full()
    }

    pub fn occupancy(&self, now: Moment) -> Occupancy {
        self.gate.occupancy(now)
    }

    /// Runs a task, and then any that were set aside for the seat that it frees.
    fn work(self: &Arc<Self>, task: Task) {
        let seat =
            self.gate.seat(Worker::current().expect("tasks run on the pool"), task.job.class());
        let mut next = Some(task);
        while let Some(mut task) = next {
            let stopwatch = task.posted.map(|posted| self.pool.stopwatch(posted));
            let outcome = match task.is_abandoned() {
                true => Ok(Output::Nothing),
                // A panic must not leak the seat.
                false => catch_unwind(AssertUnwindSafe(|| task.job.run(self, &seat)))
                    .unwrap_or(Ok(Output::Nothing)),
            };
            match outcome {
                Ok(output) => {
                    stopwatch.into_iter().for_each(Stopwatch::stop);
                    task.complete(output);
                }
                Err(detour) => {
                    if let Err(refused) = self.gate.set_aside(task, detour) {
                        refused.complete(Output::Answer(Err(StatusCode::SERVICE_UNAVAILABLE)));
                    }
                }
            }
            next = seat.pass_on();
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
    /// The job that answers a question.
    pub fn answering(lookup: Lookup) -> Self {
        match lookup.question.key.borrowed().kind() {
            Kind::Password(_) => Self::Password(lookup.question),
            _ => Self::Lookup(lookup),
        }
    }

    fn class(&self) -> Class {
        match self {
            Self::Lookup(lookup)
                if matches!(lookup.question.key.borrowed().kind(), Kind::Listing(_)) =>
            {
                Class::Listing
            }
            Self::Lookup(Lookup { is_check: true, .. }) | Self::Close(..) | Self::Tidy => {
                Class::Upkeep
            }
            Self::Lookup(_) => Class::Lookup,
            Self::Send(_) | Self::Read(_) | Self::Polish(_) => Class::Bulk,
            Self::Password(_) => Class::Password,
        }
    }

    /// After a detour the job is run again from its start.
    fn run(&mut self, storage: &Arc<Storage>, seat: &Seat<'_>) -> Result<Output, Detour> {
        Ok(match self {
            Self::Lookup(lookup) => Output::Answer(lookup.run(storage, seat)?),
            Self::Password(Question { site, key, .. }) => {
                seat.enter_compute()?;
                let Kind::Password(realm) = key.borrowed().kind() else {
                    return Ok(Output::Nothing);
                };
                let is_right =
                    auth::verify(&site.config.realms[usize::from(realm)], key.borrowed().subject());
                Output::Answer(Ok(Fact::PasswordIsRight(is_right)))
            }
            Self::Send(send) => send.run(seat)?.map_or(Output::Nothing, Output::Sent),
            Self::Read(read) => read.run(seat)?.map_or(Output::Nothing, Output::Read),
            Self::Polish(polish) => {
                polish.run(storage, seat)?.map_or(Output::Nothing, Output::Polished)
            }
            Self::Close(fd, path) => {
                seat.enter(path)?;
                *fd = None;
                Output::Nothing
            }
            Self::Tidy => {
                storage.directories.forget_old(Moment::now());
                storage.is_tidying.store(false, Ordering::Relaxed);
                Output::Nothing
            }
        })
    }
}
