//! What a pool answers when it cannot take a task, or cannot stop in time.

use std::error::Error;
use std::{fmt, io};

/// A task that the pool did not accept. It has not run, and it never completes.
///
/// ```
/// use pooled_static::pool::{Pool, Reason};
///
/// let pool = Pool::new(1)?;
/// pool.terminate();
/// let refused = pool.post(|| println!("run by the caller")).unwrap_err();
/// assert_eq!(refused.reason, Reason::Terminated);
/// (refused.task)();
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Refused<F> {
    /// The task, or for a batch the tasks that were not accepted, in order.
    pub task: F,
    /// Why it was refused.
    pub reason: Reason,
}

/// Why a task was [`Refused`]. Unlike that, it is always `Send + Sync + 'static`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The pool has been terminated, and accepts nothing ever again.
    Terminated,
    /// The bounded queue has no room, and the call was one that does not block.
    Full,
    /// An on-demand pool has no thread yet and could not start one.
    NoThread(io::ErrorKind),
}

/// The workers that had not exited when [`Pool::wait_timeout`](super::Pool::wait_timeout) gave up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    /// Their [indices](super::Worker::index), ascending. Empty only for an on-demand pool that was
    /// neither used nor terminated.
    pub workers: Vec<usize>,
}

impl<F> Refused<F> {
    pub(super) fn map<G>(self, convert: impl FnOnce(F) -> G) -> Refused<G> {
        Refused { task: convert(self.task), reason: self.reason }
    }
}

impl<F> fmt::Debug for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl<F> fmt::Display for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task refused: {}", self.reason)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminated => f.write_str("the pool has been terminated"),
            Self::Full => f.write_str("the pool's queue is full"),
            Self::NoThread(kind) => write!(f, "cannot start the pool's first thread: {kind}"),
        }
    }
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pool did not stop in time: workers {:?} are still running", self.workers)
    }
}

impl<F> Error for Refused<F> {}
impl Error for Reason {}
impl Error for Stuck {}
