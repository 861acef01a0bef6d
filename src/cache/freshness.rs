//! How old an answer may be.
//!
//! An entry is served only while no event has touched a name that it relies on (see [`super::changes`]). Since the
//! kernel does not report every change, it is also checked against the disk before it is a second old. While that check
//! itself waits for storage, the entry is served on, for up to the disk timeout.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::changes::Changes;
use super::entry::Entry;
use crate::clock::Moment;

/// How far an answer may lag behind a change that the kernel does not report.
pub const MAX_AGE: Duration = Duration::from_secs(1);
/// A hit on an entry this old starts its check, so that a hot file never waits for one.
const CHECK_AGE: Duration = Duration::from_millis(800);
/// How long a walk to a directory is reused. An entry's age counts from that walk, so this is below `CHECK_AGE`.
pub const MAX_DIRECTORY_AGE: Duration = Duration::from_millis(750);
/// A check that has taken this long is waiting for storage.
const PATIENCE: Duration = Duration::from_millis(100);

/// How old a walk a look-up may reuse, given the entry that it is to replace.
pub fn max_directory_age(replaced: Option<&Entry>, now: Moment) -> Duration {
    // A file that is asked for before it expires is hot, and should not be due for its next check at once.
    let is_hot = replaced.is_some_and(|entry| now < entry.dependencies.checked + MAX_AGE);
    if is_hot { MAX_DIRECTORY_AGE / 3 } else { MAX_DIRECTORY_AGE }
}

/// What an entry's age allows.
#[derive(Debug, PartialEq)]
pub enum Freshness {
    Serve,
    /// Wait for the check, but ask again at this time.
    WaitUntil(Moment),
    /// The check has hung for the whole disk timeout.
    Expired,
}

impl Entry {
    /// True for the one caller who is to start the entry's check.
    pub fn claim_check(&self, now: Moment) -> bool {
        now >= self.dependencies.checked + CHECK_AGE
            && self
                .check_began
                .compare_exchange(0, now.as_micros(), Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
    }

    /// Call [`Self::claim_check`] first.
    pub fn freshness(&self, now: Moment, disk_timeout: Duration) -> Freshness {
        if now < self.dependencies.checked + MAX_AGE {
            return Freshness::Serve;
        }
        match Moment::from_micros(self.check_began.load(Ordering::Relaxed)) {
            began if now >= began + disk_timeout => Freshness::Expired,
            began if now >= began + PATIENCE => Freshness::Serve,
            began => Freshness::WaitUntil(began + PATIENCE),
        }
    }

    /// Whether a request may take this entry from a read that began at `launched`, or must ask again.
    pub fn answers(&self, changes: &Changes, launched: Moment, arrived: Moment) -> bool {
        // A read that began before the request may predate a change that the client has seen.
        launched >= arrived
            || changes.is_unchanged(&self.dependencies)
                && arrived < self.dependencies.checked + MAX_AGE
    }
}
