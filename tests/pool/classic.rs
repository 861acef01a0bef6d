//! A fixed number of threads on an unbounded queue.

use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use pooled_static::pool::{Pool, Reason, Worker};

use crate::{DEADLINE, Observed, eventually, finish, next, park_worker, sends};

#[test]
fn zero_threads_is_a_clear_error() {
    let error = Pool::new(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(error.to_string(), "a pool needs at least one thread");
}

#[test]
fn name_with_a_nul_is_an_error() {
    assert_eq!(
        Pool::builder().thread_name("a\0b").build().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn queue_goes_empty_full_empty_full_in_order() {
    let (pool, (sender, ran)) = (Pool::new(1).unwrap(), mpsc::channel());
    for numbers in [0..1000, 1000..2000] {
        let parked = park_worker(&pool);
        assert_eq!(pool.stats().queued, 0);
        numbers.clone().for_each(|n| pool.post(sends(&sender, n)).unwrap());
        assert_eq!(pool.stats().queued, 1000);
        drop(parked);
        numbers.for_each(|n| assert_eq!(next(&ran), n));
        assert_eq!(pool.stats().queued, 0);
    }
}

#[test]
fn order_holds_while_posting_and_running_overlap() {
    let (pool, (sender, ran)) = (Pool::new(1).unwrap(), mpsc::channel());
    for n in (0..20_000).step_by(4) {
        pool.post(sends(&sender, n)).unwrap();
        pool.post_batch((n + 1..n + 4).map(|n| sends(&sender, n))).unwrap();
    }
    finish(&pool);
    assert!(ran.try_iter().eq(0..20_000));
}

#[test]
fn producer_posts_until_the_thousandth_task_terminates_eight_threads() {
    let (pool, ran) = (Pool::new(8).unwrap(), Arc::new(AtomicUsize::new(0)));
    let post = || {
        let (handle, ran) = (pool.clone(), ran.clone());
        pool.post(move || {
            if ran.fetch_add(1, SeqCst) + 1 == 1000 {
                handle.terminate();
            }
        })
    };
    let accepted = (0..).take_while(|_| post().is_ok()).count();
    pool.wait();
    assert!(accepted >= 1000);
    assert_eq!(ran.load(SeqCst), accepted);
    assert_eq!(pool.stats().threads, 0);
}

#[test]
fn tasks_from_many_threads_and_from_tasks_each_run_once() {
    let (pool, (sender, ran)) = (Pool::new(4).unwrap(), mpsc::channel());
    thread::scope(|scope| {
        for first in 0..4 {
            let (pool, sender) = (&pool, &sender);
            scope.spawn(move || {
                for n in (first..20_000).step_by(4) {
                    let (handle, inner) = (pool.clone(), sends(sender, n));
                    pool.post(move || handle.post(inner).unwrap()).unwrap();
                }
            });
        }
    });
    let mut numbers: Vec<_> = (0..20_000).map(|_| next(&ran)).collect();
    finish(&pool);
    numbers.extend(ran.try_iter());
    numbers.sort();
    assert!(numbers.into_iter().eq(0..20_000));
}

#[test]
fn one_batch_of_blocking_tasks_reaches_every_worker() {
    let (pool, everyone) = (Pool::new(32).unwrap(), Arc::new(Barrier::new(32)));
    for _ in 0..20 {
        let (sender, ran) = mpsc::channel();
        let meet = |_| {
            let (everyone, report) = (everyone.clone(), sends(&sender, ()));
            move || {
                everyone.wait();
                report();
            }
        };
        pool.post_batch((0..32).map(meet)).unwrap();
        (0..32).for_each(|_| next(&ran));
    }
}

#[test]
fn posts_after_terminate_are_handed_back() {
    let (pool, (sender, ran)) = (Pool::new(1).unwrap(), mpsc::channel());
    finish(&pool);
    let single = pool.post(sends(&sender, 0)).unwrap_err();
    let batch = pool.post_batch([1, 2].map(|n| sends(&sender, n))).unwrap_err();
    assert_eq!([single.reason, batch.reason], [Reason::Terminated; 2]);
    assert!(ran.try_recv().is_err());
    (single.task)();
    batch.task.into_iter().for_each(|task| task());
    assert!(ran.try_iter().eq(0..3));
}

#[test]
fn queued_tasks_are_finished_or_discarded_as_the_caller_chooses() {
    for discard in [false, true] {
        let (pool, (sender, ran)) = (Pool::new(1).unwrap(), mpsc::channel());
        let parked = park_worker(&pool);
        pool.post_batch((0..5).map(|n| sends(&sender, n))).unwrap();
        pool.terminate();
        if discard {
            assert_eq!(pool.terminate_discarding(), 5);
        }
        drop((parked, sender));
        pool.wait();
        assert_eq!(ran.iter().count(), if discard { 0 } else { 5 });
    }
}

/// Runs its closure when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn destructor_of_a_discarded_task_may_use_the_pool() {
    let (pool, (sender, reasons)) = (Pool::new(1).unwrap(), mpsc::channel());
    let (_parked, handle) = (park_worker(&pool), pool.clone());
    let guard = OnDrop(move || sender.send(handle.post(|| ()).unwrap_err().reason).unwrap());
    pool.post(move || drop(guard)).unwrap();
    pool.terminate_discarding();
    assert_eq!(next(&reasons), Reason::Terminated);
}

#[test]
fn wait_with_a_deadline_names_the_stuck_workers() {
    let pool = Pool::new(3).unwrap();
    let stuck = park_worker(&pool);
    pool.terminate();
    eventually("the others exit", || pool.stats().threads == 1);
    assert_eq!(pool.wait_timeout(Duration::from_millis(5)).unwrap_err().workers, [stuck.index]);
    drop(stuck);
    pool.wait_timeout(Duration::MAX).unwrap();
}

#[test]
fn panics_cost_no_worker() {
    let pool = Pool::builder().threads(1).on_start(|| panic!("hook")).build().unwrap();
    pool.post(|| panic!("task")).unwrap();
    pool.post(|| panic::panic_any(OnDrop(|| panic!("payload")))).unwrap();
    assert_eq!(park_worker(&pool).index, 0);
    finish(&pool);
}

#[test]
fn waiting_from_a_task_panics_instead_of_hanging() {
    let (pool, (sender, panicked)) = (Pool::new(2).unwrap(), mpsc::channel());
    let handle = pool.clone();
    pool.post(move || {
        sender.send(panic::catch_unwind(AssertUnwindSafe(|| handle.wait())).is_err()).unwrap()
    })
    .unwrap();
    assert!(next(&panicked));
}

#[test]
fn dropping_the_last_handle_in_a_task_finishes_the_queue_and_ends_the_workers() {
    let (sender, ran) = mpsc::channel();
    // The hook keeps the channel open for as long as a worker lives.
    let held = sender.clone();
    let pool =
        Pool::builder().threads(1).on_start(move || held.send("started").unwrap()).build().unwrap();
    let (parked, last) = (park_worker(&pool), pool.clone());
    pool.post(move || drop(last)).unwrap();
    pool.post(sends(&sender, "queued")).unwrap();
    drop((pool, sender, parked));
    assert_eq!([next(&ran), next(&ran)], ["started", "queued"]);
    assert_eq!(ran.recv_timeout(DEADLINE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn dropping_the_pool_does_not_wait_for_a_stuck_worker() {
    let (pool, (sender, dropped)) = (Pool::new(1).unwrap(), mpsc::channel());
    let _stuck = park_worker(&pool);
    thread::spawn(move || {
        drop(pool);
        sender.send(())
    });
    next(&dropped);
}

#[test]
fn each_thread_is_named_and_runs_the_hook_once() {
    let (sender, started) = mpsc::channel();
    let report = move || {
        sender.send((Worker::current().unwrap().index(), Observed::this_thread().status("Name:")))
    };
    finish(
        &Pool::builder()
            .threads(2)
            .thread_name("worker")
            .on_start(move || report().unwrap())
            .build()
            .unwrap(),
    );
    let mut started: Vec<_> = started.try_iter().collect();
    started.sort();
    assert_eq!(started, [(0, "worker-0".into()), (1, "worker-1".into())]);
}

#[test]
fn idle_worker_sleeps_and_stays_asleep() {
    let (pool, (sender, observed)) = (Pool::new(1).unwrap(), mpsc::channel());
    pool.post(move || sender.send(Observed::this_thread()).unwrap()).unwrap();
    let worker = next(&observed);
    eventually("a spell without a wake-up", || {
        worker.await_sleep();
        let before = worker.status("voluntary_ctxt_switches:");
        thread::sleep(Duration::from_millis(200));
        before == worker.status("voluntary_ctxt_switches:")
    });
}
