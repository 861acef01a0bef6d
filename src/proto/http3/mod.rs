//! The server's side of HTTP/3 (RFC 9114), as state machines with no I/O, no clock and no QUIC.
//!
//! `request` reads a request stream and `control` the client's unidirectional streams, both with the help of `frame`
//! and `qpack`. `connection` says which stream is which. A bare section number here is one of RFC 9114.

mod connection;
mod control;
pub mod frame;
pub mod qpack;
mod request;

pub use connection::{Connection, Event, Input};
pub use frame::ErrorCode;
