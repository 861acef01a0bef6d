//! What the pool reports, and the sizing rule that uses it.

use std::thread;
use std::time::Duration;

use pooled_static::pool::{Pool, Stats, sizing};
use rustix::time::{ClockId, clock_gettime};

use crate::{finish, park_worker};

const SPELL: Duration = Duration::from_millis(50);

fn timed_pool(every_nth: u32) -> Pool {
    Pool::builder().threads(1).sample_timing(every_nth).build().unwrap()
}

fn stats_after(task: fn()) -> Stats {
    let pool = timed_pool(1);
    pool.post(task).unwrap();
    finish(&pool);
    pool.stats()
}

#[test]
fn depth_and_busy_workers_are_counted_and_nothing_is_timed_by_default() {
    let pool = Pool::new(2).unwrap();
    let parked = [park_worker(&pool), park_worker(&pool)];
    pool.post_batch([|| (); 3]).unwrap();
    assert_eq!(pool.stats(), Stats { queued: 3, busy: 2, threads: 2, ..Stats::default() });
    drop(parked);
    finish(&pool);
    assert_eq!(pool.stats(), Stats::default());
}

#[test]
fn one_task_in_n_is_timed() {
    let pool = timed_pool(10);
    (0..15).for_each(|_| pool.post(|| ()).unwrap());
    pool.post_batch([|| (); 16]).unwrap();
    finish(&pool);
    assert_eq!(pool.stats().sampled, 4);
}

#[test]
fn panicking_task_is_timed_too() {
    assert_eq!(stats_after(|| panic!("task")).sampled, 1);
}

#[test]
fn sleeping_counts_as_wait() {
    let stats = stats_after(|| thread::sleep(SPELL));
    assert!(stats.wait + stats.compute >= SPELL && stats.wait > stats.compute, "{stats:?}");
}

#[test]
fn running_counts_as_compute() {
    let stats = stats_after(|| {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let start = cpu_time();
        while cpu_time() - start < SPELL {}
    });
    assert!(stats.compute >= SPELL, "{stats:?}");
}

#[test]
fn time_behind_another_task_counts_as_queued() {
    let pool = timed_pool(1);
    let parked = park_worker(&pool);
    pool.post(|| ()).unwrap();
    thread::sleep(SPELL);
    drop(parked);
    finish(&pool);
    assert!(pool.stats().time_queued >= SPELL);
}

#[test]
fn measured_size_is_cores_times_total_over_compute() {
    let size = |cores, wait, compute| sizing::measured_on(cores, SPELL * wait, SPELL * compute);
    assert_eq!(size(4, 0, 1), 4);
    assert_eq!(size(4, 9, 1), 40);
    assert_eq!(size(4, 1, 3), 6, "rounded up");
    assert_eq!(size(4, 1, 0), 8, "nothing measured");
    assert_eq!(sizing::measured_on(4, Duration::MAX, Duration::from_nanos(1)), usize::MAX);
}
