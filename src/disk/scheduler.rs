//! Keeps slow storage from taking all the workers.
//!
//! A worker that has entered a hung mount is lost until the mount answers. So before each call on a path, a task asks
//! for a permit in the lane of that path's mount. Without one it is set aside, and its worker moves on; a worker that
//! frees a permit passes it to the waiting lane that has the fewest. Since the walk asks before it follows a link, a link
//! into a hung mount counts against that mount.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Task;
use super::lanes::{COMPUTE_QUEUE, Class, Queues, Holder, Tier};
use super::mounts;
use crate::clock::Moment;
use crate::observe::events::{self, Escaped};
use crate::pool::Worker;

/// The task must wait for a permit in this mount's lane.
#[derive(Clone, Copy, Debug)]
pub struct Deferred {
    lane: usize,
    class: Class,
}

/// What the workers are doing, for the admin listener.
pub struct WorkerUsage {
    /// By worker: how long its current call has taken.
    pub busy_for: Vec<Option<Duration>>,
    pub stuck: usize,
    pub defer: usize,
    pub root_is_stuck: bool,
}

pub struct IoScheduler {
    lanes: Mutex<Queues>,
    mount_table: Option<File>,
    mounts_are_stale: AtomicBool,
}

impl IoScheduler {
    pub fn new(workers: usize, cores: usize, queue: usize) -> Self {
        let mount_table = File::open(mounts::TABLE).ok();
        let lanes = Queues::new(workers, cores, queue, mounts::current());
        Self { lanes: Mutex::new(lanes), mount_table, mounts_are_stale: AtomicBool::new(false) }
    }

    pub fn mount_table(&self) -> Option<&File> {
        self.mount_table.as_ref()
    }

    /// The next worker rereads the table before it enters any lane.
    pub fn mounts_changed(&self) {
        self.mounts_are_stale.store(true, Ordering::Release);
    }

