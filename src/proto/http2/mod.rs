//! The server's side of HTTP/2 (RFC 9113), as a state machine with no I/O and no clock.
//!
//! Input goes from `reader`, which finds the frames, to `connection`, which acts on them with the help of `hpack` and
//! `streams`. A bare section number here is one of RFC 9113.

mod connection;
pub mod frame;
pub mod hpack;
mod reader;
mod streams;
#[cfg(test)]
mod tests;

pub use connection::Connection;
pub use frame::{ErrorCode, MAX_PAYLOAD, StreamId};
pub use streams::Event;
