//! The pool through its public interface, on real threads and a real pipe.

#![allow(clippy::disallowed_methods, reason = "no event loop runs here")]

mod bounded;
mod classic;
mod limits;
mod offload;
mod on_demand;
mod stats;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use pooled_static::pool::{Pool, Worker};

/// Only a hang reaches this.
const DEADLINE: Duration = Duration::from_secs(60);

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "never happened: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(DEADLINE).unwrap()
}

/// Terminates the pool and lets it finish its queue.
fn finish(pool: &Pool) {
    pool.terminate();
    pool.wait_timeout(DEADLINE).unwrap();
    pool.wait();
}

/// A task that sends `value`.
fn sends<T: Send>(sender: &Sender<T>, value: T) -> impl FnOnce() + Send + use<T> {
    let sender = sender.clone();
    move || sender.send(value).unwrap()
}

/// A worker that is held inside a task until this is dropped.
struct Parked {
    index: usize,
    _release: Sender<()>,
}

fn park_worker(pool: &Pool) -> Parked {
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let task = move || {
        enter.send(Worker::current().unwrap().index()).unwrap();
        released.recv().unwrap_err();
    };
    pool.post(task).unwrap();
    Parked { index: next(&entered), _release: release }
}

/// The kernel's view of the thread that made it.
struct Observed(std::path::PathBuf);

impl Observed {
    fn this_thread() -> Self {
        Self(std::fs::canonicalize("/proc/thread-self").unwrap())
    }

    fn status(&self, field: &str) -> String {
        let status = std::fs::read_to_string(self.0.join("status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
    }

    fn await_sleep(&self) {
        eventually("the thread sleeps", || self.status("State:").starts_with('S'));
    }
}
