//! Which mount may have a worker now, and whose turn is next. Pure.
//!
//! Most permits are general: first come, first served. The rest are a reserve, which only a mount whose tasks finish
//! promptly may use, and whose last permit is kept for mounts that hold a site's root, and for work that needs no
//! storage.

use std::any::Any;
use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slab::Slab;

use super::mounts::MountPoint;
use crate::clock::Moment;
use crate::memory;

/// A call that takes longer is not prompt.
const PROMPT: Duration = Duration::from_millis(100);
/// How long a long listing waits for clients to take the earlier ones. Those who still have not are stalled.
const LISTING_PATIENCE: Duration = Duration::from_secs(2);

/// Kinds of work, which take turns so that none starves another. On a tie the earlier one goes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Checks of cached files, and closes. Always first.
    Revalidation,
    Lookup,
    Transfer,
    // These are capped.
    Listing,
    LongListing,
    /// Of a file that takes long to read through.
    LongDigest,
    Compression,
    Password,
    /// What no request waits for.
    Background,
}

const CLASSES: [Class; 9] = [
    Class::Revalidation,
    Class::Lookup,
    Class::Transfer,
    Class::Listing,
    Class::LongListing,
    Class::LongDigest,
    Class::Compression,
    Class::Password,
    Class::Background,
];

/// A task that waits for a permit.
pub trait Waiting: Any + Send {
    fn is_abandoned(&self) -> bool;
}

#[derive(Default)]
pub struct MountQueue {
    /// `None` for the queue of work that needs no storage.
    pub mount: Option<MountPoint>,
    pub holds_root: bool,
    /// Whether it has been used, or lies below a root.
    pub is_served: bool,
    pub stuck: usize,
    running: [usize; CLASSES.len()],
    pub waiting: [VecDeque<Box<dyn Waiting>>; CLASSES.len()],
    last_long_listing: Moment,
}

impl MountQueue {
    fn held(&self) -> usize {
        self.running.iter().sum()
    }
}

pub const COMPUTE_QUEUE: usize = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    General,
    Reserve,
}

/// A worker that has a permit.
#[derive(Clone, Copy)]
pub struct Holder {
    pub queue: usize,
    pub class: Class,
    pub tier: Tier,
    pub since: Moment,
}

pub struct Queues {
    pub queues: Slab<MountQueue>,
    /// The queues of present mounts, longest path first.
    mounted: Vec<(PathBuf, usize)>,
    /// Of the sites.
    roots: Vec<PathBuf>,
    /// By worker.
    pub holders: Vec<Option<Holder>>,
    free: [usize; 2],
    reserve: usize,
    /// How many tasks of each class may run on one mount.
    caps: [usize; CLASSES.len()],
    pub waiting: usize,
    /// How many look-ups may wait for one mount: most of `--queue`, so that a hung mount leaves some for the others.
    pub max_waiting: usize,
}

impl Queues {
    pub fn new(workers: usize, cores: usize, queue: usize, mounts: Vec<MountPoint>) -> Self {
        let reserve = (workers / 10).max(2).min(workers / 2);
        let general = workers - reserve;
        let half = general.div_ceil(2);
        let caps = CLASSES.map(|class| match class {
            Class::Revalidation | Class::Lookup | Class::Transfer => workers,
            Class::Listing => half,
            Class::LongDigest | Class::Compression => half.min(cores),
            Class::Password => half.min(cores.div_ceil(2)),
            Class::LongListing | Class::Background => 1,
        });
        let mut queues = Self {
            queues: Slab::from_iter([(COMPUTE_QUEUE, MountQueue::default())]),
            mounted: Vec::new(),
            roots: Vec::new(),
            holders: vec![None; workers],
            free: [general, reserve],
            reserve,
            caps,
            waiting: 0,
            max_waiting: queue - queue / 8,
        };
        queues.set_mounts(mounts);
        queues
    }

