//! The order in which a connection's streams send (RFC 9218 §10), for any multiplexed protocol.
//!
//! The lowest urgency goes first. Within one, incremental streams take turns; the others go one after another, in the
//! order of their ids, and together have one turn, so that neither kind starves the other.

use slab::Slab;

use super::priority::Priority;

/// An idle connection keeps room for this many.
const KEPT_ROOM: usize = 16;

/// Streams by their position in that order. A driver goes down it, and passes over those that cannot send.
pub struct Scheduler<Id, T> {
    order: Vec<Place<Id>>,
    /// Apart, so that reordering moves little.
    streams: Slab<T>,
}

#[derive(Clone, Copy)]
struct Place<Id> {
    id: Id,
    priority: Priority,
    key: usize,
}

impl<Id, T> Default for Scheduler<Id, T> {
    fn default() -> Self {
        Self { order: Vec::new(), streams: Slab::new() }
    }
}

impl<Id: Copy + Ord, T> Scheduler<Id, T> {
    pub fn insert(&mut self, id: Id, priority: Priority, stream: T) {
        let place = Place { id, priority, key: self.streams.insert(stream) };
        self.order.insert(self.end_of(priority.urgency), place);
    }

    pub fn reprioritise(&mut self, position: usize, priority: Priority) {
        let place = Place { priority, ..self.order.remove(position) };
        let is_later = |it: &Place<Id>| {
            !priority.is_incremental && it.priority == priority && it.id > place.id
        };
        let position =
            self.order.iter().position(is_later).unwrap_or(self.end_of(priority.urgency));
        self.order.insert(position, place);
    }

    /// Lets the others of its urgency go first. Returns whether that put any of them before `position`.
    pub fn rotate(&mut self, position: usize) -> bool {
        let Priority { urgency, is_incremental } = self.order[position].priority;
        let (start, end) =
            (self.order.partition_point(|it| it.priority.urgency < urgency), self.end_of(urgency));
        if is_incremental {
            self.order[position..end].rotate_left(1);
            return false;
        }
        let (group, goes_later) =
            (&mut self.order[start..end], |it: &Place<Id>| !it.priority.is_incremental);
        let was_sorted = group.is_sorted_by_key(goes_later);
        group.sort_by_key(goes_later);
        !was_sorted && position > start
    }

    pub fn position(&self, id: Id) -> Option<usize> {
        self.order.iter().position(|it| it.id == id)
    }

    pub fn urgency(&self, position: usize) -> Option<u8> {
        self.order.get(position).map(|it| it.priority.urgency)
    }

    pub fn get_mut(&mut self, position: usize) -> Option<(Id, &mut T)> {
        self.order.get(position).map(|it| (it.id, &mut self.streams[it.key]))
    }

    pub fn remove(&mut self, position: usize) -> T {
        let stream = self.streams.remove(self.order.remove(position).key);
        if self.is_empty() && self.streams.capacity() > KEPT_ROOM {
            *self = Self::default();
        }
        stream
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.order.iter().map(|it| &self.streams[it.key])
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn heap_size(&self) -> usize {
        self.streams.capacity() * (size_of::<T>() + size_of::<Place<Id>>())
    }

    fn end_of(&self, urgency: u8) -> usize {
        self.order.partition_point(|it| it.priority.urgency <= urgency)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stream has two frames to send.
    fn scheduler(streams: &[(char, &str)]) -> Scheduler<char, u8> {
        let mut scheduler = Scheduler::default();
        for &(id, priority) in streams {
            scheduler.insert(id, Priority::parse(priority.as_bytes()).unwrap(), 2);
        }
        scheduler
    }

    fn frames(mut scheduler: Scheduler<char, u8>) -> String {
        let next = || {
            let (id, left) = scheduler.get_mut(0)?;
            *left -= 1;
            if *left == 0 {
                _ = scheduler.remove(0)
            } else {
                _ = scheduler.rotate(0)
            }
            Some(id)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn urgency_comes_first_and_only_incremental_streams_are_interleaved() {
        let streams = [('a', "u=5, i"), ('b', "u=5, i"), ('c', "u=1"), ('d', "u=1"), ('e', "u=0")];
        assert_eq!(frames(scheduler(&streams)), "eeccddabab");
    }

    #[test]
    fn neither_kind_starves_the_other() {
        assert_eq!(frames(scheduler(&[('a', ""), ('b', ""), ('c', "i")])), "acabcb");
    }

    #[test]
    fn a_driver_hears_when_a_stream_has_moved_behind_its_back() {
        let mut scheduler = scheduler(&[('a', ""), ('b', ""), ('c', "i")]);
        assert!(scheduler.rotate(1));
        assert_eq!(scheduler.position('c'), Some(0));
        assert!(!scheduler.rotate(2));
    }

    #[test]
    fn a_stream_with_a_new_urgency_takes_its_place_by_its_id() {
        let mut scheduler = scheduler(&[('a', "u=1"), ('b', "u=7"), ('c', "u=1")]);
        scheduler.reprioritise(scheduler.position('b').unwrap(), Priority::parse(b"u=1").unwrap());
        assert_eq!(frames(scheduler), "aabbcc");
    }
}
