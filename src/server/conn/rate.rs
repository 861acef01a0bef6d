//! `--limit-rate` for one connection.

use std::time::Duration;

use crate::clock::Moment;
use crate::server::request::LoopContext;

/// How far ahead of its rate a connection may get.
const BURST: Duration = Duration::from_millis(100);

/// The time, and the rate limit in bytes a second.
#[derive(Clone, Copy)]
pub struct Pace {
    pub now: Moment,
    pub rate: Option<u64>,
}

impl Pace {
    pub fn of(context: &LoopContext) -> Self {
        Self { now: context.now, rate: context.config().limit_rate }
    }
}

#[derive(Default)]
pub struct RateLimiter {
    /// When what has been sent would have been sent at the limited rate.
    paced_to: Moment,
}

impl RateLimiter {
    /// How many bytes may be sent now.
    pub fn quota(&self, Pace { now, rate }: Pace) -> usize {
        match rate {
            None => usize::MAX,
            Some(_) if self.paced_to > now + BURST / 2 => 0,
            Some(rate) => {
                (rate as f64 * (now + BURST - self.paced_to.max(now)).as_secs_f64()).ceil() as usize
            }
        }
    }

    pub fn charge(&mut self, bytes: usize, Pace { now, rate }: Pace) {
        if let Some(rate) = rate {
            self.paced_to =
                self.paced_to.max(now) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }

    pub fn next_quota_at(&self, now: Moment) -> Moment {
        now + (self.paced_to - (now + BURST / 2))
    }
}
