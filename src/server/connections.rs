//! One loop's connections: which are ready for a turn, which are due for one, and which has been idle longest.
//!
//! A deadline is only a field, so moving it costs a request nothing. The price is a sweep over all the connections
//! when the earliest deadline comes, and sweeps are spaced so that their share of the time stays the same at any count.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use slab::Slab;

use super::connection::Connection;
use super::listen::Service;
use crate::clock::Moment;

/// How many of the longest idle one search remembers, so that a full server does not search at every accept.
const IDLE_BATCH: usize = 256;

pub struct Connections {
    slots: Slab<Connection>,
    ready: Vec<usize>,
    spare: Vec<usize>,
    next_sweep: Option<Moment>,
    /// No sweep comes before this.
    rest_until: Moment,
    /// Longest idle last.
    idle: Vec<(Moment, usize)>,
}

impl Connections {
    /// Room that is never used takes no memory, whereas growing would leave the old room behind.
    pub fn new(expected: usize) -> Self {
        let (ready, spare, next_sweep, rest_until, idle) = Default::default();
        Self {
            slots: Slab::with_capacity(expected.min(1 << 16)),
            ready,
            spare,
            next_sweep,
            rest_until,
            idle,
        }
    }

    pub fn insert(&mut self, connection: Connection) {
        let slot = self.slots.insert(connection);
        self.wake(slot);
    }

    /// It must not be waiting for a turn.
    pub fn remove(&mut self, slot: usize) -> Connection {
        self.slots.remove(slot)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Connection> {
        self.slots.drain()
    }

    pub fn note(&mut self, slot: usize, event: &mio::event::Event) {
        if let Some(connection) = self.slots.get_mut(slot) {
            connection.transport.note(event);
            connection.is_broken |= event.is_error();
            self.wake(slot);
        }
    }

    /// Harmless if the slot is empty or has been reused.
    pub fn wake(&mut self, slot: usize) {
        if self
            .slots
            .get_mut(slot)
            .is_some_and(|connection| !std::mem::replace(&mut connection.is_queued, true))
        {
            self.ready.push(slot);
        }
    }

    pub fn wake_at(&mut self, slot: usize, moment: Moment) {
        self.slots[slot].wake_at = moment;
        self.next_sweep = Some(self.next_sweep.map_or(moment, |earlier| earlier.min(moment)));
    }

    pub fn wake_all(&mut self) {
        self.wake_until(Moment::NEVER);
    }

    pub fn wake_the_due(&mut self, now: Moment) {
        if now >= self.sweep_due() {
            self.wake_until(now);
            self.rest_until = now + Duration::from_micros(2000 + 2 * self.slots.len() as u64);
        }
    }

    fn wake_until(&mut self, limit: Moment) {
        let mut next = Moment::NEVER;
        for (slot, connection) in &mut self.slots {
            if connection.wake_at > limit {
                next = next.min(connection.wake_at);
            } else if !std::mem::replace(&mut connection.is_queued, true) {
                self.ready.push(slot);
            }
        }
        self.next_sweep = Some(next);
    }

    /// When some connection next needs a turn.
    pub fn due(&self) -> Moment {
        if self.ready.is_empty() { self.sweep_due() } else { Moment::default() }
    }

    fn sweep_due(&self) -> Moment {
        self.next_sweep.map_or(Moment::NEVER, |next| next.max(self.rest_until))
    }

    /// Each stays marked as queued until its turn. Hand the list back to [`Self::recycle`].
    pub fn take_ready(&mut self) -> Vec<usize> {
        std::mem::replace(&mut self.ready, std::mem::take(&mut self.spare))
    }

    /// Puts a connection from [`Self::take_ready`] off until the next turn.
    pub fn defer(&mut self, slot: usize) {
        self.ready.push(slot);
    }

    pub fn recycle(&mut self, mut list: Vec<usize>) {
        list.clear();
        self.spare = list;
    }

    /// The connection that is to make room for a new one of this service.
    pub fn longest_idle(&mut self, service: Service, now: Moment) -> Option<usize> {
        let idle_since = |connection: &Connection| {
            connection.idle_since(now).filter(|_| {
                (connection.client.service == Service::Admin) == (service == Service::Admin)
            })
        };
        while self
            .idle
            .pop_if(|(since, slot)| self.slots.get(*slot).and_then(idle_since) != Some(*since))
            .is_some()
        {}
        if self.idle.is_empty() {
            self.idle.extend(
                self.slots
                    .iter()
                    .filter_map(|(slot, connection)| Some((idle_since(connection)?, slot))),
            );
            if self.idle.len() > IDLE_BATCH {
                self.idle.select_nth_unstable(IDLE_BATCH);
                self.idle.truncate(IDLE_BATCH);
            }
            self.idle.sort_unstable_by(|a, b| b.cmp(a));
        }
        self.idle.last().map(|&(_, slot)| slot)
    }
}

impl Index<usize> for Connections {
    type Output = Connection;

    fn index(&self, slot: usize) -> &Connection {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for Connections {
    fn index_mut(&mut self, slot: usize) -> &mut Connection {
        &mut self.slots[slot]
    }
}
