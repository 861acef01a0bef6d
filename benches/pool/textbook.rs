//! The pool of the textbooks: a linked list under a spinlock, and a condition variable to sleep on.

use std::collections::LinkedList;
use std::hint::spin_loop;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

type Tasks = LinkedList<Box<dyn FnOnce() + Send>>;

pub struct Textbook {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    tasks: Mutex<Tasks>,
    finishing: Mutex<bool>,
    wake: Condvar,
    /// Workers that sleep and have not been signalled. Without any, `pthread_cond_signal` makes no
    /// system call, but Rust's `notify_one` would.
    sleepers: AtomicUsize,
}

impl Textbook {
    pub fn new(workers: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |shared: Arc<Shared>| thread::spawn(move || shared.work());
        Self { threads: (0..workers).map(|_| start(shared.clone())).collect(), shared }
    }

    pub fn post(&self, task: impl FnOnce() + Send + 'static) {
        let mut node = Tasks::new();
        node.push_back(Box::new(task));
        self.shared.spin_lock().append(&mut node);
        if self.shared.sleepers.load(SeqCst) > 0 && self.shared.claim_sleeper() {
            self.shared.wake.notify_one();
        }
    }

    pub fn finish(self) {
        *self.shared.finishing.lock().unwrap() = true;
        self.shared.wake.notify_all();
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

impl Shared {
    /// A mutex that is only ever tried never sleeps, which makes it a spinlock in safe code.
    fn spin_lock(&self) -> MutexGuard<'_, Tasks> {
        loop {
            match self.tasks.try_lock() {
                Ok(tasks) => return tasks,
                Err(_) => spin_loop(),
            }
        }
    }

    fn claim_sleeper(&self) -> bool {
        let _asleep = self.finishing.lock();
        self.sleepers.try_update(SeqCst, SeqCst, |sleepers| sleepers.checked_sub(1)).is_ok()
    }

    fn work(&self) {
        loop {
            let task = self.spin_lock().pop_front();
            if let Some(task) = task {
                task();
                continue;
            }
            let finishing = self.finishing.lock().unwrap();
            self.sleepers.fetch_add(1, SeqCst);
            if !self.spin_lock().is_empty() {
                self.sleepers.fetch_sub(1, SeqCst);
            } else if *finishing {
                return;
            } else {
                drop(self.wake.wait(finishing));
            }
        }
    }
}
