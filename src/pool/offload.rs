//! Submitting from an event loop. It never blocks, an accepted task completes exactly once, and a
//! refused one not at all.

use super::completion::{Completions, Promise, State, Ticket};
use super::error::Refused;
use super::handle::Pool;
use super::scheduler::WhenFull;
use super::task::Task;

/// A batch handed back: each task with its tag.
type Tagged<F> = Vec<(u64, F)>;

impl<T: Send + 'static> Completions<T> {
    /// Runs `work` on `pool`, and delivers its outcome here under `tag`.
    ///
    /// # Errors
    ///
    /// As [`Pool::try_post`]: it hands `work` back rather than wait for room.
    pub fn submit<F>(&self, pool: &Pool, tag: u64, work: F) -> Result<Ticket, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        let (promise, ticket) = self.promise(tag);
        pool.post_one(Offloaded { work, promise }, WhenFull::Refuse)
            .map(|()| ticket)
            .map_err(|refused| refused.map(|task| task.withdraw().1))
    }

    /// Submits `(tag, work)` pairs with at most one wake-up, and gives their tickets in order.
    ///
    /// # Errors
    ///
    /// The batch is accepted whole or handed back whole. A bounded pool therefore always refuses one
    /// that is larger than its threads and its queue together.
    ///
    /// ```
    /// use pooled_static::pool::{Completions, Outcome, Pool};
    ///
    /// let (pool, completions) = (Pool::new(1)?, Completions::new()?);
    /// completions.submit_batch(&pool, (1..=3).map(|n| (n, move || n * n)))?;
    /// pool.terminate();
    /// pool.wait();
    ///
    /// let mut finished = Vec::new();
    /// completions.drain(&mut finished);
    /// assert_eq!((finished[2].tag, finished[2].outcome), (3, Outcome::Done(9)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit_batch<F>(
        &self,
        pool: &Pool,
        batch: impl IntoIterator<Item = (u64, F)>,
    ) -> Result<Vec<Ticket>, Refused<Tagged<F>>>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        // No promise exists until the iterator has finished, so a panic in it completes nothing.
        let batch: Tagged<F> = batch.into_iter().collect();
        let mut tickets = Vec::with_capacity(batch.len());
        let tasks = State::many(batch.len()).zip(batch).map(|(state, (tag, work))| {
            let (promise, ticket) = self.promise_with(tag, state);
            tickets.push(ticket);
            Offloaded { work, promise }
        });
        pool.post_many(tasks, WhenFull::Refuse).map(|()| tickets).map_err(|refused| {
            refused.map(|tasks| tasks.into_iter().map(Offloaded::withdraw).collect())
        })
    }
}

struct Offloaded<F, T> {
    work: F,
    promise: Promise<T>,
}

impl<F, T> Offloaded<F, T> {
    fn withdraw(self) -> (u64, F) {
        (self.promise.withdraw(), self.work)
    }
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Task for Offloaded<F, T> {
    fn run(self: Box<Self>) {
        if self.promise.start() {
            self.promise.complete((self.work)());
        }
    }
}
