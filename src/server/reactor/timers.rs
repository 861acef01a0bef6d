//! All of one loop's deadlines.
//!
//! Nearly every request only moves its connection's deadline later. As in nginx, that leaves the tree alone: the new
//! time is noted, and the timer is put back when its old one comes.

use std::collections::BTreeSet;

use crate::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timer {
    /// Another try at the listeners, after there was no room.
    Accept,
    /// The access log's flush, and the cache's upkeep.
    Context,
    /// Another look at the connections' memory, while it is short.
    Memory,
    Connection(usize),
}

const FIXED: [Timer; 3] = [Timer::Accept, Timer::Context, Timer::Memory];

impl Timer {
    fn index(self) -> usize {
        match self {
            Self::Accept => 0,
            Self::Context => 1,
            Self::Memory => 2,
            Self::Connection(slot) => FIXED.len() + slot,
        }
    }

    fn at(index: usize) -> Self {
        FIXED.get(index).copied().unwrap_or_else(|| Self::Connection(index - FIXED.len()))
    }
}

#[derive(Default)]
pub struct Timers {
    /// By timer.
    times: Vec<Times>,
    tree: BTreeSet<(Moment, u32)>,
}

#[derive(Clone, Copy)]
struct Times {
    deadline: Moment,
    /// Its place in the tree, which is never later.
    scheduled: Moment,
}

impl Timers {
    /// Replaces the timer's deadline. [`Moment::NEVER`] stops it.
    pub fn set(&mut self, timer: Timer, deadline: Moment) {
        let index = timer.index();
        if index >= self.times.len() {
            self.times
                .resize(index + 1, Times { deadline: Moment::NEVER, scheduled: Moment::NEVER });
        }
        let times = &mut self.times[index];
        times.deadline = deadline;
        if deadline < times.scheduled {
            self.tree.remove(&(std::mem::replace(&mut times.scheduled, deadline), index as u32));
            self.tree.insert((deadline, index as u32));
        }
    }

    /// No timer expires before this.
    pub fn next_deadline(&self) -> Moment {
        self.tree.first().map_or(Moment::NEVER, |&(moment, _)| moment)
    }

    /// The next timer that has expired, which is then stopped.
    pub fn pop_expired(&mut self, now: Moment) -> Option<Timer> {
        while self.next_deadline() <= now {
            let index = self.tree.pop_first()?.1 as usize;
            let stopped = Times { deadline: Moment::NEVER, scheduled: Moment::NEVER };
            match std::mem::replace(&mut self.times[index], stopped).deadline {
                deadline if deadline <= now => return Some(Timer::at(index)),
                later => self.set(Timer::at(index), later),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_timer_expires_once_at_its_latest_deadline() {
        let (mut timers, mut random) = (Timers::default(), fastrand::Rng::with_seed(1));
        let mut model = [Moment::NEVER; 12];
        for now in (1..5000).map(Moment::from_micros) {
            let index = random.usize(..model.len());
            let later = Moment::from_micros(now.as_micros() + random.u64(..30));
            model[index] = if random.u8(..8) == 0 { Moment::NEVER } else { later };
            timers.set(Timer::at(index), model[index]);
            assert!(model.iter().all(|&deadline| timers.next_deadline() <= deadline));
            while let Some(timer) = timers.pop_expired(now) {
                assert_eq!(std::mem::replace(&mut model[timer.index()], Moment::NEVER), now);
            }
            assert!(
                model.iter().all(|&deadline| deadline > now) && timers.tree.len() <= model.len()
            );
        }
    }
}
