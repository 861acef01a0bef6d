//! No task is lost or left waiting, and every wait ends.
//!
//! The tallies use `std` types, which shuttle does not see, so they add no schedules.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use shuttle::sync::{Barrier, mpsc};
use shuttle::thread;

use crate::handle::Pool;
use crate::linger::Linger;
use crate::sync::PAUSE;
use crate::{any_pool, choose, explore};

#[derive(Clone, Default)]
struct Tally(Arc<AtomicUsize>);

impl Tally {
    fn task(&self) -> impl FnOnce() + Send + use<> {
        let tally = self.0.clone();
        move || _ = tally.fetch_add(1, SeqCst)
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Posts tasks that block until all of them are running, and waits for that. Nothing terminates
/// the pool meanwhile, since that would wake every worker and hide a lost wake-up.
fn occupy(pool: &Pool, workers: usize) {
    let everyone = Arc::new(Barrier::new(workers + 1));
    let mut tasks =
        (0..workers).map(|_| everyone.clone()).map(|everyone| move || _ = everyone.wait());
    pool.post_batch(tasks.by_ref().take(choose(workers as u32 + 1) as usize)).unwrap();
    tasks.for_each(|task| pool.post(task).unwrap());
    everyone.wait();
}

#[test]
fn no_task_waits_behind_blocked_workers_while_one_is_idle() {
    explore(|| {
        let pool = any_pool(3).build().unwrap();
        (0..3).for_each(|_| occupy(&pool, 1 + choose(3) as usize));
    });
}

#[test]
fn short_tasks_from_another_poster_do_not_swallow_a_wake_up() {
    explore(|| {
        let pool = any_pool(3).build().unwrap();
        let handle = pool.clone();
        thread::spawn(move || (0..3).for_each(|_| handle.post(|| ()).unwrap()));
        (0..2).for_each(|_| occupy(&pool, 3));
    });
}

#[test]
fn one_worker_runs_tasks_in_order() {
    explore(|| {
        let (pool, ran) = (any_pool(1).build().unwrap(), Arc::new(Mutex::new(Vec::new())));
        for n in 0..5 {
            let ran = ran.clone();
            pool.post(move || ran.lock().unwrap().push(n)).unwrap();
        }
        pool.terminate();
        pool.wait();
        assert_eq!(*ran.lock().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn post_that_races_terminate_is_run_discarded_or_refused() {
    explore(|| {
        let builder = any_pool(2);
        let builder =
            if choose(2) == 1 { builder.queue_capacity(choose(2) as usize) } else { builder };
        let (pool, ran) = (builder.build().unwrap(), Tally::default());
        let posters = [(); 2].map(|()| (pool.clone(), ran.clone())).map(|(pool, ran)| {
            thread::spawn(move || {
                let single = pool.post(ran.task()).map_or(1, |()| 0);
                single
                    + pool
                        .post_batch([ran.task(), ran.task()])
                        .map_or_else(|rest| rest.task.len(), |()| 0)
            })
        });
        (0..choose(12)).for_each(|_| thread::yield_now());
        let discarded = if choose(2) == 1 { pool.terminate_discarding() } else { 0 };
        pool.terminate();
        pool.wait();
        let ran_before_wait_returned = ran.count();
        let refused: usize = posters.into_iter().map(|poster| poster.join().unwrap()).sum();
        assert_eq!(ran_before_wait_returned + discarded + refused, 6);
    });
}

#[test]
fn every_poster_blocked_at_the_bound_is_woken_and_the_bound_holds() {
    explore(|| {
        let (threads, capacity) = (1 + choose(2) as usize, choose(2) as usize);
        let (pool, ran) =
            (any_pool(threads).queue_capacity(capacity).build().unwrap(), Tally::default());
        let posters = [(); 3].map(|()| (pool.clone(), ran.clone())).map(|(pool, ran)| {
            thread::spawn(move || {
                pool.post_batch([ran.task(), ran.task()]).unwrap();
                let stats = pool.stats();
                assert!(
                    stats.queued + stats.busy <= threads + capacity && stats.threads <= threads
                );
            })
        });
        posters.into_iter().for_each(|poster| poster.join().unwrap());
        pool.terminate();
        pool.wait();
        assert_eq!(ran.count(), 6);
    });
}

#[test]
fn terminate_from_a_task_ends_every_wait() {
    explore(|| {
        let pool = any_pool(2).build().unwrap();
        let (waiter, terminator) = (pool.clone(), pool.clone());
        thread::spawn(move || waiter.wait());
        pool.post(move || terminator.terminate()).unwrap();
        pool.wait();
        assert_eq!(pool.stats().threads, 0);
    });
}

/// Shuttle reports a worker that never exits as a deadlock.
#[test]
fn last_handle_dropped_anywhere_finishes_the_queue_and_ends_the_workers() {
    explore(|| {
        let (pool, (sender, ran)) = (any_pool(2).build().unwrap(), mpsc::channel());
        let handle = pool.clone();
        pool.post(move || handle.post(move || sender.send(()).unwrap()).unwrap()).unwrap();
        drop(pool);
        ran.recv().unwrap();
    });
}

#[test]
fn lingering_that_catches_nothing_becomes_rare_and_resumes_when_it_pays() {
    let mut linger = Linger::default();
    let mut tries_in = |chances, pays| {
        let tried = |_: &usize| {
            linger.offer(0, PAUSE);
            let tried = linger.goes_on(0);
            if pays {
                linger.caught(0);
            }
            assert!(!linger.goes_on(0));
            tried
        };
        (0..chances).filter(tried).count()
    };
    assert_eq!(tries_in(127, false), 7);
    assert_eq!(tries_in(1280, false), 10);
    assert_eq!(tries_in(100, true), 100);
}
