//! A static file server, and the thread pool that it runs on.

#[cfg(feature = "server")]
pub mod config;
#[cfg(feature = "server")]
pub mod error;
pub mod pool;
