//! Shares the workers among mounts and kinds of work, so that slow storage cannot take them all.

mod mounts;
mod queues;
mod scheduler;

pub use mounts::FileSystem;
pub use queues::{Class, Waiting};
pub use scheduler::{Deferred, IoPermit, IoScheduler};
