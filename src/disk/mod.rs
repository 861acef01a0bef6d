//! Everything that can block. It runs on workers only: each call on storage needs an I/O permit, and only a pool
//! thread can get one.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this is where file calls belong"
)]

mod compress;
mod entry;
mod error;
mod job;
mod proof;
mod read;
mod resolve;
mod sched;
mod secrets;
pub mod transfer;
mod watch;
mod workers;

pub use entry::{Archive, Lookup, Purpose};
pub use job::{Job, Output, Task};
pub use workers::Workers;
