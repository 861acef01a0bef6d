//! The round trip from an event loop to a worker and back: submit a batch, await all its results.

use std::time::Instant;

use mio::{Events, Interest, Poll, Token};
use pooled_static::pool::{Completions, Outcome, Pool};

use crate::{ROUNDS, percentile};

const WORKERS: usize = 4;

pub fn compare(batch: u64, trips: usize) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [ours(batch, trips), tokio(batch, trips)]).collect();

    println!(
        "\nround trips of {batch} on {WORKERS} workers: thousand tasks/s, median and 99th percentile trip in µs"
    );
    let [ours, tokio] = [(0, "pooled-static"), (1, "spawn_blocking")].map(|(column, name)| {
        let figure = |of: &dyn Fn(&[f64]) -> f64| {
            percentile(rounds.iter().map(|round| of(&round[column])), 50)
        };
        let rate = figure(&|micros| batch as f64 * trips as f64 / micros.iter().sum::<f64>() * 1e3);
        let [median, tail] =
            [50, 99].map(|at| figure(&|micros| percentile(micros.iter().copied(), at)));
        println!("  {name:14}{rate:8.0}{median:8.1}{tail:8.1}");
        rate
    });
    println!("  {:.1}x the throughput", ours / tokio);
}

/// Each contestant gives the microseconds of every trip.
fn ours(batch: u64, trips: usize) -> Vec<f64> {
    let pool = Pool::new(WORKERS).unwrap();
    let (mut poll, mut completions) = (Poll::new().unwrap(), Completions::new().unwrap());
    poll.registry().register(&mut completions, Token(0), Interest::READABLE).unwrap();
    let (mut events, mut finished) = (Events::with_capacity(8), Vec::new());

    let trip = |_| {
        let start = Instant::now();
        if batch == 1 {
            completions.submit(&pool, 0, || 0).unwrap();
        } else {
            completions.submit_batch(&pool, (0..batch).map(|n| (n, move || n))).unwrap();
        }
        while finished.len() < batch as usize {
            poll.poll(&mut events, None).unwrap();
            completions.drain(&mut finished);
        }
        finished
            .drain(..)
            .for_each(|completion| assert_eq!(completion.outcome, Outcome::Done(completion.tag)));
        start.elapsed().as_secs_f64() * 1e6
    };
    (0..trips).map(trip).collect()
}

/// One thread with the I/O driver on, so that it too sleeps in `epoll_wait`.
fn tokio(batch: u64, trips: usize) -> Vec<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .max_blocking_threads(WORKERS)
        .build();
    runtime.unwrap().block_on(async {
        let (mut micros, mut handles) = (Vec::with_capacity(trips), Vec::new());
        for _ in 0..trips {
            let start = Instant::now();
            handles.extend((0..batch).map(|n| (n, tokio::task::spawn_blocking(move || n))));
            for (n, handle) in handles.drain(..) {
                assert_eq!(handle.await.unwrap(), n);
            }
            micros.push(start.elapsed().as_secs_f64() * 1e6);
        }
        micros
    })
}
