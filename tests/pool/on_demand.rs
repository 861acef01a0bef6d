//! Threads that start at first need, and are reused most recently idle first.

use std::time::Duration;

use pooled_static::pool::{Builder, Pool};

use crate::{Parked, eventually, finish, park_worker};

fn on_demand(threads: usize) -> Builder {
    Pool::builder().threads(threads).on_demand(true)
}

fn release(pool: &Pool, worker: Parked) {
    let busy = pool.stats().busy;
    drop(worker);
    eventually("the worker is idle", || pool.stats().busy == busy - 1);
}

#[test]
fn threads_start_at_first_need_up_to_the_maximum() {
    let (pool, mut parked) = (on_demand(3).build().unwrap(), Vec::new());
    for threads in 0..3 {
        assert_eq!(pool.stats().threads, threads);
        parked.push(park_worker(&pool));
    }
    pool.post(|| ()).unwrap();
    assert_eq!((pool.stats().threads, pool.stats().queued), (3, 1));
}

#[test]
fn idle_thread_is_reused_before_another_starts() {
    let pool = on_demand(usize::MAX).queue_capacity(1).build().unwrap();
    (0..20).for_each(|_| release(&pool, park_worker(&pool)));
    assert_eq!(pool.stats().threads, 1);
}

#[test]
fn most_recently_idle_thread_gets_the_task() {
    let pool = on_demand(3).linger(Duration::ZERO).build().unwrap();
    let [first, second, third] = [(); 3].map(|()| park_worker(&pool));
    let expected = [first.index, third.index, second.index];
    [second, third, first].into_iter().for_each(|worker| release(&pool, worker));
    assert_eq!([(); 3].map(|()| park_worker(&pool)).map(|worker| worker.index), expected);
}

#[test]
fn unused_pool_stops_without_starting_a_thread() {
    let pool = on_demand(2).build().unwrap();
    pool.post_batch(Vec::<fn()>::new()).unwrap();
    assert_eq!(pool.stats().threads, 0);
    finish(&pool);
}
