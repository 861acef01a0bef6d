//! A static file server, and the thread pool that it runs on.
//!
//! The library's public part is [`pool`]. With `default-features = false`, nothing else is built.

pub mod pool;

#[cfg(feature = "server")]
mod cache;
#[cfg(feature = "server")]
mod certs;
#[cfg(feature = "server")]
mod clock;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod command;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod disk;
#[cfg(feature = "server")]
mod error;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod memory;
#[cfg(feature = "server")]
mod observe;
#[cfg(all(feature = "server", any(test, fuzzing)))]
#[doc(hidden)]
pub mod properties;
#[cfg(feature = "server")]
mod proto;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod site;
#[cfg(feature = "server")]
mod sys;
