//! The wire formats. Pure: bytes and requests in, bytes out; `server` moves them.

pub mod frame;
pub mod hpack;
pub mod http1;
pub mod http2;
mod inbox;
mod outbox;
pub mod wire;

use crate::http::StatusCode;

/// A request that is too malformed for the core. The status is its whole answer.
pub type Rejection = StatusCode;
