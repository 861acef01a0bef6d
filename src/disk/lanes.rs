//! The rules of seating: which lane may have a worker now, and whose turn is next. Pure.
//!
//! Most permits are general: first come, first served. The rest are a reserve, which only a lane whose tasks finish
//! promptly may use, and whose last permit is kept for lanes that hold a site's root, and for
//! work that needs no storage.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slab::Slab;

use super::Task;
use super::mounts::MountPoint;
use crate::clock::Moment;

/// A call that takes longer is not prompt.
const PROMPT: Duration = Duration::from_millis(100);

/// Kinds of work, which take turns so that none starves another. On a tie the earlier one goes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Checks of cached files, and closes. Always first.
    Revalidation,
    Lookup,
    /// Transfers, and the recompression of popular files.
    Bulk,
    // These are capped.
    Listing,
    Compression,
    Password,
}

const CLASSES: [Class; 6] = [
    Class::Revalidation,
    Class::Lookup,
    Class::Bulk,
    Class::Listing,
    Class::Compression,
    Class::Password,
];

#[derive(Default)]
pub struct MountQueue {
    /// `None` for the lane of work that needs no storage.
    pub mount: Option<MountPoint>,
    pub holds_root: bool,
    pub stuck: usize,
    running: [usize; CLASSES.len()],
    pub waiting: [VecDeque<Task>; CLASSES.len()],
}

pub const COMPUTE_QUEUE: usize = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    General,
    Reserve,
}

#[derive(Clone, Copy)]
pub struct Holder {
    pub lane: usize,
    pub class: Class,
    pub tier: Tier,
    pub since: Moment,
}

pub struct Queues {
    pub lanes: Slab<MountQueue>,
    /// The lanes of present mounts, longest path first.
    mounted: Vec<(PathBuf, usize)>,
    /// By worker.
    pub holders: Vec<Option<Holder>>,
    free: [usize; 2],
    reserve: usize,
    /// How many tasks of each class may run in one lane.
    caps: [usize; CLASSES.len()],
    pub waiting: usize,
    /// How many look-ups may wait in one lane: most of the queue, so that a hung mount leaves some for the others.
    pub lane_queue: usize,
}

impl Queues {
    pub fn new(workers: usize, cores: usize, queue: usize, mounts: Vec<MountPoint>) -> Self {
        let reserve = (workers / 10).max(2).min(workers / 2);
        let general = workers - reserve;
        let half = general.div_ceil(2);
        let mut lanes = Self {
            lanes: Slab::from_iter([(COMPUTE_QUEUE, MountQueue::default())]),
            mounted: Vec::new(),
            holders: vec![None; workers],
            free: [general, reserve],
            reserve,
            caps: [workers, workers, workers, half, half.min(cores), half.min(cores.div_ceil(2))],
            waiting: 0,
            lane_queue: queue - queue / 8,
        };
        lanes.set_mounts(mounts);
        lanes
    }

    pub fn lane_of(&self, path: &Path) -> usize {
        let path = path.as_os_str().as_bytes();
        // The last byte rules out nearly every mount before a comparison does.
        let holds = |point: &[u8]| {
            let Some((start, rest)) = path.split_at_checked(point.len()) else { return false };
            start.last() == point.last()
                && (point == b"/" || matches!(rest.first(), None | Some(b'/')) && start == point)
        };
        let found = self.mounted.iter().find(|(point, _)| holds(point.as_os_str().as_bytes()));
        found.expect("the root is always mounted").1
    }

    pub fn admit(&self, lane: usize, class: Class, now: Moment) -> Option<Tier> {
        let [general, reserve] = self.free;
        if self.lanes[lane].running[class as usize] >= self.caps[class as usize] {
            return None;
        }
        if general > 0 {
            return Some(Tier::General);
        }
        let is_slow = |holder: &Holder| holder.lane == lane && now - holder.since > PROMPT;
        // A mount that has just hung looks prompt, so no lane gets the whole reserve, and none of it
        // for a kind of work of which it has plenty running.
        let share = self.reserve.saturating_sub(1).max(1);
        let held = self
            .holders
            .iter()
            .flatten()
            .filter(|it| it.lane == lane && it.tier == Tier::Reserve)
            .count();
        let is_modest = held < share && self.lanes[lane].running[class as usize] < share;
        let has_permit = reserve > usize::from(!self.lanes[lane].holds_root && lane != COMPUTE_QUEUE);
        (has_permit && is_modest && !self.holders.iter().flatten().any(is_slow))
            .then_some(Tier::Reserve)
    }

