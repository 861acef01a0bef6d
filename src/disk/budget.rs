//! Caps the CPU that compression may use, so that a crawl over cold files cannot use it up.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::Moment;
use crate::sys;

/// Of all the cores' time, in the long run.
const SHARE: f64 = 0.2;
/// Seconds of CPU that can be saved up: enough for a whole site after a deploy.
const BURST: f64 = 3.0;

pub struct Budget {
    seconds_per_second: f64,
    account: Mutex<Account>,
}

struct Account {
    seconds: f64,
    as_of: Moment,
    /// Work is paid for afterwards, so this limits how far long work can overdraw.
    free_places: usize,
}

impl Budget {
    pub fn new(cores: usize, workers: usize) -> Self {
        let free_places = (cores / 2).min(workers / 4).max(1);
        let account = Account { seconds: BURST, as_of: Moment::now(), free_places };
        Self { seconds_per_second: SHARE * cores as f64, account: Mutex::new(account) }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.settled().seconds >= BURST * 0.9
    }

    pub fn has_funds(&self) -> bool {
        self.settled().seconds > 0.0
    }

    pub fn spend<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = sys::thread_cpu_time();
        let result = work();
        self.settled().seconds -= (sys::thread_cpu_time() - before).as_secs_f64();
        result
    }

    /// For long work, of which only a little runs at once.
    pub fn spend_if_free<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let mut account = self.settled();
        account.free_places = account.free_places.checked_sub(1)?;
        drop(account);
        let result = self.spend(work);
        self.settled().free_places += 1;
        Some(result)
    }

    fn settled(&self) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Moment::now();
        account.seconds = BURST
            .min(account.seconds + (now - account.as_of).as_secs_f64() * self.seconds_per_second);
        account.as_of = now;
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_paid_for_and_only_time_refills_the_account() {
        let budget = Budget { seconds_per_second: 0.0, ..Budget::new(1, 8) };
        budget.settled().seconds = 0.001;
        assert!(budget.has_funds());
        budget.spend(|| {
            let until = sys::thread_cpu_time() + std::time::Duration::from_millis(2);
            while sys::thread_cpu_time() < until {}
        });
        assert!(!budget.has_funds());

        let budget = Budget { seconds_per_second: 1e9, ..budget };
        while !budget.has_funds() {}
        assert!(budget.settled().seconds <= BURST);
    }

    #[test]
    fn long_work_that_finds_no_place_is_not_run() {
        let budget = Budget::new(2, 8);
        assert_eq!(budget.spend_if_free(|| budget.spend_if_free(|| ())), Some(None));
        assert_eq!(budget.spend_if_free(|| ()), Some(()));
    }
}
