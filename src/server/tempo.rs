//! What the loop does between two turns, to spend less of its time on being woken.

use std::thread;
use std::time::Duration;

use crate::clock::Moment;

const WINDOW: Duration = Duration::from_millis(1);
/// This many different connections in one window are a crowd. Fewer would notice a pause.
const CROWD: usize = 32;
/// A turn that serves this many has paid for its wake-up.
const FULL_TURN: usize = 16;
/// The kernel adds its timer slack, which is 50 µs by default.
const PAUSE: Duration = Duration::from_micros(10);

pub struct Tempo {
    has_one_core: bool,
    window_began: Moment,
    in_window: usize,
    is_crowded: bool,
    in_turn: usize,
}

impl Tempo {
    pub fn new(cores: usize) -> Self {
        Self {
            has_one_core: cores == 1,
            window_began: Moment::default(),
            in_window: 0,
            is_crowded: false,
            in_turn: 0,
        }
    }

    /// Counts a connection that has input, given when it was last answered.
    pub fn count(&mut self, active_at: Moment) {
        self.in_turn += 1;
        self.in_window += usize::from(active_at < self.window_began);
    }

    /// `is_idle` says that the loop would now sleep until its next event.
    pub fn between_turns(&mut self, now: Moment, has_posted: bool, is_idle: bool) {
        if now >= self.window_began + WINDOW {
            self.is_crowded = self.in_window >= CROWD && now < self.window_began + 2 * WINDOW;
            (self.window_began, self.in_window) = (now, 0);
        }
        let served = std::mem::take(&mut self.in_turn);
        if has_posted && self.has_one_core {
            // A sleeping loop would preempt the worker at each completion. This way it gets them as a batch.
            thread::yield_now();
        } else if is_idle && self.is_crowded && served < FULL_TURN {
            // As a network card holds back interrupts: requests gather, and one wake-up serves many.
            thread::sleep(PAUSE);
        }
    }
}
