//! What a pool reports about itself, and the timing of sampled tasks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::sync::{Mutex, Unpoisoned};
use super::task::{Job, run_contained};

/// A snapshot from [`Pool::stats`](super::Pool::stats).
///
/// The times are sums over the `sampled` tasks since the pool was built. They stay zero without
/// [`Builder::sample_timing`](super::Builder::sample_timing) or a [`Stopwatch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Tasks that are accepted and not yet taken by a worker.
    pub queued: usize,
    /// Workers that are running a task.
    pub busy: usize,
    /// Workers that have been started and have not exited.
    pub threads: usize,
    /// Timed tasks that have ended.
    pub sampled: u64,
    /// Time from being accepted to being started.
    pub time_queued: Duration,
    /// Time spent in a task but off the CPU: blocked, or waiting for a core.
    pub wait: Duration,
    /// CPU time spent in a task, in user space and in the kernel.
    pub compute: Duration,
}

/// The sums of the timed tasks.
#[derive(Clone, Default)]
pub(super) struct Timings(Arc<Mutex<Stats>>);

impl Timings {
    /// Wraps a job so that it times itself. The other jobs carry no timestamp and pay nothing.
    pub(super) fn timed(&self, job: Job) -> Job {
        let (timings, accepted) = (self.clone(), Instant::now());
        Box::new(move || {
            let stopwatch = timings.start(accepted);
            run_contained(|| job.run());
            stopwatch.stop();
        })
    }

    pub(super) fn start(&self, accepted: Instant) -> Stopwatch<'_> {
        let (started, cpu_before) = (Instant::now(), thread_cpu_time());
        Stopwatch { timings: self, accepted, started, cpu_before, this_thread_only: PhantomData }
    }

    pub(super) fn sums(&self) -> Stats {
        *self.0.lock().unpoisoned()
    }
}

/// Times one piece of work on the current thread. See [`Pool::stopwatch`](super::Pool::stopwatch).
#[must_use = "nothing is recorded until it is stopped"]
pub struct Stopwatch<'pool> {
    timings: &'pool Timings,
    accepted: Instant,
    started: Instant,
    cpu_before: Duration,
    this_thread_only: PhantomData<*const ()>,
}

impl Stopwatch<'_> {
    /// Adds the work to the pool's [`Stats`] as one sampled task. Dropping it instead records nothing.
    pub fn stop(self) {
        let compute = thread_cpu_time().saturating_sub(self.cpu_before);
        let wait = self.started.elapsed().saturating_sub(compute);

        let mut sums = self.timings.0.lock().unpoisoned();
        sums.sampled += 1;
        sums.time_queued += self.started - self.accepted;
        sums.wait += wait;
        sums.compute += compute;
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
