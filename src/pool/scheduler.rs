//! The task queue, and which worker is awake for it.
//!
//! The queue is one FIFO in two halves. Posters push onto the back and workers pop from the front,
//! each under its own lock, and a worker that finds the front empty swaps the two. Whoever needs
//! both locks takes the front first. No user code runs under either, destructors included.
//!
//! **While a task is queued and a worker could be had, somebody is about to look at the queue**:
//! either the one *searcher*, which has been woken or started, or the one worker that *lingers* before
//! it sleeps. A post calls a searcher only if there is none, and a searcher that takes a task calls the
//! next only if tasks remain. So a batch costs its poster one wake-up, and no task waits behind a
//! blocked worker while another sleeps. No wake-up is lost, because a worker finds the queue empty
//! and lists itself as idle under the lock that posters hold.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use crossbeam_utils::CachePadded;

use super::error::{Reason, Stuck};
use super::linger::Linger;
use super::settings::Settings;
use super::stats::{Stats, Timings};
use super::sync::{self, Condvar, Mutex, MutexGuard, Unpoisoned, thread};
use super::task::{Job, run_contained};
use super::worker;

/// The slots that each half keeps once a burst is over.
const RETAINED_SLOTS: usize = 1 << 16;

pub(super) struct Scheduler {
    front: CachePadded<Mutex<Front>>,
    back: CachePadded<Mutex<Back>>,
    /// Signalled when a bounded pool has room, or is terminated.
    room: Condvar,
    /// Signalled when the pool is terminated and its last worker has left.
    stopped: Condvar,
    /// Locked after the back, or alone.
    handles: Mutex<Vec<thread::JoinHandle<()>>>,
    pub(super) timings: Timings,
    spin: bool,
    /// In a bounded pool, how many tasks may be queued or running.
    limit: Option<usize>,
    settings: Settings,
}

#[derive(Default)]
struct Front {
    jobs: VecDeque<Job>,
    busy: usize,
}

#[derive(Default)]
struct Back {
    jobs: VecDeque<Job>,
    terminated: bool,
    searcher: Option<usize>,
    /// Sleeping workers, the most recently idle last.
    idle: Vec<Arc<Parker>>,
    started: usize,
    alive: BTreeSet<usize>,
    /// Tasks queued or running. Only a bounded pool counts them.
    outstanding: usize,
    blocked_posters: usize,
    since_sample: u32,
    linger: Linger,
}

/// Where one worker sleeps. Each has its own, so that the scheduler can choose whom to wake.
struct Parker {
    index: usize,
    condvar: Condvar,
}

/// What a worker was doing before it asked for a task.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    New,
    Busy,
}

/// What a post does when a bounded pool has no room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenFull {
    Block,
    Refuse,
}

/// The right to queue tasks. It holds the lock, so the pool cannot be terminated meanwhile.
pub(super) struct Admission<'a> {
    scheduler: &'a Arc<Scheduler>,
    back: MutexGuard<'a, Back>,
    /// How many tasks fit.
    pub(super) room: usize,
}

impl Admission<'_> {
    #[inline]
    pub(super) fn enqueue(mut self, jobs: impl IntoIterator<Item = Job>) {
        let (scheduler, back) = (self.scheduler, &mut *self.back);
        let queued_before = back.jobs.len();
        for mut job in jobs {
            if scheduler.settings.sample_every != 0 {
                if back.since_sample == 0 {
                    job = scheduler.timings.timed(job);
                }
                back.since_sample = (back.since_sample + 1) % scheduler.settings.sample_every;
            }
            back.outstanding += usize::from(scheduler.limit.is_some());
            back.jobs.push_back(job);
        }
        // A lingering worker would have to call a searcher for the rest of a batch before it could start.
        let covered = back.linger.is_on() && back.jobs.len() == queued_before + 1;
        if back.searcher.is_none() && !covered {
            scheduler.wake_searcher(self.back);
        }
    }
}

