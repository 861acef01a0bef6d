//! A static file server, and the thread pool that it runs on.

pub mod pool;
