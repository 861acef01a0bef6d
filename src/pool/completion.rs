//! The way back from the workers to an event loop. Every promise completes exactly once.
//!
//! A worker writes to the pipe only when it has turned the queue non-empty, and the loop empties
//! the pipe before it takes the queue. So whenever the queue holds something that the loop is not
//! about to take, a byte is in the pipe or on its way there.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{fmt, io, mem};

use super::pipe::Pipe;
use super::sync::{AtomicU8, Mutex, Unpoisoned, thread};

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    /// It ran, and this is its result.
    Done(T),
    /// It was cancelled or discarded, or its [`Promise`] was dropped.
    Cancelled,
    /// It panicked.
    Panicked,
}

/// The end of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion<T> {
    /// The number that the task was given by its submitter. The pool does not interpret it.
    pub tag: u64,
    /// How it ended.
    pub outcome: Outcome<T>,
}

/// A queue of results, and a [`mio::event::Source`] that is readable when there are some.
///
/// It is not tied to a pool: several loops, each with its own, can share one pool, and one loop can
/// use several pools. Dropping it does not cancel anything; results that were not drained are
/// dropped with the last outstanding [`Promise`].
///
/// ```
/// use mio::{Events, Interest, Poll, Token};
/// use pooled_static::pool::{Completion, Completions, Outcome, Pool};
///
/// let pool = Pool::new(2)?;
/// let mut poll = Poll::new()?;
/// let mut completions = Completions::new()?;
/// poll.registry().register(&mut completions, Token(0), Interest::READABLE)?;
///
/// completions.submit(&pool, 7, || 6 * 7)?;
///
/// let (mut events, mut finished) = (Events::with_capacity(8), Vec::new());
/// while finished.is_empty() {
///     poll.poll(&mut events, None)?;
///     completions.drain(&mut finished);
/// }
/// assert_eq!(finished, [Completion { tag: 7, outcome: Outcome::Done(42) }]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Completions<T>(Arc<Mailbox<T>>);

struct Mailbox<T> {
    queue: Mutex<Vec<Completion<T>>>,
    pipe: Pipe,
}

impl<T> Completions<T> {
    /// Makes an empty queue.
    ///
    /// # Errors
    ///
    /// If the pipe cannot be made, usually for want of two descriptors.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Mailbox { queue: Mutex::default(), pipe: Pipe::new()? })))
    }

    /// Opens one completion, to be delivered by whoever ends up with the [`Promise`].
    ///
    /// [`submit`](Self::submit) is simpler. Use this when a task may be set aside or passed on.
    pub fn promise(&self, tag: u64) -> (Promise<T>, Ticket) {
        self.promise_with(tag, State { block: Arc::new([AtomicU8::new(PENDING)]), slot: 0 })
    }

    /// Appends all completions to `finished`, in the order they were made. It never blocks.
    ///
    /// Any later completion brings a new readable event. An event may find nothing to drain.
    pub fn drain(&self, finished: &mut Vec<Completion<T>>) {
        // In the other order, the byte for a completion that comes in between would be swallowed.
        self.pipe().empty();
        self.take_queue(finished);
    }

    pub(super) fn promise_with(&self, tag: u64, state: State) -> (Promise<T>, Ticket) {
        (Promise { tag, state: state.clone(), mailbox: Some(Arc::clone(&self.0)) }, Ticket(state))
    }

    pub(super) fn pipe(&self) -> &Pipe {
        &self.0.pipe
    }

    pub(super) fn take_queue(&self, finished: &mut Vec<Completion<T>>) {
        let mut queue = self.0.queue.lock().unpoisoned();
        if finished.is_empty() {
            mem::swap(&mut *queue, finished);
        } else {
            finished.append(&mut queue);
        }
    }
}

// A promise leaves `PENDING` once, for whichever of the other two comes first.
const PENDING: u8 = 0;
const STARTED: u8 = 1;
const CANCELLED: u8 = 2;

