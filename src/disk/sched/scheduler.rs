//! The permits that workers need to block.
//!
//! A worker that has entered a hung mount is lost until the mount answers. So before each call on a path, a task asks
//! for a permit for that path's mount. Without one it is deferred, and its worker moves on; a worker that releases a
//! permit passes it to the waiting mount that has the fewest. Since the walk asks before it follows a link, a link into
//! a hung mount counts against that mount.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::mounts::{self, FileSystem};
use super::queues::{COMPUTE_QUEUE, Class, Holder, Queues, Tier, Waiting};
use crate::clock::Moment;
use crate::observe::events::{self, Escaped};
use crate::observe::metrics::WorkerUsage;
use crate::pool::Worker;

/// The task must wait for a permit in this mount's queue.
#[derive(Clone, Copy, Debug)]
pub struct Deferred {
    queue: usize,
    class: Class,
}

pub struct IoScheduler {
    /// The loop takes this lock, so no file call is made under it.
    queues: Mutex<Queues>,
    mount_table: Option<File>,
    mounts_are_watched: AtomicBool,
    /// How often the mount table has changed, and how many of those changes `queues` knows.
    mount_changes: [AtomicU64; 2],
    /// Held by the worker that rereads the table.
    rereading: Mutex<()>,
}

impl IoScheduler {
    pub fn new(workers: usize, cores: usize, queue: usize) -> Self {
        Self {
            mount_table: File::open(mounts::TABLE).ok(),
            queues: Mutex::new(Queues::new(workers, cores, queue, mounts::current())),
            mounts_are_watched: AtomicBool::new(false),
            mount_changes: Default::default(),
            rereading: Mutex::default(),
        }
    }

    /// Has `register` poll the mount table, which has a priority event whenever it changes; then call
    /// [`Self::mounts_changed`]. Where it cannot be polled, as under gVisor, each [`Self::monitor`] assumes a change.
    pub fn watch_mounts(&self, register: impl FnOnce(BorrowedFd<'_>) -> io::Result<()>) {
        let is_watched =
            self.mount_table.as_ref().is_some_and(|table| register(table.as_fd()).is_ok());
        self.mounts_are_watched.store(is_watched, Ordering::Relaxed);
    }

    /// No worker gets a permit before the table has been read again.
    pub fn mounts_changed(&self) {
        self.mount_changes[0].fetch_add(1, Ordering::Release);
    }

    pub fn set_roots(&self, roots: Vec<PathBuf>) {
        self.lock().set_roots(roots);
    }

    pub fn permit(&self, worker: Worker, class: Class) -> IoPermit<'_> {
        let (class, file_system) = (Cell::new(class), Cell::default());
        IoPermit { scheduler: self, worker: worker.index(), class, file_system }
    }

    /// Hands the task back if too many look-ups wait for its mount. Follow this with [`IoPermit::release`].
    pub fn defer<T: Waiting>(
        &self,
        task: Box<T>,
        Deferred { queue, class }: Deferred,
    ) -> Result<(), Box<T>> {
        let mut queues = self.lock();
        let limit = if class == Class::Lookup { queues.max_waiting } else { usize::MAX };
        // The queue is gone if its mount went in this instant; from any other, the task finds its way again.
        let queue = if queues.queues.contains(queue) { queue } else { COMPUTE_QUEUE };
        let waiting = &mut queues.queues[queue].waiting[class as usize];
        if waiting.len() >= limit {
            return Err(task);
        }
        waiting.push_back(task);
        queues.waiting += 1;
        Ok(())
    }

    /// Reports stuck storage, and drops the tasks that nobody waits for. Returns whether a deferred one could run now.
    pub fn monitor(&self, now: Moment, stuck_after: Duration) -> bool {
        if !self.mounts_are_watched.load(Ordering::Relaxed) {
            self.mounts_changed();
        }
        let mut guard = self.lock();
        let Queues { queues, holders, waiting, .. } = &mut *guard;
        for (id, queue) in queues {
            for tasks in &mut queue.waiting {
                *waiting -= tasks.len();
                tasks.retain(|task| !task.is_abandoned());
                *waiting += tasks.len();
            }
            let Some(path) = queue.mount.as_ref().map(|it| Escaped::path(&it.path)) else {
                continue;
            };
            let is_stuck = |it: &&Holder| it.queue == id && now - it.since >= stuck_after;
            let stuck = holders.iter().flatten().filter(is_stuck).count();
            match (std::mem::replace(&mut queue.stuck, stuck), stuck) {
                (0, 1..) => events::warn(format_args!("storage at {path} is stuck")),
                (1.., 0) => events::warn(format_args!("storage at {path} is back")),
                _ => {}
            }
        }
        guard.next_in_turn(now).is_some()
    }

