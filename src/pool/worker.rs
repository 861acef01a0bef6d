//! A worker thread: how it starts, and how code can tell that it runs on one.

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;

use super::settings::Settings;
use super::sync::{thread, thread_local};
use super::task::run_contained;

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

/// Starts a thread that becomes worker `index`, runs the start hook, and then does `work`.
pub(super) fn spawn(
    settings: &Settings,
    index: usize,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    let mut builder = thread::Builder::new().name(format!("{}-{index}", settings.thread_name));
    if let Some(bytes) = settings.stack_size {
        builder = builder.stack_size(bytes);
    }
    let on_start = settings.on_start.clone();
    builder.spawn(move || {
        INDEX.with(|current| current.set(Some(index)));
        if let Some(on_start) = on_start {
            run_contained(|| on_start());
        }
        work();
    })
}
