//! The running server, in four layers. Each imports only those after it.
//!
//! `process` starts and stops the loops. `reactor` is one loop. `conn` drives a socket and its protocol. `request` takes
//! each request, of whatever protocol, from its parsed head to its log line.

mod conn;
mod process;
mod reactor;
mod request;

pub use process::{check, prepare_sites, resolve, run};
