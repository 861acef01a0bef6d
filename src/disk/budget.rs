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
    /// Work is paid for afterwards, so these limit how far it can overdraw: free places for short and for long work.
    places: [usize; 2],
}

impl Budget {
    pub fn new(cores: usize, workers: usize) -> Self {
        let places = [workers, (cores / 2).min(workers / 4).max(1)];
        let account = Account { seconds: BURST, as_of: Moment::now(), places };
        Self { seconds_per_second: SHARE * cores as f64, account: Mutex::new(account) }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.settled().seconds >= BURST * 0.9
    }

    /// Runs `work` unless the budget is spent.
    pub fn spend<T>(&self, is_long: bool, work: impl FnOnce() -> T) -> Option<T> {
        let place = usize::from(is_long);
        let mut account = self.settled();
        if account.seconds <= 0.0 || account.places[place] == 0 {
            return None;
        }
        account.places[place] -= 1;
        drop(account);
        let before = sys::thread_cpu_time();
        let result = work();
        let mut account = self.settled();
        account.seconds -= (sys::thread_cpu_time() - before).as_secs_f64();
        account.places[place] += 1;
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
