//! One loop's state for a listener: whether to accept from it, and whether accepting is deferred.

use std::time::Duration;

use super::admission::Listener;
use crate::clock::Moment;
use crate::sys;

/// This many connections in this time turn `TCP_DEFER_ACCEPT` on.
const HIGH_RATE: (u32, Duration) = (500, Duration::from_millis(100));

#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    Empty,
    Ready,
    /// Until the accept timer expires.
    NoRoom,
}

pub struct Acceptor {
    pub listener: Listener,
    pub backlog: Backlog,
    window_began: Moment,
    accepted: u32,
    is_deferred: bool,
}

impl Acceptor {
    pub fn new(listener: Listener) -> Self {
        Self {
            listener,
            backlog: Backlog::Empty,
            window_began: Moment::default(),
            accepted: 0,
            is_deferred: false,
        }
    }

    /// At a high rate the kernel keeps each connection until its request is there, which halves the wake-ups.
    /// Otherwise it does not, since neither a timeout nor a drain can reach what it keeps.
    pub fn on_accepted(&mut self, now: Moment) {
        let (count, window) = HIGH_RATE;
        self.accepted += 1;
        if now >= self.window_began + window {
            let is_high = self.accepted >= count && now < self.window_began + 2 * window;
            if std::mem::replace(&mut self.is_deferred, is_high) != is_high {
                sys::socket::defer_accept(&self.listener.socket, is_high);
            }
            (self.window_began, self.accepted) = (now, 0);
        }
    }
}
