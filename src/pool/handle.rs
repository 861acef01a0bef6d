//! The handle to a pool. A task is either accepted or handed back, never lost in between.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::{Refused, Stuck};
use super::scheduler::{Scheduler, WhenFull};
use super::stats::Stats;
use super::task::{Job, Task, run_contained};

/// Threads that run tasks, first in, first out.
///
/// Clones share one pool, and every method but [`wait`](Self::wait) may be called from any thread,
/// a task included. Idle workers sleep, and the most recently idle is woken first. A task that
/// panics is reported by the panic hook and costs no worker.
///
/// Dropping the last handle [terminates](Self::terminate) the pool and does not wait for it.
///
/// ```
/// use pooled_static::pool::Pool;
///
/// let pool = Pool::new(4)?;
/// let handle = pool.clone();
/// pool.post(move || handle.terminate())?;
/// pool.wait();
/// assert!(pool.post(|| ()).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

/// Counts the handles apart from the workers, which keep the scheduler alive too.
struct Owner(Arc<Scheduler>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.terminate();
    }
}

impl Pool {
    /// Queues a task, which runs exactly once unless it is [discarded](Self::terminate_discarding).
    ///
    /// On a bounded pool this blocks until there is room. Tasks should therefore use
    /// [`try_post`](Self::try_post) on their own pool: if all of them block, nobody makes room.
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool is terminated, also while the call is blocked, or if it can
    /// get no thread at all.
    pub fn post<F: FnOnce() + Send + 'static>(&self, task: F) -> Result<(), Refused<F>> {
        self.post_one(task, WhenFull::Block)
    }

    /// Like [`post`](Self::post), but never waits for room.
    ///
    /// # Errors
    ///
    /// Also hands the task back if a bounded pool is [full](super::Reason::Full).
    pub fn try_post<F: FnOnce() + Send + 'static>(&self, task: F) -> Result<(), Refused<F>> {
        self.post_one(task, WhenFull::Refuse)
    }

    /// Queues tasks in order, for the price of one lock and at most one wake-up.
    ///
    /// An unbounded pool takes all or none, and never blocks. A bounded one takes them as room
    /// appears, and blocks until it has the last.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), handing back the tasks that were not accepted. An empty batch
    /// always succeeds.
    pub fn post_batch<F>(&self, tasks: impl IntoIterator<Item = F>) -> Result<(), Refused<Vec<F>>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.post_many(tasks, WhenFull::Block)
    }

    /// Refuses all later posts, and lets the workers exit once the queued tasks are finished.
    ///
    /// It returns at once, and may be called any number of times.
    pub fn terminate(&self) {
        self.scheduler().terminate();
    }

    /// Like [`terminate`](Self::terminate), which it may follow, but drops the queued tasks on the
    /// calling thread and returns their number. Running tasks are left to finish.
    pub fn terminate_discarding(&self) -> usize {
        let jobs = self.scheduler().terminate_and_take();
        let discarded = jobs.len();
        for job in jobs {
            run_contained(|| drop(job));
        }
        discarded
    }

    /// Blocks until somebody has terminated the pool, and joins its workers.
    ///
    /// # Panics
    ///
    /// When called from one of this pool's own tasks, where it could never return.
    pub fn wait(&self) {
        self.scheduler().join();
    }

    /// Blocks until the pool is terminated and its workers have finished, but at most for `timeout`.
    ///
    /// It does not join them, because a thread-local's destructor could overrun the deadline.
    ///
    /// # Errors
    ///
    /// Names the workers that are left. They run on, and can be waited for again.
    ///
    /// ```
    /// use pooled_static::pool::Pool;
    /// use std::time::Duration;
    ///
    /// let pool = Pool::new(1)?;
    /// pool.post(|| std::thread::sleep(Duration::MAX))?;
    /// pool.terminate();
    /// assert_eq!(pool.wait_timeout(Duration::from_millis(10)).unwrap_err().workers, [0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_timeout(&self, timeout: Duration) -> Result<(), Stuck> {
        self.scheduler().wait_timeout(timeout)
    }

    /// The state of the pool at one instant.
    pub fn stats(&self) -> Stats {
        self.scheduler().stats()
    }

    /// Starts timing work that has waited since `accepted`, for callers whose unit of work is not
    /// one task: a task may run several pieces, or hand its piece on to another task.
    ///
    /// ```
    /// let pool = pooled_static::pool::Pool::new(1)?;
    /// let (handle, accepted) = (pool.clone(), std::time::Instant::now());
    /// pool.post(move || (0..3).for_each(|_| handle.stopwatch(accepted).stop()))?;
    /// pool.terminate();
    /// pool.wait();
    /// assert_eq!(pool.stats().sampled, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stopwatch(&self, accepted: std::time::Instant) -> super::stats::Stopwatch<'_> {
        self.scheduler().timings.start(accepted)
    }

    pub(super) fn owning(scheduler: Arc<Scheduler>) -> Self {
        Self(Arc::new(Owner(scheduler)))
    }

    pub(super) fn post_one<T: Task>(&self, task: T, when_full: WhenFull) -> Result<(), Refused<T>> {
        // Allocating comes before locking.
        let task = Box::new(task);
        match self.scheduler().admit(1, when_full) {
            Ok(admission) => admission.enqueue([task as Job]),
            Err(reason) => return Err(Refused { task: *task, reason }),
        }
        Ok(())
    }

    /// A batch that may not block is accepted whole or not at all.
    pub(super) fn post_many<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        when_full: WhenFull,
    ) -> Result<(), Refused<Vec<T>>> {
        // The iterator is user code, so it runs before locking.
        let mut tasks = tasks.into_iter().map(Box::new).collect::<Vec<_>>().into_iter();
        while tasks.len() > 0 {
            let at_least = if when_full == WhenFull::Block { 1 } else { tasks.len() };
            match self.scheduler().admit(at_least, when_full) {
                Ok(admission) => {
                    let fitting = tasks.by_ref().take(admission.room);
                    admission.enqueue(fitting.map(|task| task as Job));
                }
                Err(reason) => {
                    return Err(Refused { task: tasks.map(|task| *task).collect(), reason });
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn scheduler(&self) -> &Arc<Scheduler> {
        &self.0.0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.stats()).finish()
    }
}
