//! Automatic certificates (RFC 8555), on threads of their own.
//!
//! The state directory is the only truth. `renewer` shows the loops what is in it, and starts an `attempt` for each name that
//! `schedule` says is due. That takes the name's lock, talks to the `authority`, and writes what came of it to the `state`.
//! So a replica, or the next start, knows all that this process does.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this never runs on a loop"
)]

mod attempt;
mod authority;
mod certificate;
mod renewer;
mod schedule;
mod state;
mod transport;

pub use renewer::{Renewer, check, terms, threads};
pub use state::key_files;
