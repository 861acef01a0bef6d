//! What a pool reports about itself, and the timing of sampled tasks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::sync::{Mutex, Unpoisoned};
use super::worker::{Job, run_contained};

/// A snapshot from [`Pool::stats`](super::Pool::stats).
///
/// The times are sums over the `sampled` tasks since the pool was built. They stay zero without
/// [`Builder::sample_timing`](super::Builder::sample_timing).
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
            let (started, cpu_before) = (Instant::now(), thread_cpu_time());
            run_contained(|| job.run());
            let compute = thread_cpu_time().saturating_sub(cpu_before);
            let wait = started.elapsed().saturating_sub(compute);

            let mut sums = timings.0.lock().unpoisoned();
            sums.sampled += 1;
            sums.time_queued += started - accepted;
            sums.wait += wait;
            sums.compute += compute;
        })
    }

    pub(super) fn sums(&self) -> Stats {
        *self.0.lock().unpoisoned()
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
