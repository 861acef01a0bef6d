//! Clocks, and a timer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use super::{checked, new_descriptor};

/// A one-shot timer for edge-triggered epoll. A timeout on `epoll_wait` would set up a kernel timer at every sleep.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_NONBLOCK | libc::TFD_CLOEXEC;
        // SAFETY: the call takes no pointer.
        new_descriptor(|| unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) }).map(Self)
    }

    /// Replaces the earlier setting and clears its expiry, so the descriptor need never be read.
    pub fn ring_after(&self, delay: Duration) -> io::Result<()> {
        // Zero would disarm it.
        let delay = delay.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
        let setting = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: delay.as_secs() as _,
                tv_nsec: delay.subsec_nanos() as _,
            },
        };
        // SAFETY: `setting` outlives the call, and the old value may be null.
        checked(|| unsafe {
            libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut())
        })
        .map(drop)
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// As of the kernel's last tick, which takes a fraction of the time to read.
pub fn coarse_monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

/// As of the kernel's last tick.
pub fn coarse_unix_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME_COARSE)
}

pub fn unix_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME)
}

pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
