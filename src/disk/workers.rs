//! The pool, and what its workers share.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::entry::{Roots, Storage};
use super::job::{Job, Output, Task};
use super::sched::{IoScheduler, Waiting};
use super::watch::Watcher;
use crate::cache::dictionaries::Dictionaries;
use crate::cache::site::Site;
use crate::clock::Moment;
use crate::config::Config;
use crate::http::StatusCode;
use crate::pool::{self, Pool, Stopwatch, Worker};
use crate::sys::limits::STACK_SIZE;

pub struct Workers {
    pub pool: Pool,
    /// Counted at start, since counting reads files.
    pub cores: usize,
    pub scheduler: IoScheduler,
    pub roots: Arc<Roots>,
    storage: Storage,
    is_sweeping: AtomicBool,
    closed_files: AtomicU64,
}

impl Workers {
    pub fn start(config: &Config, descriptor_limit: usize) -> io::Result<Arc<Self>> {
        let builder =
            Pool::builder().threads(config.workers).thread_name("worker").stack_size(STACK_SIZE);
        let (pool, cores) = (builder.build()?, pool::sizing::cores());
        let workers = Arc::new_cyclic(|workers: &Weak<Self>| {
            let workers = workers.clone();
            let close = Arc::new(move |handle| {
                let Some(workers) = workers.upgrade() else { return };
                workers.closed_files.fetch_add(1, Ordering::Relaxed);
                workers.post([Task::new(Job::Close(Some(handle)), None)]);
            });
            Self {
                pool,
                cores,
                scheduler: IoScheduler::new(config.workers, cores, config.queue),
                roots: Arc::default(),
                storage: Storage::new(cores, descriptor_limit, close),
                is_sweeping: AtomicBool::new(false),
                closed_files: AtomicU64::new(0),
            }
        });
        workers.track_secrets(config.secrets());
        Ok(workers)
    }

    pub fn watcher(&self) -> &Watcher {
        &self.storage.watcher
    }

    pub fn dictionaries(&self) -> &Dictionaries {
        &self.storage.dictionaries
    }

    /// Never blocks. If the pool has ended, the tasks complete as cancelled.
    pub fn post(self: &Arc<Self>, tasks: impl IntoIterator<Item = Task>) {
        let closures = tasks.into_iter().map(|task| {
            let workers = Arc::clone(self);
            move || workers.work(task)
        });
        drop(self.pool.post_batch(closures));
    }

    /// Keeps whatever these paths lead to from being served. It makes file calls, so no loop may call it.
    pub fn track_secrets(&self, paths: Vec<PathBuf>) {
        if self.storage.secrets.refresh(paths) {
            self.storage.watcher.invalidate_all();
        }
    }

    /// Tells the scheduler which mounts are served.
    pub fn set_sites(&self, sites: &[Arc<Site>]) {
        self.scheduler.set_roots(sites.iter().flat_map(|site| site.real_roots.clone()).collect());
        self.roots.set_sites(sites.to_vec());
    }

    /// Has a worker look at the roots, if that is due.
    pub fn check_roots(self: &Arc<Self>, now: Moment) {
        if self.roots.claim_check(now) {
            self.post([Task::new(Job::CheckRoots(Arc::clone(&self.roots)), None)]);
        }
    }

    /// Call this a few times a second, off the loop. Reports stuck storage and drops tasks that nobody waits for.
    pub fn monitor(self: &Arc<Self>, stuck_after: Duration) {
        let has_work = self.scheduler.monitor(Moment::now(), stuck_after)
            || !self.storage.directories.is_empty();
        // One at a time, or they would pile up while every worker is stuck.
        if has_work && !self.is_sweeping.swap(true, Ordering::Relaxed) {
            self.post([Task::new(Job::Sweep, None)]);
        }
    }

    /// How often a task has lacked memory or a descriptor that a stalled client may hold.
    pub fn shortages(&self) -> u64 {
        crate::memory::shortages() + self.storage.descriptor_shortages.load(Ordering::Relaxed)
    }

    pub fn closed_files(&self) -> u64 {
        self.closed_files.load(Ordering::Relaxed)
    }

    /// For a loop that lacks a descriptor itself.
    pub fn note_shortage(&self) {
        self.storage.descriptor_shortages.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether compression that nobody waits for would leave enough for any that somebody does.
    pub fn has_cpu_to_spare(&self, now: Moment) -> bool {
        self.storage.budget.is_nearly_full(now)
    }

    /// Runs a task, and then any that were deferred for the permit that it frees.
    fn work(&self, task: Task) {
        let permit = self
            .scheduler
            .permit(Worker::current().expect("tasks run on the pool"), task.job.class());
        let mut next = Some(task);
        while let Some(mut task) = next {
            let stopwatch = task.posted.map(|posted| self.pool.stopwatch(posted));
            let outcome = match task.is_abandoned() {
                true => Ok(Output::Nothing),
                // A panic must not leak the permit.
                false => catch_unwind(AssertUnwindSafe(|| task.job.run(&self.storage, &permit)))
                    .unwrap_or(Ok(Output::Nothing)),
            };
            if let Job::Sweep = task.job {
                self.is_sweeping.store(false, Ordering::Relaxed);
            }
            match outcome {
                Ok(output) => {
                    stopwatch.into_iter().for_each(Stopwatch::stop);
                    task.complete(output);
                }
                Err(deferred) => {
                    if let Err(refused) = self.scheduler.defer(Box::new(task), deferred) {
                        refused.complete(Output::Answer(Err(StatusCode::SERVICE_UNAVAILABLE)));
                    }
                }
            }
            next = permit
                .release()
                .map(|task| *(task as Box<dyn Any>).downcast().expect("only tasks wait"));
        }
    }
}
