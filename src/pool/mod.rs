//! A thread pool, and a way to offload work to it from a [`mio`] event loop.
//!
//! * [`Pool`] runs closures on a fixed number of threads, first in, first out. [`Builder`] adds
//!   threads on demand, a bounded queue and timing.
//! * [`Completions`] brings typed results back to an event loop, which it wakes through a pipe.
//! * [`sizing`] says how many threads to ask for.
//!
//! ```
//! use pooled_static::pool::{Pool, sizing};
//! use std::sync::mpsc;
//!
//! let pool = Pool::new(sizing::cpu_bound())?;
//! let (squares, results) = mpsc::channel();
//! for n in 1..=3 {
//!     let squares = squares.clone();
//!     pool.post(move || squares.send(n * n).unwrap())?;
//! }
//! pool.terminate();
//! pool.wait();
//! assert_eq!(results.try_iter().sum::<i32>(), 14);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod completion;
mod error;
mod handle;
mod linger;
mod offload;
mod pipe;
mod scheduler;
mod settings;
pub mod sizing;
mod source;
mod stats;
mod sync;
mod task;
mod worker;

pub use builder::Builder;
pub use completion::{Completion, Completions, Outcome, Promise, Ticket};
pub use error::{Reason, Refused, Stuck};
pub use handle::Pool;
pub use stats::{Stats, Stopwatch};
pub use worker::Worker;
