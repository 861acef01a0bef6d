//! From a mio loop to the workers and back.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use mio::{Events, Interest, Poll, Token};
use pooled_static::pool::Outcome::{self, Cancelled, Done, Panicked};
use pooled_static::pool::{Completion, Completions, Pool, Reason};

use crate::{DEADLINE, finish, next, park_worker};

struct Loop {
    poll: Poll,
    completions: Completions<u64>,
}

impl Loop {
    fn new() -> Self {
        let (poll, mut completions) = (Poll::new().unwrap(), Completions::new().unwrap());
        poll.registry().register(&mut completions, Token(0), Interest::READABLE).unwrap();
        Self { poll, completions }
    }

    fn event(&mut self, timeout: Duration) -> Option<Token> {
        let mut events = Events::with_capacity(1);
        self.poll.poll(&mut events, Some(timeout)).unwrap();
        events.iter().next().map(|event| event.token())
    }

    /// At least `count` outcomes, by tag. It drains only on an event, so a lost wake-up shows.
    fn outcomes(&mut self, count: usize) -> Vec<(u64, Outcome<u64>)> {
        let mut finished = Vec::new();
        while finished.len() < count {
            self.event(DEADLINE).expect("a wake-up");
            self.completions.drain(&mut finished);
        }
        finished.sort_by_key(|completion| completion.tag);
        finished.into_iter().map(|Completion { tag, outcome }| (tag, outcome)).collect()
    }
}

#[test]
fn task_completes_as_done_cancelled_or_panicked() {
    let (pool, mut events) = (Pool::new(1).unwrap(), Loop::new());
    let (parked, (sender, ran)) = (park_worker(&pool), mpsc::channel());
    let done = events.completions.submit(&pool, 0, || 42).unwrap();
    let cancelled =
        events.completions.submit(&pool, 1, move || sender.send(()).map_or(0, |()| 1)).unwrap();
    events.completions.submit(&pool, 2, || panic!("task")).unwrap();
    assert!(cancelled.cancel());
    assert!(!cancelled.cancel());
    drop(parked);
    finish(&pool);
    assert!(!done.cancel());
    assert_eq!(events.outcomes(3), [(0, Done(42)), (1, Cancelled), (2, Panicked)]);
    assert!(ran.try_recv().is_err());
}

#[test]
fn running_task_cannot_be_cancelled() {
    let (pool, mut events) = (Pool::new(1).unwrap(), Loop::new());
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let work = move || enter.send(()).map(|()| next(&released)).unwrap();
    let ticket = events.completions.submit(&pool, 0, work).unwrap();
    next(&entered);
    assert!(!ticket.cancel());
    release.send(5).unwrap();
    assert_eq!(events.outcomes(1), [(0, Done(5))]);
}

#[test]
fn ticket_of_a_batch_cancels_its_own_task_only() {
    let (pool, mut events) = (Pool::new(1).unwrap(), Loop::new());
    let parked = park_worker(&pool);
    assert!(
        events.completions.submit_batch(&pool, (0..3).map(|n| (n, move || n))).unwrap()[1].cancel()
    );
    drop(parked);
    assert_eq!(events.outcomes(3), [(0, Done(0)), (1, Cancelled), (2, Done(2))]);
}

#[test]
fn discarded_tasks_complete_as_cancelled() {
    let (pool, mut events) = (Pool::new(1).unwrap(), Loop::new());
    let _parked = park_worker(&pool);
    events.completions.submit_batch(&pool, (0..2).map(|n| (n, move || n))).unwrap();
    pool.terminate_discarding();
    assert_eq!(events.outcomes(2), [(0, Cancelled), (1, Cancelled)]);
}

#[test]
fn refused_work_is_handed_back_without_blocking_and_never_completes() {
    let (pool, mut events) =
        (Pool::builder().threads(1).queue_capacity(1).build().unwrap(), Loop::new());
    let parked = park_worker(&pool);
    let batch =
        events.completions.submit_batch(&pool, (1..3).map(|n| (n, move || n * 10))).unwrap_err();
    events.completions.submit(&pool, 0, || 0).unwrap();
    let single = events.completions.submit(&pool, 3, || 30).unwrap_err();
    assert_eq!([batch.reason, single.reason], [Reason::Full; 2]);
    assert!(batch.task.into_iter().map(|(tag, work)| (tag, work())).eq([(1, 10), (2, 20)]));
    assert_eq!((single.task)(), 30);
    drop(parked);
    finish(&pool);
    assert_eq!(events.outcomes(1), [(0, Done(0))]);
}

#[test]
fn several_loops_share_one_pool_and_each_gets_its_own_results() {
    let pool = &Pool::new(4).unwrap();
    thread::scope(|scope| {
        for owner in 0..3 {
            scope.spawn(move || {
                let mut events = Loop::new();
                for size in (1..=64).cycle().take(640) {
                    events
                        .completions
                        .submit_batch(pool, (0..size).map(|n| (n, move || owner)))
                        .unwrap();
                    assert!(
                        events
                            .outcomes(size as usize)
                            .into_iter()
                            .eq((0..size).map(|n| (n, Done(owner))))
                    );
                }
            });
        }
    });
}

#[test]
fn bare_promise_follows_its_ticket() {
    let mut events = Loop::new();
    let [started, cancelled, dropped] = [0, 1, 2].map(|tag| events.completions.promise(tag));
    assert!(
        started.0.start() && started.0.start() && !started.1.cancel() && !started.0.is_cancelled()
    );
    assert!(cancelled.1.cancel() && cancelled.0.is_cancelled() && !cancelled.0.start());
    started.0.complete(7);
    cancelled.0.complete(7);
    drop(dropped.0);
    assert!(!dropped.1.cancel());
    assert_eq!(events.outcomes(3), [(0, Done(7)), (1, Cancelled), (2, Cancelled)]);
}

#[test]
fn many_completions_cost_one_write_and_one_read() {
    let (completions, mut finished) = (Completions::new().unwrap(), Vec::new());
    let calls = |field| {
        let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.lines().find_map(|line| line.strip_prefix(field)).unwrap().parse::<u64>().unwrap()
    };
    let writes = calls("syscw: ");
    (0..1000).for_each(|tag| completions.promise(tag).0.complete(()));
    assert_eq!(calls("syscw: ") - writes, 1);

    // Reading the counter takes reads of its own.
    let (earlier, reads) = (calls("syscr: "), calls("syscr: "));
    completions.drain(&mut finished);
    assert_eq!(calls("syscr: ") - reads, reads - earlier + 1);
    assert_eq!(finished.len(), 1000);
}

#[test]
fn source_is_quiet_once_drained_and_can_be_moved_or_removed() {
    let mut events = Loop::new();
    events.completions.promise(0).0.complete(0);
    events.completions.drain(&mut Vec::new());
    assert_eq!(events.event(Duration::ZERO), None);

    events
        .poll
        .registry()
        .reregister(&mut events.completions, Token(9), Interest::READABLE)
        .unwrap();
    events.completions.promise(1).0.complete(1);
    assert_eq!(events.event(Duration::ZERO), Some(Token(9)));
    events.completions.drain(&mut Vec::new());

    events.poll.registry().deregister(&mut events.completions).unwrap();
    events.completions.promise(2).0.complete(2);
    assert_eq!(events.event(Duration::ZERO), None);
}

#[test]
fn result_is_dropped_when_its_loop_has_gone() {
    let (sender, receiver) = mpsc::channel::<()>();
    let (promise, _ticket) = Completions::new().unwrap().promise(0);
    promise.complete(sender);
    assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}
