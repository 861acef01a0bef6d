//! One loop's connections: which are ready for a turn, what memory they hold, and which must go when room is short.

use std::io;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use slab::Slab;

use super::admission::CountedAs;
use crate::clock::Moment;
use crate::memory::Budget;
use crate::server::conn::{Connection, QuicConnection, TcpConnection};
use crate::server::request::Service;

/// How many of the longest idle one search remembers, so that a full server does not search at every accept.
const IDLE_BATCH: usize = 256;
/// A client that has taken nothing for this long is the first to lose its place to one that would.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub struct Slot {
    pub connection: Connection,
    pub counted_as: CountedAs,
    /// Whether it is in the ready list, or in this turn's. Then it must not be removed by anything but its turn.
    pub is_queued: bool,
    registered: Option<Interest>,
    /// Its part of [`Connections::memory`].
    memory: u32,
}

#[derive(Default)]
pub struct Connections {
    slots: Slab<Slot>,
    ready: Vec<usize>,
    spare: Vec<usize>,
    /// Longest idle last.
    idle: Vec<(Moment, usize)>,
    /// An upper bound, which [`Self::measure`] makes exact.
    memory: usize,
    measured: usize,
    /// This loop's share of the budget.
    max_memory: usize,
    max_unsent: u32,
}

impl Connections {
    pub fn set_budget(&mut self, budget: &Budget, loops: usize) {
        self.max_memory = (budget.connections / loops as u64).try_into().unwrap_or(usize::MAX);
        self.max_unsent = budget.max_unsent();
    }

    /// The slot that the next insert takes.
    pub fn next_slot(&self) -> usize {
        self.slots.vacant_key()
    }

    pub fn quic(&mut self, slot: usize) -> Option<&mut QuicConnection> {
        if let Connection::Quic(quic) = &mut self.slots.get_mut(slot)?.connection {
            Some(quic)
        } else {
            None
        }
    }

    pub fn insert(&mut self, connection: Connection, counted_as: CountedAs) {
        let slot = self.slots.insert(Slot {
            connection,
            counted_as,
            is_queued: false,
            registered: None,
            memory: 0,
        });
        self.wake(slot);
    }

    pub fn remove(&mut self, slot: usize, registry: &Registry) -> Slot {
        let mut removed = self.slots.remove(slot);
        // Otherwise the close does it.
        if let Some(tcp) = removed.connection.as_tcp().filter(|it| it.transport.is_lent_to_worker())
        {
            registry.deregister(&mut SourceFd(&tcp.transport.socket.fd())).ok();
        }
        self.memory -= removed.memory as usize;
        self.measured = self.measured.min(self.memory);
        removed
    }

    pub fn all(&self) -> Vec<usize> {
        self.slots.iter().map(|(slot, _)| slot).collect()
    }

    pub fn handle_event(&mut self, slot: usize, event: &mio::event::Event) {
        if let Some(Slot { connection: Connection::Tcp(connection), .. }) = self.slots.get_mut(slot)
        {
            connection.transport.is_writable |= event.is_writable();
            if event.is_readable() || event.is_read_closed() {
                connection.transport.on_readable(event.is_read_closed());
            }
            connection.is_broken |= event.is_error();
            self.wake(slot);
        }
    }

    /// Registers for the events that a connection now waits for. One that ends in its first turn never does.
    pub fn register(&mut self, slot: usize, registry: &Registry) -> io::Result<()> {
        let Slot {
            connection: Connection::Tcp(TcpConnection { transport, .. }), registered, ..
        } = &mut self.slots[slot]
        else {
            return Ok(());
        };
        let wanted = match transport.is_writable {
            true => registered.unwrap_or(Interest::READABLE),
            false => Interest::READABLE | Interest::WRITABLE,
        };
        match registered.replace(wanted) {
            Some(earlier) if earlier == wanted => Ok(()),
            Some(_) => {
                registry.reregister(&mut SourceFd(&transport.socket.fd()), Token(slot), wanted)
            }
            None => registry.register(&mut SourceFd(&transport.socket.fd()), Token(slot), wanted),
        }
    }

