//! One loop's view of a listener: when to accept from it, and whether it is in a rush.

use std::os::fd::AsFd;
use std::time::Duration;

use super::listen::Listener;
use crate::clock::Moment;
use crate::sys;

const WINDOW: Duration = Duration::from_millis(100);
/// This many connections in one window are a rush.
const RUSH: u32 = 500;

pub struct Acceptor {
    pub listener: Listener,
    /// When to accept next. `NEVER` once the backlog has been found empty.
    pub due: Moment,
    window_began: Moment,
    in_window: u32,
    is_rushed: bool,
}

impl Acceptor {
    pub fn new(listener: Listener) -> Self {
        Self {
            listener,
            due: Moment::NEVER,
            window_began: Moment::default(),
            in_window: 0,
            is_rushed: false,
        }
    }

    /// Counts an accepted connection. In a rush the kernel keeps each until its request is there, which
    /// halves the wake-ups. Otherwise it does not, since timeouts and a drain cannot reach what it keeps.
    pub fn count(&mut self, now: Moment) {
        self.in_window += 1;
        if now >= self.window_began + WINDOW {
            let is_rushed = self.in_window >= RUSH && now < self.window_began + 2 * WINDOW;
            if std::mem::replace(&mut self.is_rushed, is_rushed) != is_rushed {
                // A Unix socket has no such option.
                sys::defer_accept(self.listener.socket.as_fd(), is_rushed).ok();
            }
            (self.window_began, self.in_window) = (now, 0);
        }
    }
}
