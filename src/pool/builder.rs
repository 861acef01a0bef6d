//! How a pool is made. Building either starts every thread it should, or leaves none behind.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::handle::Pool;
use super::scheduler::Scheduler;
use super::settings::Settings;
use super::sizing;

/// Settings for a [`Pool`], from [`Pool::builder`].
///
/// A pool that hands each task straight to a thread, and starts threads as it needs them:
///
/// ```
/// use pooled_static::pool::{Pool, Reason};
///
/// let pool = Pool::builder().threads(1).on_demand(true).queue_capacity(0).build()?;
/// assert_eq!(pool.stats().threads, 0);
///
/// let (release, released) = std::sync::mpsc::channel();
/// pool.post(move || released.recv().unwrap())?;
/// assert_eq!(pool.stats().threads, 1);
/// assert_eq!(pool.try_post(|| ()).unwrap_err().reason, Reason::Full);
///
/// release.send(())?;
/// pool.post(|| ())?; // Blocks until the thread is free.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    settings: Settings,
}

impl Pool {
    /// Starts `threads` threads on an unbounded queue.
    ///
    /// # Errors
    ///
    /// As [`Builder::build`]: zero threads, or a thread that cannot be started.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::builder().threads(threads).build()
    }

    /// The settings for any other kind of pool.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// The number of threads, or the most that an on-demand pool starts. The default is
    /// [`sizing::cpu_bound`].
    pub fn threads(self, threads: usize) -> Self {
        Self { settings: Settings { threads: Some(threads), ..self.settings } }
    }

    /// Starts a thread only when a task finds none idle. Threads stay until the pool terminates.
    ///
    /// If a thread cannot be started the task waits for those there are. If there are none, it is
    /// refused with [`Reason::NoThread`](super::Reason::NoThread).
    pub fn on_demand(self, on_demand: bool) -> Self {
        Self { settings: Settings { on_demand, ..self.settings } }
    }

    /// Bounds the queue: at most `capacity` tasks are accepted beyond one for each thread. With
    /// zero, a task is accepted only if a thread is free for it. The default is no bound.
    pub fn queue_capacity(self, capacity: usize) -> Self {
        Self { settings: Settings { queue_capacity: Some(capacity), ..self.settings } }
    }

    /// Names the threads `name-0`, `name-1` and so on. The default is `pool`. Linux shows the first
    /// 15 bytes.
    pub fn thread_name(self, name: impl Into<String>) -> Self {
        Self { settings: Settings { thread_name: name.into(), ..self.settings } }
    }

    /// The size of each thread's stack in bytes. The default is that of [`std::thread`].
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { settings: Settings { stack_size: Some(bytes), ..self.settings } }
    }

    /// Runs `hook` on each new thread before its first task, where
    /// [`Worker::current`](super::Worker::current) already answers. [`build`](Self::build) does not
    /// wait for it, and a panic in it does not end the thread.
    pub fn on_start(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { settings: Settings { on_start: Some(Arc::new(hook)), ..self.settings } }
    }

    /// Times the first task and then one in `every_nth`, for [`Stats`](super::Stats). A timed task
    /// costs two system calls. The default, 0, times none.
    pub fn sample_timing(self, every_nth: u32) -> Self {
        Self { settings: Settings { sample_every: every_nth, ..self.settings } }
    }

    /// How long a worker that runs out of tasks may watch the queue before it sleeps. The default,
    /// 50 µs, is about a sleep and a wake-up on two cores of a virtual machine.
    ///
    /// It trades CPU time for latency, and zero turns it off. Only one worker lingers at a time,
    /// none does on a single core, and while it catches no tasks it is tried ever more rarely.
    pub fn linger(self, at_most: Duration) -> Self {
        Self { settings: Settings { linger: at_most, ..self.settings } }
    }

    /// Makes the pool and, unless it is on demand, starts its threads.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::InvalidInput`] for zero threads or a name with a NUL in it. If a thread
    /// cannot be started, those already started are stopped and joined, and the error has the kind
    /// of the system's.
    pub fn build(self) -> io::Result<Pool> {
        let invalid = |message| Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        let threads = self.settings.threads.unwrap_or_else(sizing::cpu_bound);
        if threads == 0 {
            return invalid("a pool needs at least one thread");
        }
        if self.settings.thread_name.contains('\0') {
            return invalid("a thread name cannot contain a NUL");
        }
        let at_once = if self.settings.on_demand { 0 } else { threads };
        let scheduler = Scheduler::new(self.settings, threads);
        for number in 1..=at_once {
            if let Err(error) = scheduler.start_worker() {
                scheduler.terminate();
                scheduler.join();
                return Err(io::Error::new(
                    error.kind(),
                    format!("cannot start thread {number} of {threads}: {error}"),
                ));
            }
        }
        Ok(Pool::owning(scheduler))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("threads", &self.settings.threads)
            .field("on_demand", &self.settings.on_demand)
            .field("queue_capacity", &self.settings.queue_capacity)
            .field("thread_name", &self.settings.thread_name)
            .finish_non_exhaustive()
    }
}
