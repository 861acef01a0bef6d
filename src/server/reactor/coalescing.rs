//! Coalesces wake-ups under load, as a network card does interrupts: requests gather, and one turn serves many.

use std::time::Duration;

use crate::clock::Moment;

/// The kernel adds its timer slack, which is 50 µs by default.
pub const PAUSE: Duration = Duration::from_micros(10);
/// The loop is busy if this many different connections have input in this time. Fewer would notice a pause.
const BUSY: (usize, Duration) = (32, Duration::from_millis(1));
/// A turn that serves this many has paid for its wake-up.
const FULL_TURN: usize = 16;

#[derive(Default)]
pub struct Coalescing {
    window_began: Moment,
    in_window: usize,
    in_turn: usize,
    is_busy: bool,
}

impl Coalescing {
    /// Counts a connection that has input, given when it was last answered.
    pub fn count(&mut self, active_at: Moment) {
        self.in_turn += 1;
        self.in_window += usize::from(active_at < self.window_began);
    }

    /// Returns whether the loop should pause before it waits for events.
    pub fn end_turn(&mut self, now: Moment) -> bool {
        let (count, window) = BUSY;
        if now >= self.window_began + window {
            self.is_busy = self.in_window >= count && now < self.window_began + 2 * window;
            (self.window_began, self.in_window) = (now, 0);
        }
        std::mem::take(&mut self.in_turn) < FULL_TURN && self.is_busy
    }
}
