//! Thin drivers between a socket and a protocol. What becomes of a request is its transaction's business.

mod connection;
mod http1;
mod http2;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod turn;

pub use connection::Connection;
pub use tls::TlsConfig;
pub use turn::{Next, Scratch};