    pub fn usage(&self, now: Moment) -> WorkerUsage {
        let Queues { queues, holders, waiting, .. } = &*self.lock();
        WorkerUsage {
            busy_for: holders.iter().map(|holder| holder.map(|it| now - it.since)).collect(),
            stuck: queues.iter().map(|(_, queue)| queue.stuck).sum(),
            deferred: *waiting,
            root_is_stuck: queues.iter().any(|(_, queue)| queue.holds_root && queue.stuck > 0),
        }
    }

    fn reread_mounts_if_changed(&self) {
        let [changes, known] = &self.mount_changes;
        let unknown = || {
            Some(changes.load(Ordering::Acquire)).filter(|&it| it != known.load(Ordering::Acquire))
        };
        if unknown().is_some() {
            let _rereading = self.rereading.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(count) = unknown() {
                let mounts = mounts::current();
                self.lock().set_mounts(mounts);
                known.store(count, Ordering::Release);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lets a worker block.
pub struct IoPermit<'a> {
    scheduler: &'a IoScheduler,
    worker: usize,
    class: Cell<Class>,
    file_system: Cell<FileSystem>,
}

impl IoPermit<'_> {
    /// Goes on as another class of work. If that must wait, the permit stays as it was.
    pub fn change_class(&self, class: Class) -> Result<(), Deferred> {
        let (now, mut queues) = (Moment::now(), self.scheduler.lock());
        let Some(held) = queues.vacate(self.worker) else { return Ok(()) };
        let tier = if held.class == class {
            Some(held.tier)
        } else {
            queues.admit(held.queue, class, now)
        };
        let holder = tier.map_or(held, |tier| Holder { class, tier, since: now, ..held });
        queues.occupy(self.worker, holder);
        self.class.set(holder.class);
        tier.map(drop).ok_or(Deferred { queue: held.queue, class })
    }

    /// Call this before any call on `path`, which must be absolute and free of links.
    pub fn enter(&self, path: &Path) -> Result<(), Deferred> {
        self.acquire(|queues| queues.queue_of(path))
    }

    /// Like [`Self::enter`], for a path on the way to a site's root.
    pub fn enter_root(&self, path: &Path) -> Result<(), Deferred> {
        self.acquire(|queues| {
            let queue = queues.queue_of(path);
            queues.queues[queue].holds_root = true;
            queue
        })
    }

    pub fn enter_compute(&self) -> Result<(), Deferred> {
        self.acquire(|_| COMPUTE_QUEUE)
    }

    /// Says that a long task is getting on, so that its storage does not count as stuck.
    pub fn note_progress(&self) {
        if let Some(holder) = &mut self.scheduler.lock().holders[self.worker] {
            holder.since = Moment::now();
        }
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        let queues = self.scheduler.lock();
        queues.queues[queues.queue_of(path)].mount.as_ref().is_some_and(|mount| mount.path == path)
    }

    /// Of the path that it last entered.
    pub fn file_system(&self) -> FileSystem {
        self.file_system.get()
    }

    /// Gives up the permit, or keeps it for the task that is returned.
    pub fn release(&self) -> Option<Box<dyn Waiting>> {
        let mut queues = self.scheduler.lock();
        queues.vacate(self.worker);
        if queues.waiting == 0 {
            return None;
        }
        let holder = queues.next_in_turn(Moment::now())?;
        queues.occupy(self.worker, holder);
        self.class.set(holder.class);
        queues.waiting -= 1;
        queues.queues[holder.queue].waiting[holder.class as usize].pop_front()
    }

    fn acquire(&self, find_queue: impl FnOnce(&mut Queues) -> usize) -> Result<(), Deferred> {
        self.scheduler.reread_mounts_if_changed();
        let (class, now, mut queues) = (self.class.get(), Moment::lately(), self.scheduler.lock());
        let queue = find_queue(&mut queues);
        let tier = match queues.vacate(self.worker) {
            Some(held) if held.queue == queue => held.tier,
            Some(held)
                if held.tier == Tier::General
                    && queues.may_take_general(queue)
                    && !queues.is_at_cap(queue, class) =>
            {
                held.tier
            }
            _ => queues.admit(queue, class, now).ok_or(Deferred { queue, class })?,
        };
        queues.occupy(self.worker, Holder { queue, class, tier, since: now });
        let mount = queues.queues[queue].mount.as_ref();
        self.file_system.set(mount.map(|it| it.file_system).unwrap_or_default());
        Ok(())
    }
}
