//! Which worker, having run out of tasks, waits on the CPU for more, and for how long.
//!
//! Lingering is wasted when tasks are far apart, and harmful when the poster needs this very core.
//! Each try that catches nothing therefore doubles the number of chances that are passed over.

use std::time::Duration;

use super::sync::PAUSE;

/// At worst, one chance is wasted for this many that are passed over.
const MOST_SKIPPED: u32 = 127;

#[derive(Default)]
pub(super) struct Linger {
    /// The worker that lingers, and the time it has left.
    current: Option<(usize, Duration)>,
    to_skip: u32,
    /// The chances to pass over if the next try is wasted.
    penalty: u32,
}

impl Linger {
    pub(super) fn is_on(&self) -> bool {
        self.current.is_some()
    }

    /// A chance to linger, which is taken unless another worker has it or it has not been paying.
    pub(super) fn offer(&mut self, worker: usize, at_most: Duration) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else {
            self.current.get_or_insert((worker, at_most));
        }
    }

    /// Whether `worker`, which has found no task, should look again after one [`PAUSE`].
    pub(super) fn goes_on(&mut self, worker: usize) -> bool {
        let Some(left) = self.end(worker) else { return false };
        self.current = left.checked_sub(PAUSE).map(|left| (worker, left));
        if !self.is_on() {
            self.to_skip = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(MOST_SKIPPED);
        }
        self.is_on()
    }

    /// `worker` has found a task. A rare catch does not buy a whole run of wasted tries.
    pub(super) fn caught(&mut self, worker: usize) {
        if self.end(worker).is_some() {
            self.penalty /= 2;
        }
    }

    fn end(&mut self, worker: usize) -> Option<Duration> {
        self.current.take_if(|(lingerer, _)| *lingerer == worker).map(|(_, left)| left)
    }
}
