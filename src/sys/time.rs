//! Clocks, and a timerfd.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

/// A one-shot timer for edge-triggered epoll. A timeout on `epoll_wait` would set up a kernel timer at every sleep.
#[derive(Debug)]
pub struct TimerFd(OwnedFd);

impl TimerFd {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        Ok(Self(time::timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Replaces the earlier setting and clears its expiry, so the descriptor need never be read.
    pub fn set(&self, delay: Duration) -> io::Result<()> {
        // Zero would disarm it.
        let delay = delay.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
        let it_value = Timespec::try_from(delay).map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        Ok(time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting).map(drop)?)
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The coarse clocks stand at the kernel's last tick, and take a fraction of the time to read.
pub fn read(clock: ClockId) -> Duration {
    time::clock_gettime(clock).try_into().unwrap_or_default()
}

pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}