    /// Harmless if the slot is empty or has been reused.
    pub fn wake(&mut self, slot: usize) {
        if self.slots.get_mut(slot).is_some_and(|it| !std::mem::replace(&mut it.is_queued, true)) {
            self.ready.push(slot);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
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

    /// Counts a connection's memory anew, after its turn.
    pub fn account(&mut self, slot: usize) {
        let Slot { connection, memory, .. } = &mut self.slots[slot];
        let now = connection.memory(self.max_unsent).try_into().unwrap_or(u32::MAX);
        self.memory = self.memory - std::mem::replace(memory, now) as usize + now as usize;
        self.measured = self.measured.min(self.memory);
        // Measuring visits every connection, so it waits until the bound has grown by a good part.
        if self.memory > self.max_memory.max(self.measured + self.max_memory / 16) {
            self.measure();
        }
    }

    /// Asks the kernel what the sockets still hold.
    pub fn measure(&mut self) {
        for (_, Slot { connection, memory, .. }) in &mut self.slots {
            if let Some(TcpConnection { transport, .. }) = connection.as_tcp()
                && transport.queued_at_most > 0
            {
                transport.queued_at_most = transport.socket.queued() as u32;
                *memory = connection.memory(self.max_unsent).try_into().unwrap_or(u32::MAX);
            }
        }
        self.memory = self.slots.iter().map(|(_, slot)| slot.memory as usize).sum();
        self.measured = self.memory;
    }

    /// Whether they held nearly all their share when they were last measured, and still may.
    pub fn are_short_of_memory(&self) -> bool {
        self.measured > self.max_memory / 8 * 7
    }

    /// Whether they hold their whole share, so that no more are let in.
    pub fn are_at_budget(&self) -> bool {
        self.measured > self.max_memory
    }

    /// Whether they have grown well past their share.
    pub fn are_over_budget(&self) -> bool {
        self.measured > self.max_memory / 8 * 9
    }

    /// The public connections that only wait for their clients, and have for long. The longest is last.
    pub fn stalled(&self, now: Moment, or_idle: bool) -> Vec<usize> {
        let waiting = self
            .removable()
            .filter_map(|(slot, it)| Some((it.connection.stalled_for(now, or_idle)?, slot)));
        sorted(waiting.filter(|&(wait, _)| wait >= STALLED_AFTER))
    }

    /// The public connections, the first to go last: those with no response under way, and then the largest.
    pub fn by_memory(&self) -> Vec<usize> {
        sorted(
            self.removable().map(|(slot, it)| ((!it.connection.is_responding(), it.memory), slot)),
        )
    }

    fn removable(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots.iter().filter(|(_, it)| !it.is_queued && it.counted_as != CountedAs::Admin)
    }

    /// The connection that is to make room for a new one of this service.
    pub fn longest_idle(&mut self, service: Service, now: Moment) -> Option<usize> {
        let idle_since = |it: &Slot| {
            let is_alike = (it.counted_as == CountedAs::Admin) == (service == Service::Admin);
            it.connection.idle_since(now).filter(|_| is_alike && !it.is_queued)
        };
        while self
            .idle
            .pop_if(|(since, slot)| self.slots.get(*slot).and_then(idle_since) != Some(*since))
            .is_some()
        {}
        if self.idle.is_empty() {
            self.idle
                .extend(self.slots.iter().filter_map(|(slot, it)| Some((idle_since(it)?, slot))));
            if self.idle.len() > IDLE_BATCH {
                self.idle.select_nth_unstable(IDLE_BATCH);
                self.idle.truncate(IDLE_BATCH);
            }
            self.idle.sort_unstable_by(|a, b| b.cmp(a));
        }
        self.idle.last().map(|&(_, slot)| slot)
    }
}

fn sorted<K: Ord>(slots: impl Iterator<Item = (K, usize)>) -> Vec<usize> {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_unstable();
    slots.into_iter().map(|(_, slot)| slot).collect()
}

impl Index<usize> for Connections {
    type Output = Slot;

    fn index(&self, slot: usize) -> &Slot {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for Connections {
    fn index_mut(&mut self, slot: usize) -> &mut Slot {
        &mut self.slots[slot]
    }
}
