//! Blocking and waking at the bound.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use pooled_static::pool::{Pool, Reason};

use crate::{Observed, Parked, eventually, finish, next, park_worker, sends};

/// A pool of one parked worker, whose queue is full.
fn full_pool(capacity: usize) -> (Pool, Parked) {
    let pool = Pool::builder().threads(1).queue_capacity(capacity).build().unwrap();
    let parked = park_worker(&pool);
    (0..capacity).for_each(|_| pool.try_post(|| ()).unwrap());
    (pool, parked)
}

/// Starts `call` on a thread, and sees it block. Its result comes later.
fn blocked<T: Send + 'static>(
    pool: &Pool,
    call: impl FnOnce(Pool) -> T + Send + 'static,
) -> Receiver<T> {
    let (pool, (enter, entered), (sender, result)) =
        (pool.clone(), mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        enter.send(Observed::this_thread()).unwrap();
        sender.send(call(pool))
    });
    next(&entered).await_sleep();
    assert!(result.try_recv().is_err());
    result
}

#[test]
fn try_post_is_refused_exactly_at_the_bound() {
    for capacity in [0, 1, 5] {
        let (pool, parked) = full_pool(capacity);
        assert_eq!(pool.try_post(|| ()).unwrap_err().reason, Reason::Full);
        assert_eq!(pool.stats().queued, capacity);
        drop(parked);
        eventually("there is room again", || pool.try_post(|| ()).is_ok());
    }
}

#[test]
fn posts_block_at_the_bound_and_all_wake_as_room_appears() {
    for capacity in [0, 1, 5] {
        let ((pool, parked), (sender, ran)) = (full_pool(capacity), mpsc::channel());
        let posts = [(); 3]
            .map(|()| sends(&sender, ()))
            .map(|task| blocked(&pool, |pool| pool.post(task).is_ok()));
        assert_eq!(pool.stats().queued, capacity);
        drop(parked);
        assert!(posts.iter().all(next));
        finish(&pool);
        assert_eq!(ran.try_iter().count(), 3);
    }
}

#[test]
fn terminate_hands_blocked_posts_back() {
    let (pool, _parked) = full_pool(1);
    let posts = [(); 2].map(|()| blocked(&pool, |pool| pool.post(|| ()).unwrap_err().reason));
    pool.terminate();
    assert_eq!(posts.each_ref().map(next), [Reason::Terminated; 2]);
}

#[test]
fn batch_larger_than_the_queue_goes_through_in_order() {
    let (pool, (sender, ran)) = (full_pool(2).0, mpsc::channel());
    pool.post_batch((0..100).map(|n| sends(&sender, n))).unwrap();
    finish(&pool);
    assert!(ran.try_iter().eq(0..100));
}

#[test]
fn interrupted_batch_hands_back_only_what_was_not_accepted() {
    let (pool, (sender, ran)) =
        (Pool::builder().threads(1).queue_capacity(2).build().unwrap(), mpsc::channel());
    let parked = park_worker(&pool);
    let rest = blocked(&pool, move |pool| {
        pool.post_batch((0..5).map(|n| sends(&sender, n))).unwrap_err().task
    });
    eventually("two are queued", || pool.stats().queued == 2);
    pool.terminate();
    let rest = next(&rest);
    assert_eq!(rest.len(), 3);
    drop(parked);
    pool.wait();
    rest.into_iter().for_each(|task| task());
    assert!(ran.try_iter().eq(0..5));
}

#[test]
fn panicking_task_gives_its_room_back() {
    let pool = full_pool(0).0;
    pool.post(|| panic!("task")).unwrap();
    eventually("there is room again", || pool.try_post(|| ()).is_ok());
}
