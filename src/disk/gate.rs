//! Keeps slow storage from taking all the workers.
//!
//! A worker that has entered a hung mount is lost until the mount answers. So before each call on a path, a task asks
//! for a seat in the lane of that path's mount. Without one it is set aside, and its worker moves on; a worker that
//! frees a seat passes it to the waiting lane that has the fewest. Since the walk asks before it follows a link, a link
//! into a hung mount counts against that mount.
//!
//! Most seats are general: first come, first served. The rest are a reserve, which only a lane whose tasks finish
//! promptly may use, and whose last seat is kept for lanes that hold a site's root.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slab::Slab;

use super::Task;
use super::mounts::{self, MountPoint};
use crate::clock::Moment;
use crate::observe::events::{self, Escaped};
use crate::pool::Worker;

/// A call that takes longer is not prompt.
const PROMPT: Duration = Duration::from_millis(100);

/// Kinds of work, which take turns so that none starves another. On a tie the earlier one goes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Checks of cached files, and closes. Always first.
    Upkeep,
    Lookup,
    /// Transfers, and the recompression of popular files.
    Bulk,
    // These are capped.
    Listing,
    Compression,
    Password,
}

const CLASSES: [Class; 6] = [
    Class::Upkeep,
    Class::Lookup,
    Class::Bulk,
    Class::Listing,
    Class::Compression,
    Class::Password,
];

/// The task must wait for a seat in this mount's lane.
#[derive(Clone, Copy, Debug)]
pub struct Detour {
    lane: usize,
    class: Class,
}

/// What the workers are doing, for the admin listener.
pub struct Occupancy {
    /// By worker: how long its current call has taken.
    pub busy_for: Vec<Option<Duration>>,
    pub stuck: usize,
    pub set_aside: usize,
    pub root_is_stuck: bool,
}

pub struct Gate {
    lanes: Mutex<Lanes>,
    mount_table: Option<File>,
    mounts_are_stale: AtomicBool,
}

#[derive(Default)]
struct Lane {
    /// `None` for the lane of work that needs no storage.
    mount: Option<MountPoint>,
    holds_root: bool,
    stuck: usize,
    running: [usize; CLASSES.len()],
    waiting: [VecDeque<Task>; CLASSES.len()],
}

const COMPUTE_LANE: usize = 0;

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    General,
    Reserve,
}

#[derive(Clone, Copy)]
struct Occupant {
    lane: usize,
    class: Class,
    tier: Tier,
    since: Moment,
}

struct Lanes {
    lanes: Slab<Lane>,
    /// The lanes of present mounts, longest path first.
    mounted: Vec<usize>,
    /// By worker.
    occupants: Vec<Option<Occupant>>,
    free: [usize; 2],
    reserve: usize,
    /// How many more tasks of each class may start.
    allowance: [usize; CLASSES.len()],
    waiting: usize,
    /// How many look-ups may wait in one lane: most of the queue, so that a hung mount leaves some for the others.
    lane_queue: usize,
}

impl Gate {
    pub fn new(workers: usize, cores: usize, queue: usize) -> Self {
        let reserve = (workers / 10).max(2).min(workers / 2);
        let general = workers - reserve;
        let half = general.div_ceil(2);
        let mut lanes = Lanes {
            lanes: Slab::from_iter([(COMPUTE_LANE, Lane::default())]),
            mounted: Vec::new(),
            occupants: vec![None; workers],
            free: [general, reserve],
            reserve,
            allowance: [
                workers,
                workers,
                workers,
                half,
                half.min(cores),
                half.min(cores.div_ceil(2)),
            ],
            waiting: 0,
            lane_queue: queue - queue / 8,
        };
        let mount_table = File::open(mounts::TABLE).ok();
        lanes.read_mounts();
        Self { lanes: Mutex::new(lanes), mount_table, mounts_are_stale: AtomicBool::new(false) }
    }

    pub fn mount_table(&self) -> Option<&File> {
        self.mount_table.as_ref()
    }

    /// The next worker rereads the table before it enters any lane.
    pub fn mounts_changed(&self) {
        self.mounts_are_stale.store(true, Ordering::Release);
    }

