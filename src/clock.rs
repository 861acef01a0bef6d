//! Time as plain values. The loop reads the clock once a turn and passes it down.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::ClockId;

use crate::sys;

/// A point on the monotonic clock, in eight bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    micros: u64,
}

impl Moment {
    pub const NEVER: Self = Self { micros: u64::MAX };

    pub fn now() -> Self {
        Self::default() + sys::time::read(ClockId::Monotonic)
    }

    /// Up to 10 ms before now, and cheaper. Good for the start of something whose age is limited.
    pub fn lately() -> Self {
        Self::default() + sys::time::read(ClockId::MonotonicCoarse)
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self { micros }
    }

    pub fn as_micros(self) -> u64 {
        self.micros
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let micros =
            span.as_secs().saturating_mul(1_000_000).saturating_add(span.subsec_micros().into());
        Self { micros: self.micros.saturating_add(micros) }
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is later, as it can be when another thread read the clock.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }
}

/// A second of calendar time, with its HTTP form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Date {
    pub seconds: u64,
    /// Such as `Sun, 06 Nov 1994 08:49:37 GMT`.
    pub text: [u8; 29],
}

impl Date {
    /// The end of the year 9999, past which `httpdate` panics.
    const LAST: u64 = 253_402_300_799;

    pub fn at(seconds: u64) -> Self {
        use std::io::Write;
        let mut date = Self { seconds: seconds.min(Self::LAST), text: [0; 29] };
        let formatted = httpdate::HttpDate::from(date.system_time());
        write!(&mut date.text[..], "{formatted}").expect("an HTTP date has 29 bytes");
        date
    }

    pub fn now() -> Self {
        Self::at(unix_seconds())
    }

    /// Moves to the present; formats only when the second has changed.
    pub fn refresh(&mut self) {
        let seconds = unix_seconds();
        if seconds != self.seconds {
            *self = Self::at(seconds);
        }
    }

    pub fn system_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.seconds)
    }
}

fn unix_seconds() -> u64 {
    sys::time::read(ClockId::Realtime).as_secs()
}
