//! Model checking: the pool's own source files, compiled over shuttle's threads and locks.
//!
//! Only `sync` and `pipe` are stand-ins. A lost wake-up shows as a deadlock, which shuttle reports
//! with the schedule that led to it. Shuttle treats atomics as sequentially consistent; the pool's
//! only atomic is a promise's state, which guards no other data.

#![allow(dead_code, reason = "the models use only a part of the pool")]

#[path = "../../src/pool/builder.rs"]
mod builder;
#[path = "../../src/pool/completion.rs"]
mod completion;
#[path = "../../src/pool/error.rs"]
mod error;
#[path = "../../src/pool/handle.rs"]
mod handle;
#[path = "../../src/pool/linger.rs"]
mod linger;
#[path = "../../src/pool/offload.rs"]
mod offload;
#[path = "../../src/pool/scheduler.rs"]
mod scheduler;
#[path = "../../src/pool/settings.rs"]
mod settings;
#[path = "../../src/pool/sizing.rs"]
mod sizing;
#[path = "../../src/pool/stats.rs"]
mod stats;
#[path = "../../src/pool/task.rs"]
mod task;
#[path = "../../src/pool/worker.rs"]
mod worker;

mod pipe;
mod sync;

mod completing;
mod scheduling;

use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, FailurePersistence, Runner};

use builder::Builder;
use handle::Pool;

/// Tries every schedule of a small model.
fn exhaust(model: impl Fn() + Send + Sync + 'static) {
    run(DfsScheduler::new(None, false), model);
}

/// Tries seeded schedules of a model too large to exhaust. `POOL_MODEL_SCHEDULES` asks for more.
fn explore(model: impl Fn() + Clone + Send + Sync + 'static) {
    let schedules =
        std::env::var("POOL_MODEL_SCHEDULES").map_or(2000, |count| count.parse().unwrap());
    run(RandomScheduler::new_from_seed(1, schedules / 2), model.clone());
    run(PctScheduler::new_from_seed(1, 3, schedules / 2), model);
}

fn run(scheduler: impl Scheduler + 'static, model: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::Print;
    config.silence_warnings = true;
    config.stack_size = 1 << 18;
    Runner::new(scheduler, config).run(model);
}

/// A pool whose kind is part of the schedule: fixed or on demand, lingering or not.
fn any_pool(threads: usize) -> Builder {
    Pool::builder().threads(threads).on_demand(choose(2) == 1).linger(sync::PAUSE * choose(3))
}

fn choose(options: u32) -> u32 {
    use shuttle::rand::{RngCore, thread_rng};
    thread_rng().next_u32() % options
}