    pub fn seat(&self, worker: Worker, class: Class) -> Seat<'_> {
        Seat { gate: self, worker, class: Cell::new(class) }
    }

    /// Hands the task back if too many look-ups wait in its lane. Follow this with [`Seat::pass_on`].
    #[allow(clippy::result_large_err, reason = "the task goes back to where it came from")]
    pub fn set_aside(&self, task: Task, Detour { lane, class }: Detour) -> Result<(), Task> {
        let mut lanes = self.lock();
        let limit = if class == Class::Lookup { lanes.lane_queue } else { usize::MAX };
        // The lane is gone if its mount went in this instant; from any other, the task finds its way again.
        let lane = if lanes.lanes.contains(lane) { lane } else { COMPUTE_LANE };
        let queue = &mut lanes.lanes[lane].waiting[class as usize];
        if queue.len() >= limit {
            return Err(task);
        }
        queue.push_back(task);
        lanes.waiting += 1;
        Ok(())
    }

    /// Returns whether some task that was set aside could run now.
    pub fn patrol(&self, now: Moment, stuck_after: Duration) -> bool {
        let mut guard = self.lock();
        let Lanes { lanes, occupants, waiting, .. } = &mut *guard;
        for (id, lane) in lanes {
            for queue in &mut lane.waiting {
                *waiting -= queue.len();
                queue.retain(|task| !task.is_abandoned());
                *waiting += queue.len();
            }
            let Some(mount) = &lane.mount else { continue };
            let stuck = occupants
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

    pub fn occupancy(&self, now: Moment) -> Occupancy {
        let lanes = self.lock();
        Occupancy {
            busy_for: lanes
                .occupants
                .iter()
                .map(|occupant| occupant.map(|it| now - it.since))
                .collect(),
            stuck: lanes.lanes.iter().map(|(_, lane)| lane.stuck).sum(),
            set_aside: lanes.waiting,
            root_is_stuck: lanes.lanes.iter().any(|(_, lane)| lane.holds_root && lane.stuck > 0),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A worker's leave to block.
pub struct Seat<'a> {
    gate: &'a Gate,
    worker: Worker,
    class: Cell<Class>,
}

impl Seat<'_> {
    /// Goes on as another class of work. If that must wait, the seat stays as it was.
    pub fn change_class(&self, class: Class) -> Result<(), Detour> {
        let (now, mut lanes) = (Moment::now(), self.gate.lock());
        let Some(held) = lanes.vacate(self.worker.index()) else { return Ok(()) };
        let tier =
            if held.class == class { Some(held.tier) } else { lanes.admit(held.lane, class, now) };
        let occupant = tier.map_or(held, |tier| Occupant { class, tier, since: now, ..held });
        lanes.occupy(self.worker.index(), occupant);
        self.class.set(occupant.class);
        tier.map(drop).ok_or(Detour { lane: held.lane, class })
    }

    /// Call this before any call on `path`, which must be absolute and free of links.
    pub fn enter(&self, path: &Path) -> Result<(), Detour> {
        self.take(|lanes| lanes.lane_of(path))
    }

    /// Like [`Self::enter`], for a path on the way to a site's root.
    pub fn enter_root(&self, path: &Path) -> Result<(), Detour> {
        self.take(|lanes| {
            let lane = lanes.lane_of(path);
            lanes.lanes[lane].holds_root = true;
            lane
        })
    }

    pub fn enter_compute(&self) -> Result<(), Detour> {
        self.take(|_| COMPUTE_LANE)
    }

    /// Says that a long task is getting on, so that its storage does not count as stuck.
    pub fn note_progress(&self) {
        if let Some(occupant) = &mut self.gate.lock().occupants[self.worker.index()] {
            occupant.since = Moment::now();
        }
    }

    pub fn is_in_reserve(&self) -> bool {
        self.gate.lock().occupants[self.worker.index()].is_some_and(|it| it.tier == Tier::Reserve)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        let lanes = self.gate.lock();
        lanes.lanes[lanes.lane_of(path)].mount.as_ref().is_some_and(|mount| mount.path == path)
    }

    /// Gives up the seat, or keeps it for the task that is returned.
    pub fn pass_on(&self) -> Option<Task> {
        let mut lanes = self.gate.lock();
        lanes.vacate(self.worker.index());
        if lanes.waiting == 0 {
            return None;
        }
        let occupant = lanes.next_in_turn(Moment::now())?;
        lanes.occupy(self.worker.index(), occupant);
        self.class.set(occupant.class);
        lanes.waiting -= 1;
        lanes.lanes[occupant.lane].waiting[occupant.class as usize].pop_front()
    }

    fn take(&self, find_lane: impl FnOnce(&mut Lanes) -> usize) -> Result<(), Detour> {
        let (class, now, mut lanes) = (self.class.get(), Moment::now(), self.gate.lock());
        if self.gate.mounts_are_stale.load(Ordering::Relaxed)
            && self.gate.mounts_are_stale.swap(false, Ordering::Acquire)
        {
            lanes.read_mounts();
        }
        let lane = find_lane(&mut lanes);
        let tier = match lanes.vacate(self.worker.index()) {
            Some(held) if held.lane == lane || held.tier == Tier::General => held.tier,
            _ => lanes.admit(lane, class, now).ok_or(Detour { lane, class })?,
        };
        lanes.occupy(self.worker.index(), Occupant { lane, class, tier, since: now });
        Ok(())
    }
}

impl Lanes {
    fn lane_of(&self, path: &Path) -> usize {
        let path = path.as_os_str().as_bytes();
        let holds = |mount: &MountPoint| {
            let point = mount.path.as_os_str().as_bytes();
            point == b"/"
                || matches!(path.get(point.len()), None | Some(b'/')) && path.starts_with(point)
        };
        let found =
            self.mounted.iter().find(|&&lane| self.lanes[lane].mount.as_ref().is_some_and(holds));
        *found.expect("the root is always mounted")
    }

    fn admit(&self, lane: usize, class: Class, now: Moment) -> Option<Tier> {
        let [general, reserve] = self.free;
        if self.allowance[class as usize] == 0 {
            return None;
        }
        if general > 0 {
            return Some(Tier::General);
        }
        let is_slow = |occupant: &Occupant| occupant.lane == lane && now - occupant.since > PROMPT;
        // A mount that has just hung looks prompt, so no one kind of work on it gets the whole reserve.
        let is_modest =
            self.lanes[lane].running[class as usize] < self.reserve.saturating_sub(1).max(1);
        let has_seat = reserve > usize::from(!self.lanes[lane].holds_root);
        (has_seat && is_modest && !self.occupants.iter().flatten().any(is_slow))
            .then_some(Tier::Reserve)
    }

    /// The seat for the waiting task whose lane, and then whose class, has the fewest.
    fn next_in_turn(&self, now: Moment) -> Option<Occupant> {
        let queues =
            self.lanes.iter().flat_map(|(id, lane)| CLASSES.map(|class| (id, lane, class)));
        let admitted = queues.filter(|(_, lane, class)| !lane.waiting[*class as usize].is_empty());
        let admitted = admitted.filter_map(|(lane, _, class)| {
            Some(Occupant { lane, class, tier: self.admit(lane, class, now)?, since: now })
        });
        admitted.min_by_key(|it| {
            let running = &self.lanes[it.lane].running;
            (running.iter().sum::<usize>(), it.class != Class::Upkeep, running[it.class as usize])
        })
    }

    fn occupy(&mut self, worker: usize, occupant: Occupant) {
        self.free[occupant.tier as usize] -= 1;
        self.allowance[occupant.class as usize] -= 1;
        self.lanes[occupant.lane].running[occupant.class as usize] += 1;
        self.occupants[worker] = Some(occupant);
    }

    fn vacate(&mut self, worker: usize) -> Option<Occupant> {
        let occupant = self.occupants[worker].take()?;
        self.free[occupant.tier as usize] += 1;
        self.allowance[occupant.class as usize] += 1;
        self.lanes[occupant.lane].running[occupant.class as usize] -= 1;
        Some(occupant)
    }

    /// A lane outlives its mount for as long as it has tasks.
    fn read_mounts(&mut self) {
        let known = self.lanes.iter().filter_map(|(id, lane)| Some((lane.mount.as_ref()?.id, id)));
        let known: foldhash::HashMap<_, _> = known.collect();
        let lane_for = |mount: MountPoint| match known.get(&mount.id) {
            Some(&lane) if self.lanes[lane].mount.as_ref() == Some(&mount) => lane,
            _ => self.lanes.insert(Lane { mount: Some(mount), ..Lane::default() }),
        };
        self.mounted = mounts::current().into_iter().map(lane_for).collect();
        self.lanes.retain(|id, lane| {
            let is_in_use = lane.running.iter().any(|&count| count > 0)
                || lane.waiting.iter().any(|it| !it.is_empty());
            id == COMPUTE_LANE || is_in_use || lane.stuck > 0 || self.mounted.contains(&id)
        });
    }
}