    pub fn queue_of(&self, path: &Path) -> usize {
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

    pub fn admit(&self, id: usize, class: Class, now: Moment) -> Option<Tier> {
        let queue = &self.queues[id];
        let awaits_memory = class == Class::LongListing
            && memory::is_tight()
            && now < queue.last_long_listing + LISTING_PATIENCE;
        if self.is_at_cap(id, class) || awaits_memory {
            return None;
        } else if self.may_take_general(id) {
            return Some(Tier::General);
        }
        let holders = || self.holders.iter().flatten().filter(|it| it.queue == id);
        // A mount that has just hung looks prompt, so none gets the whole reserve, and none of it
        // for a kind of work of which it has plenty running.
        let share = self.reserve.saturating_sub(1).max(1);
        let is_modest = holders().filter(|it| it.tier == Tier::Reserve).count() < share
            && queue.running[class as usize] < share;
        let is_prompt = class != Class::Background && holders().all(|it| now - it.since <= PROMPT);
        let kept_for_roots = usize::from(!queue.holds_root && id != COMPUTE_QUEUE);
        (self.free[Tier::Reserve as usize] > kept_for_roots && is_modest && is_prompt)
            .then_some(Tier::Reserve)
    }

    pub fn is_at_cap(&self, id: usize, class: Class) -> bool {
        self.queues[id].running[class as usize] >= self.caps[class as usize]
    }

    /// A worker cannot be taken back from a mount that hangs, and a foreign mount needs many to keep up its speed. So
    /// while one of those has fewer, a mount takes no more than one and a half times what it leaves free.
    pub fn may_take_general(&self, id: usize) -> bool {
        let (held, free) = (self.queues[id].held(), self.free[Tier::General as usize]);
        let needs_room = |(_, other): (usize, &MountQueue)| {
            let is_foreign = other.mount.as_ref().is_some_and(|it| !it.file_system.is_local());
            other.is_served && is_foreign && other.held() < held
        };
        free > 0 && (2 * held < 3 * free || !self.queues.iter().any(needs_room))
    }

    /// The permit for the waiting task whose mount, and then whose class, has the fewest.
    pub fn next_in_turn(&self, now: Moment) -> Option<Holder> {
        let all =
            self.queues.iter().flat_map(|(id, queue)| CLASSES.map(|class| (id, queue, class)));
        let waiting = all.filter(|(_, queue, class)| !queue.waiting[*class as usize].is_empty());
        let admitted = waiting.filter_map(|(queue, _, class)| {
            Some(Holder { queue, class, tier: self.admit(queue, class, now)?, since: now })
        });
        admitted.min_by_key(|it| {
            let queue = &self.queues[it.queue];
            (queue.held(), it.class != Class::Revalidation, queue.running[it.class as usize])
        })
    }

    pub fn occupy(&mut self, worker: usize, holder: Holder) {
        let queue = &mut self.queues[holder.queue];
        queue.running[holder.class as usize] += 1;
        queue.is_served = true;
        if holder.class == Class::LongListing {
            queue.last_long_listing = holder.since;
        }
        self.free[holder.tier as usize] -= 1;
        self.holders[worker] = Some(holder);
    }

    pub fn vacate(&mut self, worker: usize) -> Option<Holder> {
        let holder = self.holders[worker].take()?;
        self.free[holder.tier as usize] += 1;
        self.queues[holder.queue].running[holder.class as usize] -= 1;
        Some(holder)
    }

    pub fn set_roots(&mut self, roots: Vec<PathBuf>) {
        for root in &roots {
            let below = self.mounted.iter().filter(|(point, _)| point.starts_with(root));
            for id in below.map(|&(_, id)| id).chain([self.queue_of(root)]) {
                self.queues[id].is_served = true;
            }
        }
        self.roots = roots;
    }

    /// A queue outlives its mount for as long as it has tasks.
    pub fn set_mounts(&mut self, mounts: Vec<MountPoint>) {
        let known =
            self.queues.iter().filter_map(|(id, queue)| Some((queue.mount.as_ref()?.id, id)));
        let known: foldhash::HashMap<_, _> = known.collect();
        let mut queue_for = |mount: MountPoint| match known.get(&mount.id) {
            Some(&queue) if self.queues[queue].mount.as_ref() == Some(&mount) => queue,
            _ => self.queues.insert(MountQueue { mount: Some(mount), ..MountQueue::default() }),
        };
        self.mounted =
            mounts.into_iter().map(|mount| (mount.path.clone(), queue_for(mount))).collect();
        self.queues.retain(|id, queue| {
            let is_in_use = queue.held() > 0 || queue.waiting.iter().any(|it| !it.is_empty());
            id == COMPUTE_QUEUE
                || is_in_use
                || queue.stuck > 0
                || self.mounted.iter().any(|(_, queue)| *queue == id)
        });
        self.set_roots(self.roots.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::super::mounts::FileSystem;
    use super::*;

    /// Every queue holds a root, which is the worst case.
    fn queues(workers: usize) -> Queues {
        let mounts = (0..).zip(["/hung", "/slow", "/"]).map(|(id, path)| MountPoint {
            id,
            path: path.into(),
            file_system: if path == "/" { FileSystem::Disk } else { FileSystem::Foreign },
        });
        let mut queues = Queues::new(workers, 2, 100, mounts.collect());
        queues.queues.iter_mut().for_each(|(_, queue)| queue.holds_root = true);
        queues
    }

    /// Starts as many tasks of a class as the rules let in, none of which ends.
    fn flood(queues: &mut Queues, path: &str, class: Class) -> usize {
        let (queue, since, mut count) = (queues.queue_of(Path::new(path)), Moment::default(), 0);
        while let Some(tier) = queues.admit(queue, class, since) {
            let worker = queues.holders.iter().position(Option::is_none).unwrap();
            queues.occupy(worker, Holder { queue, class, tier, since });
            count += 1;
        }
        count
    }

    #[test]
    fn no_mix_of_work_on_one_mount_takes_the_last_worker() {
        for workers in [4, 5, 8, 32, 100] {
            for first in 0..CLASSES.len() {
                let mut queues = queues(workers);
                for &class in CLASSES.iter().cycle().skip(first).take(CLASSES.len()) {
                    flood(&mut queues, "/hung/file", class);
                }
                assert!(flood(&mut queues, "/hungry/file", Class::Lookup) > 0, "{workers} workers");
            }
        }
    }

    #[test]
    fn one_mount_gets_all_but_the_reserve_and_costly_work_far_less() {
        assert_eq!(flood(&mut queues(32), "/hung", Class::Lookup), 29);
        assert_eq!(flood(&mut queues(32), "/", Class::Listing), 15);
        assert_eq!(flood(&mut queues(32), "/", Class::Compression), 2);
        assert_eq!(flood(&mut queues(32), "/", Class::Password), 1);
    }

    #[test]
    fn a_mount_that_hangs_leaves_another_foreign_one_over_a_third_of_the_workers() {
        let mut queues = queues(32);
        queues.set_roots(vec!["/".into()]);
        assert_eq!(flood(&mut queues, "/hung", Class::Lookup), 18);
        assert_eq!(flood(&mut queues, "/slow", Class::Lookup), 11);
    }
}
