//! A request's life, written once for every protocol: its decision, its tasks, its body and its log line.

mod admin;
mod auth_cache;
mod client;
mod context;
mod decision;
mod download;
mod extents;
mod frontend;
mod limiter;
mod pending;
mod recompressor;
mod screening;
mod shared;
mod transaction;

pub use client::{Client, Service, subscriber};
pub use context::LoopContext;
pub use pending::Waiter;
pub use shared::{Settings, Shared};
pub use transaction::{Step, Transaction};
