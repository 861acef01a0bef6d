//! The loop's step that closes connections when memory or descriptors are short.

use std::time::Duration;

use super::event_loop::EventLoop;
use super::timers::Timer;
use crate::observe::events::{self, Topic};

/// How often to look for connections to close while memory or descriptors are short.
const RECLAIM_EVERY: Duration = Duration::from_millis(100);

impl EventLoop {
    /// When memory or descriptors are short, those who hold them and take nothing pay for it.
    pub(super) fn reclaim(&mut self) {
        let (now, shortages) = (self.context.now, self.context.shared.workers.shortages());
        let (workers_lack, lacks_memory) =
            (shortages != self.reclaimed.0, self.connections.are_short_of_memory());
        if !workers_lack && !lacks_memory {
            return;
        } else if now < self.reclaimed.1 && !self.connections.are_over_budget() {
            return self.timers.set(Timer::Memory, self.reclaimed.1);
        }
        self.reclaimed = (shortages, now + RECLAIM_EVERY);
        self.timers.set(Timer::Memory, self.reclaimed.1);
        self.connections.measure();
        let mut stalled = self.connections.stalled(now, lacks_memory);
        let to_keep = if workers_lack { stalled.len() / 2 } else { stalled.len() };
        while (stalled.len() > to_keep || self.connections.are_short_of_memory())
            && let Some(slot) = stalled.pop()
        {
            self.evict(slot);
        }
        let mut largest = if self.connections.are_over_budget() {
            self.connections.by_memory()
        } else {
            Vec::new()
        };
        while self.connections.are_over_budget()
            && let Some(slot) = largest.pop()
        {
            self.evict(slot);
        }
    }

    fn evict(&mut self, slot: usize) {
        let connection = &mut self.connections[slot].connection;
        if connection.idle_since(self.context.now).is_none()
            || connection.as_tcp().is_some_and(|tcp| tcp.transport.queued_at_most > 0)
        {
            let message = "closed a stalled connection, since memory or descriptors are short";
            events::warn_sparingly(Topic::Memory, format_args!("{message}"));
            connection.as_tcp().inspect(|tcp| tcp.transport.socket.reset_on_close());
        }
        self.close(slot);
    }
}
