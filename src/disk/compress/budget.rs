//! Caps the CPU time that compression may use, and shares it, so that no client and no file uses it up.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::quality::RandomState;

use crate::clock::Moment;
use crate::sys::time::thread_cpu_time;

/// Of all the cores' time, in the long run.
const SHARE: f64 = 0.2;
/// Seconds of CPU that can be saved up: enough for a whole site after a deploy.
const BURST: f64 = 4.0;
/// The last of those are only for clients that have used little.
const RESERVE: f64 = 1.0;
/// One file gets this part of the whole, and a client that uses less than this part has used little.
const PART: f64 = 0.125;
/// Files have a count-min sketch, and so do clients: a bucket in each row, of which the least in debt counts. So one that
/// shares a bucket with a heavy user does not pay for it.
const ROWS: usize = 4;
/// One for each value of a byte of the hash.
const COLUMNS: usize = 256;

/// Whom work is for.
#[derive(Clone, Copy)]
pub struct Payer<'a> {
    pub path: &'a [u8],
    pub client: Option<IpAddr>,
}

pub struct CpuBudget {
    seconds_per_second: f64,
    hasher: RandomState,
    /// That of all work, then those of files, then those of clients.
    buckets: Mutex<Vec<TokenBucket>>,
}

/// Work is paid for afterwards, so it can be overdrawn.
#[derive(Clone, Copy, Default)]
struct TokenBucket {
    /// In seconds of the whole budget; a full bucket has none.
    debt: f64,
    as_of: Moment,
}

impl CpuBudget {
    pub fn new(cores: usize) -> Self {
        let buckets = Mutex::new(vec![TokenBucket::default(); 1 + 2 * ROWS * COLUMNS]);
        Self { seconds_per_second: SHARE * cores as f64, hasher: RandomState::default(), buckets }
    }

    pub fn is_nearly_full(&self, now: Moment) -> bool {
        self.add(0, 0.0, now) <= BURST / 10.0
    }

    pub fn allows(&self, payer: Payer<'_>, now: Moment) -> bool {
        let [all, file, client] = self.charge(payer, 0.0, now);
        file < BURST && all < if client < BURST { BURST } else { BURST - RESERVE }
    }

    pub fn spend<T>(&self, payer: Payer<'_>, work: impl FnOnce() -> T) -> T {
        let before = thread_cpu_time();
        let result = work();
        self.charge(payer, (thread_cpu_time() - before).as_secs_f64(), Moment::now());
        result
    }

    /// Returns the debts of all work, of the file and of the client.
    fn charge(&self, Payer { path, client }: Payer<'_>, seconds: f64, now: Moment) -> [f64; 3] {
        let add_to_sketch = |sketch: usize, hash: u64| {
            let buckets = (sketch * ROWS..).zip(hash.to_le_bytes()).take(ROWS);
            buckets
                .map(|(row, column)| {
                    self.add(1 + row * COLUMNS + usize::from(column), seconds / PART, now)
                })
                .fold(f64::INFINITY, f64::min)
        };
        let [file, client] = [self.hasher.hash_one(path), self.hasher.hash_one(client)];
        [self.add(0, seconds, now), add_to_sketch(0, file), add_to_sketch(1, client)]
    }

    /// Returns the bucket's debt. It is capped, so that past use is forgotten within a bounded time.
    fn add(&self, bucket: usize, seconds: f64, now: Moment) -> f64 {
        let TokenBucket { debt, as_of } = &mut self.lock()[bucket];
        let refill = (now - *as_of).as_secs_f64() * self.seconds_per_second;
        (*debt, *as_of) = (((*debt - refill).max(0.0) + seconds).min(8.0 * BURST), now.max(*as_of));
        *debt
    }

    fn lock(&self) -> MutexGuard<'_, Vec<TokenBucket>> {
        self.buckets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const START: Moment = Moment::from_micros(1);

    /// Uses all that it is allowed at one instant, and returns how many seconds that was.
    fn drain<'a>(budget: &CpuBudget, payers: impl Iterator<Item = Payer<'a>>) -> f64 {
        let allowed = payers.filter(|&payer| budget.allows(payer, START));
        allowed.inspect(|&payer| _ = budget.charge(payer, 0.01, START)).count() as f64 / 100.0
    }

    fn payers(paths: &[[u8; 2]], client: u8) -> impl Iterator<Item = Payer<'_>> {
        paths.iter().map(move |path| Payer { path, client: Some([10, 0, 0, client].into()) })
    }

    #[test]
    fn one_file_gets_only_its_part_until_time_refills_it() {
        let (budget, paths) = (CpuBudget::new(1), [[0; 2]; 1000]);
        assert!((0.49..0.52).contains(&drain(&budget, payers(&paths, 1))));
        assert!(budget.allows(payers(&paths, 1).next().unwrap(), START + Duration::from_secs(1)));
    }

    #[test]
    fn one_client_leaves_the_reserve_to_others_and_all_together_keep_to_the_burst() {
        let (budget, paths) = (CpuBudget::new(1), Vec::from_iter((0..1000).map(u16::to_le_bytes)));
        assert!((2.99..3.02).contains(&drain(&budget, payers(&paths, 1))));
        let others = drain(&budget, (2..100).flat_map(|client| payers(&paths, client)));
        assert!((0.98..1.02).contains(&others), "{others}");
        assert!(!budget.is_nearly_full(START));
    }

    #[test]
    fn a_file_that_has_used_its_part_holds_back_no_other() {
        let (budget, payer) = (CpuBudget::new(2), |path| Payer { path, client: None });
        let others: Vec<_> = (0..2000).map(|n| format!("/{n}.js")).collect();
        budget.charge(payer(b"/log"), BURST * PART, START);
        assert!(!budget.allows(payer(b"/log"), START));
        assert!(others.iter().all(|path| budget.allows(payer(path.as_bytes()), START)));
    }
}