    /// The permit for the waiting task whose lane, and then whose class, has the fewest.
    pub fn next_in_turn(&self, now: Moment) -> Option<Holder> {
        let queues =
            self.lanes.iter().flat_map(|(id, lane)| CLASSES.map(|class| (id, lane, class)));
        let admitted = queues.filter(|(_, lane, class)| !lane.waiting[*class as usize].is_empty());
        let admitted = admitted.filter_map(|(lane, _, class)| {
            Some(Holder { lane, class, tier: self.admit(lane, class, now)?, since: now })
        });
        admitted.min_by_key(|it| {
            let running = &self.lanes[it.lane].running;
            (running.iter().sum::<usize>(), it.class != Class::Revalidation, running[it.class as usize])
        })
    }

    pub fn occupy(&mut self, worker: usize, holder: Holder) {
        self.free[holder.tier as usize] -= 1;
        self.lanes[holder.lane].running[holder.class as usize] += 1;
        self.holders[worker] = Some(holder);
    }

    pub fn vacate(&mut self, worker: usize) -> Option<Holder> {
        let holder = self.holders[worker].take()?;
        self.free[holder.tier as usize] += 1;
        self.lanes[holder.lane].running[holder.class as usize] -= 1;
        Some(holder)
    }

    /// A lane outlives its mount for as long as it has tasks.
    pub fn set_mounts(&mut self, mounts: Vec<MountPoint>) {
        let known = self.lanes.iter().filter_map(|(id, lane)| Some((lane.mount.as_ref()?.id, id)));
        let known: foldhash::HashMap<_, _> = known.collect();
        let mut lane_for = |mount: MountPoint| match known.get(&mount.id) {
            Some(&lane) if self.lanes[lane].mount.as_ref() == Some(&mount) => lane,
            _ => self.lanes.insert(MountQueue { mount: Some(mount), ..MountQueue::default() }),
        };
        self.mounted =
            mounts.into_iter().map(|mount| (mount.path.clone(), lane_for(mount))).collect();
        self.lanes.retain(|id, lane| {
            let is_in_use = lane.running.iter().any(|&count| count > 0)
                || lane.waiting.iter().any(|it| !it.is_empty());
            id == COMPUTE_QUEUE
                || is_in_use
                || lane.stuck > 0
                || self.mounted.iter().any(|(_, lane)| *lane == id)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every lane holds a root, which is the worst case.
    fn lanes(workers: usize) -> Queues {
        let mounts = (0..).zip(["/hung", "/"]).map(|(id, path)| MountPoint {
            id,
            path: path.into(),
            is_plain: false,
        });
        let mut lanes = Queues::new(workers, 2, 100, mounts.collect());
        lanes.lanes.iter_mut().for_each(|(_, lane)| lane.holds_root = true);
        lanes
    }

    /// Starts as many tasks of a class as the rules let in, none of which ends.
    fn flood(lanes: &mut Queues, path: &str, class: Class) -> usize {
        let (lane, since, mut count) = (lanes.lane_of(Path::new(path)), Moment::default(), 0);
        while let Some(tier) = lanes.admit(lane, class, since) {
            let worker = lanes.holders.iter().position(Option::is_none).unwrap();
            lanes.occupy(worker, Holder { lane, class, tier, since });
            count += 1;
        }
        count
    }

    #[test]
    fn no_mix_of_work_on_one_mount_takes_the_last_worker() {
        for workers in [4, 5, 8, 32, 100] {
            for first in 0..CLASSES.len() {
                let mut lanes = lanes(workers);
                for &class in CLASSES.iter().cycle().skip(first).take(CLASSES.len()) {
                    flood(&mut lanes, "/hung/file", class);
                }
                assert!(flood(&mut lanes, "/hungry/file", Class::Lookup) > 0, "{workers} workers");
            }
        }
    }

    #[test]
    fn one_mount_gets_all_but_the_reserve_and_costly_work_far_less() {
        assert_eq!(flood(&mut lanes(32), "/hung", Class::Lookup), 29);
        assert_eq!(flood(&mut lanes(32), "/", Class::Listing), 15);
        assert_eq!(flood(&mut lanes(32), "/", Class::Compression), 2);
        assert_eq!(flood(&mut lanes(32), "/", Class::Password), 1);
    }
}
