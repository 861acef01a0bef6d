//! Every accepted task completes exactly once, and the loop hears of it.

use std::sync::{Arc, Mutex};

use shuttle::thread;

use crate::completion::{Completion, Completions, Outcome};
use crate::{any_pool, choose, exhaust, explore};

type Drain = fn(&Completions<u64>, &mut Vec<Completion<u64>>);

/// An event loop that sleeps until it has `count` completions.
fn run_loop(completions: &Completions<u64>, count: usize, drain: Drain) -> Vec<Completion<u64>> {
    let mut finished = Vec::new();
    while finished.len() < count {
        completions.pipe().await_event();
        drain(completions, &mut finished);
    }
    finished
}

/// Each of `workers` threads completes `each` promises while the loop drains.
fn completions_race_the_loop(workers: u64, each: u64, drain: Drain) {
    let completions = Completions::new().unwrap();
    for worker in 0..workers {
        let promises: Vec<_> =
            (0..each).map(|n| completions.promise(worker * each + n).0).collect();
        thread::spawn(|| promises.into_iter().for_each(|promise| promise.complete(0)));
    }
    let finished = run_loop(&completions, (workers * each) as usize, drain);
    let mut tags: Vec<_> = finished.iter().map(|completion| completion.tag).collect();
    tags.sort();
    assert!(tags.into_iter().eq(0..workers * each));
}

#[test]
fn no_wake_up_of_the_loop_is_lost() {
    exhaust(|| completions_race_the_loop(1, 2, Completions::drain));
    explore(|| completions_race_the_loop(3, 2, Completions::drain));
}

/// The same model over the two steps of `drain` in the wrong order. It shows that the model can fail.
#[test]
#[should_panic(expected = "deadlock")]
fn taking_the_queue_before_emptying_the_pipe_is_caught() {
    exhaust(|| {
        completions_race_the_loop(1, 2, |completions, finished| {
            completions.take_queue(finished);
            completions.pipe().empty();
        });
    });
}

#[test]
fn cancel_and_start_have_exactly_one_winner() {
    exhaust(|| {
        let completions = Completions::new().unwrap();
        let (promise, ticket) = completions.promise(0);
        let worker = thread::spawn(move || promise.start().then(|| promise.complete(7)).is_some());
        let cancelled = ticket.cancel();
        assert_ne!(worker.join().unwrap(), cancelled);
        let outcome = if cancelled { Outcome::Cancelled } else { Outcome::Done(7) };
        assert_eq!(run_loop(&completions, 1, Completions::drain), [Completion { tag: 0, outcome }]);
    });
}

#[test]
fn submit_cancel_and_terminate_complete_each_accepted_task_once() {
    explore(|| {
        let (pool, discard) =
            (any_pool(2).queue_capacity(choose(3) as usize).build().unwrap(), choose(2) == 1);
        let (completions, ran) = (Completions::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let work = |tag| {
            let ran = ran.clone();
            move || {
                ran.lock().unwrap().push(tag);
                tag
            }
        };
        let mut tickets = vec![(0, completions.submit(&pool, 0, work(0)).unwrap())];
        let handle = pool.clone();
        thread::spawn(move || {
            if discard {
                handle.terminate_discarding();
            } else {
                handle.terminate();
            }
        });
        let batch = completions.submit_batch(&pool, [1, 2].map(|tag| (tag, work(tag))));
        tickets.extend((1..).zip(batch.unwrap_or_default()));
        tickets.extend(completions.submit(&pool, 3, work(3)).map(|ticket| (3, ticket)));
        let cancelled: Vec<_> =
            tickets.iter().map(|(_, ticket)| choose(2) == 1 && ticket.cancel()).collect();

        let mut finished = run_loop(&completions, tickets.len(), Completions::drain);
        pool.wait();
        completions.drain(&mut finished);
        finished.sort_by_key(|completion| completion.tag);
        assert!(
            finished
                .iter()
                .map(|completion| completion.tag)
                .eq(tickets.iter().map(|(tag, _)| *tag))
        );
        for (Completion { tag, outcome }, cancelled) in finished.into_iter().zip(cancelled) {
            let runs = ran.lock().unwrap().iter().filter(|&&ran| ran == tag).count();
            match outcome {
                Outcome::Done(value) => assert!(value == tag && runs == 1 && !cancelled),
                Outcome::Cancelled => assert!(runs == 0 && (cancelled || discard)),
                Outcome::Panicked => panic!("no task panics"),
            }
        }
    });
}

#[test]
fn two_loops_share_a_pool() {
    explore(|| {
        let pool = any_pool(2).build().unwrap();
        for owner in 0..2 {
            let pool = pool.clone();
            thread::spawn(move || {
                let completions = Completions::new().unwrap();
                for tag in 0..2 {
                    completions.submit(&pool, tag, move || owner).unwrap();
                    let expected = Completion { tag, outcome: Outcome::Done(owner) };
                    assert_eq!(run_loop(&completions, 1, Completions::drain), [expected]);
                }
            });
        }
    });
}