impl Scheduler {
    pub(super) fn new(settings: Settings, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            front: CachePadded::default(),
            back: CachePadded::default(),
            room: Condvar::new(),
            stopped: Condvar::new(),
            handles: Mutex::default(),
            timings: Timings::default(),
            spin: sync::spinning_pays(),
            limit: settings.queue_capacity.map(|capacity| capacity.saturating_add(threads)),
            settings: Settings { threads: Some(threads), ..settings },
        })
    }

    pub(super) fn start_worker(self: &Arc<Self>) -> io::Result<()> {
        self.spawn(&mut self.back()).map(drop)
    }

    /// Makes sure that `count` tasks can be queued and will be run.
    #[inline]
    pub(super) fn admit(
        self: &Arc<Self>,
        count: usize,
        when_full: WhenFull,
    ) -> Result<Admission<'_>, Reason> {
        let mut back = self.back();
        loop {
            if back.terminated {
                return Err(Reason::Terminated);
            }
            let room = self.limit.unwrap_or(usize::MAX) - back.outstanding;
            if room >= count {
                if back.started == 0 {
                    back.searcher = Some(
                        self.spawn(&mut back).map_err(|error| Reason::NoThread(error.kind()))?,
                    );
                }
                return Ok(Admission { scheduler: self, back, room });
            }
            if when_full == WhenFull::Refuse {
                return Err(Reason::Full);
            }
            back.blocked_posters += 1;
            back = self.room.wait(back).unpoisoned();
            back.blocked_posters -= 1;
        }
    }

    /// Runs jobs on the thread of worker `index`, until it is to exit. No panic in a job ends it.
    fn work(self: &Arc<Self>, index: usize) {
        let parker = Arc::new(Parker { index, condvar: Condvar::new() });
        let mut role = Role::New;
        while let Some(job) = self.next(&parker, role) {
            run_contained(|| job.run());
            role = Role::Busy;
        }
    }

    /// A worker's next job, for which it may sleep. `None` tells it to exit.
    #[inline]
    fn next(self: &Arc<Self>, parker: &Arc<Parker>, role: Role) -> Option<Job> {
        let mut front = self.front();
        // A busy worker is not watching the queue, so it owes nobody a wake-up.
        if role == Role::Busy
            && self.limit.is_none()
            && let Some(job) = front.jobs.pop_front()
        {
            return Some(job);
        }
        let mut back = self.back();
        if role == Role::Busy {
            front.busy -= 1;
            self.make_room(&mut back);
        }
        let mut may_linger = self.spin && role == Role::Busy;
        loop {
            back.searcher.take_if(|searcher| *searcher == parker.index);
            if front.jobs.is_empty() {
                mem::swap(&mut front.jobs, &mut back.jobs);
            }
            if let Some(job) = front.jobs.pop_front() {
                front.busy += 1;
                back.linger.caught(parker.index);
                let tasks_remain = !front.jobs.is_empty() || !back.jobs.is_empty();
                drop(front);
                if tasks_remain && back.searcher.is_none() && !back.linger.is_on() {
                    self.wake_searcher(back);
                }
                return Some(job);
            }
            if back.terminated {
                back.alive.remove(&parker.index);
                self.announce_if_stopped(&back);
                return None;
            }
            if mem::take(&mut may_linger) {
                back.linger.offer(parker.index, self.settings.linger);
            }
            if back.linger.goes_on(parker.index) {
                drop((back, front));
                sync::pause();
            } else {
                front.jobs.shrink_to(RETAINED_SLOTS);
                back.jobs.shrink_to(RETAINED_SLOTS);
                drop(front);
                back.idle.push(Arc::clone(parker));
                drop(parker.condvar.wait_while(back, |back| {
                    back.searcher != Some(parker.index) && !back.terminated
                }));
            }
            front = self.front();
            back = self.back();
        }
    }

    pub(super) fn terminate(&self) {
        self.close(&mut self.back());
    }

    /// Terminates, and takes the jobs that have not started, for the caller to drop.
    pub(super) fn terminate_and_take(&self) -> VecDeque<Job> {
        let (mut front, mut back) = (self.front(), self.back());
        self.close(&mut back);
        let mut jobs = mem::take(&mut front.jobs);
        jobs.append(&mut back.jobs);
        jobs
    }

    pub(super) fn join(&self) {
        let caller = thread::current().id();
        let is_worker =
            self.handles.lock().unpoisoned().iter().any(|handle| handle.thread().id() == caller);
        assert!(!is_worker, "a task cannot wait for its own pool");
        drop(self.stopped.wait_while(self.back(), |back| !back.has_stopped()));
        // The lock is held throughout, so a second caller also returns only after the last join.
        for handle in self.handles.lock().unpoisoned().drain(..) {
            handle.join().expect("a worker contains the panics of its tasks");
        }
    }

    pub(super) fn wait_timeout(&self, timeout: Duration) -> Result<(), Stuck> {
        let (back, _) = self
            .stopped
            .wait_timeout_while(self.back(), timeout, |back| !back.has_stopped())
            .unpoisoned();
        if back.has_stopped() {
            Ok(())
        } else {
            Err(Stuck { workers: back.alive.iter().copied().collect() })
        }
    }

    pub(super) fn stats(&self) -> Stats {
        let (front, back) = (self.front(), self.back());
        let queued = front.jobs.len() + back.jobs.len();
        Stats { queued, busy: front.busy, threads: back.alive.len(), ..self.timings.sums() }
    }

    /// Wakes the most recently idle worker, or else starts one if the pool may grow.
    #[inline]
    fn wake_searcher(self: &Arc<Self>, mut back: MutexGuard<'_, Back>) {
        if let Some(parker) = back.idle.pop() {
            back.searcher = Some(parker.index);
            // Unlock first, or the worker may wake only to block on the lock.
            drop(back);
            parker.condvar.notify_one();
        } else if self.settings.on_demand && Some(back.started) < self.settings.threads {
            // On failure the existing workers get to the task, and the next post tries again.
            back.searcher = self.spawn(&mut back).ok();
        }
    }

    #[cold]
    fn spawn(self: &Arc<Self>, back: &mut Back) -> io::Result<usize> {
        let index = back.started;
        let mut handles = self.handles.lock().unpoisoned();
        let scheduler = Arc::clone(self);
        handles.push(worker::spawn(&self.settings, index, move || scheduler.work(index))?);
        back.started += 1;
        back.alive.insert(index);
        Ok(index)
    }

    fn make_room(&self, back: &mut Back) {
        back.outstanding -= usize::from(self.limit.is_some());
        if back.blocked_posters > 0 {
            self.room.notify_one();
        }
    }

    fn close(&self, back: &mut Back) {
        back.terminated = true;
        for parker in back.idle.drain(..) {
            parker.condvar.notify_one();
        }
        self.room.notify_all();
        self.announce_if_stopped(back);
    }

    fn announce_if_stopped(&self, back: &Back) {
        if back.has_stopped() {
            self.stopped.notify_all();
        }
    }

    #[inline]
    fn front(&self) -> MutexGuard<'_, Front> {
        sync::lock_hot(&self.front, self.spin)
    }

    #[inline]
    fn back(&self) -> MutexGuard<'_, Back> {
        sync::lock_hot(&self.back, self.spin)
    }
}

impl Back {
    fn has_stopped(&self) -> bool {
        self.terminated && self.alive.is_empty()
    }
}
