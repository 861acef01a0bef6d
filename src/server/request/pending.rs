//! The loop's side of the flow: it posts a turn's tasks as one batch, and takes their results from the completion queue.
//!
//! A result stays in its [`PendingTask`] until the connections that want it look, so waking a connection needs no care for
//! whether its slot has been reused. A task that nobody waits for any more is cancelled.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use crate::clock::Moment;
use crate::disk::{Job, Output, Purpose, Task, Workers};
use crate::pool::{Completion, Completions, Outcome, Ticket};
use crate::site::Query;

/// Timing every task would cost more than many tasks do. A prime, so that no pattern of tasks keeps step.
const TIME_EVERY: u64 = 31;

/// What the loop must know of a look-up when it completes.
pub struct PendingLookup {
    pub query: Query,
    pub purpose: Purpose,
    /// Whether the cache held an earlier answer.
    pub replaces: bool,
    pub client: Option<IpAddr>,
}

/// The connection that starts or joins a task.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub slot: usize,
    /// Held until the task ends, so the connection can count its tasks, abandoned ones too.
    pub task_count: Option<&'a Rc<()>>,
}

pub struct PendingTask {
    pub launched: Moment,
    /// `None` for a transfer.
    pub lookup: Option<PendingLookup>,
    ticket: Ticket,
    output: OnceCell<Output>,
    /// The slots to wake.
    waiters: RefCell<SmallVec<[usize; 2]>>,
    /// How many still want the result.
    interest: Cell<usize>,
}

impl PendingTask {
    pub fn output(&self) -> Option<&Output> {
        self.output.get()
    }

    pub fn is_wanted(&self) -> bool {
        self.interest.get() > 0
    }

    pub fn join(self: &Rc<Self>, waiter: Waiter<'_>) -> Wait {
        let mut waiters = self.waiters.borrow_mut();
        if waiters.last() != Some(&waiter.slot) {
            waiters.push(waiter.slot);
        }
        self.interest.update(|count| count + 1);
        Wait(Rc::clone(self))
    }
}

/// An interest in a task's result.
pub struct Wait(Rc<PendingTask>);

impl Deref for Wait {
    type Target = PendingTask;

    fn deref(&self) -> &PendingTask {
        &self.0
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.interest.update(|count| count - 1);
        if !self.0.is_wanted() && self.output().is_none() {
            self.0.ticket.cancel();
        }
    }
}

struct Outstanding {
    task: Rc<PendingTask>,
    _task_count: Option<Rc<()>>,
}

pub struct PendingTasks {
    pub completions: Completions<Output>,
    outstanding: Slab<Outstanding>,
    times_tasks: bool,
    launches: u64,
    batch: Vec<Task>,
    finished: Vec<Completion<Output>>,
}

impl PendingTasks {
    pub fn new(times_tasks: bool) -> io::Result<Self> {
        Ok(Self {
            completions: Completions::new()?,
            outstanding: Slab::new(),
            times_tasks,
            launches: 0,
            batch: Vec::new(),
            finished: Vec::new(),
        })
    }

    /// Adds a task to this turn's batch. Without a waiter, the loop itself wants the result.
    pub fn launch(
        &mut self,
        job: Job,
        lookup: Option<PendingLookup>,
        waiter: Option<Waiter<'_>>,
        now: Moment,
    ) -> Rc<PendingTask> {
        let (promise, ticket) = self.completions.promise(self.outstanding.vacant_key() as u64);
        let task = Task::new(job, Some(promise));
        let is_timed = self.times_tasks && self.launches.is_multiple_of(TIME_EVERY);
        self.batch.push(if is_timed { task.timed() } else { task });
        self.launches += 1;
        let interest = Cell::new(waiter.is_none().into());
        let task = Rc::new(PendingTask {
            launched: now,
            lookup,
            ticket,
            output: OnceCell::new(),
            waiters: RefCell::default(),
            interest,
        });
        let _task_count = waiter.and_then(|waiter| waiter.task_count.cloned());
        self.outstanding.insert(Outstanding { task: Rc::clone(&task), _task_count });
        task
    }

    /// Returns how many tasks were posted.
    pub fn post_batch(&mut self, workers: &Arc<Workers>) -> usize {
        let count = self.batch.len();
        if count > 0 {
            workers.post(self.batch.drain(..));
        }
        count
    }

    /// Empties the completion queue. Follow this with [`Self::next_finished`].
    pub fn take_completions(&mut self) {
        self.completions.drain(&mut self.finished);
        self.finished.reverse();
    }

    /// `wake` gets the slots of the connections that were waiting for it.
    pub fn next_finished(&mut self, wake: impl FnMut(usize)) -> Option<Rc<PendingTask>> {
        let Completion { tag, outcome } = self.finished.pop()?;
        let Outstanding { task, .. } = self.outstanding.remove(tag as usize);
        task.output.get_or_init(|| match outcome {
            Outcome::Done(output) => output,
            Outcome::Cancelled | Outcome::Panicked => Output::Nothing,
        });
        task.waiters.take().into_iter().for_each(wake);
        Some(task)
    }
}