    pub fn permit(&self, worker: Worker, class: Class) -> IoPermit<'_> {
        IoPermit { scheduler: self, worker, class: Cell::new(class), is_on_plain_storage: Cell::new(false) }
    }

    /// Hands the task back if too many look-ups wait in its lane. Follow this with [`IoPermit::release`].
    #[allow(clippy::result_large_err, reason = "the task goes back to where it came from")]
    pub fn defer(&self, task: Task, Deferred { lane, class }: Deferred) -> Result<(), Task> {
        let mut lanes = self.lock();
        let limit = if class == Class::Lookup { lanes.lane_queue } else { usize::MAX };
        // The lane is gone if its mount went in this instant; from any other, the task finds its way again.
        let lane = if lanes.lanes.contains(lane) { lane } else { COMPUTE_QUEUE };
        let queue = &mut lanes.lanes[lane].waiting[class as usize];
        if queue.len() >= limit {
            return Err(task);
        }
        queue.push_back(task);
        lanes.waiting += 1;
        Ok(())
    }

    /// Returns whether some task that was set aside could run now.
    pub fn monitor(&self, now: Moment, stuck_after: Duration) -> bool {
        let mut guard = self.lock();
        let Queues { lanes, holders, waiting, .. } = &mut *guard;
        for (id, lane) in lanes {
            for queue in &mut lane.waiting {
                *waiting -= queue.len();
                queue.retain(|task| !task.is_abandoned());
                *waiting += queue.len();
            }
            let Some(mount) = &lane.mount else { continue };
            let stuck = holders
                .iter()
                .flatten()
                .filter(|it| it.lane == id && now - it.since >= stuck_after)
                .count();
            match (std::mem::replace(&mut lane.stuck, stuck), stuck) {
                (0, 1..) => {
                    events::warn(format_args!("storage at {} is stuck", Escaped::path(&mount.path)))
                }
                (1.., 0) => {
                    events::warn(format_args!("storage at {} is back", Escaped::path(&mount.path)))
                }
                _ => {}
            }
        }
        guard.next_in_turn(now).is_some()
    }

    pub fn usage(&self, now: Moment) -> WorkerUsage {
        let lanes = self.lock();
        WorkerUsage {
            busy_for: lanes
                .holders
                .iter()
                .map(|holder| holder.map(|it| now - it.since))
                .collect(),
            stuck: lanes.lanes.iter().map(|(_, lane)| lane.stuck).sum(),
            defer: lanes.waiting,
            root_is_stuck: lanes.lanes.iter().any(|(_, lane)| lane.holds_root && lane.stuck > 0),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A worker's leave to block.
pub struct IoPermit<'a> {
    scheduler: &'a IoScheduler,
    worker: Worker,
    class: Cell<Class>,
    is_on_plain_storage: Cell<bool>,
}

impl IoPermit<'_> {
    /// Goes on as another class of work. If that must wait, the permit stays as it was.
    pub fn change_class(&self, class: Class) -> Result<(), Deferred> {
        let (now, mut lanes) = (Moment::now(), self.scheduler.lock());
        let Some(held) = lanes.vacate(self.worker.index()) else { return Ok(()) };
        let tier =
            if held.class == class { Some(held.tier) } else { lanes.admit(held.lane, class, now) };
        let holder = tier.map_or(held, |tier| Holder { class, tier, since: now, ..held });
        lanes.occupy(self.worker.index(), holder);
        self.class.set(holder.class);
        tier.map(drop).ok_or(Deferred { lane: held.lane, class })
    }

    /// Call this before any call on `path`, which must be absolute and free of links.
    pub fn enter(&self, path: &Path) -> Result<(), Deferred> {
        self.take(|lanes| lanes.lane_of(path))
    }

    /// Like [`Self::enter`], for a path on the way to a site's root.
    pub fn enter_root(&self, path: &Path) -> Result<(), Deferred> {
        self.take(|lanes| {
            let lane = lanes.lane_of(path);
            lanes.lanes[lane].holds_root = true;
            lane
        })
    }

    pub fn enter_compute(&self) -> Result<(), Deferred> {
        self.take(|_| COMPUTE_QUEUE)
    }

    /// Says that a long task is getting on, so that its storage does not count as stuck.
    pub fn note_progress(&self) {
        if let Some(holder) = &mut self.scheduler.lock().holders[self.worker.index()] {
            holder.since = Moment::now();
        }
    }

    pub fn is_in_reserve(&self) -> bool {
        self.scheduler.lock().holders[self.worker.index()].is_some_and(|it| it.tier == Tier::Reserve)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        let lanes = self.scheduler.lock();
        lanes.lanes[lanes.lane_of(path)].mount.as_ref().is_some_and(|mount| mount.path == path)
    }

    /// Whether the path that it last entered is on a [plain](mounts::MountPoint::is_plain) file system.
    pub fn is_on_plain_storage(&self) -> bool {
        self.is_on_plain_storage.get()
    }

    /// Gives up the permit, or keeps it for the task that is returned.
    pub fn release(&self) -> Option<Task> {
        let mut lanes = self.scheduler.lock();
        lanes.vacate(self.worker.index());
        if lanes.waiting == 0 {
            return None;
        }
        let holder = lanes.next_in_turn(Moment::now())?;
        lanes.occupy(self.worker.index(), holder);
        self.class.set(holder.class);
        lanes.waiting -= 1;
        lanes.lanes[holder.lane].waiting[holder.class as usize].pop_front()
    }

    fn take(&self, find_lane: impl FnOnce(&mut Queues) -> usize) -> Result<(), Deferred> {
        let (class, now, mut lanes) = (self.class.get(), Moment::lately(), self.scheduler.lock());
        if self.scheduler.mounts_are_stale.load(Ordering::Relaxed)
            && self.scheduler.mounts_are_stale.swap(false, Ordering::Acquire)
        {
            lanes.set_mounts(mounts::current());
        }
        let lane = find_lane(&mut lanes);
        let tier = match lanes.vacate(self.worker.index()) {
            Some(held) if held.lane == lane || held.tier == Tier::General => held.tier,
            _ => lanes.admit(lane, class, now).ok_or(Deferred { lane, class })?,
        };
        lanes.occupy(self.worker.index(), Holder { lane, class, tier, since: now });
        self.is_on_plain_storage
            .set(lanes.lanes[lane].mount.as_ref().is_some_and(|it| it.is_plain));
        Ok(())
    }
}
