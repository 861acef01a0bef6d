//! A worker thread: how it starts, and how it runs tasks. No panic in user code ends it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, mem};

use super::scheduler::{Role, Scheduler};
use super::sync::{Condvar, thread, thread_local};

thread_local! {
    static INDEX: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Proof that the current thread belongs to a pool.
///
/// It cannot be sent to or shared with another thread, so a blocking function that takes a
/// `&Worker` cannot be called from an event loop by mistake.
///
/// ```
/// use pooled_static::pool::{Pool, Worker};
///
/// assert!(Worker::current().is_none());
/// let (sender, index) = std::sync::mpsc::channel();
/// Pool::new(1)?.post(move || sender.send(Worker::current().unwrap().index()).unwrap())?;
/// assert_eq!(index.recv()?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// ```compile_fail,E0277
/// let worker = pooled_static::pool::Worker::current();
/// std::thread::spawn(move || drop(worker));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Worker {
    index: usize,
    this_thread_only: PhantomData<*const ()>,
}

impl Worker {
    /// The token of the calling thread, or `None` if no pool started it.
    pub fn current() -> Option<Self> {
        INDEX.with(Cell::get).map(|index| Self { index, this_thread_only: PhantomData })
    }

    /// The worker's number in its pool, from 0 to one less than the number of threads.
    pub fn index(&self) -> usize {
        self.index
    }
}

/// Something to run once. Unlike a closure, an implementor can be taken apart when it is refused.
pub(super) trait Task: Send + 'static {
    fn run(self: Box<Self>);
}

impl<F: FnOnce() + Send + 'static> Task for F {
    fn run(self: Box<Self>) {
        self();
    }
}

pub(super) type Job = Box<dyn Task>;

/// Where one worker sleeps. Each has its own, so that the scheduler can choose whom to wake.
pub(super) struct Seat {
    pub(super) index: usize,
    pub(super) bell: Condvar,
}

pub(super) fn spawn(scheduler: Arc<Scheduler>, index: usize) -> io::Result<thread::JoinHandle<()>> {
    let settings = &scheduler.settings;
    let mut builder = thread::Builder::new().name(format!("{}-{index}", settings.thread_name));
    if let Some(bytes) = settings.stack_size {
        builder = builder.stack_size(bytes);
    }
    builder.spawn(move || work(&scheduler, index))
}

fn work(scheduler: &Arc<Scheduler>, index: usize) {
    INDEX.with(|current| current.set(Some(index)));
    if let Some(on_start) = &scheduler.settings.on_start {
        run_contained(|| on_start());
    }
    let seat = Arc::new(Seat { index, bell: Condvar::new() });
    let mut role = Role::New;
    while let Some(job) = scheduler.next(&seat, role) {
        run_contained(|| job.run());
        role = Role::Busy;
    }
}

/// Runs user code and stops its panic, which the panic hook has already reported.
pub(super) fn run_contained(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        // The payload's destructor is user code too.
        catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(mem::forget);
    }
}