/// What a promise and its ticket share. Those of a batch lie in one allocation.
#[derive(Clone)]
pub(super) struct State {
    block: Arc<[AtomicU8]>,
    slot: usize,
}

impl State {
    pub(super) fn many(count: usize) -> impl Iterator<Item = Self> {
        let block: Arc<[_]> = (0..count).map(|_| AtomicU8::new(PENDING)).collect();
        (0..count).map(move |slot| Self { block: Arc::clone(&block), slot })
    }

    fn get(&self) -> u8 {
        self.block[self.slot].load(Acquire)
    }

    /// Moves from `PENDING` to `next`, or else gives what it has become instead.
    fn settle(&self, next: u8) -> Result<u8, u8> {
        match self.get() {
            PENDING => self.block[self.slot].compare_exchange(PENDING, next, AcqRel, Acquire),
            settled => Err(settled),
        }
    }
}

/// The duty to deliver one [`Completion`].
///
/// Dropping it delivers [`Outcome::Cancelled`], or [`Outcome::Panicked`] if the thread is unwinding.
///
/// ```
/// use pooled_static::pool::{Completions, Outcome};
///
/// let completions = Completions::new()?;
/// let (promise, ticket) = completions.promise(1);
/// assert!(promise.start());
/// assert!(!ticket.cancel());
/// promise.complete("read");
///
/// let (promise, ticket) = completions.promise(2);
/// assert!(ticket.cancel());
/// assert!(!promise.start());
/// drop(promise);
///
/// let mut finished = Vec::new();
/// completions.drain(&mut finished);
/// assert_eq!(finished[0].outcome, Outcome::Done("read"));
/// assert_eq!(finished[1].outcome, Outcome::Cancelled);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Promise<T> {
    tag: u64,
    state: State,
    /// Taken by the one delivery.
    mailbox: Option<Arc<Mailbox<T>>>,
}

impl<T> Promise<T> {
    /// Claims the task. It gives `false` if the task was cancelled; after `true` it no longer can
    /// be. Asking again gives the same answer.
    pub fn start(&self) -> bool {
        self.state.settle(STARTED) != Err(CANCELLED)
    }

    /// Whether [`Ticket::cancel`] has succeeded. Unlike [`start`](Self::start) it claims nothing.
    pub fn is_cancelled(&self) -> bool {
        self.state.get() == CANCELLED
    }

    /// Delivers [`Outcome::Done`]. If the task was cancelled, `value` is dropped on this thread and
    /// [`Outcome::Cancelled`] is delivered instead.
    pub fn complete(mut self, value: T) {
        self.deliver(|| Outcome::Done(value));
    }

    /// Delivers nothing, for a task that was never accepted. Gives back the tag.
    pub(super) fn withdraw(mut self) -> u64 {
        self.mailbox = None;
        self.tag
    }

    fn deliver(&mut self, unless_cancelled: impl FnOnce() -> Outcome<T>) {
        let Some(mailbox) = self.mailbox.take() else { return };
        let outcome = if self.start() { unless_cancelled() } else { Outcome::Cancelled };
        let mut queue = mailbox.queue.lock().unpoisoned();
        let was_empty = queue.is_empty();
        queue.push(Completion { tag: self.tag, outcome });
        drop(queue);
        if was_empty {
            mailbox.pipe.signal();
        }
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.deliver(|| if thread::panicking() { Outcome::Panicked } else { Outcome::Cancelled });
    }
}

/// The means to cancel one task. Dropping it cancels nothing.
pub struct Ticket(State);

impl Ticket {
    /// Cancels the task unless it has started or completed, and tells whether this call did so.
    ///
    /// After `true` the task never starts. It keeps its place in the queue, and completes as
    /// [`Outcome::Cancelled`] when a worker reaches it, so what it owns is dropped off the loop.
    pub fn cancel(&self) -> bool {
        self.0.settle(CANCELLED).is_ok()
    }
}

impl<T> fmt::Debug for Completions<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completions").finish_non_exhaustive()
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("tag", &self.tag).finish_non_exhaustive()
    }
}
