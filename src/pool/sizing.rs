//! Three rules of thumb for the number of threads. Each gives at least one.
//!
//! ```
//! use pooled_static::pool::sizing;
//! use std::time::Duration;
//!
//! // Tasks that wait 9 ms for each 1 ms they compute keep a core busy ten at a time.
//! let threads = sizing::measured(Duration::from_millis(9), Duration::from_millis(1));
//! assert_eq!(threads, 10 * sizing::cores());
//! ```

use std::num::NonZero;
use std::thread;
use std::time::Duration;

/// The cores that the calling thread may use, given its affinity mask and its cgroup's CPU quota.
///
/// This reads files under `/proc` and `/sys` each time, as do the other functions here, so call
/// them off an event loop. Where the number cannot be found it is 1.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// For tasks that only compute: one thread a core.
pub fn cpu_bound() -> usize {
    cores()
}

/// For tasks that wait for I/O, when nothing has been measured: two threads a core.
pub fn io_bound() -> usize {
    2 * cores()
}

/// For tasks whose times are known: cores × (`wait` + `compute`) / `compute`, rounded up.
///
/// Only the ratio counts, so the sums in [`Stats`](super::Stats) serve as they are. A `compute` of
/// zero means that nothing was measured, and gives [`io_bound`]. The result has no upper limit:
/// cap it before starting that many threads.
pub fn measured(wait: Duration, compute: Duration) -> usize {
    measured_on(cores(), wait, compute)
}

/// [`measured`] for a given number of cores. It makes no system call.
pub fn measured_on(cores: usize, wait: Duration, compute: Duration) -> usize {
    let cores = cores.max(1);
    if compute.is_zero() {
        return cores.saturating_mul(2);
    }
    let total = (wait.as_nanos() + compute.as_nanos()).saturating_mul(cores as u128);
    usize::try_from(total.div_ceil(compute.as_nanos())).unwrap_or(usize::MAX)
}
