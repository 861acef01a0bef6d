//! Throughput of empty tasks, posted one at a time, from the first post until all have run.

use std::thread;
use std::time::Instant;

use pooled_static::pool::Pool;

use crate::textbook::Textbook;
use crate::{ROUNDS, percentile};

#[derive(Clone, Copy)]
struct Load {
    producers: usize,
    tasks_each: usize,
    workers: usize,
}

/// A name, and a run that gives million tasks a second.
type Contestant = (&'static str, fn(Load) -> f64);

const CONTESTANTS: [Contestant; 4] =
    [("pooled-static", ours), ("threadpool", threadpool), ("rayon", rayon), ("textbook", textbook)];

pub fn compare(producers: usize, tasks_each: usize, workers: usize) {
    let load = Load { producers, tasks_each, workers };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| CONTESTANTS.map(|(_, run)| run(load))).collect();

    println!(
        "\n{producers} x {tasks_each} empty tasks on {workers} workers, million tasks/s (least-most)"
    );
    let mut medians = Vec::new();
    for (column, (name, _)) in CONTESTANTS.iter().enumerate() {
        let [least, median, most] =
            [0, 50, 99].map(|at| percentile(rounds.iter().map(|round| round[column]), at));
        println!("  {name:14}{median:8.1}  ({least:.1}-{most:.1})");
        medians.push(median);
    }
    println!(
        "  {:.1}x the fastest peer",
        medians[0] / medians[1..].iter().copied().fold(0.0, f64::max)
    );
}

impl Load {
    /// `finish` must return only when every task has run.
    fn measure<P: Sync>(self, pool: P, post: impl Fn(&P) + Sync, finish: impl FnOnce(P)) -> f64 {
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..self.producers {
                scope.spawn(|| (0..self.tasks_each).for_each(|_| post(&pool)));
            }
        });
        finish(pool);
        (self.producers * self.tasks_each) as f64 / start.elapsed().as_secs_f64() / 1e6
    }
}

fn ours(load: Load) -> f64 {
    let finish = |pool: Pool| {
        pool.terminate();
        pool.wait();
    };
    load.measure(Pool::new(load.workers).unwrap(), |pool| pool.post(|| ()).unwrap(), finish)
}

fn threadpool(load: Load) -> f64 {
    load.measure(
        threadpool::ThreadPool::new(load.workers),
        |pool| pool.execute(|| ()),
        |pool| pool.join(),
    )
}

/// `rayon::spawn` on a pool of its own, since the global one cannot be resized or joined.
fn rayon(load: Load) -> f64 {
    let mut threads = Vec::new();
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(load.workers).spawn_handler(|worker| {
            threads.push(thread::spawn(|| worker.run()));
            Ok(())
        });
    let pool = builder.build().unwrap();
    let finish = |pool| {
        drop(pool);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    };
    load.measure(pool, |pool| pool.spawn(|| ()), finish)
}

fn textbook(load: Load) -> f64 {
    load.measure(Textbook::new(load.workers), |pool| pool.post(|| ()), Textbook::finish)
}
